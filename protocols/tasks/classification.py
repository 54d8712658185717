"""Predicting a class. The model gives each class's probability."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedrig.protocols.arrays import DoubleRows, FloatRows
from fedrig.protocols.messages.evaluation import ScoreCounts, Tally, unit_moments
from fedrig.protocols.privacy.own_data import coarse_counts, design_effect, may_be_counted
from fedrig.protocols.tasks.base import Indices, Truth


@dataclass(frozen=True)
class Classification:
    """A `Task` with `width` classes, of which `decide` chooses one from their probabilities."""

    width: int
    decide: Callable[[FloatRows], Indices]

    def tally(self, outputs: FloatRows, truth: Truth) -> ScoreCounts:
        return ScoreCounts.of(outputs, truth.labels, self.decide(outputs))

    def private_tally(self, outputs: FloatRows, truth: Truth) -> ScoreCounts | None:
        return coarse_counts(outputs, truth.labels, self.decide(outputs))

    def usable(self, tally: Tally) -> Tally | None:
        if isinstance(tally, ScoreCounts) and tally.fits(self.width):
            return tally.estimated(self.width)
        return None

    def moments(self, outputs: FloatRows, truth: Truth, units: Indices) -> DoubleRows:
        return unit_moments(units, truth.labels, self.decide(outputs), self.width)

    def clustering(self, outputs: FloatRows, truth: Truth, units: Indices) -> dict[str, object]:
        """Not the moments, which hold the exact confusion counts."""
        kept, is_right = may_be_counted(truth.labels), self.decide(outputs) == truth.labels
        return {
            "units": len(np.unique(units[kept])),
            "design_effect": design_effect(units[kept], truth.labels[kept], is_right[kept]),
        }
