"""The train/test split, in which copies of a row, and the rows of a group, stay on one side."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.tabular.table import Table
from fedrig.errors import BadInput

Indices = NDArray[np.intp]


def row_hashes(values: NDArray[np.float64]) -> NDArray[np.uint64]:
    """Equal for identical rows, in which missing equals missing."""
    hashes = np.zeros(len(values), np.uint64)
    for cells in values.T:
        bits = np.where(np.isnan(cells), np.nan, cells + 0.0).view(np.uint64)
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # as in SplitMix64
            hashes = (hashes ^ bits) * np.uint64(multiplier)
            bits = hashes >> np.uint64(31)
        hashes ^= bits
    return hashes


def copy_codes(values: NDArray[np.float64]) -> Indices:
    """One number per row, equal for rows whose inputs are identical."""
    import pandas as pd

    return pd.factorize(row_hashes(values))[0]


def units_of(table: Table, keep_copies_together: bool) -> Indices:
    """One number per row, equal for rows that must not be parted."""
    size = len(table.rows)
    copies = copy_codes(table.rows.values) if keep_copies_together else np.arange(size)
    if table.groups is None:
        return copies
    groups = table.groups.codes.astype(np.intp)
    if copies.max() == size - 1:
        return groups
    from scipy.sparse import coo_array, csgraph  # two groups that share a copy become one unit

    ties = coo_array((np.ones(size, bool), (groups, size + copies)), shape=(2 * size, 2 * size))
    joined = csgraph.connected_components(ties, directed=False)[1][groups]
    return np.asarray(np.unique(joined, return_inverse=True)[1], np.intp)


def positions(units: Indices, strata: Indices, random: np.random.Generator) -> NDArray[np.float64]:
    """Spreads the rows of each stratum evenly over 0 to 1, in random order and unit by unit.

    Any stretch of that line is then a stratified sample: a test set, a fold, an edge's shard.
    """
    _, first, unit_of_row, sizes = np.unique(
        units, return_index=True, return_inverse=True, return_counts=True
    )
    # A unit belongs to the stratum of its middle row, which for two classes is its majority.
    by_unit = np.lexsort((strata, unit_of_row))
    stratum = strata[by_unit[np.cumsum(sizes) - 1 - sizes // 2]]
    order = np.lexsort((random.permutation(len(first)), stratum))
    totals = np.bincount(stratum, sizes)
    before = np.cumsum(sizes[order]) - sizes[order] - (np.cumsum(totals) - totals)[stratum[order]]
    # One offset per stratum lets even a stratum of one unit fall anywhere. Large units fall by
    # their middle, so that none is more likely to be set aside than a small one.
    offset = random.random(len(totals))[stratum[order]]
    place = np.empty(len(first))
    place[order] = (before + offset * sizes[order]) / totals[stratum[order]]
    return place[unit_of_row]


@dataclass(frozen=True)
class Split:
    """A table's training and test rows, as positions in it."""

    train: Indices
    test: Indices
    units: Indices  # for every row of the table; rows with the same unit must not be parted
    labels: Indices  # for every row of the table

    def hold_out(
        self, rows: Indices, share: float, random: np.random.Generator
    ) -> tuple[Indices, Indices]:
        """Divides training rows into those to train on, and a share of them for validation.

        The share is stratified by class. If the rows hold two units or more, neither side is empty.
        """
        if not share:
            return rows, rows[:0]
        place = positions(self.units[rows], self.labels[rows], random)
        is_held = ((place < share) | (place == place.min())) & (place < place.max())
        return rows[~is_held], rows[is_held]


def split(
    table: Table,
    test_stretch: tuple[float, float],
    keep_copies_together: bool,
    random: np.random.Generator,
) -> Split:
    """The test rows are stratified by site and class, and depend on nothing but the table."""
    strata = labels = table.rows.labels.astype(np.intp)
    if table.sites:
        by_site = strata * len(table.sites.names) + table.sites.codes
        strata = np.unique(by_site, return_inverse=True)[1]
    units = units_of(table, keep_copies_together)
    place = positions(units, strata, random)
    is_test = (place >= test_stretch[0]) & (place < test_stretch[1])
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    if not len(test) or len(np.unique(table.rows.labels[train])) < min(
        2, len(table.schema.classes)
    ):
        count = len(np.unique(units))
        remedy = "Give more rows."
        if table.groups:
            remedy = f'Give more rows, or a finer --group than "{table.groups.column}".'
        elif count < len(units):
            remedy = "If identical rows are different cases, add --set copies=separate."
        raise BadInput(
            f"{table.name} has too few independent rows ({count}) to set some aside for testing "
            f"and train on two classes. {remedy}"
        )
    return Split(train, test, units, labels)
