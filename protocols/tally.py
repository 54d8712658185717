"""Evaluation as counts, which add up across edges and reveal no single row's values."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from fedrig.protocols.messages import Amount
from fedrig.protocols.wire.message import Ints, Message

# Scores are binned by log-odds, so that confident ones stay apart. 0.008 wide, which moves AUC
# only in the fourth decimal.
BINS = 4096
EPSILON = 1e-7  # Keras' own floor under a probability
_MAX_LOG_ODDS = 16.2  # just beyond those of EPSILON


class Counts(Message):
    """A histogram, stored as its non-empty cells."""

    cells: Ints
    counts: Ints

    @model_validator(mode="after")
    def _is_a_histogram(self) -> Self:
        if len(self.cells) != len(self.counts) or (self.cells | self.counts).min(initial=0) < 0:
            raise ValueError("not a histogram")
        return self

    @classmethod
    def of(cls, cells: NDArray[np.integer]) -> Self:
        found, counts = np.unique(cells, return_counts=True)
        return cls(cells=found.astype(np.int32), counts=counts.astype(np.int32))


def added(parts: Sequence[Counts], size: int) -> NDArray[np.float64]:
    cells = np.concatenate([part.cells for part in parts])
    counts = np.concatenate([part.counts for part in parts])
    return np.bincount(cells, counts, size).astype(np.float64)


def curves(classes: int) -> int:
    """Two classes share one ROC curve. More get one each, against the rest."""
    return 1 if classes == 2 else classes


class Tally(Message):
    loss_sum: Amount
    confusion: Counts  # true class × predicted class
    scores: Counts  # curve × whether the row is of that class × bin

    @classmethod
    def of(cls, probabilities: NDArray[np.float32], labels: NDArray[np.int32]) -> Self:
        """From rows × classes probabilities. One that is not a number counts as no confidence."""
        classes = probabilities.shape[1]
        sure = np.fmin(np.fmax(probabilities.astype(np.float64), EPSILON), 1 - EPSILON)
        count = curves(classes)
        scored = sure[:, -count:]
        log_odds = np.log(scored / (1 - scored))
        bins = ((log_odds + _MAX_LOG_ODDS) * (BINS / 2 / _MAX_LOG_ODDS)).astype(np.int64)
        is_of_class = labels[:, None] == np.arange(classes - count, classes)
        return cls(
            loss_sum=-np.log(sure[np.arange(len(labels)), labels]).sum(),
            confusion=Counts.of(labels * classes + sure.argmax(axis=1)),
            scores=Counts.of((2 * np.arange(count) + is_of_class) * BINS + bins),
        )

    def fits(self, classes: int) -> bool:
        return bool(
            self.confusion.cells.max(initial=0) < classes**2
            and self.scores.cells.max(initial=0) < curves(classes) * 2 * BINS
        )
