"""Reading a series' times, and the lengths of time that the user gives."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrig.datasets.form import READINGS, SECONDS
from fedrig.datasets.reading.parsing import ColumnParser, ParseOptions
from fedrig.datasets.reading.screening import words
from fedrig.datasets.tabular.cells import MISSING, tidy
from fedrig.datasets.tabular.table import HOURS, SECONDS_A_DAY, Values
from fedrig.errors import BadInput

_UNITS = {  # in seconds, each with the words that a column's name may have for it
    "ns": (1e-9, "ns|nano(?:sec(?:ond)?)?s?"),
    "us": (1e-6, "us|µs|μs|micro(?:sec(?:ond)?)?s?"),
    "ms": (1e-3, "ms|msecs?|milli(?:sec(?:ond)?)?s?"),
    "s": (1.0, "s|sec(?:ond)?s?"),
    "min": (60.0, "min(?:ute)?s?"),
    "h": (3600.0, "h|hrs?|hours?"),
    "d": (float(SECONDS_A_DAY), "d|days?"),
}
_YEARS_2000_TO_2100 = 0.95e9, 4.1e9  # in seconds since 1970
_LENGTH = re.compile(r"(\d+\.?\d*|\.\d+) ?([a-zµμ]*)")
_STAMPS = {  # shapes in lower case, with their formats: ISO 8601's, HL7's and SAS's
    re.compile(r"\d{4}-\d\d-\d\d[ t]\d\d:\d\d\S*"): "ISO8601",
    re.compile(r"(?:19|2\d)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-5]\d"): "%Y%m%d%H%M%S",
    re.compile(r"(?:19|2\d)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d"): "%Y%m%d%H%M",
    re.compile(r"\d\d[a-z]{3}\d{4}:\d\d:\d\d:\d\d"): "%d%b%Y:%H:%M:%S",
}


@dataclass(frozen=True)
class Clock:
    """A series' times, in `unit`: see `form.Windows`. One that is not known is NaN."""

    times: Values
    unit: str = READINGS
    column: str | None = None
    scale: float = 1.0  # what a 1 in the column is, in `unit`
    is_dated: bool = False
    is_duration: bool = False  # such as 13:28:05, which may be a time of day

    def as_written(self, times: Values) -> Any:
        """Times as dates, or in the column's own unit."""
        if self.is_dated:
            return np.rint(times * 1000).astype("datetime64[ms]")
        if self.is_duration:
            return np.rint(times * 1000).astype("timedelta64[ms]")
        own = times / self.scale
        is_whole = (
            np.allclose(own, np.rint(own), rtol=1e-14, atol=1e-9) and np.abs(own).max() < 2**63
        )
        return np.rint(own).astype(np.int64) if is_whole else own.round(9)

    def on_days(self, dates: Clock, name: str) -> Clock:
        """These times of day, on those dates."""
        if not (dates.is_dated and self.is_duration):
            raise BadInput(
                f"--time {name} must name a column of dates, and then one of times of day."
            )
        return replace(dates, times=dates.times + self.times, column=name)

    def past_midnight(self, recordings: NDArray[np.int32]) -> Clock:
        """Times of day that go on counting where a recording, in the file's order, passes 0:00."""
        if not self.is_duration or np.nanmax(self.times) >= SECONDS_A_DAY:
            return self
        times = pd.Series(self.times).groupby(recordings)
        steps = times.ffill().groupby(recordings).diff()
        is_new_day, margin = steps < -SECONDS_A_DAY / 2, SECONDS_A_DAY / 12
        if (steps < 0).sum() - is_new_day.sum() <= len(steps) / 100:
            days = np.array(is_new_day.groupby(recordings).cumsum(), float)
            return replace(self, times=self.times + SECONDS_A_DAY * days)
        if ((times.min() < margin) & (times.max() > SECONDS_A_DAY - margin)).any():
            raise BadInput(
                f'"{self.column}" has times of day on both sides of midnight, in no order, so '
                "their day is not known. Name the dates' column too, as --time DATE,TIME."
            )
        return self

    def length(self, key: str, text: str, plain: float) -> float:
        """A setting's length in `unit`. A number with no unit counts `plain` each."""
        found = _LENGTH.fullmatch(text.strip().lower())
        word = found[2] if found else ""
        seconds = _seconds_in("min" if word == "m" else word)
        if not found or not float(found[1]) or (word and not seconds):
            raise BadInput(
                f'{key} cannot be "{text:.40}". Give a number, or a duration such as 2.5s, '
                "30min or 6h."
            )
        if seconds and not self.column:
            raise BadInput(f"{key} is a duration, so name the column of times with --time.")
        if seconds and self.unit != SECONDS:
            raise BadInput(
                f'{key} is a duration, but "{self.column}" holds plain numbers. Say their unit, as '
                "with --set time_unit=s, or ms, min, h or d."
            )
        return float(found[1]) * (seconds or plain)


def is_duration(text: str) -> bool:
    """Whether a length has a unit."""
    return text.strip()[-1:].isalpha()


def _seconds_in(word: str) -> float | None:
    return next((size for size, names in _UNITS.values() if re.fullmatch(names, word)), None)


def read_clock(series: pd.Series[Any], options: ParseOptions, unit: str | None) -> Clock:
    """Numbers, dates or times of day. `unit` is the user's word on numbers."""
    cells = ColumnParser(series, options)
    written = next((form for shape, form in _STAMPS.items() if cells.share(shape) == 1), None)
    if written and series.dtype.kind != "M":
        texts = series.astype("Int64").astype("str") if series.dtype.kind in "iuf" else series
        stamps = pd.to_datetime(texts, format=written, errors="coerce", utc=True)
        cells = ColumnParser(stamps, options) if stamps.count() == series.count() else cells
    form = "duration" if cells.form == "category" and series.dtype != "category" else cells.form
    read = cells.read("number" if form == "category" else form, forgiving=True)
    odd = series[np.isnan(read.values) & series.notna().to_numpy()]
    for row, cell in odd.items():
        if tidy(cell).lower() not in MISSING:
            raise BadInput(
                f'In {options.name}, "{cells.name}" has "{tidy(cell):.40}" in row {row}, which is '
                "no time. Write all times as numbers, or all like 2024-03-01 14:05:00."
            )
    if np.isnan(read.values).all():
        raise BadInput(f'In {options.name}, "{cells.name}" holds no times.')
    if read.column.kind == "date":
        return Clock(read.values * SECONDS_A_DAY, SECONDS, cells.name, is_dated=True)
    if read.column.unit == HOURS:
        return Clock(read.values * 3600, SECONDS, cells.name, is_duration=True)
    named = [unit or "", read.column.unit, *words(cells.name).split()[::-1]]
    middle, (low, high) = float(np.nanmedian(read.values)), _YEARS_2000_TO_2100
    since_1970 = (size for size in (1, 1e-3, 1e-6, 1e-9) if low < middle * size < high)
    size = next(filter(None, map(_seconds_in, named)), None) or next(since_1970, None)
    return Clock(read.values * (size or 1), SECONDS if size else "", cells.name, size or 1.0)
