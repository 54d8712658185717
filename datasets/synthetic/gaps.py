"""Columns that a GAN learns better as their distance from another, such as a discharge date."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fedrig.datasets.synthetic.rules import SPIKE, Dependence, Order
from fedrig.datasets.tabular.table import Values

_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Gap:
    """The column at `derived` is the one at `base`, plus or minus a gap that is never negative."""

    base: int
    derived: int
    sign: int
    measure: int | None  # a column that is this gap in some unit, such as a stay or an age

    def of(self, rows: Values) -> Values:
        """Each row's gap."""
        return self.sign * (rows[:, self.derived] - rows[:, self.base])

    def dependence(self, seen: Values) -> Dependence | None:
        """How the measure follows from the gap, which `seen` holds in place of the derived column.

        An age in years does so only to within a leap day, so it is made to never fall.
        """
        if self.measure is None:
            return None
        keys, first = np.unique(seen[:, self.derived], return_index=True)
        answers, is_known = seen[first, self.measure], ~np.isnan(keys)
        answers[is_known] = np.fmax.accumulate(answers[is_known])
        is_smooth = 2 * len(np.unique(answers)) > len(keys)
        return Dependence(self.derived, self.measure, keys, answers, is_smooth)


def gaps_in(values: Values, orders: Sequence[Order], usable: Collection[int]) -> list[Gap]:
    """The orders whose gap is narrow, often zero, or a column too, each base before its use."""
    best: dict[int, tuple[float, Gap]] = {}
    sample = values[:: 1 + len(values) // _SAMPLE_ROWS]
    for order in (order for order in orders if order.low in usable and order.high in usable):
        low, high = sample[:, order.low], sample[:, order.high]
        if not np.isfinite(gap := high - low).any():
            continue
        measure = _measure(gap, sample, {order.low, order.high})
        # A date of birth is the visit less the age: the other way, most visits would be out of
        # range.
        is_backward = measure is not None and np.nanstd(low) > 2 * np.nanstd(high)
        found = (
            Gap(order.high, order.low, -1, measure)
            if is_backward
            else Gap(order.low, order.high, 1, measure)
        )
        width = float(np.nanstd(gap) / (np.nanstd(high) or 1))
        width = (
            0.0
            if measure is not None
            else min(width, 0.49)
            if np.mean(gap == 0) >= SPIKE
            else width
        )
        has_base = not (np.isnan(values[:, found.base]) & ~np.isnan(values[:, found.derived])).any()
        if has_base and width < best.get(found.derived, (0.5,))[0]:
            best[found.derived] = width, found
    chosen: list[Gap] = []
    for _, each in sorted(
        best.values(), key=lambda pair: (-pair[1].sign, np.nanmean(values[:, pair[1].derived]))
    ):
        if not any(each.derived == earlier.base for earlier in chosen):
            chosen.append(each)
    return chosen


def _measure(gap: Values, sample: Values, but: Collection[int]) -> int | None:
    is_known = ~np.isnan(gap)
    known, centred = sample[is_known], gap[is_known] - np.nanmean(gap)
    known = known - known.mean(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        likeness = centred @ known / (np.linalg.norm(centred) * np.linalg.norm(known, axis=0))
    # Where the gap is nearly one of its own ends, whatever follows that end would seem to fit.
    if np.nanmax(np.abs(likeness[list(but)]), initial=0) > np.nanmax(
        np.delete(likeness, list(but)), initial=0
    ):
        return None
    fitting = (at for at in np.flatnonzero(likeness > 0.999).tolist() if at not in but)
    return next((at for at in fitting if np.isnan(sample[~is_known, at]).all()), None)
