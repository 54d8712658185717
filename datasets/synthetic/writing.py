"""Made values, written as the real column's cells are."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fedrig.datasets.tabular import cells
from fedrig.datasets.tabular.table import HOURS, SECONDS_A_DAY, Column, Values

_PLAIN_DATES = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S")  # as CSV output writes a date anyway
_ZONE = re.compile(r"(?<=\d) ?(?:Z|UTC|[+-]\d\d:?\d\d)$")
_AFFIXES = re.compile(r"[-+]?([$€£¥] ?)?-?[\d.,' ]*\d(?:e[-+]?\d+)?(.*)", re.IGNORECASE)


def categories_as_series(names: Sequence[str], codes: Values) -> pd.Series[Any]:
    """Words, or whole numbers if all are such."""
    found: pd.Series[Any] = pd.Series(names, dtype="str")
    if found.str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
        found = pd.Series([int(name) for name in names], dtype="Int64")
    return pd.Series(found.array.take(np.nan_to_num(codes, nan=-1).astype(int), allow_fill=True))


def _numbers(made: Values) -> pd.Series[Any]:
    is_whole = not (made % 1 > 0).any() and not (np.abs(made) >= 2**53).any()
    return pd.Series(made).astype("Int64") if is_whole else pd.Series(made)


def plainly_written(column: Column, made: Values) -> pd.Series[Any]:
    """Without a look at any real cell: bare numbers, ISO dates, and durations in hours."""
    if column.kind == "category":
        return categories_as_series(column.categories, made)
    if column.kind == "date":
        return pd.to_datetime(pd.Series((made * SECONDS_A_DAY).round()), unit="s")
    return _numbers(made)


def as_written(
    column: Column, made: Values, real: Values, source: pd.Series[Any], decimal: str | None
) -> pd.Series[Any]:
    """`source` holds the cells that `real` were read from."""
    if column.kind == "category":
        found = categories_as_series(column.categories, made)
        if source.dtype.kind == "b":
            return found.map({"True": True, "False": False}).astype("boolean")
        return found.astype("category") if source.dtype == "category" else found
    known = source[~np.isnan(real)]
    texts = [cells.tidy(cell) for cell in known.iloc[:: 1 + len(known) // 500].tolist()]
    if column.kind == "date":
        return _dates(column, made, source, texts)
    units = {parts[1] if (parts := cells.number_parts(text)) else None for text in texts}
    if column.unit == HOURS and units != {HOURS}:
        in_words = source.dtype.kind != "m" and None not in units
        return _in_units(made, real, source) if in_words else _durations(made, source, texts)
    numbers = _numbers(made)
    return (
        numbers if source.dtype.kind in "iuf" else _as_typed(numbers, real, source, texts, decimal)
    )


def _as_typed(
    numbers: pd.Series[Any],
    real: Values,
    source: pd.Series[Any],
    texts: list[str],
    decimal: str | None,
) -> pd.Series[Any]:
    """With the column's currency, unit and padding, and with a limit such as <5 as that."""
    affixes = Counter((m[1] or "", m[2]) for text in texts if (m := _AFFIXES.fullmatch(text)))
    before, after = affixes.most_common(1)[0][0] if affixes else ("", "")
    width = (
        len(texts[0])
        if len(set(map(len, texts))) == 1 and any(re.match(r"0\d", t) for t in texts)
        else 0
    )
    first = ~source.duplicated().to_numpy() & ~np.isnan(real)
    spelled = zip(real[first].tolist(), map(cells.tidy, source[first].tolist()), strict=True)
    limits = {value: text for value, text in spelled if cells.limit_in(text)}
    if not (before or after or width or limits):
        return numbers

    def written(value: float) -> str:
        digits = cells.tidy(value).zfill(width).replace(".", decimal or ".")
        return limits.get(value, f"{before}{digits}{after}")

    return numbers.map(
        {value: written(float(value)) for value in numbers.dropna().unique()}
    ).astype("str")


def _in_units(made: Values, real: Values, source: pd.Series[Any]) -> pd.Series[Any]:
    """Durations such as "13 months" and "3 years", each in the unit of the nearest real one."""
    hours, first = np.unique(real, return_index=True)
    known, spelled = hours[hours > 0], source.iloc[first[hours > 0]].map(cells.tidy).tolist()

    def written(value: float) -> str:
        at = int(np.abs(known - value).argmin())
        count = re.match(r"[\d.]+", spelled[at])
        if not count:
            return str(spelled[at])
        scaled = round(value / known[at] * float(count[0]), len(count[0].partition(".")[2]))
        return f"{scaled:g}{spelled[at][count.end() :]}"

    return (
        pd.Series(made).map({v: written(v) for v in np.unique(made[~np.isnan(made)])}).astype("str")
    )


def _durations(made: Values, source: pd.Series[Any], texts: list[str]) -> pd.Series[Any]:
    spans = pd.to_timedelta(pd.Series((made * 3600).round()), unit="s")
    if source.dtype.kind == "m":
        return spans
    clocks = [clock for text in texts if (clock := cells.CLOCK.fullmatch(text.lower()))]
    has_days, has_seconds, has_noon = (any(clock[at] for clock in clocks) for at in (1, 4, 5))
    padded = "02" if all(len(clock[2]) > 1 for clock in clocks) else ""

    def written(span: pd.Timedelta) -> str:
        minutes, seconds = divmod(int(span.total_seconds()), 60)
        hours, minutes = divmod(minutes, 60)
        if not clocks:
            parts = ((hours // 24, "d"), (hours % 24, "h"), (minutes, "min"), (seconds, "s"))
            return " ".join(f"{count}{unit}" for count, unit in parts if count) or "0min"
        days, rest = (
            f"{hours // 24} days " if has_days else "",
            f":{seconds:02}" if has_seconds else "",
        )
        noon = (" PM" if hours >= 12 else " AM") if has_noon else ""
        hours = hours % 12 or 12 if has_noon else hours % 24 if has_days else hours
        return f"{days}{hours:{padded}}:{minutes:02}{rest}{noon}"

    return spans.map(written, na_action="ignore").astype("str")


def _dates(
    column: Column, made: Values, source: pd.Series[Any], texts: list[str]
) -> pd.Series[Any]:
    """In the column's commonest format and time zone. Plain ISO dates stay dates."""
    times = pd.to_datetime(pd.Series((made * SECONDS_A_DAY).round()), unit="s")
    if source.dtype.kind == "M":
        zone = getattr(source.dtype, "tz", None)
        return times.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else times
    zones = Counter(found[0] for text in texts if ":" in text and (found := _ZONE.search(text)))
    zone = zones.most_common(1)[0][0] if zones else ""
    if offset := re.search(r"([+-])(\d\d):?(\d\d)", zone):
        times += int(f"{offset[1]}1") * pd.Timedelta(hours=int(offset[2]), minutes=int(offset[3]))
    forms = Counter(
        _format_of(_ZONE.sub("", text) if zone else text, column) for text in texts[:100]
    )
    form = next((form for form, _ in forms.most_common() if form), _PLAIN_DATES[0])
    if form in _PLAIN_DATES and not zone:
        return times
    written = times.dt.strftime(form) + zone
    return written.astype("Int64") if source.dtype.kind in "iuf" else written


def _format_of(text: str, column: Column) -> str | None:
    """pandas cannot guess from a year of two digits, so it is shown one of four."""
    short = re.fullmatch(r"(.*?\w[-/. ]\w+[-/. ])(\d\d)((?:[ T].*)?)", text)
    is_short = short and not re.search(r"\d{4}", text)
    with warnings.catch_warnings(action="ignore"):
        form = guess_datetime_format(
            f"{short[1]}20{short[2]}{short[3]}" if short and is_short else text,
            dayfirst=column.date_order == "day-first",
        )
    return form.replace("%Y", "%y") if form and is_short else form


def as_pairs(upper: pd.Series[Any], lower: pd.Series[Any]) -> pd.Series[Any]:
    """Two columns that were one, as in 128/84. A unit stands once, at the end."""
    first = upper.astype("str").str.replace(r"(?<=\d)\D*$", "", regex=True)
    return (first + "/" + lower.astype("str")).mask(upper.isna() | lower.isna())
