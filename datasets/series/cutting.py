"""Putting readings in order, resampling them, and finding where windows fit.

A *recording* is the readings of one site, patient and `series`. A *stretch* is a part of one with
no gap in it. A *slot* is one time step: it has the readings of one time, or with `step` those of
one interval, which may be none. Windows are runs of slots within a stretch.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.form import Windows
from fedrig.datasets.formats.raw import MAX_CELLS
from fedrig.datasets.series.timeline import Indices, carried
from fedrig.datasets.tabular.table import Column, Values
from fedrig.errors import BadInput

ROUNDING = 1e-3  # of an interval: times that are this close are equal


@dataclass(frozen=True)
class Intervals:
    """The usual time from one reading to the next, and the one that nine in ten are within."""

    usual: float
    long: float

    @property
    def are_regular(self) -> bool:
        """Whether so many readings are nearly always about so much time."""
        return self.long <= 1.25 * self.usual

    def gap(self, step: float | None) -> float:
        """By default one dropped reading is a gap, unless times vary or are to be resampled."""
        if self.are_regular and not step:
            return 1.5 * self.usual
        return max(3 * self.long, 2 * (step or 0))


def in_order(recordings: Indices, times: Values) -> tuple[Indices, Intervals | None]:
    """The rows that have a time, by recording and time. No intervals if none has two times."""
    order = np.lexsort((times, recordings))
    order = order[~np.isnan(times[order])]
    steps = np.diff(times[order])[np.diff(recordings[order]) == 0]
    if not len(steps := steps[steps > 0]):
        return order, None
    usual, long = np.quantile(steps, [0.5, 0.9], method="lower")
    return order, Intervals(float(f"{usual:.4g}"), float(f"{long:.4g}"))


@dataclass(frozen=True)
class Slots:
    """The time steps of all recordings.

    Attributes:
        order: The table's rows, by recording and time.
        of_row: For each of those, its slot.
        rows: For each slot, the last of the table's rows that is not later.
        places: For each slot, how many come before it in its stretch.
    """

    order: Indices
    of_row: Indices
    rows: Indices
    times: Values
    recordings: Indices
    places: Indices

    @classmethod
    def of(
        cls,
        order: Indices,
        recordings: Indices,
        times: Values,
        windows: Windows,
        uses: NDArray[np.int8] | None = None,
    ) -> Slots:
        """No stretch has rows of two `uses`, so that no window crosses the user's own split."""
        own, times = recordings[order], times[order]
        waits = np.diff(times, prepend=-np.inf)
        is_first = (np.diff(own, prepend=-1) != 0) | (
            waits > (windows.gap or np.inf) * (1 + ROUNDING)
        )
        if uses is not None:
            is_first |= np.diff(uses[order], prepend=-1) != 0
        stretch, firsts = np.cumsum(is_first) - 1, np.flatnonzero(is_first)
        if windows.is_resampled:  # a reading counts from the end of its interval, and never sooner
            place = np.ceil((times - times[firsts][stretch]) / windows.period - ROUNDING)
        else:
            counted = np.cumsum(is_first | (waits > 0))
            place = counted - counted[firsts][stretch]
        sizes = place[np.append(firsts[1:], len(order)) - 1] + 1
        if sizes.sum() > max(len(order), MAX_CELLS / 50):
            raise BadInput(f"That step makes {sizes.sum():,.0f} readings. Give a longer one.")
        starts, sizes = (np.cumsum(sizes) - sizes).astype(np.intp), sizes.astype(np.intp)
        of_row, every = starts[stretch] + place.astype(np.intp), np.arange(sizes.sum())
        last, places = (
            np.searchsorted(of_row, every, side="right") - 1,
            every - np.repeat(starts, sizes),
        )
        at = times[last]
        if windows.is_resampled:
            at = np.repeat(times[firsts], sizes) + places * windows.period
        return cls(order, of_row, order[last], at, own[last], places)

    def latest(self, cells: Values) -> Values:
        """For each slot, the last value among its rows. NaN if it has none."""
        cells, found = cells[self.order], np.full(len(self.rows), np.nan)
        slots, known = self.of_row[~np.isnan(cells)], cells[~np.isnan(cells)]
        is_last = np.diff(slots, append=-1) != 0
        found[slots[is_last]] = known[is_last]
        return found

    def mean(self, cells: Values) -> Values:
        """Likewise, the mean."""
        cells, count = cells[self.order], len(self.rows)
        slots, known = self.of_row[~np.isnan(cells)], cells[~np.isnan(cells)]
        counts = np.bincount(slots, minlength=count)
        return np.asarray(np.bincount(slots, known, count) / np.where(counts, counts, np.nan))

    def filled(self, values: Values, columns: Sequence[Column]) -> tuple[Values, NDArray[np.bool_]]:
        """The slots' values, carried forward within a recording, and which were not measured."""
        if len(self.rows) * len(columns) > MAX_CELLS:
            raise BadInput(f"That step makes over {MAX_CELLS:,} cells. Give a longer one.")
        found = np.empty((len(self.rows), len(columns)), order="F")
        is_plain = len(self.rows) == len(self.order) and bool((np.diff(self.of_row) == 1).all())
        for at, column in enumerate(columns):
            merge = self.mean if column.kind == "number" else self.latest
            found[:, at] = values[self.order, at] if is_plain else merge(values[:, at])
        return carried(found, np.diff(self.recordings, prepend=-1) != 0), np.isnan(found)

    def clashes(self, values: Values) -> Indices:
        """The rows that give another value than the row before them does, for the same time."""
        at = np.flatnonzero(np.diff(self.of_row) == 0)
        these, those = self.order[at + 1], self.order[at]
        return these[(np.abs(values[these] - values[those]) > 0).any(axis=1)]

    def ends(self, length: int, stride: int, with_latest: bool) -> Indices:
        """The last slot of each window. `with_latest` adds one at each recording's very end."""
        beyond, is_latest = self.places - (length - 1), np.diff(self.recordings, append=-1) != 0
        return np.flatnonzero((beyond >= 0) & ((beyond % stride == 0) | (is_latest & with_latest)))
