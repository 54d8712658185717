"""Where each window lies in time, and the split of a recording into earlier and later parts."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Timeline:
    """Arrays with one entry for each window. Windows are in order of recording, and then of time.

    Attributes:
        recordings: Numbered from 0.
        patients: Places in `patient_names`. Where patients are not known, they are the recordings.
        starts, times: Of its first and its last reading.
        onsets: With a horizon, when the event that follows within it begins. Otherwise NaN.
        reach: How far beyond its last reading a window's label looks.
        tests_later_part: Whether each recording is split by time, in place of the patients.
    """

    recordings: Indices
    patients: Indices
    patient_names: list[str]
    starts: NDArray[np.float64]
    times: NDArray[np.float64]
    onsets: NDArray[np.float64]
    reach: float
    tests_later_part: bool

    def take(self, which: Indices) -> Timeline:
        """Of these windows only."""
        arrays = ("recordings", "patients", "starts", "times", "onsets")
        return replace(self, **{name: getattr(self, name)[which] for name in arrays})

    def cut(self, windows: Indices, low: float, high: float) -> tuple[Indices, Indices]:
        """Sets a stretch of each recording aside. Returns the windows that are left, and those.

        `low` and `high` are shares of a recording, counted back from its end. A window that shares
        a reading with the stretch, or whose label looks into it, is in neither part.
        """
        _, first, own, sizes = np.unique(
            self.recordings[windows], return_index=True, return_inverse=True, return_counts=True
        )
        from_end = 1 - (np.arange(len(windows)) - first[own] + 0.5) / sizes[own]
        is_aside = (from_end >= low) & (from_end < high)
        starts, ends = self.starts[windows], self.times[windows] + self.reach
        begins, stops = np.full(len(sizes), np.inf), np.full(len(sizes), -np.inf)
        np.minimum.at(begins, own[is_aside], starts[is_aside])
        np.maximum.at(stops, own[is_aside], ends[is_aside])
        return windows[(ends < begins[own]) | (starts > stops[own])], windows[is_aside]


def carried(values: NDArray[np.float64], firsts: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Each missing cell filled from the latest reading before it, but never from before a first."""
    filled, places = np.array(values, order="F"), np.arange(len(values))
    for cells in filled.T:
        if (is_missing := np.isnan(cells)).any():
            cells[:] = cells[np.maximum.accumulate(np.where(is_missing & ~firsts, 0, places))]
    return filled
