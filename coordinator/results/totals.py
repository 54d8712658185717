"""A run's running totals, which a checkpoint keeps, and the way in which papers add theirs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import BaseModel, PlainSerializer, PlainValidator

from fedrig.coordinator.results.result import AugmentationCost, Metrics, UpdateCounts
from fedrig.protocols.arrays import DoubleRows
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.control import RoundReport
from fedrig.protocols.topologies.sampling import EdgeReport

_Table = Annotated[
    DoubleRows,
    PlainValidator(lambda rows: np.array(rows, float)),
    PlainSerializer(lambda table: table.tolist()),
]


class Totals(BaseModel):
    """Sums over the rounds so far."""

    rounds: int = 0
    modelled_seconds: float = 0.0
    readings: dict[str, _Table] = {}  # by node
    host_joules: dict[str, float] = {}  # by the node that read them
    elections: dict[str, int] = {}
    paper_sums: dict[str, list[float]] = {}  # of `PaperTotals.per_round`, by paper
    not_reproducible: list[str] = []
    spread: float | None = None
    updates: UpdateCounts = UpdateCounts()
    augmentation: AugmentationCost | None = None
    validation: Metrics | None = None  # of the model that would be kept if the run ended now
    best_round: int | None = None  # with early stopping, that model's round
    lowest_test_loss: tuple[float, int] | None = None  # and its round; it decides nothing
    edge_reports: dict[str, EdgeReport] = {}  # the latest, for a strategy that selects edges
    out_of_step: list[str] = []  # with compression, who may have missed a message in the last round
    counted_seconds: float = 0.0  # of the host, that all nodes were busy for on the modelled clock
    outdated: list[str] = []  # the fogs that did not see the last round to its end
    elapsed: float = 0.0  # the modelled seconds of the rounds alone, which the next two go by
    busy_until: dict[str, float] = {}  # by straggler on the modelled clock
    pending: list[str] = []  # the edges whose updates an asynchronous aggregator has yet to take
    staleness: dict[int, int] = {}  # how many updates were taken at each

    def mark_irreproducible(self, reason: str) -> None:
        """Adds a reason why the run cannot be repeated exactly, unless it is there already."""
        if reason not in self.not_reproducible:
            self.not_reproducible.append(reason)


@dataclass(frozen=True)
class PaperTotals:
    """A paper's own way of counting time and energy, for `papers` in `result.json`.

    Attributes:
        summary: The figures, from the settings, the run's totals and the sum of `per_round`.
        per_round: Numbers to add up over the rounds, for what the meters do not count. It is given
            the settings, the nodes' reports on a round, and an update's size in bits.
    """

    summary: Callable[[Experiment, Totals, Sequence[float]], dict[str, float] | None]
    per_round: Callable[[Experiment, Mapping[str, RoundReport], int], Sequence[float]] = (
        lambda settings, reports, update_bits: ()
    )
