"""Predicting a number. The model gives it scaled, as its inputs are."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedrig.protocols.arrays import DoubleRows, FloatRows
from fedrig.protocols.messages.evaluation import ErrorSums, Tally
from fedrig.protocols.privacy.own_data import SMALLEST_COUNT, moments_to_send
from fedrig.protocols.tasks.base import Indices, Truth, moments_of

FURTHEST = 1e6  # deviations; what an output that is not a number counts as


@dataclass(frozen=True)
class Regression:
    """A `Task` whose target has this mean and deviation in the training examples."""

    mean: float
    scale: float
    width: int = 1

    def _terms(self, outputs: FloatRows, truth: Truth) -> list[NDArray[np.float64]]:
        """For each example, what it adds to `ErrorSums.sums`."""
        assert truth.targets is not None
        true = (truth.targets - self.mean) / self.scale
        said = np.nan_to_num(outputs[:, 0].astype(float), nan=FURTHEST).clip(-FURTHEST, FURTHEST)
        errors = said - true
        return [np.ones(len(true)), errors**2, np.abs(errors), true, true**2, np.abs(true)]

    def tally(self, outputs: FloatRows, truth: Truth) -> ErrorSums:
        return ErrorSums(sums=np.sum(self._terms(outputs, truth), axis=1))

    def private_tally(self, outputs: FloatRows, truth: Truth) -> ErrorSums | None:
        return self.tally(outputs, truth) if len(outputs) >= SMALLEST_COUNT else None

    def usable(self, tally: Tally) -> Tally | None:
        if not isinstance(tally, ErrorSums) or len(sums := tally.sums) != ErrorSums.TERMS:
            return None
        return tally if np.isfinite(sums).all() and sums[0] >= 1 and sums[1] >= 0 else None

    def moments(self, outputs: FloatRows, truth: Truth, units: Indices) -> DoubleRows:
        return moments_of(units, *self._terms(outputs, truth))

    def clustering(self, outputs: FloatRows, truth: Truth, units: Indices) -> dict[str, object]:
        return moments_to_send(self.moments(outputs, truth, units))
