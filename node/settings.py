"""The full settings of a run: the common ones, joined with every strategy's and topology's own.

It is put together here because this is the lowest layer that can see both kinds.
"""

from collections.abc import Iterable
from typing import Any

from fedrig.node.pipeline.compressors import COMPRESSORS
from fedrig.node.strategies.registry import BUILT_IN as STRATEGIES
from fedrig.protocols.config.schema import LOSSES, MODELS, PIPELINE_KEYS, Experiment
from fedrig.protocols.config.section import OwnSettings, setting
from fedrig.protocols.topologies.registry import BUILT_IN as TOPOLOGIES

# For each setting that may name the user's own code, the names that are built in.
BUILT_IN_NAMES: dict[str, Iterable[str]] = {
    "model": MODELS,
    "strategy": STRATEGIES,
    "topology": TOPOLOGIES,
    "loss": LOSSES,
    **dict.fromkeys(PIPELINE_KEYS, ("none", *COMPRESSORS)),
}


def _owners() -> dict[type[OwnSettings], tuple[str, list[str]]]:
    declared = [("topology", name, topology.settings) for name, topology in TOPOLOGIES.items()]
    declared += [("strategy", name, strategy.settings) for name, strategy in STRATEGIES.items()]
    owners: dict[type[OwnSettings], tuple[str, list[str]]] = {}
    for kind, name, section in declared:
        if section:
            owners.setdefault(section, (kind, []))[1].append(name)
    return owners


def _listing_names(key: str, meaning: str) -> Any:
    text = f"{meaning}: {', '.join(BUILT_IN_NAMES[key])}, or FILE.py:NAME."
    return setting(Experiment.model_fields[key].default, text)


# Who reads each class of settings, such as ("strategy", ["fedprox"]).
OWNERS = _owners()


class AllSettings(*reversed(OWNERS), Experiment):  # type: ignore[misc]
    """An `Experiment` with the keys of every built-in strategy and topology."""

    topology: str = _listing_names("topology", "How the nodes are connected")
    strategy: str = _listing_names(
        "strategy", "How edges train, and how their updates are combined"
    )
