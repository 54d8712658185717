"""Evaluation as counts, which add up across edges.

They hold no inputs. But scores are binned so finely that a bin often has one row, so the counts do
show single rows' scores and labels.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedrig.protocols.arrays import DoubleRows, FloatRows, Ints
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.training import Amount

# Scores are binned by log-odds, so that confident ones stay apart. 0.008 wide, which moves AUC
# only in the fourth decimal.
BINS = 4096
EPSILON = 1e-7  # Keras' own floor under a probability
_MAX_LOG_ODDS = 16.2  # just beyond those of EPSILON


def curves(classes: int) -> int:
    """Two classes share one ROC curve. More get one each, against the rest."""
    return 1 if classes == 2 else classes


def _all_cells(classes: int) -> int:
    return classes**2 + curves(classes) * 2 * BINS


class ScoreCounts(Message):
    """A model's results on one edge's test rows: a confusion matrix and histograms of scores.

    They are stored as the non-empty cells of one flat histogram. First come true class × predicted
    class, then ROC curve × whether the row is of that class × bin.
    """

    loss_sum: Amount
    brier_sum: Amount
    cells: Ints
    counts: Ints

    @classmethod
    def of(cls, probabilities: FloatRows, labels: Ints, said: NDArray[np.intp]) -> Self:
        """From rows × classes probabilities, the true classes and the predicted ones.

        A probability that is not a number counts as no confidence.
        """
        classes = probabilities.shape[1]
        sure = np.fmin(np.fmax(probabilities.astype(np.float64), EPSILON), 1 - EPSILON)
        count = curves(classes)
        scored = sure[:, -count:]
        log_odds = np.log(scored / (1 - scored))
        bins = ((log_odds + _MAX_LOG_ODDS) * (BINS / 2 / _MAX_LOG_ODDS)).astype(np.int64)
        is_of_class = labels[:, None] == np.arange(classes - count, classes)
        scores = classes**2 + (2 * np.arange(count) + is_of_class) * BINS + bins
        cells, counts = np.unique(np.append(labels * classes + said, scores), return_counts=True)
        return cls(
            loss_sum=-np.log(sure[np.arange(len(labels)), labels]).sum(),
            brier_sum=np.square(scored - is_of_class).sum(),
            cells=cells.astype(np.int32),
            counts=counts.astype(np.int32),
        )

    def labels(self, classes: int) -> Ints:
        """The true class of each row that was counted, in class order."""
        in_confusion = self.cells < classes**2
        return np.repeat(self.cells[in_confusion] // classes, self.counts[in_confusion])

    def fits(self, classes: int) -> bool:
        """Whether these can be the counts of so many classes."""
        return bool(
            len(self.cells) == len(self.counts)
            and (self.cells | self.counts).min(initial=0) >= 0
            and self.cells.max(initial=0) < _all_cells(classes)
        )


def add_counts(edges: Sequence[ScoreCounts], classes: int) -> tuple[NDArray[np.float64], ...]:
    """The confusion matrix and the scores of all these, in the shapes that `ScoreCounts` names."""
    cells = np.concatenate([edge.cells for edge in edges])
    counts = np.concatenate([edge.counts for edge in edges])
    total = np.bincount(cells, counts, _all_cells(classes)).astype(np.float64)
    return total[: classes**2].reshape(classes, classes), total[classes**2 :].reshape(-1, 2, BINS)


MOST_CLASSES = 30  # beyond this, only accuracy gets an interval, or finding it would take too long


def unit_moments(
    units: NDArray[np.intp], labels: Ints, said: NDArray[np.intp], classes: int
) -> DoubleRows:
    """What an interval needs to treat a patient, and not a row, as independent. It adds up too.

    Each unit, such as a patient, has a vector of counts: for each class its rows that were got
    right, then its rows of that class, then its rows predicted as that class, and last a 1. This is
    the sum of each such vector's outer product with itself, so its last cell counts the units.
    """
    is_right, (known, unit) = labels == said, np.unique(units, return_inverse=True)
    if classes > MOST_CLASSES:
        classes, labels, said = 1, np.zeros_like(labels), np.zeros_like(said)
    counts = [
        np.bincount(unit * classes + kind, weights, len(known) * classes).reshape(-1, classes)
        for kind, weights in ((labels, is_right), (labels, None), (said, None))
    ]
    vectors = np.hstack([*counts, np.ones((len(known), 1))])
    return np.asarray(vectors.T @ vectors, np.float64)


def moments_shape(classes: int) -> tuple[int, int]:
    """The shape of `unit_moments`."""
    side = 3 * (1 if classes > MOST_CLASSES else classes) + 1
    return side, side
