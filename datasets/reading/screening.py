"""Columns that would teach a model the wrong thing: identifiers, codes that are taken for
quantities, and the target in disguise."""

import re
from collections.abc import Collection
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrig.datasets.reading.parsing import FEW_VALUES, ColumnParser, ParsedColumn

FEW_ROWS = 30  # below this, any column may be all different, or fit the target, by chance
FEW_LEVELS = 20
_SAMPLE_ROWS = 20_000  # a column that is innocent in these is innocent


class Identifies(IntEnum):
    """What an identifier stands for. Of those that repeat, the lowest kind groups the rows."""

    PERSON = 0
    RECORD = 1  # a visit, a sample or the like, which may be a person for all that is known
    FILE = 2
    DETAIL = 3  # a first name or a phone number, which people may share

    @property
    def fewest_groups(self) -> float:
        """With fewer values, the column is more likely a site's, and does not group the rows."""
        return {self.PERSON: 5, self.DETAIL: np.inf}.get(self, 10)


# These match a name as `words` gives it.
_NUMBER_WORD = "(?:no|nr|nbr|num|number)"
_PERSON = re.compile(
    r"(?:^| )(?:patient|pat|pt|u?subj|subject|participant|person) ?"
    rf"(?:u?id|{_NUMBER_WORD}|code|key|name|identifier)$"
    r"|(?:^| )(?:individual|volunteer|respondent|member|customer|client|user|child|donor"
    r"|resident|animal|mouse|rat) ?id$"
    r"|^(?:id )?(?:patient|subject|participant|person)$|^(?:pid|seqn|eid)$|^patient\w*id$"
    rf"|(?:^| )(?:mrn|ssn|(?:nhs|social security|medical record|hospital) {_NUMBER_WORD})$"
)
_DETAIL = re.compile(
    r"(?:^| )(?:(?:tele|cell ?)?phone|tel|mobile|fax|e ?mail|address|street|passport|initials"
    rf"|(?:first|last|given|family|middle|maiden|sur|fore|vor|nach) ?name|prénom)"
    rf"(?: {_NUMBER_WORD})?$"
)
_FULL_NAME = re.compile(r"(?:full ?)?name")
_KIND_OF_THING = re.compile(r"(?:type|kind|class|category|status|source|disposition|reason) id$")
_CODE = re.compile(
    r"(?:^| )(?:codes?|icd|icd ?\w{1,2}|zip|zipcode|postcode|snomed|drg|cpt|loinc|ndc|fips)$"
)
_DIAGNOSIS = re.compile(r"(?:(?:primary|principal|main|secondary|admit\w*) )?(?:diag|diagnosis|dx)")
_LIKE_AN_ID = re.compile(r"(?:id|num|nummer|no|nr)$|^(?:pt|case)$")  # too weak a sign on its own
_TIME = re.compile(
    r"time|date|epoch|stamp|\b(?:t|ms|sec|second|minute|hour|day|week|month|year)s?\b"
)
_ID_WORD = re.compile(r"(?:^|[\W_])(?:u?u?id|mrn|identifier)$|^id[\W_]", re.IGNORECASE)
_ID_SUFFIX = re.compile(r"[a-z](?:ID|Id)$|^(?i:(?:patient|subject|user|customer|case)id)$")
_COUNTER_WORD = re.compile(r"(?:^|[\W_])(?:index|no|nr|number|row)\.?$|^Unnamed: 0$", re.IGNORECASE)
# And these match a cell.
_CONTACT = re.compile(r"\S+@\S+\.\w+|(?=(?:\D*\d){7})\+?\(?\d+\)?(?:[ .()-]+\d+){2,}")
_LEADING_ZERO = re.compile(r"0\d+(?:\.\d+)?")
_LETTERED_CODE = re.compile(r"[a-z]\d+(?:\.\d+)?")
_LONG_NUMBER = re.compile(r"\d{7,}(?<!00)\d\d")
_DIGITS = re.compile(r"\d+(?:\.\d+)?")


def words(name: str) -> str:
    """A column's name as words in lower case, without numbers: "PatientID_2" is "patient id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.replace("#", " no "))
    return " ".join(re.findall(r"[^\W\d_]+", spaced)).lower()


def is_named_as_code(name: str) -> bool:
    """Whether a name such as icd9, diag_1 or zip says that digits are no quantity."""
    plain = words(name)
    return bool(_CODE.search(plain) or _DIAGNOSIS.fullmatch(plain) or name.lower().endswith("_cd"))


def is_named_as_personal(name: str) -> bool:
    """Whether a name says that the column's values tell who a person is."""
    plain = words(name)
    return bool(_PERSON.search(plain) or _DETAIL.search(plain) or _FULL_NAME.fullmatch(plain))


def is_named_as_person(name: str) -> bool:
    """Whether a name such as subject or patient_id says that each value is one person."""
    plain = words(name).removesuffix("s")
    return bool(_PERSON.search(plain)) or plain in ("user", "volunteer", "wearer", "individual")


def _is_named_id(name: str) -> bool:
    return bool(_ID_WORD.search(name) or _ID_SUFFIX.search(name))


def _is_coded_predictor(cells: ColumnParser) -> bool:
    """Whether a column such as admission_type_id sorts the rows into a few large classes."""
    name = words(cells.name)
    if not _is_named_id(cells.name) or " " not in name or _PERSON.search(name):
        return False
    rows_each = cells.series.count() / max(1, cells.distinct)
    is_few = cells.distinct <= FEW_LEVELS or (cells.distinct <= 100 and rows_each >= 20)
    return rows_each >= 2 and (is_few or bool(_KIND_OF_THING.search(name)))


def identifier_by_name(cells: ColumnParser, conventions: int) -> Identifies | None:
    """What a column of over two values identifies, if its name says so."""
    name, is_id = words(cells.name), _is_named_id(cells.name)
    if conventions == 1:
        return Identifies.RECORD if is_id and cells.distinct > 2 else None
    if _PERSON.search(name) and cells.distinct > 2:
        return Identifies.PERSON
    if is_id:
        return Identifies.RECORD if cells.distinct > 2 and not _is_coded_predictor(cells) else None
    kind = None
    if _DETAIL.search(name):
        kind = Identifies.DETAIL
    elif _FULL_NAME.fullmatch(name) or (
        re.search(f" {_NUMBER_WORD}$", name) and cells.share(re.compile(r"\d{5,}")) > 0.9
    ):
        kind = Identifies.RECORD
    return kind if kind and cells.distinct >= min(10, max(3, cells.series.count() / 2)) else None


def why_codes(cells: ColumnParser, is_typed: bool) -> str | None:
    """Why a column that would pass for numbers holds codes, if it does.

    `is_typed` is whether the file stores other columns as numbers, so that text says something.
    """
    if _is_coded_predictor(cells) and cells.distinct > 2:
        return (
            "it is an id with few values. If rows with one value belong together, give it to "
            "--group"
        )
    series, sample = cells.series, cells.sample
    is_text = series.dtype.kind == "O"
    lettered = {text for text in sample if _LETTERED_CODE.fullmatch(text)} if is_text else set()
    if len(lettered) > 1 or (lettered and sample.count(min(lettered)) > 2):
        return f'it has codes such as "{min(lettered).upper()}"'
    if cells.share(_LONG_NUMBER) > 0.5 and not _TIME.search(words(cells.name)):
        return "its numbers are too long for quantities"
    padded = [text for text in sample if _LEADING_ZERO.fullmatch(text)] if is_text else []
    # "diag" may also be the day of the diagnosis, whose values then seldom repeat.
    most = series.count() / 3 if _DIAGNOSIS.fullmatch(words(cells.name)) else np.inf
    if is_named_as_code(cells.name) and 2 < cells.distinct <= most:
        return "its name says that it holds codes"
    if len(padded) > len(sample) / 100 and not _is_measurement(cells, padded):
        return f'it has leading zeros, as in "{padded[0]}"'
    is_stored_as_text = is_typed and is_text and pd.api.types.infer_dtype(series) == "string"
    if is_stored_as_text and series.str.fullmatch(_DIGITS.pattern, na=True).all():
        is_repeating = cells.distinct <= series.count() / 2
        if is_repeating and not _is_measurement(cells, ()):
            return "the file stores it as text"
    return None


def _is_measurement(cells: ColumnParser, padded: list[str] | tuple[()]) -> bool:
    """Whether many values lie close together, as ages do when they are padded or typed as text."""
    texts = set(filter(_DIGITS.fullmatch, cells.sample))
    values = np.unique([float(text) for text in texts])
    if len(values) <= FEW_VALUES or any(text.lstrip("0") in texts for text in padded):
        return False
    is_whole = not (values % 1).any()
    if not is_whole:
        return not padded or len(set(map(len, texts))) == 1
    return bool(np.median(np.diff(values)) <= max(2, cells.distinct / len(values)))


def is_free_text(cells: ColumnParser, conventions: int) -> bool:
    """Whether a column of words or codes differs in most rows, or holds contact details."""
    if conventions > 1 and cells.share(_CONTACT) > 0.5:
        return True
    return bool(cells.distinct > max(FEW_LEVELS, cells.series.count() / 2))


def is_counter(read: ParsedColumn, conventions: int) -> bool:
    """Whether whole numbers differ in every row, and count up or are called a row's number."""
    values, sample = read.values, read.values[:_SAMPLE_ROWS]
    if read.column.kind != "number" or (sample % 1).any() or _distinct(sample) < len(sample):
        return False
    is_counting = len(values) >= FEW_ROWS and bool((np.diff(values) == 1).all())
    if conventions > 1 and len(values) >= FEW_ROWS:  # a number may be skipped, but time only rises
        name = words(read.column.name)
        is_rising = bool((np.diff(values) > 0).all()) and not _TIME.search(name)
        is_counting |= is_rising or (len(values) >= 100 and bool(_LIKE_AN_ID.search(name)))
    return is_counting or bool(_COUNTER_WORD.search(read.column.name))


def unnamed_patient(frame: pd.DataFrame, but: Collection[str | None]) -> str | None:
    """A column that stands for the patient, though no rule knows its name.

    It is one of the first, or is named a little like an id. It has many values that repeat, and
    each goes with one age, one sex or the like, in no order. An age group fails on the order.
    """
    some = frame.iloc[: min(_SAMPLE_ROWS, 1_000_000 // frame.shape[1])].select_dtypes(
        ["number", "str", "bool"]
    )
    for name in (name for name in some.columns if name not in but):
        cells, is_hinted = some[name], bool(_LIKE_AN_ID.search(words(name)))
        if not (is_hinted or name in frame.columns[:3]) or cells.dtype.kind not in "iuf":
            continue
        if (cells % 1).any() or is_named_as_code(name) or _TIME.search(words(name)):
            continue
        if FEW_LEVELS <= cells.nunique() <= len(cells) - FEW_ROWS:
            evidence = _fixed_in_no_order(some, name)
            is_enough = len(evidence) + (max(evidence, default=0) > 10) + is_hinted >= 2
            is_enough |= is_hinted and is_in_blocks(cells)
            if is_enough and cells.nunique() <= len(some.drop_duplicates()) - FEW_ROWS:
                return str(name)
    return None


def _fixed_in_no_order(frame: pd.DataFrame, name: str) -> list[int]:
    """The sizes of the columns that this one fixes, and that do not rise or fall with it."""
    _, first, code = np.unique(
        frame[name].to_numpy(float, na_value=np.nan), return_index=True, return_inverse=True
    )
    found = []
    for other in frame.columns.drop(name):
        values, levels = pd.factorize(frame[other], sort=True)
        if np.array_equal(values[first][code], values):
            turns = np.sign(np.diff(values[first]))
            if min((turns > 0).sum(), (turns < 0).sum()) > len(first) / 10:
                found.append(len(levels))
    return found


def is_in_blocks(series: pd.Series[Any]) -> bool:
    """Whether each value has one run of rows to itself, as a patient's merged cell has."""
    codes = pd.factorize(series.dropna())[0]
    return bool(len(codes) and (np.diff(codes) >= 0).all() and 10 <= codes[-1] + 1 < len(codes))


def _distinct(values: NDArray[np.float64]) -> int:
    return len(np.unique(values[~np.isnan(values)]))


def restates(values: NDArray[np.float64], labels: NDArray[np.int32]) -> bool:
    """Whether the column has a few values, each of which occurs with one class only."""
    if (
        len(values) < FEW_ROWS
        or not np.ptp(labels)
        or _distinct(values[:_SAMPLE_ROWS]) > FEW_LEVELS
    ):
        return False
    levels, level = np.unique(values, return_inverse=True)  # missing is a level too
    if not 1 < len(levels) <= min(FEW_LEVELS, len(values) / 10):
        return False
    label_of = np.zeros(len(levels), np.int32)
    label_of[level] = labels
    return bool((label_of[level] == labels).all())


def separates(values: NDArray[np.float64], labels: NDArray[np.int32]) -> bool:
    """Whether cut points on the column alone would get every row right."""
    for step in (max(1, len(values) // _SAMPLE_ROWS), 1):
        known = ~np.isnan(values[::step])
        cells, classes = values[::step][known], labels[::step][known]
        order = np.argsort(cells)
        changes = np.diff(classes[order]) != 0
        count = len(np.unique(classes))
        if len(cells) < FEW_ROWS or count < 2 or changes.sum() >= count:
            return False
        if (np.diff(cells[order])[changes] == 0).any():
            return False
    return True
