"""What one cell says, however it was typed: a number and its unit, a date or a duration."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import date, datetime, time

import numpy as np

from fedrig.datasets.tabular.spelling import folded

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING = frozenset({"", "?", "na", "n/a", "nan", "null", "<na>", "nat", *_SPREADSHEET_ERRORS})
# Among numbers these mean "missing" too. Among words they may be answers.
NO_NUMBER = frozenset({"-", "--", "–", "—", ".", "none", "nil", "missing", "unknown", "n.a."})
SYMBOLS = ("", "%", "$", "€", "£", "¥")  # what may stand beside a plain number: nothing, or these
LONGEST_NUMBER = 400  # characters, with its unit; a longer cell is not looked into

_NUMBER = re.compile(
    r"(?P<sign>[-+]?)[$€£¥]? ?(?P<inner>-?)(?P<digits>\d(?:[\d.,' ]*\d)?\.?|[.,]\d+)"
    r"(?P<power>e[-+]?\d+)? ?"
    r"(?P<unit>[%$€£¥]|[x×] ?10\S+|°?[^\W\d_][^\d\s]*|[^\W\d_]*/[^\W\d_]\S*)?"
)
_GROUPED = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[,' ]\d\d\d?)*[,' ]\d{3})(?:\.\d*)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?"),
}
_LIMIT = re.compile(
    r"(?:[<>≤≥]=?|=[<>]|(?:less|more|greater) than|below|above|under|over) ?(.+)|(\d+) ?\+"
)
FLAGGED = re.compile(r"(.*\d) ?\(?(?:(h)h?|(l)l?|hi|lo|high|low|\*+|↑|↓)\)?", re.IGNORECASE)
PAIR = re.compile(r"(\d{1,3}(?:[.,]\d+)?) ?/ ?(\d{1,3}(?:[.,]\d+)?)( ?[^\W\d_][^\d/]*)?")
DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(?:\d{4}|\d\d)(?:[ t,].*)?")
_OTHER_DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?(?:[ t].*)?"
    r"|(?:\w+,? )?(?:\d\d?\w{0,2}[- ][a-z]{3,9}\.?|[a-z]{3,9}\.? \d\d?\w{0,2}),?[- ]\d{2,4}(?: .*)?"
)
CLOCK = re.compile(
    r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])m)?"
)
_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?([a-z]+)\.?,? ?")
_HOURS_IN = {
    **dict.fromkeys(("s", "sec", "second"), 1 / 3600),
    **dict.fromkeys(("m", "min", "minute"), 1 / 60),
    **dict.fromkeys(("h", "hr", "hour"), 1.0),
    **dict.fromkeys(("d", "day"), 24.0),
    **dict.fromkeys(("w", "wk", "week"), 168.0),
    **dict.fromkeys(("mo", "month"), 730.5),
    **dict.fromkeys(("y", "yr", "year"), 8766.0),
}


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


def number_parts(cell: str) -> tuple[dict[str, float], str] | None:
    """The number under each decimal mark that it can be read with, and its unit."""
    if len(cell) > LONGEST_NUMBER:
        return None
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
    parts = number_parts(cell)
    return next(iter(parts[0].values())) if parts and parts[1] in SYMBOLS else None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of these cells can only be read with. 1,234 can be read with either."""
    marks = [
        next(iter(p[0])) for cell in set(cells) if (p := number_parts(cell)) and len(p[0]) == 1
    ]
    return max(".,", key=marks.count) if marks else None


def limit_in(cell: str) -> str | None:
    """The number in a value beyond a limit, such as a lab's "<5" or an age of "90+"."""
    found = _LIMIT.fullmatch(folded(cell))
    return number if found and number_parts(number := found[1] or found[2]) else None


def is_date(text: str) -> bool:
    """Whether a cell in lower case has the shape of a date."""
    return bool(DAY_AND_MONTH.fullmatch(text) or _OTHER_DATE.fullmatch(text))


def as_hours(text: str) -> float | None:
    """A duration or a time of day, in lower case: 1:30, 2 days 01:30:00, 1h 30m or pt1h30m."""
    if clock := CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups()[:4])
        if clock[5]:
            hours = hours % 12 + (12 if clock[5] == "p" else 0)
        return 24 * days + hours + minutes / 60 + seconds / 3600
    text = re.sub(r"^p(\d+d)?t?", r"\1", text[:LONGEST_NUMBER])  # ISO 8601's marks
    spans = [(float(n), unit.removesuffix("s") or "s") for n, unit in _SPAN.findall(text)]
    if not spans or _SPAN.sub("", text) or not all(unit in _HOURS_IN for _, unit in spans):
        return None
    if [unit for _, unit in spans[:2]] == ["y", "m"]:  # as in an age of 3y 4m
        spans[1] = spans[1][0], "month"
    return sum(count * _HOURS_IN[unit] for count, unit in spans)
