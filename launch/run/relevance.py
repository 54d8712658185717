"""Settings that do nothing in a given experiment, so that nobody varies one in vain."""

from collections.abc import Callable
from operator import attrgetter

from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import Experiment

Rule = tuple[str, Callable[[Experiment], bool]]


def _with(key: str, *names: str) -> Rule:
    """The user's own code may read any setting."""
    return (
        f"--{key} {' or '.join(names)}",
        lambda s: getattr(s, key) in names or bool(plugins.split(getattr(s, key))),
    )


# What each key needs, in words and as a test of resolved settings.
_NEEDS: dict[str, Rule] = {
    "dirichlet_alpha": _with("partition", "dirichlet"),
    "graph": _with("topology", "mesh"),
    "mesh": _with("topology", "mesh"),
    "fogs": _with("topology", "fog"),
    "fog_rounds": _with("topology", "fog"),
    "pooling": _with("model", "cnn"),
    "one_step": _with("model", "gru", "lstm"),
    "mu": _with("strategy", "fedprox"),
    "trim": _with("strategy", "trimmed-mean"),
    "byzantine": _with("strategy", "krum"),
    "server": _with("strategy", "fedavgm", "fedadam", "fedyogi"),
    "pso": _with("strategy", "pso-server", "pso-client", "pso-dual"),
    "synthetic": _with("augment", "gan", "oversample"),
    "layout": ("column groups", lambda s: bool(s.column_groups)),
}


def idle_keys(settings: Experiment) -> dict[str, str]:
    """The keys that are not at their default, yet do nothing, each with what it needs."""
    defaults = Experiment()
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
