"""Reading and writing settings files, which are TOML."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from fedrig.errors import BadInput
from fedrig.protocols.config.frozen import decode, read_bytes
from fedrig.protocols.config.schema import Experiment

FORMAT = 2
# What an experiment file that the first release wrote implies. One that a person wrote has no
# `format`, and gets today's defaults.
_FORMAT_1 = {"conventions": 1, "class_weights": "none", "clock": "measured"}
FRAME_FILE = "dataframe.parquet"  # where a table that was given as a DataFrame is kept
ARRAYS_FILE = "given-arrays.npz"  # and likewise arrays
KEPT_DATA = (FRAME_FILE, ARRAYS_FILE)
MAX_FILE_BYTES = 1024 * 1024  # real ones are a few hundred bytes; this catches a data file
TomlTable = dict[str, Any]


def read_experiment(path: Path) -> TomlTable:
    """The values in an experiment file, in any format so far."""
    values, version = read_toml(path)
    return _FORMAT_1 | values if version == 1 else values


def read_toml(path: Path) -> tuple[TomlTable, int]:
    """The values in an experiment or hosts file, and the version of its format."""
    text = decode(
        path, read_bytes(path, MAX_FILE_BYTES, "a settings file. Give a table with --data")
    )
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(
            f'{path} is not valid TOML: {error}. Write lines like rounds = 5 or model = "gru".'
        ) from None
    if not values:
        raise BadInput(f"{path} is empty. Write settings into it, such as rounds = 5.")
    if not isinstance(version := values.pop("format", FORMAT), int):
        raise BadInput(f"In {path}, format must be a whole number with no quotes, or be left out.")
    if version not in (1, FORMAT):
        raise BadInput(f"{path} was written by a newer fedrig. Upgrade fedrig to read it.")
    return values, version


def as_table(settings: Experiment) -> TomlTable:
    """The settings as plain values, without those that are unset."""
    return _pruned(settings.model_dump(exclude_none=True))


def as_toml(values: TomlTable) -> str:
    """The text of an experiment file."""
    return tomli_w.dumps({"format": FORMAT} | values)


def _pruned(values: TomlTable) -> TomlTable:
    inner = {key: _pruned(v) if isinstance(v, dict) else v for key, v in values.items()}
    return {key: value for key, value in inner.items() if value != {}}


def flattened(values: TomlTable, prefix: str = "") -> dict[str, object]:
    """Nested tables as one, with dotted keys such as `links.cloud.mbps`."""
    flat: dict[str, object] = {}
    for key, value in values.items():
        flat |= (
            flattened(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {prefix + key: value}
        )
    return flat
