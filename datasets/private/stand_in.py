"""A table that stands in for a real one, drawn from its noisy histograms.

Within a class its columns are independent. It takes the real table's place wherever making
synthetic rows looks at a column's own values, so that those are inside the budget too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor, log10
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.tabular.spelling import places_among
from fedrig.datasets.tabular.table import Column, Rows, Values

BINS, FEW_CODES = 16, 8
ROWS, LEAST_IN_A_CLASS = 8192, 128


def recoded(values: Values, columns: Sequence[Column], wanted: Sequence[Column]) -> Values:
    """The same rows, with other lists of categories. One that a list lacks becomes missing."""
    values = np.array(values, float)
    for cells, column, other in zip(values.T, columns, wanted, strict=True):
        if column.kind == "category":
            codes = np.array([*places_among(other.categories, column.categories), -1])
            codes = codes[np.nan_to_num(cells, nan=-1).astype(np.intp)]
            cells[:] = np.where(codes < 0, np.nan, codes)
    return values


@dataclass(frozen=True)
class ColumnBins:
    """What is counted of a column. The last cell is for a missing value.

    Before it comes a cell for each category, or else two for each bin: one for whole numbers and
    one for others. So it is the noisy counts that say whether a column has whole numbers only.
    """

    categories: int | None
    low: float
    high: float

    @property
    def size(self) -> int:
        """How many cells there are."""
        return 1 + (2 * BINS if self.categories is None else self.categories)

    @property
    def _cuts(self) -> Values:
        return np.linspace(self.low, self.high, BINS + 1)

    def cells_of(self, values: Values) -> NDArray[np.intp]:
        """Each value's cell. One beyond the range counts in the nearest bin."""
        cells: NDArray[Any] = values
        if self.categories is None:
            is_whole = values % 1 == 0
            least, most = np.ceil(self.low), np.floor(self.high)
            values = (
                np.where(is_whole, values.clip(least, most), values) if least <= most else values
            )
            is_whole &= least <= most
            cells = np.searchsorted(self._cuts[1:-1], values, "right") + np.where(is_whole, 0, BINS)
        return np.where(np.isnan(values), self.size - 1, cells).astype(np.intp)

    def _whole_numbers(self) -> tuple[Values, Values]:
        """The first whole number of each bin, and how many it has."""
        firsts = np.append(np.ceil(self._cuts[:-1]), np.floor(self.high) + 1)
        return firsts[:-1], np.diff(firsts)

    def shares(self, counts: Values, sizes: Values, noise: float) -> Values:
        """Classes × cells, from noisy counts of that shape and the size of each class.

        The less a class stands out of the noise, the more it is taken to be like all together.
        """
        pooled, is_used = counts.sum(axis=0), np.ones(self.size, bool)
        spread = noise * len(counts) ** 0.5
        if self.categories is None:
            is_used[:BINS] = self._whole_numbers()[1] > 0
            whole, other = pooled[:BINS][is_used[:BINS]], pooled[BINS:-1]
            if other.sum() < min(whole.sum(), 2.5 * spread * BINS**0.5) and is_used[:BINS].any():
                is_used[BINS:-1] = False
                if 2 < len(whole) <= FEW_CODES and (whole > 2 * spread).any():  # make none up
                    is_used[:BINS] &= pooled[:BINS] > 2 * spread
            elif whole.sum() < 2.5 * spread * len(whole) ** 0.5:
                is_used[:BINS] = False
        is_used[-1] = pooled[-1] > 2.5 * spread or self.size == 1
        shares = np.zeros(counts.shape)
        common = _nearest_shares(pooled[is_used], sizes.sum())
        for own, row, size in zip(shares, counts, sizes, strict=True):
            trust = size**2 / (size**2 + 8 * is_used.sum() * noise**2)
            own[is_used] = trust * _nearest_shares(row[is_used], size) + (1 - trust) * common
        return shares

    def drawn(self, cells: NDArray[np.intp], random: np.random.Generator) -> Values:
        """A value in each of these cells."""
        values, places = cells.astype(float), random.random(len(cells))
        if self.categories is None:
            (firsts, counts), bins = self._whole_numbers(), cells % BINS
            width = (self.high - self.low) / BINS or 1.0
            others = (self.low + (bins + places) * width).round(max(1, 1 - floor(log10(width))))
            values = np.where(cells < BINS, firsts[bins] + np.floor(places * counts[bins]), others)
        return np.where(cells == self.size - 1, np.nan, values)


def _nearest_shares(counts: Values, total: float) -> Values:
    """The nearest counts that are not negative and add up to `total`, as shares of it."""
    falling = np.sort(counts)[::-1]
    cut = ((falling.cumsum() - total) / np.arange(1, len(counts) + 1)).max()
    return np.asarray(np.maximum(counts - cut, 0) / total)


def cell_counts(bins: Sequence[ColumnBins], rows: Rows, classes: int) -> list[Values]:
    """For each column, classes × cells."""
    return [
        np.bincount(rows.labels * each.size + each.cells_of(cells), minlength=classes * each.size)
        .reshape(classes, -1)
        .astype(float)
        for each, cells in zip(bins, rows.values.T, strict=True)
    ]


def stand_in(
    bins: Sequence[ColumnBins],
    counts: Sequence[Values],
    sizes: Values,
    noise: float,
    random: np.random.Generator,
) -> Rows:
    """Rows that follow `cell_counts` with noise of this deviation, and classes of these sizes."""
    in_class = np.maximum(LEAST_IN_A_CLASS, np.rint(ROWS * sizes / sizes.sum())).astype(np.intp)
    columns = []
    for each, found in zip(bins, counts, strict=True):
        shares = each.shares(found, sizes, noise)
        cells = [
            random.choice(each.size, count, p=own / own.sum())
            for own, count in zip(shares, in_class, strict=True)
        ]
        columns.append(each.drawn(np.concatenate(cells), random))
    labels = np.repeat(np.arange(len(sizes), dtype=np.int32), in_class)
    return Rows(np.column_stack(columns), labels)
