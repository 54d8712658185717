"""A table as a GAN sees it, such that the rows which come back keep the real rows' rules."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.split import Indices
from fedrig.datasets.synthetic.gaps import gaps_in
from fedrig.datasets.synthetic.grid import Grid
from fedrig.datasets.synthetic.rules import Exclusions, dependences_in, orders_in
from fedrig.datasets.synthetic.transform import FEW_VALUES, TableTransform
from fedrig.datasets.tabular.table import Column, Values

FEW_LEFT_OUT = 0.1  # a share of rows whose loss does not bend the columns' distributions
_ROWS_AT_ONCE = 16_384


class RuledTransform:
    """Stands in for a `TableTransform`, and may decode fewer rows than it is given points.

    What can be kept by construction is. The GAN sees a discharge date as the length of the stay,
    and does not see a column that another fixes. What it still gets wrong is mended, and a row that
    breaks a rule even then is left out.

    `people` has a number for each row, equal for a patient's rows.
    """

    def __init__(
        self, columns: Sequence[Column], values: Values, labels: NDArray[np.int32], people: Indices
    ) -> None:
        self._real, self._labels, self._orders = values, labels, orders_in(columns, values)
        self._grids = {
            at: Grid.of(column, values[:, at], people)
            for at, column in enumerate(columns)
            if column.kind != "category" and len(np.unique(values[:, at])) > FEW_VALUES
        }
        self._ends = np.fmin.reduce(values), np.fmax.reduce(values)
        self._direct = dependences_in(columns, values, people)
        fixed = {rule.fixed for rule in self._direct}
        self._gaps = gaps_in(values, self._orders, self._grids.keys() - fixed)
        seen, seen_columns = values.copy(), list(columns)
        for gap in self._gaps:
            seen[:, gap.derived] = gap.of(values).round(self._grids[gap.derived].decimals or 10)
            seen_columns[gap.derived] = Column(name=columns[gap.derived].name, kind="number")
        self._of_gaps, self._derived = [], {gap.derived for gap in self._gaps}
        for gap in self._gaps:
            is_open = gap.measure not in (*fixed, *self._derived, *(g.base for g in self._gaps))
            if is_open and (rule := gap.dependence(seen)):
                self._of_gaps.append(rule)
                fixed.add(rule.fixed)
        self._free = [at for at in range(len(columns)) if at not in fixed]
        self._inner = TableTransform(
            [seen_columns[at] for at in self._free], seen[:, self._free], labels
        )
        self._seen_exclusions = Exclusions(seen_columns, seen)
        self._exclusions = Exclusions(columns, values) if self._gaps else self._seen_exclusions
        self.blocks = self._inner.blocks

    def encoded(self, random: np.random.Generator) -> NDArray[np.float32]:
        """The real rows as points."""
        return self._inner.encoded(random)

    def decoded(
        self, points: NDArray[np.float32], label: int, random: np.random.Generator
    ) -> Values:
        """Rows of one class that keep every rule."""
        rows = np.full((len(points), self._real.shape[1]), np.nan)
        rows[:, self._free] = self._inner.decoded(points, label, random)
        parts = np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
        kept = np.concatenate([self._completed(part, random) for part in parts])
        if not len(kept) or len(kept) > (1 - FEW_LEFT_OUT) * len(rows):
            return kept
        return kept[random.random(len(kept)) < _chances(kept, self._real[self._labels == label])]

    def _completed(self, rows: Values, random: np.random.Generator) -> Values:
        self._seen_exclusions.mend(rows, self._free, random)
        for at in self._grids.keys() & set(self._free) - self._derived:
            rows[:, at] = self._grids[at].blurred(rows[:, at], self._real[:, at], random)
        for order in self._orders:  # where ranges barely overlap, a few rows cross
            if not {order.low, order.high} & self._derived and order.high in self._grids:
                crossed = order.is_broken(rows)
                rows[crossed, order.high] = (
                    rows[crossed, order.low] + order.is_strict * self._grids[order.high].step
                )
        for rule in self._of_gaps:
            rule.apply(rows)
        for gap in self._gaps:
            rows[:, gap.derived] = rows[:, gap.base] + gap.sign * rows[:, gap.derived]
        for rule in self._direct:
            rule.apply(rows)
        seen = rows.copy()
        for gap in self._gaps:
            seen[:, gap.derived] = gap.of(rows).round(9)
        is_broken = self._exclusions.is_broken(rows) | self._seen_exclusions.is_broken(seen)
        for at, grid in self._grids.items():
            rows[:, at] = grid.snapped(rows[:, at])
            is_broken |= grid.is_private(rows[:, at])
        for order in self._orders:
            is_broken |= order.is_broken(rows)
        (least, most), noise = self._ends, 1e-12 * np.abs(rows)
        is_broken |= ((rows < least - noise) | (rows > most + noise)).any(axis=1)
        return rows[~is_broken]


def _chances(made: Values, real: Values) -> Values:
    """How likely each row should be to stay, for each column to be distributed as the real one.

    Rules strike some kinds of row more than others, such as those with more dates filled in. So
    the rows are weighted by raking, on eighths of each column and on its gaps.
    """
    weights, margins = np.ones(len(made)), []
    for ours, theirs in zip(made.T, real.T, strict=True):
        known = theirs[~np.isnan(theirs)]
        cuts = np.unique(known)
        if len(cuts) > FEW_VALUES:
            cuts = np.unique(np.quantile(known, np.arange(1, 9) / 8, method="lower"))
        bins, wanted = (np.searchsorted([*cuts, np.inf], cells) for cells in (ours, theirs))
        margins.append((bins, np.bincount(wanted, minlength=len(cuts) + 2) + 0.1))
    for bins, wanted in margins * 5:
        found = np.bincount(bins, weights, len(wanted))
        weights *= (wanted / wanted.sum() * len(made) / np.maximum(found, 1e-9))[bins]
    return np.asarray(weights / np.quantile(weights, 0.98))
