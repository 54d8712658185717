"""Intervals and tests over repeated runs."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import stats

from fedrig.coordinator.analysis.study_result import Estimate, PairedTest


def mean_interval(values: Sequence[float]) -> Estimate:
    """The mean, and its 95% interval by Student's t where there are two values or more."""
    if len(values) < 2:
        return Estimate(mean=values[0] if values else None, n=len(values))
    mean, sd = float(np.mean(values)), float(np.std(values, ddof=1))
    half = float(stats.t.ppf(0.975, len(values) - 1)) * sd / len(values) ** 0.5
    return Estimate(mean=mean, sd=sd, interval=[mean - half, mean + half], n=len(values))


def paired_test(ours: Sequence[float], theirs: Sequence[float]) -> PairedTest:
    """A paired t-test, Shapiro-Wilk's check of its differences, and Welch's unpaired test."""
    differences = np.subtract(ours, theirs).round(12)
    estimate = mean_interval(differences.tolist())
    test = PairedTest(difference=estimate.mean, interval=estimate.interval, n=estimate.n)
    if len(differences) < 2:
        return test
    with warnings.catch_warnings(action="ignore"):  # SciPy's, about nearly equal values
        if np.ptp(differences):
            test.t, test.p = map(float, stats.ttest_1samp(differences, 0)[:2])
            if len(differences) >= 3:
                test.normality_p = float(stats.shapiro(differences).pvalue)
        elif not differences.any():
            test.t, test.p = 0.0, 1.0
        if np.ptp(ours) or np.ptp(theirs):
            test.welch_t, test.welch_p = map(
                float, stats.ttest_ind(ours, theirs, equal_var=False)[:2]
            )
    return test


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjusted so that the chance of any false finding in the family stays at the level used."""
    ranked = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, index) in enumerate(ranked):
        adjusted[index] = highest = min(1.0, max(highest, (len(ranked) - rank) * p))
    return adjusted
