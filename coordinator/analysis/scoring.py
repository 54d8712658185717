"""Metrics, intervals and a verdict from the edges' tallies, whatever the task is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedrig.coordinator.analysis.intervals import (
    Intervals,
    intervals_for,
    intervals_with_effect,
    spread_by_unit,
    wilson,
)
from fedrig.coordinator.analysis.metrics import Doubles, Evaluation, Z
from fedrig.coordinator.results.result import CountedMetrics, Metrics
from fedrig.datasets.tabular.encoding import Encoding
from fedrig.protocols.messages.evaluation import ErrorSums, RiskPairs, ScoreCounts, Tally
from fedrig.protocols.tasks.survival import concordance


@dataclass(frozen=True)
class Clustering:
    """How the test examples hang together: see `Task.moments` and `Task.clustering`."""

    units: int
    moments: Doubles | None = None
    design_effect: float = 1.0


@dataclass(frozen=True)
class Verdict:
    """How sure a model's scores are, and whether it is better than a constant answer."""

    intervals: Intervals
    constant: Metrics
    to_beat: float | None  # of the metric that `JUDGED_BY` names
    beats_constant: bool | None


class Scored(Protocol):
    """A model's results on the test examples of several edges together."""

    @property
    def rows(self) -> int:
        """How many examples they are of."""

    def metrics(self) -> Metrics:
        """The task's metrics."""

    def constant(self) -> Metrics:
        """Those of a constant answer."""


@dataclass(frozen=True)
class ErrorScores:
    """`Scored`, for regression. The loss is the mean squared error of the scaled target."""

    sums: Doubles  # see `ErrorSums`
    scale: float

    @property
    def rows(self) -> int:
        return int(self.sums[0])

    def _figures(self, sums: Doubles) -> dict[str, float]:
        rows, squares, sizes, true, true_squares, _ = sums.tolist()
        found = {"rmse": self.scale * (squares / rows) ** 0.5, "mae": self.scale * sizes / rows}
        if (variation := true_squares - true**2 / rows) > 1e-9 * rows:
            found["r2"] = 1 - squares / variation
        return found | {"loss": squares / rows}

    def metrics(self) -> Metrics:
        return Metrics(**self._figures(self.sums))

    def constant(self) -> Metrics:
        """The scores of always saying the training examples' mean, which is 0 when scaled."""
        return Metrics(**self._figures(self.sums[[0, 4, 5, 3, 4, 5]]))

    def intervals(self, moments: Doubles) -> Intervals:
        """Errors are skewed, so each interval is found for a logarithm: of 1 − R², for R²."""
        found, ours = Intervals(), self._figures(self.sums)
        for name in (name for name in ("rmse", "mae", "r2") if name in ours):
            turned: Callable[[float], float] = (lambda x: 1 - x) if name == "r2" else float

            def logarithm(
                sums: Doubles, name: str = name, turned: Callable[[float], float] = turned
            ) -> float:
                return float(np.log(max(turned(self._figures(sums).get(name, 0.0)), 1e-300)))

            if spread := spread_by_unit(logarithm, moments):
                reach = min(spread[0] * spread[1], 50.0)
                ends = (turned(turned(ours[name]) * float(np.exp(r))) for r in (-reach, reach))
                found[name] = sorted(ends)
        return found


@dataclass(frozen=True)
class RiskScores:
    """`Scored`, for survival. The loss sets each event against the patients of its own edge."""

    rows: int
    loss_sum: float
    concordant: float
    comparable: float

    @classmethod
    def merged(cls, parts: list[RiskPairs]) -> RiskScores:
        """Patients of different edges are compared too, unless their rows stayed there."""
        pairs = np.sum([(part.concordant, part.comparable) for part in parts], axis=0)
        if each := [part.each for part in parts if part.each is not None]:
            times, events, risks = np.hstack(each)
            pairs += concordance(times, events.astype(np.int32), risks).sum(axis=1)
        return cls(sum(p.rows for p in parts), sum(p.loss_sum for p in parts), *pairs.tolist())

    def metrics(self) -> Metrics:
        c_index = self.concordant / self.comparable if self.comparable else None
        return Metrics(c_index=c_index, loss=self.loss_sum / self.rows)

    def constant(self) -> Metrics:
        return Metrics(c_index=0.5)

    def intervals(self, moments: Doubles) -> Intervals:
        """Wilson's, at the number of independent pairs that would vary as much."""
        if not self.comparable or not moments[-1, 1]:
            return {}
        value = self.concordant / self.comparable
        if not (spread := spread_by_unit(lambda sums: sums[0] / sums[1], moments)):
            return {}
        # Every pair is in the sums of two patients, so a patient moves the ratio twice as far.
        variance, fewest = (2 * spread[0]) ** 2, self.comparable / self.rows
        size = value * (1 - value) / variance if variance > 1e-12 and 0 < value < 1 else fewest
        return {"c_index": wilson(value * size, size, spread[1])}


def scored(tallies: Iterable[Tally | None], encoding: Encoding) -> Scored | None:
    """The sum of the edges' tallies. None if no edge had a test example."""
    parts = [tally for tally in tallies if tally]
    if sums := [part.sums for part in parts if isinstance(part, ErrorSums)]:
        return ErrorScores(np.sum(sums, axis=0), encoding.target_scaling[1])
    if pairs := [part for part in parts if isinstance(part, RiskPairs)]:
        return RiskScores.merged(pairs)
    counts = (part for part in parts if isinstance(part, ScoreCounts))
    return Evaluation.merged(counts, len(encoding.classes))


def counted(found: Scored, with_matrix: bool = True) -> CountedMetrics:
    """The metrics, with the number of examples and any confusion matrix."""
    confusion = (
        found.confusion.astype(int).tolist()
        if with_matrix and isinstance(found, Evaluation)
        else []
    )
    return CountedMetrics(**vars(found.metrics()), rows=found.rows, confusion=confusion)


def verdict(found: Scored, clustering: Clustering | None, rival: Metrics | None = None) -> Verdict:
    """With no `clustering` there are no intervals. `rival` stands in for the constant answer."""
    constant, metrics, intervals = found.constant(), found.metrics(), Intervals()
    moments = clustering.moments if clustering else None
    if isinstance(found, Evaluation):
        if clustering and moments is None:
            intervals = intervals_with_effect(
                found.confusion, clustering.units, clustering.design_effect
            )
        elif clustering:
            intervals = intervals_for(found.confusion, moments)
        ours, to_beat = metrics.balanced_accuracy, found.to_beat(rival or constant, intervals)
    else:
        assert isinstance(found, ErrorScores | RiskScores)
        intervals = {} if moments is None else found.intervals(moments)
        name, level = ("r2", 0.0) if isinstance(found, ErrorScores) else ("c_index", 0.5)
        ours, interval = getattr(metrics, name), intervals.get(name)
        margin = ours - interval[0] if interval else Z**2 / found.rows
        to_beat = None if ours is None else level + margin
    beats = None if ours is None or to_beat is None else ours > to_beat
    return Verdict(intervals, constant, to_beat, beats)
