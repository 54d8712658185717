"""From what the user wrote, in a file, options or keywords, to checked settings."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from fedrig.errors import BadInput, did_you_mean, suggestion
from fedrig.node.settings import BUILT_IN_NAMES, AllSettings
from fedrig.protocols.config import objects, plugins
from fedrig.protocols.config.columns import MAP_KEYS, DeclaredColumn
from fedrig.protocols.config.files import TomlTable, read_experiment, read_toml
from fedrig.protocols.config.frozen import FrozenFile
from fedrig.protocols.config.schema import CODE_KEYS, OWN_DATA, Experiment, expand_shorthand
from fedrig.protocols.config.section import file_keys
from fedrig.protocols.emulation.profiles import WATTS, Device

_NESTED = re.compile(r"([^.]+)\.(.+)")  # a column, and a value or a key of it


def load(file: Path | None = None, *overrides: Mapping[str, object]) -> Experiment:
    """The file's settings with the overrides on top. Keys may be dotted, as `links.cloud.mbps`.

    The files that the settings name are read now, and never again: see `config.frozen`.
    """
    values: TomlTable = {}
    if file:
        _merge(values, anchored(read_experiment(file), file.parent))
    for layer in overrides:
        _merge(values, anchored(layer))
    given = objects.as_files(values)
    values |= {key: f"{file.path}:{plugins.GIVEN}" for key, file in given.items()}
    return _with_frozen_files(validated(AllSettings, values), given)


def _with_frozen_files(settings: Experiment, given: Mapping[str, FrozenFile]) -> Experiment:
    files = {}
    for key, built_in in BUILT_IN_NAMES.items():
        spec: str = getattr(settings, key)
        if key in given:
            files[key] = given[key]
        elif own := plugins.split(spec):
            files[key] = FrozenFile.read_code(own[0], with_data=key == "model")
            plugins.check(files[key], own[1])
        elif spec.endswith(".py"):
            raise BadInput(f"Say which name in {spec} is the {key}, as {spec}:NAME.")
        elif spec not in built_in:
            raise BadInput(f'There is no {key} "{spec}". {suggestion(spec, built_in)}')
    for key, mark in file_keys(AllSettings).items():
        if (path := Path(getattr(settings, key))).is_absolute() and not path.is_dir():
            files[key] = FrozenFile.read(path, mark.most_bytes)
    return settings.with_files(files)


def check_key(key: str, value: object) -> None:
    """Raises `BadInput`, with the nearest name, unless a dotted key begins with a setting."""
    if key.partition(".")[0].replace("-", "_") not in AllSettings.model_fields:
        load(None, {key: value})


def changed(settings: Experiment, overrides: Mapping[str, object]) -> Experiment:
    """The same settings with some keys changed, and checked again. Their files stay as frozen."""
    values = settings.model_dump(exclude_none=True, exclude_unset=True)
    _merge(values, overrides)
    return validated(AllSettings, values).with_files(settings.files)


def _merge(values: TomlTable, overrides: Mapping[str, object], in_devices: bool = False) -> None:
    for dotted, given in overrides.items():
        key, _, rest = dotted.partition(".")
        if key.replace("-", "_") in _KEYS:
            key = key.replace("-", "_")
        value = expand_shorthand(key, {rest: given} if rest else given)
        if not isinstance(value, Mapping):
            values[key] = value
            continue
        if not isinstance(before := values.get(key), dict):
            is_change = in_devices and isinstance(before, str) and value.keys().isdisjoint(WATTS)
            values[key] = {"like": before} if is_change else {}
        if key not in MAP_KEYS:
            _merge(values[key], value, key == "devices")
            continue
        if rest and key in ("labels", "columns") and (nested := _NESTED.fullmatch(rest)):
            value = {nested[1]: {nested[2]: given}}
        for name, entry in value.items():
            earlier = values[key].get(str(name))
            both_are_tables = isinstance(earlier, dict) and isinstance(entry, Mapping)
            values[key][str(name)] = {**earlier, **entry} if both_are_tables else entry


def anchored(values: Mapping[str, object], folder: Path = Path()) -> TomlTable:
    """Paths in a file are relative to that file, and others to the working folder."""
    found = dict(values)
    for key, value in values.items():
        if key.partition(".")[0] == "devices":
            given = str(value) if isinstance(value, Path) else value
            found[key] = _with_profiles(expand_shorthand(key, given), folder)
            continue
        if not isinstance(value, str | Path):
            continue
        text = str(value)
        path = (folder / Path(text).expanduser()).absolute()
        if key in CODE_KEYS:
            is_path = plugins.split(text) is not None
        elif mark := file_keys(AllSettings).get(key):
            is_path = text not in mark.names and (
                path.is_file() or bool(path.suffix) or key == "init"
            )
        else:
            is_path = key in ("data", "test_data") and (
                path.is_file() or bool(path.suffix) or _is_folder(text, path)
            )
        found[key] = str(path) if is_path else text
    return found


def _with_profiles(devices: object, folder: Path) -> object:
    """A device that is named by a file from `fedrig calibrate` is replaced by what that holds."""
    if isinstance(devices, Mapping):
        return {who: _with_profiles(device, folder) for who, device in devices.items()}
    if not isinstance(devices, str | Path) or Path(devices).suffix.lower() != ".toml":
        return devices
    values = read_toml(path := folder / Path(devices).expanduser())[0]
    try:
        device = validated(Device, values)
    except BadInput as error:
        raise BadInput(
            f"{path} is no device profile, as `fedrig calibrate` writes. {error}"
        ) from None
    if device.busy_watts < device.idle_watts:
        raise BadInput(
            f"In {path}, busy_watts is under idle_watts. It is the whole power when busy."
        )
    return values


def _is_folder(text: str, path: Path) -> bool:
    """Whether `data` names a folder. A built-in table goes before a folder of its name."""
    if not path.is_dir():
        return False
    from fedrig.datasets.builtin import BUILT_IN  # which imports pandas

    return text not in (*BUILT_IN, OWN_DATA)


def validated[S: BaseModel](model: type[S], values: Mapping[str, object]) -> S:
    """Validates, and turns the first complaint into a message for the user."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A table given for "a name or a table" also fails as a name, which is beside the point.
        problems = [p for p in error.errors() if p["loc"][-1:] != ("str",)] or error.errors()
    problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
    key = ".".join(str(part) for part in problem["loc"] if part != Device.__name__)
    if problem["type"] == "extra_forbidden":
        known = [name for name, _ in dotted_keys(model)]
        if any(isinstance(part, int) for part in problem["loc"]):  # in a list of tables
            key = re.sub(r"\.\d+", "", key)
        if Device.__name__ in problem["loc"]:
            known = [f"{key.rpartition('.')[0]}.{name}" for name in Device.model_fields]
        last = key.rpartition(".")[2]
        elsewhere = [name for name in known if name.rpartition(".")[2] == last]
        hint = did_you_mean(elsewhere[0] if elsewhere else key, known)
        if model is AllSettings:
            hint = f"{hint} `fedrig settings` lists them all.".lstrip()
        raise BadInput(f'There is no setting "{key}". {hint or suggestion(key, known)}')
    if problem["type"] == "missing":
        raise BadInput(f'The setting "{key}" is missing. Add it.')
    rule = problem["msg"].replace("Input should", "It should").removeprefix("Value error, ")
    if problem["type"] == "model_type":
        rule = f"It is a table: set its keys, as {key}.KEY"
    rule = rule if rule.endswith("?") else f"{rule}."
    raise BadInput(f"{key} cannot be {json.dumps(problem['input'], default=str):.80}. {rule}")


def dotted_keys(
    model: type[BaseModel] = AllSettings, prefix: str = ""
) -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key, sections and their contents alike."""
    for name, field in model.model_fields.items():
        yield prefix + name, field
        for kind in (field.annotation, *get_args(field.annotation)):
            if (
                isinstance(kind, type)
                and issubclass(kind, BaseModel)
                and kind not in (Device, DeclaredColumn)
            ):
                yield from dotted_keys(kind, f"{prefix}{name}.")


_KEYS = {name.rpartition(".")[2] for name, _ in dotted_keys()} | set(Device.model_fields)
