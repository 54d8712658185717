"""Accuracy and its relatives, all computed from the edges' merged counts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedrig.coordinator.results.result import CalibrationBin, Interval, Metrics
from fedrig.protocols.messages.evaluation import ScoreCounts, add_counts

CURVE_POINTS = 200  # plenty for a drawing
CALIBRATION_BINS = 10
CALIBRATION_ROWS = 20  # the fewest that a bin is planned for; the share of fewer is mostly chance
# In a mean over classes, one with fewer test rows than this counts in proportion to its rows. Else
# a class of one row, whose recall is 0 or 1, would sway the mean as much as a class of a thousand.
FULL_CLASS_ROWS = 10
Z = 1.96
Doubles = NDArray[np.float64]


def margins(confusion: Doubles) -> tuple[Doubles, Doubles, Doubles]:
    """For each class: its rows that were got right, all its rows, and those predicted as it.

    `confusion` is true × predicted, and may have leading axes.
    """
    return confusion.diagonal(0, -2, -1), confusion.sum(-1), confusion.sum(-2)


def importance(true: Doubles) -> Doubles:
    """How much each class counts in a mean over classes, given its test rows."""
    counted = np.minimum(true, 1 if len(true) == 2 else FULL_CLASS_ROWS)
    return np.asarray(counted / counted.sum())


def from_counts(right: Doubles, true: Doubles, said: Doubles, means: Doubles) -> dict[str, Doubles]:
    """The metrics that follow from `margins`, where `means` is the classes' `importance`.

    With two classes, precision, recall, specificity and F1 are the second's. With more, they are
    means over the classes.
    """
    judged, rows = np.array([0.0, 1.0]) if len(means) == 2 else means, true.sum(-1, keepdims=True)

    def ratio(top: Doubles, bottom: Doubles) -> Doubles:
        return top / np.where(bottom > 0, bottom, 1)

    return {
        "accuracy": right.sum(-1) / true.sum(-1),
        "precision": ratio(right, said) @ judged,
        "recall": ratio(right, true) @ judged,
        "f1": ratio(2 * right, true + said) @ judged,
        "balanced_accuracy": ratio(right, true) @ means,
        "specificity": ratio(rows - true - said + right, rows - true) @ judged,
    }


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on the test rows of several edges together."""

    confusion: Doubles  # true × predicted
    scores: Doubles  # curve × (other classes, this class) × bin
    probabilities: Doubles  # of each bin, rising
    loss_sum: float
    brier_sum: float

    @classmethod
    def merged(cls, counts_by_edge: Iterable[ScoreCounts | None], classes: int) -> Self | None:
        """The sum of the edges' counts. None if no edge had a test row."""
        if not (parts := [counts for counts in counts_by_edge if counts]):
            return None
        confusion, scores, probabilities = add_counts(parts, classes)
        sums = sum(p.loss_sum for p in parts), sum(p.brier_sum for p in parts)
        return cls(confusion, scores, probabilities, *sums)

    @property
    def rows(self) -> int:
        """How many test rows it is of."""
        return int(self.confusion.sum())

    def metrics(self) -> Metrics:
        """All of `METRICS`."""
        right, true, said = margins(self.confusion)
        ratios = from_counts(right, true, said, importance(true))
        found = {name: float(value) for name, value in ratios.items()}
        if np.count_nonzero(true) < 2:  # with rows of one class, these would flatter or say nothing
            del (
                found["balanced_accuracy"],
                found["recall" if true[0] and len(true) == 2 else "specificity"],
            )
        if curves := self._curves():
            others, own, means = curves
            found_own, found_others = own.cumsum(1), others.cumsum(1)
            # How often a row of a class outscores one of another. Rows in one bin count half.
            wins = (others * (found_own - own / 2)).sum(1)
            precision = found_own / np.maximum(found_own + found_others, 1)
            found["auc"] = float(wins / (own.sum(1) * others.sum(1)) @ means)
            found["auprc"] = float((own * precision).sum(1) / own.sum(1) @ means)
        return Metrics(**found, loss=self.loss_sum / self.rows, brier=self.brier_sum / self.rows)

    def _curves(self) -> tuple[Doubles, Doubles, Doubles] | None:
        """For each curve that has both kinds of row: those of the other classes and of its own, by
        bin from the highest score down, and how much the curve counts in a mean."""
        if not (usable := self.scores.sum(2).all(1)).any():
            return None
        others, own = self.scores[usable, 0, ::-1], self.scores[usable, 1, ::-1]
        counted = np.minimum(own.sum(1), FULL_CLASS_ROWS)
        return others, own, counted / counted.sum()

    def roc(self) -> list[list[float]]:
        """Pairs of false and true positive rates. The area under them is the AUC.

        With several classes it is the mean of their curves, weighted as the AUC is.
        """
        if not (curves := self._curves()):
            return []
        false, true = (
            np.pad(counts.cumsum(1) / counts.sum(1, keepdims=True), ((0, 0), (1, 0)))
            for counts in curves[:2]
        )
        if len(false) == 1:
            kept = np.unique(np.linspace(0, false.shape[1] - 1, CURVE_POINTS).astype(int))
            return list(np.column_stack([false[0, kept], true[0, kept]]).round(4).tolist())
        grid = np.linspace(0, 1, CURVE_POINTS + 1)
        mean = curves[2] @ [np.interp(grid, *curve) for curve in zip(false, true, strict=True)]
        return [[0.0, 0.0], *np.column_stack([grid, mean]).round(4).tolist()]

    def precision_recall(self) -> list[list[float]]:
        """Pairs of recall and precision. Each precision holds back to the recall before it, and
        the area under those steps is the AUPRC.

        With several classes it is the mean of their curves, weighted as the AUPRC is.
        """
        if not (curves := self._curves()):
            return []
        others, own = (counts.cumsum(1) for counts in curves[:2])
        recalls, precisions = own / own[:, -1:], own / np.maximum(own + others, 1)
        grid = np.unique(recalls[recalls > 0])
        if len(grid) > CURVE_POINTS:
            grid = np.arange(1, CURVE_POINTS + 1) / CURVE_POINTS
        mean = curves[2] @ [
            precision[np.searchsorted(recall, grid)]
            for recall, precision in zip(recalls, precisions, strict=True)
        ]
        return list(np.column_stack([grid, mean]).round(4).tolist())

    def calibration(self) -> list[CalibrationBin]:
        """The probabilities that were given, in groups, beside how often they came true.

        With two classes the groups are about equally large, so that a rare class's low
        probabilities are spread over several. With more, each row gives one probability for every
        class and most are near 0, so the groups are tenths of the scale.
        """
        given, came_true = self.scores.sum((0, 1)), self.scores[:, 1].sum(0)
        if len(self.scores) == 1:
            groups = np.clip(given.sum() // CALIBRATION_ROWS, 2, CALIBRATION_BINS)
            group = ((given.cumsum() - given / 2) * groups / given.sum()).astype(int)
        else:
            group = (self.probabilities * CALIBRATION_BINS).astype(int)
        sums = (np.bincount(group, each) for each in (given, given * self.probabilities, came_true))
        return [
            CalibrationBin(predicted=predicted / count, observed=hits / count, count=int(count))
            for count, predicted, hits in zip(*sums, strict=True)
            if count
        ]

    def drawn_curves(self) -> dict[str, Any]:
        """The fields of `ScoreCurves`."""
        return {
            "roc": self.roc(),
            "precision_recall": self.precision_recall(),
            "calibration": self.calibration(),
        }

    def constant(self) -> Metrics:
        """The scores of always saying the commonest class, with the shares as probabilities."""
        true = self.confusion.sum(1)
        shares, confusion = true / self.rows, np.zeros_like(self.confusion)
        confusion[:, true.argmax()] = true
        scored = slice(-len(self.scores), None)
        return Evaluation(
            confusion,
            np.column_stack([self.rows - true, true])[scored, :, None],
            shares[-1:],
            float(-true[true > 0] @ np.log(shares[true > 0])),
            float(true[scored] @ (1 - shares[scored])),
        ).metrics()

    def chance_margin(self) -> float:
        """How far chance alone may lift the balanced accuracy, if the rows are independent.

        Each class's recall is given one more hit and miss, so that no variance is zero.
        """
        right, true, _ = margins(self.confusion)
        smoothed = (right + 1) / (true + 2)
        return Z * float(
            np.sqrt(np.square(importance(true)) @ (smoothed * (1 - smoothed) / (true + 2)))
        )

    def to_beat(self, constant: Metrics, intervals: Mapping[str, Interval | None]) -> float | None:
        """The balanced accuracy that is clearly above a constant's, given this one's interval."""
        if (ours := self.metrics().balanced_accuracy) is None or constant.balanced_accuracy is None:
            return None
        low, _ = intervals.get("balanced_accuracy") or (ours, ours)
        return constant.balanced_accuracy + max(self.chance_margin(), ours - low)
