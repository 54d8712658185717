"""How finely a measurement is recorded, and keeping made values off those of single people."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.tabular.encoding import COMMON, people_with
from fedrig.datasets.tabular.table import HOURS, SECONDS_A_DAY, Column, Values

# With so many possible values for each real one, a made value that is real is no accident.
SPARSE = 10


@dataclass(frozen=True)
class Grid:
    """The values that a column can have: `origin` and whole steps from it."""

    origin: float
    step: float  # 0 if there is none
    decimals: int | None
    private: Values  # values that could point to a person, such as a date of birth

    @classmethod
    def of(cls, column: Column, cells: Values, people: NDArray[np.intp]) -> Self:
        """The coarsest grid that holds all the cells."""
        is_known = ~np.isnan(cells)
        known, code = np.unique(cells[is_known], return_inverse=True)
        origin, step, decimals = 0.0, 0.0, None
        if len(known) and (column.kind == "date" or column.unit == HOURS):
            origin, seconds = known[0], SECONDS_A_DAY if column.kind == "date" else 3600
            passed = np.round((known - origin) * seconds)
            step = next(s for s in (SECONDS_A_DAY, 3600, 60, 1) if not (passed % s).any()) / seconds
        else:
            exact = (n for n in range(16) if np.allclose(known.round(n), known, 1e-13, 0))
            decimals = next(exact, None)
            step = 0.0 if decimals is None else 10.0**-decimals
        private = known[:0]
        if len(known) > 1 and step and np.median(np.diff(known)) >= SPARSE * step:
            private = known[people_with(code.astype(float), len(known), people[is_known]) < COMMON]
        return cls(origin, step, decimals, private)

    def snapped(self, values: Values) -> Values:
        """The nearest values on the grid."""
        if self.decimals is not None:
            return values.round(self.decimals)
        if not self.step:
            return values
        return self.origin + np.round((values - self.origin) / self.step) * self.step

    def is_private(self, values: Values) -> NDArray[np.bool_]:
        """Which of these values are private ones."""
        if not len(self.private):
            return np.zeros(len(values), bool)
        above = np.searchsorted(self.private, values - self.step / 2).clip(
            max=len(self.private) - 1
        )
        return np.asarray(np.abs(self.private[above] - values) < self.step / 2)

    def blurred(self, values: Values, real: Values, random: np.random.Generator) -> Values:
        """With each private value moved to somewhere between its real neighbours."""
        values, known = self.snapped(values), np.unique(real[~np.isnan(real)])
        if (moved := self.is_private(values)).any():
            places = np.interp(values[moved], known, np.arange(len(known)))
            places = np.abs(places + random.uniform(-1, 1, len(places)))
            places = len(known) - 1 - np.abs(len(known) - 1 - places)
            values[moved] = self.snapped(np.interp(places, np.arange(len(known)), known))
        return values
