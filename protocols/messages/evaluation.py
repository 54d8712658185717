"""Evaluation as counts, which add up across edges.

They hold no inputs. But scores are binned so finely that a bin often has one row, so exact counts
show single rows' scores and labels. A node with its own data sends `own_data.coarse_counts`.
"""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedrig.protocols.arrays import DoubleRows, Doubles, FloatRows, Ints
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
    # From `own_data.coarse_counts` only:
    withheld: Ints | None = None  # cells of the confusion matrix that have 1 to 4 rows
    withheld_sums: Ints | None = None  # by true class; 0 if they are counted in its largest cell
    spreads: Ints | None = None  # for each cell, the deviation in bins of the scores pooled in it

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
        every = np.append(labels * classes + said, scores).astype(np.int32)  # which sorts sooner
        cells, counts = np.unique(every, return_counts=True)
        return cls(
            loss_sum=-np.log(sure[np.arange(len(labels)), labels]).sum(),
            brier_sum=np.square(scored - is_of_class).sum(),
            cells=cells,
            counts=counts.astype(np.int32),
        )

    def estimated(self, classes: int) -> Self:
        """Coarse counts made fine again, as nearly as can be.

        A withheld count is put at the middle of what it may be. A pool's rows are laid out evenly
        with its spread: left at their mean, the classes would overlap less, and the AUC be
        flattered.
        """
        if self.withheld is None or self.withheld_sums is None or self.spreads is None:
            return self
        counts, guesses = self.counts.copy(), np.zeros(len(self.withheld), np.int32)
        for label in np.unique(self.withheld // classes):
            small = np.flatnonzero(self.withheld // classes == label)
            total, own = self.withheld_sums[label], counts * (self.cells // classes == label)
            if not total and own.any():
                total = min((len(small) + 4) // 2, own.max())
                counts[own.argmax()] -= total
            guesses[small] = np.diff(np.arange(len(small) + 1) * total // len(small))
        parts = np.where((self.spreads > 0) & (self.cells >= classes**2), counts.clip(1, 9), 1)
        pool = np.repeat(np.arange(len(parts)), parts)
        rank, size = np.arange(len(pool)) - (np.cumsum(parts) - parts)[pool], parts[pool]
        deviations = (rank - (size - 1) / 2) / np.sqrt(np.maximum(size**2 - 1, 1) / 12)
        bins = (self.cells[pool] - classes**2) % BINS
        moves = np.rint(deviations * self.spreads[pool]).clip(-bins, BINS - 1 - bins)
        shares = counts[pool] * (rank + 1) // size - counts[pool] * rank // size
        cells = np.append(self.cells[pool] + moves, self.withheld).astype(np.int32)
        return self.model_copy(
            update={
                "cells": cells,
                "counts": np.append(shares, guesses).astype(np.int32),
                "spreads": None,
            }
        )

    def labels(self, classes: int) -> Ints:
        """The true class of each row that was counted."""
        in_confusion = self.cells < classes**2
        return np.repeat(self.cells[in_confusion] // classes, self.counts[in_confusion])

    def fits(self, classes: int) -> bool:
        """Whether these can be the counts of so many classes."""
        if self.withheld is not None and not (
            self.withheld_sums is not None
            and self.spreads is not None
            and (len(self.withheld_sums), len(self.spreads)) == (classes, len(self.cells))
            and min(self.withheld.min(initial=0), self.withheld_sums.min()) >= 0
            and self.withheld.max(initial=0) < classes**2
        ):
            return False
        return bool(
            len(self.cells) == len(self.counts)
            and (self.cells | self.counts).min(initial=0) >= 0
            and self.cells.max(initial=0) < _all_cells(classes)
        )


class ErrorSums(Message):
    """A regression's results on one edge's test rows.

    They are sums over the rows, with the target scaled: of 1, the error's square and its size, and
    of the true value, its square and its size.
    """

    TERMS: ClassVar[int] = 6
    sums: Doubles


class RiskPairs(Message):
    """A survival model's results on one edge's test rows.

    Pairs across edges can only be compared row by row. So an edge whose rows are the coordinator's
    sends `each`: their times, events and risks. One with its own data sends its counts of pairs.
    """

    rows: int = Field(ge=1)
    loss_sum: Amount
    each: DoubleRows | None = None
    concordant: Amount = 0.0
    comparable: Amount = 0.0


Tally = ScoreCounts | ErrorSums | RiskPairs


def add_counts(edges: Sequence[ScoreCounts], classes: int) -> tuple[NDArray[np.float64], ...]:
    """The confusion matrix and the scores of all these, in the shapes that `ScoreCounts` names.

    Of the bins, only those that have any row are kept, since most are empty. The third array has
    the probability at the middle of each of those.
    """
    cells = np.concatenate([edge.cells for edge in edges])
    counts = np.concatenate([edge.counts for edge in edges])
    is_score = cells >= classes**2
    confusion = np.bincount(cells[~is_score], counts[~is_score], classes**2).astype(np.float64)
    kinds, bins = np.divmod(cells[is_score] - classes**2, BINS)
    is_used = np.bincount(bins, counts[is_score], BINS) > 0
    used, places = int(is_used.sum()), np.maximum(np.cumsum(is_used) - 1, 0)
    size = 2 * curves(classes) * used
    scores = np.bincount(kinds * used + places[bins], counts[is_score], size)[:size]
    log_odds = (np.flatnonzero(is_used) + 0.5) * (2 * _MAX_LOG_ODDS / BINS) - _MAX_LOG_ODDS
    return (
        confusion.reshape(classes, classes),
        scores.astype(np.float64).reshape(curves(classes), 2, used),
        1 / (1 + np.exp(-log_odds)),
    )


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
