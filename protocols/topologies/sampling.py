"""Which edges are sampled to train in a round, and how much each counts in a mean."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from math import ceil, inf
from statistics import median_low

import numpy as np

from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.devices import device_of
from fedrig.protocols.events.stream import Detail
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.base import Topology


@dataclass(frozen=True)
class EdgeReport:
    """What an edge said in the last round in which it trained."""

    round: int
    loss: float | None  # the mean over its training steps
    values: dict[str, float]  # what its strategy gave to `edge.report`
    seconds: float | None = None  # that the round took it on the modelled clock, without waiting


@dataclass(frozen=True, kw_only=True)
class Selection:
    """What a strategy's `select` is given, between two rounds."""

    settings: Experiment
    round: int  # that is about to start
    edges: list[str]  # those that are there to be chosen, in node order
    count: int  # how many `fraction` asks for, less any that are still training
    rows: Mapping[str, int]  # that each edge trains on
    reports: Mapping[str, EdgeReport]  # an edge that has not trained yet has none
    random: Callable[[str], np.random.Generator]  # keyed by a purpose and this round
    log: Callable[[str, dict[str, Detail]], None]


type Selector = Callable[[Selection], Iterable[str]]


def sample_size(fraction: float, edges: int) -> int:
    """How many of a run's edges train in each round."""
    return max(1, ceil(round(fraction * edges, 9)))  # so that 0.3 × 10 is 3


def may_sit_out(settings: Experiment, topology: Topology, select: Selector | None) -> bool:
    """Whether a healthy edge may go a round without being sent the model."""
    return bool(settings.fraction < 1 or select or settings.availability or topology.buffer)


def sample_edges(settings: Experiment, round: int, present: list[str], size: int) -> list[str]:
    """A random sample of so many edges, in node order."""
    if size >= len(present):
        return present
    drawn = keyed(settings.seed, "sample", round=round).permutation(len(present))
    return [present[index] for index in sorted(drawn[:size])]


def may_rest(settings: Experiment, topology: Topology, round: int) -> bool:
    """Whether an edge that is not sampled has nothing to do in a round.

    In the last it is handed the final model, unless the topology is asynchronous.
    """
    return topology.unsampled_edges_rest and (round < settings.rounds or bool(topology.buffer))


def resting_edges(
    settings: Experiment, topology: Topology, round: int, present: list[str], chosen: list[str]
) -> set[str]:
    """The edges that are not even told of a round. None rests while a fault is staged for it."""
    if not may_rest(settings, topology, round):
        return set()
    return set(present).difference(chosen, (f.node for f in settings.faults if f.round == round))


def aggregation_shares(settings: Experiment, rows: Mapping[str, int]) -> dict[str, float]:
    """How much each node counts in a mean, given its training rows. The shares add up to 1."""
    by_rows = settings.weighting == "rows"
    sizes = {name: max(1, count) if by_rows else 1 for name, count in rows.items()}
    total = sum(sizes.values())
    return {name: size / total for name, size in sizes.items()}


def fastest(selection: Selection) -> list[str]:
    """Those that were quickest when they last trained.

    One that has not trained yet is expected to take its device's slow-down times its rows, at the
    median rate of those that have.
    """
    settings, reports = selection.settings, selection.reports
    rows = dict.fromkeys(selection.rows, 1) if settings.local_steps else selection.rows
    work = {edge: device_of(settings, edge).slowdown * max(1, rows[edge]) for edge in rows}
    known = {edge: said.seconds for edge, said in reports.items() if said.seconds is not None}
    rate = median_low(known[edge] / work[edge] for edge in known) if known else 1.0
    return _first(selection, lambda edge: known.get(edge, rate * work[edge]))


def highest_loss(selection: Selection) -> list[str]:
    """Those whose training loss was highest when they last trained, after any that have not yet."""
    losses = {edge: said.loss for edge, said in selection.reports.items() if said.loss is not None}
    return _first(selection, lambda edge: -losses.get(edge, inf))


def _first(selection: Selection, rank: Callable[[str], float]) -> list[str]:
    """Chance decides between equals."""
    order = selection.random("selection").permutation(len(selection.edges))
    return sorted((selection.edges[at] for at in order), key=rank)[: selection.count]


SELECTORS: dict[str, Selector] = {"fastest": fastest, "loss": highest_loss}
