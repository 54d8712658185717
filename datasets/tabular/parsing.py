"""What a column's cells mean: numbers, dates or categories, however they were typed."""

import re
import time as clock
import unicodedata
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrig.datasets.tabular.table import Column, Values, folded, in_label_order
from fedrig.errors import BadInput

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING = frozenset({"", "?", "na", "n/a", "nan", "null", "<na>", "nat", *_SPREADSHEET_ERRORS})
# Among numbers these mean "missing" too. Among words they may be answers.
_NO_NUMBER = frozenset({"-", "--", "–", "—", ".", "none", "nil", "missing", "unknown", "n.a."})
_SYMBOLS = ("", "%", "$", "€", "£", "¥")  # what may stand beside a plain number: nothing, or these
STRAY_SHARE = 0.05  # of a column of numbers that may be text, and is then read as missing
FEW_VALUES = 30  # a column of so few mixed values, such as 0, 1, 2 and 3+, is categories
SECONDS_A_DAY, DAYS_A_CENTURY = 86_400, 36_525

_NUMBER = re.compile(
    r"(?P<sign>[-+]?)[$€£¥]? ?(?P<inner>-?)(?P<digits>\d(?:[\d.,' ]*\d)?\.?|[.,]\d+)"
    r"(?P<power>e[-+]?\d+)? ?(?P<unit>[%$€£¥]|°?[^\W\d_][^\d\s]*)?"
)
_GROUPED = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[,' ]\d\d\d?)*[,' ]\d{3})(?:\.\d*)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?"),
}
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(?:\d{4}|\d\d)(?:[ t,].*)?")
_OTHER_DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?(?:[ t].*)?"
    r"|(?:\w+,? )?(?:\d\d?\w{0,2}[- ][a-z]{3,9}\.?|[a-z]{3,9}\.? \d\d?\w{0,2}),?[- ]\d{2,4}(?: .*)?"
)


def tidy(cell: object) -> str:
    """A cell as text, so that 1 and 1.0, or a word and that word with spaces, are the same."""
    if isinstance(cell, float | np.floating):
        return f"{cell:.15g}"
    if isinstance(cell, datetime) and cell.time() == time():
        cell = cell.date()
    text = cell.isoformat() if isinstance(cell, date) else str(cell)
    if not text.isascii():
        text = unicodedata.normalize("NFC", re.sub("[\ufeff\u200b]", "", text))
    return " ".join(text.split())


def _parts(cell: str) -> tuple[dict[str, float], str] | None:
    """The number under each decimal mark that it can be read with, and its unit."""
    text = folded(cell).replace("−", "-").lstrip("'")
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    if not (match := _NUMBER.fullmatch(text)):
        return None
    sign, readings = match["inner"] or match["sign"], {}
    for mark, form in _GROUPED.items():
        if form.fullmatch(match["digits"]):
            plain = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".")
            readings[mark] = float(sign + plain + (match["power"] or ""))
    return (readings, match["unit"] or "") if readings else None


def as_number(cell: str) -> float | None:
    """The number in a cell that has no unit, or None."""
    parts = _parts(cell)
    return next(iter(parts[0].values())) if parts and parts[1] in _SYMBOLS else None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of these cells can only be read with. 1,234 can be read with either."""
    marks = [next(iter(p[0])) for cell in set(cells) if (p := _parts(cell)) and len(p[0]) == 1]
    return max(".,", key=marks.count) if marks else None


@dataclass(frozen=True)
class ParseOptions:
    """What the file or the user says about ambiguous cells."""

    name: str  # of the table
    decimal: str | None = None
    dates: str | None = None
    or_drop: str = ", or leave the column out with --drop"  # no remedy once a model is trained


@dataclass(frozen=True)
class ParsedColumn:
    """A column's kind and values, and anything that the user should know about how it was read."""

    column: Column
    values: Values
    note: str | None = None


class ColumnParser:
    """Works out what one column's cells mean. Each distinct cell is looked at only once."""

    def __init__(self, series: "pd.Series[Any]", options: ParseOptions) -> None:
        self._series, self._options, self._name = series, options, str(series.name)
        self._is_numeric = series.dtype.kind in "iuf"

    def _distinct(self, series: "pd.Series[Any]") -> tuple[NDArray[np.intp], list[str]]:
        """For each row its text's position, or -1 if missing, and the texts."""
        try:
            codes, found = pd.factorize(series)
        except TypeError:
            raise BadInput(
                f'"{self._name}" in {self._options.name} holds lists. '
                f"Give it one value a cell{self._options.or_drop}."
            ) from None
        texts = [tidy(cell) for cell in found.tolist()]
        is_missing = np.array([text.lower() in MISSING for text in texts] + [True])
        return np.where(is_missing[codes], -1, codes), texts

    def categories(self) -> ParsedColumn:
        """Spellings that differ in case are one category, named as it is most often spelled."""
        codes, texts = self._distinct(self._series)
        counts = np.bincount(codes[codes >= 0], minlength=len(texts))
        texts = [tidy(float(text)) if re.fullmatch(r"-?\d+\.0+", text) else text for text in texts]
        spelling: dict[str, str] = {}
        for at in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
            spelling.setdefault(folded(texts[at]), texts[at])
        keys = in_label_order(spelling)
        position = {key: at for at, key in enumerate(keys)}
        places = np.array([*(position.get(folded(text), np.nan) for text in texts), np.nan])
        names = [spelling[key] for key in keys]
        return ParsedColumn(
            Column(name=self._name, kind="category", categories=names), places[codes]
        )

    def read(self, kind: str | None = None) -> ParsedColumn:
        """As the given kind, or else as the kind that most cells are."""
        if kind == "category" or (kind is None and self._series.dtype.kind == "b"):
            return self.categories()
        if self._series.dtype.kind == "M":
            return ParsedColumn(Column(name=self._name, kind="date"), _days(self._series))
        values = np.full(len(self._series), np.nan)
        if self._is_numeric and kind != "date":
            values = self._series.to_numpy(np.float64, na_value=np.nan)
            finite = np.where(np.abs(values) < 1e150, values, np.nan)  # beyond, squares overflow
            return ParsedColumn(Column(name=self._name, kind="number"), finite)
        is_free = kind is None
        if kind is None and (kind := self._likely_kind()) == "category":
            return self.categories()
        is_text = self._series.notna().to_numpy(copy=True)
        if kind == "number":  # most cells need no closer look
            cells = self._series.astype(object)
            if self._options.decimal == ",":  # those that are numbers already were read with it
                cells = cells.mask(np.array([isinstance(cell, str) for cell in cells], bool))
            values = np.array(pd.to_numeric(cells, errors="coerce"), float)
            is_text &= np.isnan(values)
        codes, texts = self._distinct(self._series[is_text])
        found, unit = self._numbers(texts) if kind == "number" else (self._dates(texts), "")
        values[is_text] = np.append(found, np.nan)[codes]
        values[~(np.abs(values) < 1e150)] = np.nan
        is_blank = np.array([text.lower() in _NO_NUMBER for text in texts] + [True])
        is_stray = np.zeros(len(values), bool)
        is_stray[is_text] = np.isnan(values[is_text]) & ~is_blank[codes]
        column = Column(name=self._name, kind="number" if kind == "number" else "date", unit=unit)
        return self._with_strays(ParsedColumn(column, values), is_stray, is_free)

    def without_blanks(self) -> "ColumnParser":
        """For a column of numbers, with the dashes and dots that stand for none made missing."""
        if self._is_numeric:
            return self
        blanks = [
            cell for cell in self._series.dropna().unique() if tidy(cell).lower() in _NO_NUMBER
        ]
        return ColumnParser(self._series.mask(self._series.isin(blanks)), self._options)

    def is_mostly_numbers(self) -> bool:
        """Whether over half of the filled cells are numbers."""
        return self._is_numeric or self._likely_kind() == "number"

    def _likely_kind(self) -> str:
        sample = self._series.dropna()
        texts = [tidy(cell).lower() for cell in sample.iloc[:: max(1, len(sample) // 500)].tolist()]
        texts = [text for text in texts if text not in MISSING and text not in _NO_NUMBER]
        distinct = {text: _parts(text) for text in set(texts)}
        if 2 * sum(map(_is_date, texts)) > len(texts):
            return "date"
        # A few values with a unit, such as 1st and 2nd, are names. Many are measurements.
        units_count = len(distinct) > FEW_VALUES // 3
        numbers = [t for t in texts if (p := distinct[t]) and (units_count or p[1] in _SYMBOLS)]
        return "number" if 2 * len(numbers) > len(texts) else "category"

    def _numbers(self, texts: list[str]) -> tuple[Values, str]:
        """The texts as numbers, and the unit that they have, if any."""
        parts = [_parts(text) for text in texts]
        own_mark = decimal_mark(texts)
        mark = own_mark or self._options.decimal
        units = pd.Series([part[1] for part in parts if part and part[1]], dtype=object)
        # One cell with a unit is a stray. A unit that most cells have is the column's.
        usual = (
            units.mode()[0]
            if 2 * len(units) > len(texts)
            and (len(texts) > 2 or len(texts) == self._series.nunique())
            else None
        )
        found = np.full(len(texts), np.nan)
        for at, part in enumerate(parts):
            if part and (part[1] in _SYMBOLS or part[1] == usual):
                readings = part[0]
                if len(set(readings.values())) > 1 and mark is None and "," in texts[at]:
                    raise BadInput(
                        f'In {self._options.name}, "{texts[at]}" in the column "{self._name}" '
                        "could "
                        "have a decimal comma or a thousands comma. Say which is the decimal mark, "
                        "with --set decimal=, or --set decimal=."
                    )
                found[at] = readings.get(mark or ".", next(iter(readings.values())))
        return found, usual or ""

    def _dates(self, texts: list[str]) -> Values:
        short = [m for text in texts if (m := _DAY_AND_MONTH.fullmatch(text.lower()))]
        day_first = any(int(m[1]) > 12 or m[2] == "." for m in short)
        if self._options.dates:
            day_first = self._options.dates == "day-first"
        elif day_first == any(int(m[3]) > 12 for m in short) and short:
            raise BadInput(
                f'In {self._options.name}, "{short[0][0]}" in the column "{self._name}" could have '
                "the day or the month first. Add --set dates=day-first or --set dates=month-first."
            )
        cells = pd.Series(
            [text if _is_date(text.lower()) else None for text in texts], dtype=object
        )
        found = _days(pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True))
        if (rest := np.isnan(found) & cells.notna().to_numpy()).any():
            with warnings.catch_warnings(action="ignore"):  # pandas' remarks on what it inferred
                for form in (None, "mixed"):  # all like the first is quick, and each alone is not
                    parsed = pd.to_datetime(
                        cells[rest], format=form, dayfirst=day_first, errors="coerce", utc=True
                    )
                    found[rest] = _days(parsed)
                    rest &= np.isnan(found)
        # A year of two digits is the latest such year that is not in the future.
        is_short = np.array([not re.search(r"\d{4}", text) for text in texts], bool)
        found[is_short & (found > clock.time() / SECONDS_A_DAY + 366)] -= DAYS_A_CENTURY
        return found

    def _with_strays(
        self, read: ParsedColumn, is_stray: NDArray[np.bool_], may_change_kind: bool
    ) -> ParsedColumn:
        if not (count := int(is_stray.sum())):
            return read
        strays, kind = self._series[is_stray], read.column.kind
        example = f'"{tidy(strays.iloc[0]):.40}" in row {strays.index[0]}'
        if count <= max(1, STRAY_SHARE * np.isfinite(read.values).sum()):
            cells = f"{count:,} cells that are not {kind}s, such as {example}, are"
            cells = cells if count > 1 else f"{example} is not a {kind}, and is"
            return ParsedColumn(
                read.column, read.values, f'In "{self._name}", {cells} read as missing.'
            )
        if may_change_kind and self._series.nunique() <= FEW_VALUES:
            named = self.categories()
            note = (
                f'"{self._name}" is read as categories, since it has {example} among its {kind}s.'
            )
            return ParsedColumn(named.column, named.values, note)
        raise BadInput(
            f'In {self._options.name}, "{self._name}" is mostly {kind}s, but {count:,} cells are '
            f"not, such as {example}. Mend or empty them{self._options.or_drop}."
        )


def _is_date(text: str) -> bool:
    return bool(_DAY_AND_MONTH.fullmatch(text) or _OTHER_DATE.fullmatch(text))


def _days(times: "pd.Series[Any]") -> Values:
    """Days since 1970."""
    since = pd.to_datetime(times, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return np.array(since.dt.total_seconds() / SECONDS_A_DAY, float)


def as_series(column: Column, values: Values) -> "pd.Series[Any]":
    """The way back: a column's values as words, dates, whole numbers or numbers."""
    if column.kind == "category":
        names: pd.Series[Any] = pd.Series(column.categories, dtype="str")
        if names.str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
            names = names.astype("Int64")
        return pd.Series(
            names.array.take(np.nan_to_num(values, nan=-1).astype(int), allow_fill=True)
        )
    if column.kind == "date":
        return pd.to_datetime(pd.Series((values * SECONDS_A_DAY).round()), unit="s")
    known = values[~np.isnan(values)]
    is_whole = not (known % 1).any() and (np.abs(known) < 2**53).all()
    return pd.Series(values).astype("Int64") if is_whole else pd.Series(values)
