"""A table's rows, sorted into recordings and by time. Training and predicting share this."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedrig.datasets.form import Windows
from fedrig.datasets.formats.raw import RawTable
from fedrig.datasets.reading.amendments import rows_in_words
from fedrig.datasets.reading.loader import sorting
from fedrig.datasets.reading.options import ReadOptions, time_columns
from fedrig.datasets.reading.parsing import ParseOptions
from fedrig.datasets.series.cutting import ROUNDING, Intervals, Slots, in_order
from fedrig.datasets.series.timeline import Indices
from fedrig.datasets.series.times import Clock, is_duration, read_clock
from fedrig.datasets.tabular.table import Column, Grouping, Rows, Table, Values
from fedrig.errors import BadInput

MOST_CLASHES = 0.05  # of the rows; with more, recordings have been mixed up


@dataclass(frozen=True)
class SortedReadings:
    """A table's rows, sorted into recordings and by time."""

    raw: RawTable
    recordings: Grouping
    clock: Clock
    order: Indices
    intervals: Intervals | None

    @classmethod
    def of(
        cls, raw: RawTable, request: ReadOptions, keys: Sequence[Grouping], notes: list[str]
    ) -> SortedReadings:
        """Each combination of the `keys` is one recording."""
        frame, recordings = raw.frame, _combined(keys, len(raw.frame))
        if request.time:
            options = ParseOptions(raw.name, raw.decimal, request.dates)
            *dates, clock = (
                read_clock(frame[name], options, request.time_unit)
                for name in time_columns(raw, request.time)
            )
            clock = (
                clock.on_days(dates[0], request.time)
                if dates
                else clock.past_midnight(recordings.codes)
            )
        else:  # an activity that comes again later is no continuation of its first time
            runs = _combined([key for key in keys if key.column != request.target], len(frame))
            clock = Clock(np.array(pd.Series(runs.codes).groupby(runs.codes).cumcount(), float))
        if (timeless := np.isnan(clock.times)).any():
            notes.append(
                f'Left out {rows_in_words(frame.index[timeless])} with no "{request.time}".'
            )
        order, intervals = in_order(recordings.codes.astype(np.intp), clock.times)
        return cls(raw, recordings, clock, order, intervals)

    def cut(
        self,
        windows: Windows,
        values: Values,
        columns: Sequence[Column],
        table: Table | None,
        notes: list[str],
    ) -> tuple[Slots, Rows]:
        """The slots, and every window in them, as yet with no labels."""
        name, codes = self.raw.name, self.recordings.codes.astype(np.intp)
        slots = Slots.of(
            self.order, codes, self.clock.times, windows, table.uses if table else None
        )
        if not windows.is_resampled and len(clashes := slots.clashes(values)):
            where = f"{rows_in_words(self.raw.frame.index[clashes])} of {name}"
            if len(clashes) > MOST_CLASHES * len(self.order):
                raise BadInput(
                    f'In {where}, "{windows.time}" is that of another reading. If these are of '
                    "several recordings, name the columns that tell them apart with --series. If "
                    "the stamps are only coarse, take the readings in the file's order, with "
                    "--drop in place of --time. Or average them, with --set step=INTERVAL."
                )
            notes.append(f"In {where}, a time comes twice, and its readings are averaged.")
        if not len(ends := slots.ends(windows.length, windows.stride, with_latest=not table)):
            remedy = "Shorten --window" if table else "Give more readings"
            raise BadInput(
                f"A window has {windows.length:,} readings, and the longest stretch of {name} "
                f"with no gap has {slots.places.max() + 1:,}. {remedy}"
                + (", or bridge longer gaps with --set gap=LENGTH." if windows.time else ".")
            )
        filled, missing = slots.filled(values, columns)
        labels = np.zeros(len(ends), np.int32)
        count, used = len(self.recordings.names), _distinct(slots.recordings[ends])
        if gaps := np.count_nonzero(slots.places == 0) - _distinct(slots.recordings):
            longer = f" of over {windows.span(windows.gap)}" if windows.time and windows.gap else ""
            notes.append(f"No window crosses any of the {gaps:,} gap(s){longer}.")
            covered = np.minimum(windows.length, np.diff(ends, prepend=-windows.length)).sum()
            if covered < len(slots.rows) * min(1, windows.length / windows.stride) / 2:
                notes[-1] += (
                    f" So only {covered / len(slots.rows):.0%} of the readings are in a window. To "
                    f'bridge short gaps, add --set step="{windows.span(windows.period)}".'
                )
        if (empty := 1 - _distinct(slots.of_row) / len(slots.rows)) > 0.5:
            notes.append(
                f"{empty:.0%} of the steps have no reading of their own. The step may be too short."
            )
        if used < count:
            notes.append(
                f"{count - used:,} of the {count:,} recordings are too short for a window."
            )
        return slots, Rows(
            filled, labels, None, None, ends.astype(np.int32), missing, windows.length
        )

    def about(self, slots: Slots, ends: Indices) -> dict[str, object]:
        """Columns that say where windows end."""
        found: dict[str, object] = {}
        if self.recordings.column:
            names, codes = np.unique(self.recordings.names, return_inverse=True)
            found["recording"] = pd.Categorical.from_codes(
                codes[slots.recordings[ends]], names.tolist()
            )
        if self.clock.column:
            found["time"] = self.clock.as_written(slots.times[ends])
        return found


def _distinct(rising: Indices) -> int:
    return int(np.count_nonzero(np.diff(rising, prepend=-1)))


def _combined(keys: Sequence[Grouping], size: int) -> Grouping:
    """One grouping, with a name such as "A, 12" for each combination that there is."""
    codes, first = np.zeros(size, np.int64), np.zeros(1, np.intp)
    for key in keys:
        _, first, codes = np.unique(codes * len(key.names) + key.codes, True, True)
    names = [", ".join(key.names[key.codes[row]] for key in keys) or "all" for row in first]
    return Grouping(", ".join(key.column for key in keys), names, codes.astype(np.int32))


def recording_keys(
    raw: RawTable, known: Sequence[Grouping | None], names: Sequence[str]
) -> list[Grouping]:
    """The site and the group, where they are `known`, and the columns with these names."""
    keys = {key.column: key for key in known if key}
    for name in (name for name in names if name not in keys):
        keys[name] = sorting(raw.frame[name], ParseOptions(raw.name), "(none)")
    return list(keys.values())


def readings_in(series: SortedReadings, key: str, text: str, period: float, is_even: bool) -> int:
    """How many readings a window or a stride has."""
    clock = series.clock
    usual = Windows(length=1, stride=1, period=period, unit=clock.unit, time=clock.column).span(
        period
    )
    if is_duration(text) and not is_even:
        raise BadInput(
            f'The times in "{series.clock.column}" are irregular, so a {key} of {text} has no '
            f'fixed number of readings. Resample them, as with --set step="{usual}", their usual '
            "interval."
        )
    count = series.clock.length(key, text, period) / period
    if count < 0.5 or (count % 1 > ROUNDING and 1 - count % 1 > ROUNDING and not is_duration(text)):
        raise BadInput(
            f"{key} is {count:.3g} readings, as they are {usual} apart. Give 1 or more whole "
            "ones, or a duration such as 2.5s."
        )
    return round(count)
