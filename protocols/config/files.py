"""Reading and writing settings files, which are TOML."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from fedrig.errors import BadInput
from fedrig.protocols.config.schema import Experiment

FORMAT = 1
FRAME_FILE = "dataframe.parquet"  # where a table that was given as a DataFrame is kept
MAX_FILE_BYTES = 1024 * 1024  # real ones are a few hundred bytes; this catches a data file
TomlTable = dict[str, Any]


def read_text(path: Path, most_bytes: int, too_large_for: str) -> str:
    try:
        if path.stat().st_size > most_bytes:
            raise BadInput(f"{path} is too large for {too_large_for}.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_toml(path: Path) -> TomlTable:
    text = read_text(path, MAX_FILE_BYTES, "a settings file. Give a table with --data")
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(
            f'{path} is not valid TOML: {error}. Write lines like rounds = 5 or model = "gru".'
        ) from None
    if not values:
        raise BadInput(f"{path} is empty. Write settings into it, such as rounds = 5.")
    if values.pop("format", FORMAT) != FORMAT:
        raise BadInput(f"{path} was written by a newer fedrig. Upgrade fedrig to read it.")
    return values


def as_toml(settings: Experiment) -> str:
    return tomli_w.dumps({"format": FORMAT} | _pruned(settings.model_dump(exclude_none=True)))


def _pruned(values: TomlTable) -> TomlTable:
    inner = {key: _pruned(v) if isinstance(v, dict) else v for key, v in values.items()}
    return {key: value for key, value in inner.items() if value != {}}
