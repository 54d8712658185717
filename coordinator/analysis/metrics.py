"""Accuracy and its relatives, all computed from the edges' merged counts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedrig.coordinator.results.result import CountedMetrics, Metrics
from fedrig.protocols.messages.evaluation import ScoreCounts, add_counts

ROC_POINTS = 200  # plenty for a drawing


def from_counts(confusion: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """With two classes, precision, recall and F1 are the second's. With more, they are means.

    `confusion` is true × predicted, and may have leading axes.
    """
    right, true, said = confusion.diagonal(0, -2, -1), confusion.sum(-1), confusion.sum(-2)
    judged = np.array([0, 1]) if right.shape[-1] == 2 else true + said > 0

    def mean_ratio(top: NDArray[np.float64], bottom: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray((judged * top / np.maximum(bottom, 1)).sum(-1) / judged.sum(-1))

    return {
        "accuracy": right.sum(-1) / true.sum(-1),
        "precision": mean_ratio(right, said),
        "recall": mean_ratio(right, true),
        "f1": mean_ratio(2 * right, true + said),
    }


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on the test rows of several edges together."""

    confusion: NDArray[np.float64]  # true × predicted
    scores: NDArray[np.float64]  # curve × (other classes, this class) × bin
    loss_sum: float

    @classmethod
    def merged(cls, counts_by_edge: Iterable[ScoreCounts | None], classes: int) -> Self | None:
        """The sum of the edges' counts. None if no edge had a test row."""
        if not (parts := [counts for counts in counts_by_edge if counts]):
            return None
        confusion, scores = add_counts(parts, classes)
        return cls(confusion, scores, sum(part.loss_sum for part in parts))

    @property
    def rows(self) -> int:
        """How many test rows it is of."""
        return int(self.confusion.sum())

    def metrics(self) -> Metrics:
        """Accuracy, precision, recall, F1, AUC and the mean loss."""
        ratios = {name: float(value) for name, value in from_counts(self.confusion).items()}
        return Metrics(**ratios, auc=self._auc(), loss=self.loss_sum / self.rows)

    def _auc(self) -> float | None:
        """How often a row of a class outscores one of another. Rows in one bin count half."""
        others, own = self.scores[:, 0], self.scores[:, 1]
        wins = (own * (others.cumsum(1) - others / 2)).sum(1)
        pairs = own.sum(1) * others.sum(1)
        return float((wins[pairs > 0] / pairs[pairs > 0]).mean()) if pairs.any() else None

    def roc(self) -> list[list[float]]:
        """Pairs of false and true positive rates, over all curves together."""
        counts = self.scores.sum(0)[:, ::-1]
        if not counts.sum(1).all():
            return []
        rates = (counts.cumsum(1) / counts.sum(1, keepdims=True))[:, counts.any(0)].T
        kept = np.unique(np.linspace(0, len(rates) - 1, ROC_POINTS).astype(int))
        return [[0.0, 0.0], *rates[kept].round(4).tolist()]

    def counted_metrics(self) -> CountedMetrics:
        """The metrics, with the number of rows and the confusion matrix."""
        confusion = self.confusion.astype(int).tolist()
        return CountedMetrics(**vars(self.metrics()), rows=self.rows, confusion=confusion)
