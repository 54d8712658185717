"""How many rows of each class to make, and the plain way of making them."""

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.tabular.table import Rows

Counts = NDArray[np.int64]


def apportioned(total: int, weights: NDArray[np.number]) -> Counts:
    """Whole numbers that add up to `total`, each within 1 of its exact share."""
    bounds = np.rint(np.cumsum(weights) / np.sum(weights) * total).astype(np.int64)
    return np.asarray(np.diff(bounds, prepend=0))


def class_counts(real: Counts, total: int, balance: bool, alone: bool) -> Counts:
    """With `balance`, the rows go to the smallest classes first. An absent class gets none."""
    if not balance or not total:
        return apportioned(total, real)
    held = np.zeros_like(real) if alone else real
    sizes = np.sort(held[real > 0])
    level = ((total + sizes.cumsum()) / np.arange(1, len(sizes) + 1)).min()
    return apportioned(total, np.maximum(level - held, 0) * (real > 0))


def oversampled(rows: Rows, counts: Counts, random: np.random.Generator) -> Rows:
    """So many rows of each class, drawn from the real ones with replacement."""
    drawn = [
        random.choice(np.flatnonzero(rows.labels == label), count)
        for label, count in enumerate(counts)
        if count
    ]
    return rows.take(np.concatenate([np.zeros(0, np.intp), *drawn]))
