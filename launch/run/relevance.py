"""Settings that do nothing in a given experiment, so that nobody varies one in vain."""

from collections.abc import Callable
from operator import attrgetter

from fedrig.datasets.builtin import BUILT_IN
from fedrig.node.settings import OWNERS, AllSettings
from fedrig.node.strategies.registry import strategy_of
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import ATTACK_KEYS, OWN_DATA, PIPELINE_KEYS, Experiment
from fedrig.protocols.config.section import UsedByEveryRun
from fedrig.protocols.topologies.registry import BUILT_IN as TOPOLOGIES
from fedrig.protocols.topologies.registry import topology_of

Rule = tuple[str, Callable[[Experiment], bool]]


def _with(key: str, *names: str) -> Rule:
    """The user's own code may read any setting."""
    return (
        f"--{key} {' or '.join(names)}",
        lambda s: getattr(s, key) in names or bool(plugins.split(getattr(s, key))),
    )


def _plugin_rules() -> dict[str, Rule]:
    """A strategy's or topology's own keys need that strategy or topology."""
    return {
        key: _with(kind, *names)
        for section, (kind, names) in OWNERS.items()
        for key, known in section.model_fields.items()
        if not any(isinstance(mark, UsedByEveryRun) for mark in known.metadata)
    }


_IN_BATCHES: Rule = (
    "a strategy that trains in batches",
    lambda s: not strategy_of(s).needs.full_batch,
)

# What each key needs, in words and as a test of resolved settings.
_NEEDS: dict[str, Rule] = {
    "dirichlet_alpha": _with("partition", "dirichlet"),
    "fogs": _with("topology", *(name for name, topology in TOPOLOGIES.items() if topology.fog)),
    "pooling": _with("model", "cnn"),
    "one_step": _with("model", "gru", "lstm"),
    "synthetic": _with("augment", "gan", "oversample"),
    "layout": ("column groups", lambda s: bool(s.column_groups)),
    "fraction": ("a topology that federates", lambda s: bool(topology_of(s).aggregators)),
    "compress_down": (
        "a topology that sends the edges a model in each round",
        lambda s: s.topology != "mesh",
    ),
    "topk_share": (
        "--compress topk",
        lambda s: any(_with(key, "topk")[1](s) for key in PIPELINE_KEYS),
    ),
    "consensus_step": (
        "--topology mesh and --compress",
        lambda s: _with("topology", "mesh")[1](s) and s.compress != "none",
    ),
    "attack_scale": (
        f"one of {', '.join(ATTACK_KEYS)}",
        lambda s: any(getattr(s, key) for key in ATTACK_KEYS),
    ),
    **dict.fromkeys(
        ("columns", "classes"),
        (
            "edges with their own data, or --epsilon",
            lambda s: s.data == OWN_DATA or bool(s.privacy_unit),
        ),
    ),
    **dict.fromkeys(
        ("epsilon", "delta", "clip", "noise_multiplier", "secret_noise"),
        ("--privacy patient or edge", lambda s: bool(s.privacy_unit)),
    ),
    "rows_per_patient": ("--privacy patient", lambda s: s.privacy_unit == "patient"),
    **dict.fromkeys(
        ("time_unit", "step", "gap"), ("--time", lambda s: bool(s.time) or s.data in BUILT_IN)
    ),
    "availability": ("a topology in which edges train", lambda s: topology_of(s).trainer == "edge"),
    "surplus": _with("selection", "surplus"),
    "costs": ('clock = "modelled"', lambda s: s.is_clock_modelled),
    "shards_per_edge": _with("partition", "shards"),
    "test_fraction": (
        "a split that fedrig draws",
        lambda s: not (s.split or s.test_data or s.test_sites),
    ),
    "epochs": (
        "training in batches, with no --local-steps",
        lambda s: _IN_BATCHES[1](s) and not s.local_steps,
    ),
    "local_steps": _IN_BATCHES,
    "momentum": _IN_BATCHES,
    "batch_size": _IN_BATCHES,
    **_plugin_rules(),
}


def idle_keys(settings: Experiment) -> dict[str, str]:
    """The keys that are not at their default, yet do nothing, each with what it needs."""
    defaults = AllSettings()
    return {
        key: words
        for key, (words, applies) in _NEEDS.items()
        if getattr(settings, key) != getattr(defaults, key) and not applies(settings)
    }


def varied_in_vain(variants: list[Experiment]) -> dict[str, str]:
    """The keys that differ among the variants, yet do nothing in any."""
    return {
        key: words
        for key, (words, applies) in _NEEDS.items()
        if len({repr(value) for value in map(attrgetter(key), variants)}) > 1
        and not any(map(applies, variants))
    }
