"""The list of all settings, by topic: for `fedrig settings`, `--help` and docs/settings.md."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from fedrig.launch.cli.options import OPTIONS, option_name
from fedrig.launch.run.loading import dotted_keys
from fedrig.node.settings import OWNERS, AllSettings
from fedrig.protocols.config.columns import DeclaredColumn
from fedrig.protocols.config.schema import Fault, Leg
from fedrig.protocols.emulation.profiles import Device

# The keys that every experiment has. Those of a strategy or a topology follow "strategy" or
# "topology" by themselves, so that adding one still takes a single new file.
_TOPICS = {
    "Data": "data target task event site group drop keep bins scaling image_size",
    "Reading a file": "encoding header sheet decimal dates categories numbers rename labels "
    "factors",
    "Sensor series": "window stride horizon time time_unit series step gap pivot",
    "Test and validation rows": "test_fraction split test_data test_sites validation folds fold "
    "edge_validation aggregator_validation copies copies_without",
    "Edges and their data": "edges partition dirichlet_alpha shards_per_edge column_groups layout",
    "Sites with their own data": "columns classes accept",
    "Topology": "topology fogs",
    "Model": "model hidden dropout batch_norm one_step pooling init",
    "Training": "rounds epochs local_steps batch_size optimizer learning_rate lr_decay momentum "
    "weight_decay loss finetune_epochs augment synthetic seed",
    "Strategy": "strategy weighting options",
    "Scoring": "evaluate_every early_stop positive threshold class_weights",
    "Compression": "compress compress_down topk_share consensus_step",
    "Privacy": "epsilon privacy delta clip noise_multiplier rows_per_patient secret_noise "
    "secure_aggregation",
    "Sampling and slow edges": "fraction selection surplus speeds availability deadline quorum",
    "Network, devices and time": "links devices clock costs costs_of_model",
    "Attacks and faults": "flip_labels flip_signs scale_updates send_noise attack_scale faults",
    "Other settings": "edge_models threads conventions",
}
# The keys whose values are tables: how to write the path to one, and what it holds.
_TABLES: dict[str, tuple[str, type[BaseModel]]] = {
    "links": ("links.LINK", Leg),
    "devices": ("devices.NODE", Device),
    "columns": ("columns.NAME", DeclaredColumn),
    "faults": ("faults[]", Fault),
}


@dataclass(frozen=True)
class SettingHelp:
    """What a user is told about one key."""

    key: str
    topic: str
    meaning: str
    choices: tuple[str, ...]
    default_value: str  # as TOML, or empty if there is none
    default_rule: str  # in words, where the default depends on other things

    @property
    def option(self) -> str | None:
        """Its option of `fedrig run`, if it has one."""
        return option_name(self.key) if self.key in OPTIONS else None

    @property
    def summary(self) -> str:
        """The first sentence of its meaning."""
        return re.split(r"(?<=\.) ", self.meaning, maxsplit=1)[0]

    @property
    def default(self) -> str:
        """Its default, as one would type it or else in words."""
        return self.default_rule or self.default_value.strip('"')

    def mentions(self, word: str) -> bool:
        """Whether its key, topic or meaning has this word, or a longer form of a long word."""
        wanted = _words(word)
        ending = "" if len(wanted) > 3 else r"\b"  # or "mu" would find every "must"
        text = _words(" ".join((self.key, self.topic, self.meaning, *self.choices)))
        return re.search(rf"\b{re.escape(wanted)}{ending}", text) is not None


@cache
def all_settings() -> tuple[SettingHelp, ...]:
    """Every key, in the order of the topics."""
    return tuple(
        _described(key, topic, field)
        for topic, names in _TOPICS.items()
        for name in _with_plugins_keys(names.split())
        for key, field in _keys_under(name)
    )


def _with_plugins_keys(names: list[str]) -> list[str]:
    owned = (section.model_fields for section, (kind, _) in OWNERS.items() if kind in names)
    return [*names, *(key for keys in owned for key in keys)]


def _keys_under(name: str) -> Iterator[tuple[str, FieldInfo]]:
    field = AllSettings.model_fields[name]
    is_section = isinstance(field.default, BaseModel)
    if not is_section or name in OPTIONS:
        yield name, field
    if is_section:
        inner = dotted_keys(type(field.default), f"{name}.")
        yield from ((key, known) for key, known in inner if key.count(".") == 1)
    if name in _TABLES:
        path, table = _TABLES[name]
        yield from dotted_keys(table, f"{path}.")


def _described(key: str, topic: str, field: FieldInfo) -> SettingHelp:
    meaning, _, rule = (field.description or "").partition(" Default: ")
    kinds = (field.annotation, *get_args(field.annotation))
    choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    is_shown = isinstance(field.default, str | int | float | list) and field.default not in ("", [])
    value = json.dumps(field.default) if is_shown else ""
    return SettingHelp(key, topic, meaning, tuple(choices), value, rule.removesuffix("."))


def _words(text: str) -> str:
    return " ".join(re.split(r"[\s_.-]+", text.casefold())).strip()
