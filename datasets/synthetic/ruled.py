"""A table as a GAN sees it, such that the rows which come back keep the real rows' rules."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.synthetic.grid import Grid
from fedrig.datasets.synthetic.rules import Exclusions, Indices, Order, dependences_in, orders_in
from fedrig.datasets.synthetic.transform import FEW_VALUES, TableTransform
from fedrig.datasets.tabular.table import Column, Values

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
        self._real, self._orders = values, orders_in(columns, values)
        self._grids = {
            at: Grid.of(column, values[:, at], people)
            for at, column in enumerate(columns)
            if column.kind != "category" and len(np.unique(values[:, at])) > FEW_VALUES
        }
        self._ends = np.fmin.reduce(values), np.fmax.reduce(values)
        direct = dependences_in(columns, values, people)
        self._gaps = self._choose_gaps({rule.fixed for rule in direct})
        seen, seen_columns = values.copy(), list(columns)
        for order in self._gaps:
            gap = values[:, order.high] - values[:, order.low]
            seen[:, order.high] = gap.round(self._grids[order.high].decimals or 10)
            seen_columns[order.high] = Column(name=columns[order.high].name, kind="number")
        # A length of stay may be a column too, and so fix a gap or be fixed by one.
        highs, fixed = {order.high for order in self._gaps}, {rule.fixed for rule in direct}
        self._of_gaps = [
            rule
            for rule in (dependences_in(seen_columns, seen, people) if self._gaps else [])
            if {rule.source, rule.fixed} & highs and not {rule.source, rule.fixed} & fixed
        ]
        self._direct = direct
        fixed |= {rule.fixed for rule in self._of_gaps}
        self._free = [at for at in range(len(columns)) if at not in fixed]
        self._inner = TableTransform(
            [seen_columns[at] for at in self._free], seen[:, self._free], labels
        )
        self._seen_exclusions, self._exclusions = (
            Exclusions(seen_columns, seen),
            Exclusions(columns, values),
        )
        self.blocks = self._inner.blocks

    def _choose_gaps(self, fixed: set[int]) -> list[Order]:
        """The orders whose gap is simpler than their higher column, each base before its use."""
        values, best = self._real, dict[int, tuple[float, Order]]()
        for order in self._orders:
            low, high = values[:, order.low], values[:, order.high]
            is_usable = {order.low, order.high} <= self._grids.keys() - fixed
            if not is_usable or (np.isnan(low) & ~np.isnan(high)).any():
                continue
            gap = high - low
            is_a_column = any(
                np.allclose(gap[:50], cells[:50], equal_nan=True)
                and np.allclose(gap, cells, equal_nan=True)
                for at, cells in enumerate(values.T)
                if at not in (order.low, order.high)
            )
            spread = 0.0 if is_a_column else float(np.nanstd(gap) / np.nanstd(high))
            if spread < best.get(order.high, (0.5,))[0]:
                best[order.high] = spread, order
        return sorted(
            (order for _, order in best.values()), key=lambda o: np.nanmean(values[:, o.high])
        )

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
        return np.concatenate([self._completed(part, random) for part in parts])

    def _completed(self, rows: Values, random: np.random.Generator) -> Values:
        self._seen_exclusions.mend(rows, self._free, random)
        highs = {order.high for order in self._gaps}
        for at in self._grids.keys() & set(self._free) - highs:
            rows[:, at] = self._grids[at].blurred(rows[:, at], self._real[:, at], random)
        for order in self._orders:  # where ranges barely overlap, a few rows cross
            if not {order.low, order.high} & highs and order.high in self._grids:
                crossed = order.is_broken(rows)
                rows[crossed, order.high] = (
                    rows[crossed, order.low] + order.is_strict * self._grids[order.high].step
                )
        for rule in self._of_gaps:
            rule.apply(rows)
        for order in self._gaps:
            rows[:, order.high] += rows[:, order.low]
        for rule in self._direct:
            rule.apply(rows)
        is_broken = self._exclusions.is_broken(rows)
        for at, grid in self._grids.items():
            rows[:, at] = grid.snapped(rows[:, at])
            is_broken |= grid.is_private(rows[:, at])
        for order in self._orders:
            is_broken |= order.is_broken(rows)
        (least, most), noise = self._ends, 1e-12 * np.abs(rows)
        is_broken |= ((rows < least - noise) | (rows > most + noise)).any(axis=1)
        return rows[~is_broken]
