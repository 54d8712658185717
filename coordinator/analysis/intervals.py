"""95% intervals from one confusion matrix. They take the test rows to be independent."""

from math import sqrt

import numpy as np
from numpy.typing import NDArray

from fedrig.coordinator.analysis.metrics import from_counts

Z = 1.96
RESAMPLES = 2000
MOST_CLASSES = 30  # beyond this, resampling the matrix takes longer than a run


def wilson(hits: float, tries: float) -> list[float] | None:
    """Wilson's interval for a proportion. SciPy has it, but would add a second to every run's
    start.
    """
    if not tries:
        return None
    half = Z * sqrt(hits * (tries - hits) / tries + Z**2 / 4)
    return [(hits + Z**2 / 2 + side * half) / (tries + Z**2) for side in (-1, 1)]


def count_intervals(confusion: NDArray[np.float64]) -> dict[str, list[float] | None]:
    """Wilson's for proportions, and a percentile bootstrap for what is not one, such as F1."""
    rows, found = confusion.sum(), dict[str, list[float] | None]()
    if len(confusion) <= MOST_CLASSES:
        drawn = np.random.default_rng(0).multinomial(int(rows), confusion.ravel() / rows, RESAMPLES)
        for name, values in from_counts(drawn.reshape(-1, *confusion.shape).astype(float)).items():
            found[name] = np.quantile(values, [0.025, 0.975]).tolist()
    found["accuracy"] = wilson(float(confusion.trace()), float(rows))
    if len(confusion) == 2:
        (_, false_alarms), (misses, hits) = confusion.tolist()
        found["precision"] = wilson(hits, hits + false_alarms)
        found["recall"] = wilson(hits, hits + misses)
    return found
