"""Finding a column's mean and deviation from noisy histograms, with no range known beforehand.

A sum cannot be released until its terms are bounded. So the first histogram has a bin for each
power of two, and shows only how large the values are. The next spreads a few bins over that range.
If the values crowd into a small part of it, as a pH does, a further one looks closer.

All of this only reads counts that have noise already, so it costs no privacy, and may be as rough
as it likes. A model needs its inputs' scale to within a factor of about two.
"""

from dataclasses import dataclass
from math import nextafter
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fedrig.datasets.tabular.table import Values

_EXPONENTS = np.arange(-20, 44)  # from a millionth to eight million million
_POWERS = 2.0**_EXPONENTS
MAGNITUDE_CUTS: Values = np.concatenate([-_POWERS[::-1], _POWERS])
# In deviations of the noise. Some 500 stretches of bins are looked at, and a false one that is far
# from the values would ruin the column. So one far from everyday sizes needs more.
_CLEAR, _FOR_EACH_EXPONENT, _EVERYDAY = 3.2, 0.12, 3
_RARE = 0.005  # of the patients: so few are outliers, however little the noise


@dataclass(frozen=True)
class ColumnScale:
    """What is known of a column of numbers: where nearly all lie, their mean and deviation."""

    low: float
    high: float
    mean: float
    deviation: float

    @classmethod
    def within(cls, low: float, high: float) -> Self:
        """From a range alone."""
        return cls(low, high, (low + high) / 2, (high - low) / 4 or 1.0)

    @property
    def likely_range(self) -> tuple[float, float]:
        """The part of its range that is not far out."""
        reach = 4 * self.deviation
        return max(self.low, self.mean - reach), min(self.high, self.mean + reach)

    def cuts(self, bins: int) -> Values:
        """For one more bin than so many, whose middles run from `low` to `high`."""
        return self.low + (np.arange(bins) + 0.5) * (self.high - self.low) / bins

    def refined(self, counts: Values, noise: float) -> tuple[ColumnScale, bool]:
        """From the counts between `cuts`, and whether a closer look would show more.

        Counts that noise could explain are left out. Some weight is then spread evenly, so that a
        weak signal gives a deviation that is too large, which does less harm than too small a one.
        """
        middles, width = np.linspace(self.low, self.high, len(counts), retstep=True)
        weights = np.where(counts > 1.5 * noise, counts, 0) + 1.5 * noise / len(counts)
        mean = float(np.average(middles, weights=weights))
        variance = np.average(np.square(middles - mean), weights=weights) + width**2 / 12
        filled = middles[counts > max(2.5 * noise, _RARE * counts.sum())]
        low, high = self.low, self.high
        if is_crowded := bool(len(filled) and np.ptp(filled) <= (high - low) / 4):
            low, high = max(low, filled[0] - width), min(high, filled[-1] + width)
        return ColumnScale(float(low), float(high), mean, float(variance**0.5)), is_crowded


UNKNOWN = ColumnScale(0.0, nextafter(2, 0), 0.0, 1.0)  # as a column of zeros and ones would need


def from_magnitudes(counts: Values, noise: float) -> ColumnScale | None:
    """From the counts between `MAGNITUDE_CUTS`. None if nothing stands out of the noise."""
    middle, least = len(_POWERS), _RARE * counts[counts > 3 * noise].sum()
    below, above = (
        _stretch(side, noise, least) for side in (counts[:middle][::-1], counts[middle + 1 :])
    )
    ends = [-end for end in below] + above[:1] + [nextafter(end, 0) for end in above[1:]]
    if not ends:
        return UNKNOWN if counts[middle] > _CLEAR * noise else None
    if counts[middle] > max(2 * noise, least):
        ends.append(0.0)
    return ColumnScale.within(min(ends), max(ends))


def _stretch(counts: Values, noise: float, least: float) -> list[float]:
    """The least and the most size of the values of one sign, if there clearly are any."""
    needed = _CLEAR + _FOR_EACH_EXPONENT * np.abs(_EXPONENTS - _EVERYDAY)
    best, first, last = 0.0, 0, 0
    for length in range(1, 7):
        sums = sliding_window_view(counts, length).sum(axis=1)
        margins = np.where(sums > least, sums / (noise * length**0.5) - needed[: len(sums)], 0)
        if margins.max() > best:
            best, first = margins.max(), int(margins.argmax())
            last = first + length - 1
    if not best:
        return []
    apart = np.flatnonzero(counts > max(5 * noise, 4 * least)).tolist()  # a second cluster
    first, last = min(first, last, *apart), max(first, last, *apart)
    while first and counts[first - 1] > max(1.5 * noise, least):
        first -= 1
    while last + 1 < len(counts) and counts[last + 1] > max(1.5 * noise, least):
        last += 1
    return [float(_POWERS[first]), float(2 * _POWERS[last])]
