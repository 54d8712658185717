"""What a column's cells mean: numbers, dates or categories, however they were typed."""

import re
import time as clock
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrig.datasets.tabular import cells
from fedrig.datasets.tabular.cells import MISSING, NO_NUMBER, SYMBOLS, number_parts, tidy
from fedrig.datasets.tabular.spelling import YES_OR_NO, folded, in_label_order, meanings
from fedrig.datasets.tabular.table import HOURS, SECONDS_A_DAY, Column, Values
from fedrig.errors import BadInput

STRAY_SHARE = 0.05  # of a column of numbers that may be text, and is then read as missing
FEW_VALUES = 30  # a column of so few mixed values, such as 0, 1, 2 and "many", is categories
FEW_FORMS = 10  # so few values such as 1st, 3+, 1:40 or 6/6 are names, and more are measurements
SAMPLE_CELLS = 500
HUGE = 1e150  # beyond, squares overflow
DAYS_A_CENTURY = 36_525
Form = Literal["number", "duration", "date", "category"]
_COMPACT_DATE = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])")


@dataclass(frozen=True)
class ParseOptions:
    """What the file, the user or a trained model says about ambiguous cells."""

    name: str  # of the table
    decimal: str | None = None
    dates: str | None = None
    conventions: int = 2
    joins_spellings: bool = True
    like: Column | None = None  # the model's column that these cells are new values of


@dataclass(frozen=True)
class ParsedColumn:
    """A column's kind and values, and anything that the user should know about how it was read."""

    column: Column
    values: Values
    notes: tuple[str, ...] = ()


class ColumnParser:
    """Works out what one column's cells mean. Each distinct cell is looked at only once."""

    def __init__(self, series: pd.Series[Any], options: ParseOptions) -> None:
        self.series, self.name, self._options = series, str(series.name), options
        self._is_numeric = series.dtype.kind in "iuf"
        self._is_new = options.conventions > 1  # the first release knew fewer forms

    def refusal(self, cause: str, remedy: str) -> BadInput:
        """The error for this column, with every way out that there is."""
        if not self._options.like:  # else its kind is fixed, and it is needed
            remedy += (
                f', say what it holds with --set categories="{self.name}" or '
                f'--set numbers="{self.name}", or leave it out with --drop'
            )
        return BadInput(f'In {self._options.name}, "{self.name}" {cause}. {remedy}.')

    # Looking

    @cached_property
    def sample(self) -> list[str]:
        """Filled cells from all over the column, as tidy text in lower case."""
        some = self.series.iloc[:: max(1, len(self.series) // (20 * SAMPLE_CELLS))].dropna()
        some = some if len(some) >= SAMPLE_CELLS else self.series.dropna()
        codes, texts = self.distinct_in(some.iloc[:: max(1, len(some) // SAMPLE_CELLS)])
        texts = [text.lower() for text in texts]
        return [texts[code] for code in codes if code >= 0 and texts[code] not in NO_NUMBER]

    @cached_property
    def distinct(self) -> int:
        """How many different cells there are."""
        found = self._factorized(self.series)[1]
        if self._is_numeric or len(found) > FEW_VALUES:
            return len(found)
        return len({folded(tidy(cell)) for cell in found.tolist()} - MISSING)

    def _factorized(self, series: pd.Series[Any]) -> tuple[NDArray[np.intp], Any]:
        try:
            return pd.factorize(series)
        except TypeError:
            raise self.refusal("holds lists", "Give it one value a cell") from None

    def distinct_in(self, series: pd.Series[Any]) -> tuple[NDArray[np.intp], list[str]]:
        """For each row its text's position, or -1 if missing, and the texts."""
        codes, found = self._factorized(series)
        texts = [tidy(cell) for cell in found.tolist()]
        is_missing = np.array([text.lower() in MISSING for text in texts] + [True])
        return np.where(is_missing[codes], -1, codes), texts

    def share(self, pattern: re.Pattern[str]) -> float:
        """The share of the filled cells that have this shape."""
        return sum(bool(pattern.fullmatch(text)) for text in self.sample) / max(1, len(self.sample))

    @cached_property
    def form(self) -> Form:
        """What the file declares the cells to be, or else what most of them are."""
        dtype = self.series.dtype
        if dtype.kind == "b" or (self._is_new and isinstance(dtype, pd.CategoricalDtype)):
            return "category"
        if dtype.kind == "M" or (self._is_new and self.share(_COMPACT_DATE) > 1 - STRAY_SHARE):
            return "date"
        if self._is_numeric:
            return "number"
        texts, distinct = self.sample, set(self.sample)
        if 2 * sum(map(cells.is_date, texts)) > len(texts):
            return "date"
        parts, is_varied = (
            {text: self._parts(text) for text in distinct},
            len(distinct) > FEW_FORMS,
        )
        numbers = {t for t, part in parts.items() if part and (is_varied or part[1] in SYMBOLS)}
        if self._is_new:
            if dtype.kind == "m" or self._holds_durations(is_varied):
                return "duration"
            if len(numbers) > 3:  # else they are bands, such as <30, 30-50 and >50
                numbers |= set(filter(cells.limit_in, distinct))
        return "number" if 2 * sum(text in numbers for text in texts) > len(texts) else "category"

    def _parts(self, text: str) -> tuple[dict[str, float], str] | None:
        """As `number_parts`. The first release knew no unit such as kg/m2 or /min."""
        parts = number_parts(text)
        return parts if self._is_new or not (parts and re.search(r"\d|^/", parts[1])) else None

    @cached_property
    def _has_flags(self) -> bool:
        """Whether H and L mark a lab's high and low values, and are not hours or litres."""
        if not self._is_new or (
            self._options.like and self._options.like.unit in ("h", "l", HOURS)
        ):
            return False
        flags = [found for text in self.sample if (found := cells.FLAGGED.fullmatch(text))]
        has_both = any(flag[2] for flag in flags) and any(flag[3] for flag in flags)
        return has_both or len(flags) < 0.9 * len(self.sample) or self._options.like is not None

    def _holds_durations(self, is_varied: bool) -> bool:
        """Cells that all have one unit, such as "90 min", are plain numbers in that unit."""
        spans = [text for text in self.sample if cells.as_hours(text) is not None]
        units = {part[1] if (part := number_parts(text)) else None for text in set(spans)}
        has_seconds = any(text.count(":") == 2 for text in spans)
        is_most = len(spans) > (1 - STRAY_SHARE) * len(self.sample)
        return is_most and (is_varied or has_seconds) and (None in units or len(units) > 1)

    # Reading

    def read(self, form: Form | None = None, forgiving: bool = False) -> ParsedColumn:
        """In the given form, or else in its own. With `forgiving`, any stray cells are missing."""
        series, chosen = self.series, form or self.form
        if chosen == "category":
            return self.categories()
        if series.dtype.kind == "M":
            return ParsedColumn(Column(name=self.name, kind="date"), _days(series))
        if series.dtype.kind == "m":
            hours = np.array(series.dt.total_seconds() / 3600, float)
            return ParsedColumn(Column(name=self.name, kind="number", unit=HOURS), hours)
        if self._is_numeric and chosen != "date":
            values = series.to_numpy(np.float64, na_value=np.nan)
            if max(np.fmax.reduce(values), -np.fmin.reduce(values)) >= HUGE:
                values = np.where(np.abs(values) < HUGE, values, np.nan)
            return ParsedColumn(Column(name=self.name, kind="number"), values)
        values, is_text = np.full(len(series), np.nan), series.notna().to_numpy(copy=True)
        if chosen != "date":  # most cells need no closer look
            plain = series.astype(object)
            if self._options.decimal == ",":  # those that are numbers already were read with it
                plain = plain.mask(np.array([isinstance(cell, str) for cell in plain], bool))
            values = np.array(pd.to_numeric(plain, errors="coerce"), float)
            is_text &= np.isnan(values)
        codes, texts = self.distinct_in(series[is_text])
        limits = [text for text in texts if cells.limit_in(text)] if self._is_new else []
        if limits and not form and self.distinct <= FEW_FORMS:
            return self.categories()
        parse = {"number": self._numbers, "duration": self._durations, "date": self._dates}[chosen]
        column, found = parse(texts)
        values[is_text] = np.append(found, np.nan)[codes]
        values[~(np.abs(values) < HUGE)] = np.nan
        is_blank = np.array([text.lower() in NO_NUMBER for text in texts] + [True])
        is_stray = np.zeros(len(values), bool)
        is_stray[is_text] = np.isnan(values[is_text]) & ~is_blank[codes]
        note = (
            f'In "{self.name}", values such as "{"".join(limits[:1]):.40}" are read as that limit.'
        )
        read = ParsedColumn(column, values, (note,) if limits and chosen == "number" else ())
        return self._with_strays(read, is_stray, not form, forgiving)

    def categories(self) -> ParsedColumn:
        """Spellings of one value are one category, named as it is most often spelled."""
        if self._is_numeric:  # they have one spelling each, and there may be a million
            codes, found = pd.factorize(self.series, sort=True)
            if found.dtype.kind != "f" or not (np.abs(found) >= 1e15).any() | (found % 1).any():
                names = [str(int(number)) for number in found.tolist()]
                column = Column(name=self.name, kind="category", categories=names)
                return ParsedColumn(column, np.where(codes < 0, np.nan, codes))
        codes, texts = self.distinct_in(self.series)
        counts = np.bincount(codes[codes >= 0], minlength=len(texts))
        texts = [re.sub(r"^(-?\d+)\.0+$", self._whole, t) if t.endswith("0") else t for t in texts]
        present = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
        seen, joins = [texts[at] for at in present], self._options.joins_spellings
        key_of = meanings(seen, self._options.conventions) if joins else {t: t for t in seen}
        spelling: dict[str, str] = {}
        for text, key in key_of.items():
            spelling.setdefault(key, text)
        key_by_name = {folded(text) if joins else text: key for key, text in spelling.items()}
        keys = [key_by_name[name] for name in in_label_order(key_by_name)]
        position = {key: at for at, key in enumerate(keys)}
        places = np.array([*(position.get(key_of.get(t, ""), np.nan) for t in texts), np.nan])
        column = Column(name=self.name, kind="category", categories=[spelling[k] for k in keys])
        return ParsedColumn(column, places[codes])

    def _whole(self, found: re.Match[str]) -> str:
        """1.0 is the category 1, since a column with gaps is often saved so."""
        return found[1] if self._is_new else tidy(float(found[0]))

    def without_blanks(self) -> ColumnParser:
        """For a column of numbers, with the dashes and dots that stand for none made missing."""
        if self._is_numeric:
            return self
        blanks = [c for c in self.series.dropna().unique() if tidy(c).lower() in NO_NUMBER]
        return ColumnParser(self.series.mask(self.series.isin(blanks)), self._options)

    def _numbers(self, texts: list[str]) -> tuple[Column, Values]:
        if self._is_new and texts and self.distinct <= FEW_FORMS:
            words = {tidy(cell).lower() for cell in self.series.dropna().unique()}
            if words - MISSING - NO_NUMBER <= YES_OR_NO.keys():  # 0 and 1, some spelled out
                answers = [{"no": 0, "yes": 1}.get(YES_OR_NO.get(t.lower(), "")) for t in texts]
                return Column(name=self.name, kind="number"), np.array(answers, float)
        if self._has_flags:
            texts = [flagged[1] if (flagged := cells.FLAGGED.fullmatch(t)) else t for t in texts]
        texts = [cells.limit_in(text) or text for text in texts] if self._is_new else texts
        parts = list(map(self._parts, texts))
        mark = cells.decimal_mark(texts) or self._options.decimal
        units = pd.Series([part[1] for part in parts if part and part[1]], dtype=object)
        # One cell with a unit is a stray. A unit that most cells have is the column's.
        is_usual = 2 * len(units) > len(texts) and (
            len(texts) > 2 or len(texts) == self.series.nunique()
        )
        usual, found = units.mode()[0] if is_usual else "", np.full(len(texts), np.nan)
        for at, part in enumerate(parts):
            if part and (part[1] in SYMBOLS or part[1] == usual):
                readings = part[0]
                if len(set(readings.values())) > 1 and mark is None and "," in texts[at]:
                    raise self.refusal(
                        f'has "{texts[at]}", which could have a decimal comma or a thousands comma',
                        "Name the decimal mark with --set decimal=, or --set decimal=. ",
                    )
                found[at] = readings.get(mark or ".", next(iter(readings.values())))
        return Column(name=self.name, kind="number", unit=usual), found

    def _durations(self, texts: list[str]) -> tuple[Column, Values]:
        hours = np.array([cells.as_hours(text.lower()) for text in texts], float)
        return Column(name=self.name, kind="number", unit=HOURS), hours

    def _date_order(self, texts: list[str]) -> str:
        """The user's word, or else what the cells show, or else the order of the model's rows."""
        if not (
            short := [m for text in texts if (m := cells.DAY_AND_MONTH.fullmatch(text.lower()))]
        ):
            return ""
        day_first = any(int(m[1]) > 12 or m[2] == "." for m in short)
        month_first, like = any(int(m[3]) > 12 for m in short), self._options.like
        shown = "day-first" if day_first else "month-first"
        trained = like.date_order if like and not day_first else ""
        if order := self._options.dates or (shown if day_first != month_first else trained):
            return order
        raise self.refusal(
            f'has "{short[0][0]}", which could have the day or the month first',
            "Add --set dates=day-first or --set dates=month-first",
        )

    def _dates(self, texts: list[str]) -> tuple[Column, Values]:
        order = self._date_order(texts)
        dates = pd.Series(
            [t if cells.is_date(t.lower()) or _COMPACT_DATE.fullmatch(t) else None for t in texts],
            dtype=object,
        )
        found = _days(pd.to_datetime(dates, format="ISO8601", errors="coerce", utc=True))
        if (rest := np.isnan(found) & dates.notna().to_numpy()).any():
            with warnings.catch_warnings(action="ignore"):  # pandas' remarks on what it inferred
                for form in (None, "mixed"):  # all like the first is quick, and each alone is not
                    parsed = pd.to_datetime(
                        dates[rest],
                        format=form,
                        dayfirst=order == "day-first",
                        errors="coerce",
                        utc=True,
                    )
                    found[rest] = _days(parsed)
                    rest &= np.isnan(found)
        # A year of two digits is the latest such year that is not in the future.
        is_short = np.array([not re.search(r"\d{4}", text) for text in texts], bool)
        found[is_short & (found > clock.time() / SECONDS_A_DAY + 366)] -= DAYS_A_CENTURY
        return Column(name=self.name, kind="date", date_order=order), found

    def _with_strays(
        self,
        read: ParsedColumn,
        is_stray: NDArray[np.bool_],
        may_change_kind: bool,
        forgiving: bool,
    ) -> ParsedColumn:
        if not (count := int(is_stray.sum())):
            return read
        strays, kind = self.series[is_stray], read.column.kind
        example = f'"{tidy(strays.iloc[0]):.40}" in row {strays.index[0]}'
        if forgiving or count <= max(1, STRAY_SHARE * np.isfinite(read.values).sum()):
            what = f"{count:,} cells that are not {kind}s, such as {example}, are"
            what = what if count > 1 else f"{example} is not a {kind}, and is"
            return replace(read, notes=(*read.notes, f'In "{self.name}", {what} read as missing.'))
        if may_change_kind and self.series.nunique() <= FEW_VALUES:
            note = f'"{self.name}" is read as categories, since it has {example} among its {kind}s.'
            return replace(self.categories(), notes=(note,))
        raise self.refusal(
            f"is {'meant to be' if self._options.like else 'mostly'} {kind}s, but {count:,} cells "
            f"are not, such as {example}",
            "Mend or empty them",
        )


def _days(times: pd.Series[Any]) -> Values:
    """Days since 1970."""
    since = pd.to_datetime(times, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return np.array(since.dt.total_seconds() / SECONDS_A_DAY, float)
