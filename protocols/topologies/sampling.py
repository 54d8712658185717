"""Which edges are sampled to train in a round, and how much each counts in a mean."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from math import ceil

import numpy as np

from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.events.stream import Detail
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.base import Topology


@dataclass(frozen=True)
class EdgeReport:
    """What an edge said in the last round in which it trained."""

    round: int
    loss: float | None  # the mean over its training steps
    values: dict[str, float]  # what its strategy gave to `edge.report`


@dataclass(frozen=True, kw_only=True)
class Selection:
    """What a strategy's `select` is given, between two rounds."""

    settings: Experiment
    round: int  # that is about to start
    edges: list[str]  # those that are there to be chosen, in node order
    count: int  # how many `fraction` asks for
    rows: Mapping[str, int]  # that each edge trains on
    reports: Mapping[str, EdgeReport]  # an edge that has not trained yet has none
    random: Callable[[str], np.random.Generator]  # keyed by a purpose and this round
    log: Callable[[str, dict[str, Detail]], None]


type Selector = Callable[[Selection], Iterable[str]]


def sample_size(fraction: float, edges: int) -> int:
    """How many of a run's edges train in each round."""
    return max(1, ceil(round(fraction * edges, 9)))  # so that 0.3 × 10 is 3


def sample_edges(settings: Experiment, round: int, present: list[str], total: int) -> list[str]:
    """The edges that train in a round, in node order. Unless the strategy selects them.

    The sample's size follows from `total`, all of the run's edges, and not from those present.
    """
    size = sample_size(settings.fraction, total)
    if size >= len(present):
        return present
    drawn = keyed(settings.seed, "sample", round=round).permutation(len(present))
    return [present[index] for index in sorted(drawn[:size])]


def resting_edges(
    settings: Experiment, topology: Topology, round: int, present: list[str], chosen: list[str]
) -> set[str]:
    """The edges that have nothing to do in a round, and so are not even told of it.

    None rests in the last round, in which the final model is handed out, or while a fault is
    staged for it.
    """
    if not topology.unsampled_edges_rest or round == settings.rounds:
        return set()
    return set(present).difference(chosen, (f.node for f in settings.faults if f.round == round))


def aggregation_shares(settings: Experiment, rows: Mapping[str, int]) -> dict[str, float]:
    """How much each node counts in a mean, given its training rows. The shares add up to 1."""
    by_rows = settings.weighting == "rows"
    sizes = {name: max(1, count) if by_rows else 1 for name, count in rows.items()}
    total = sum(sizes.values())
    return {name: size / total for name, size in sizes.items()}
