"""Keeping out of made rows whatever could name a person.

A column that the reader knows for an identifier never reaches a GAN. This deals with the rest:
columns that name people under a heading that no rule knows, and values that few people have.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np

from fedrig.datasets.reading.screening import FEW_LEVELS, is_named_as_code, words
from fedrig.datasets.split import Indices
from fedrig.datasets.tabular.encoding import COMMON, people_with
from fedrig.datasets.tabular.spelling import meanings
from fedrig.datasets.tabular.table import Column, Values

_STAFF = re.compile(
    r"(?:^| )(?:doctor|dr|physician|nurse|surgeon|clinician|consultant|midwife|gp|by)(?: name)?$"
)
_TITLE = re.compile(r"(?:dr|prof|mr|mrs|ms|miss|nurse|sister|herr|frau)\b\.? ?\w", re.IGNORECASE)
_FEWEST_PEOPLE = 5
COMMON_SHARE = 0.1


def may_name_people(
    columns: Sequence[Column], values: Values, declared: Collection[str]
) -> list[int]:
    """The positions of the columns of words that may be people's names, or stand for them.

    Patients come about equally often, whereas a list of diagnoses or countries has a few common
    entries. And a patient's name fixes other columns, such as a height or a date of birth.
    """
    found = []
    for at, column in enumerate(columns):
        names, cells = column.categories, values[:, at]
        if not names or column.name in declared or is_named_as_code(column.name):
            continue
        rows = np.bincount(cells[~np.isnan(cells)].astype(np.intp), minlength=len(names))
        is_even = rows.max() < COMMON_SHARE * rows.sum()
        are_words = any(re.search(r"[^\W\d_]{2}|\d{6}", name) for name in names)
        is_staff = _STAFF.search(words(column.name)) or 2 * sum(map(_has_title, names)) > len(names)
        if (
            (is_staff and not all(map(_is_plain_answer, names)))
            or (are_words and len(names) > FEW_LEVELS and is_even)
            or (are_words and len(names) >= _FEWEST_PEOPLE and _fixes_a_person(at, columns, values))
        ):
            found.append(at)
    return found


def _has_title(value: str) -> bool:
    return bool(_TITLE.match(value))


def _is_plain_answer(value: str) -> bool:
    """Whether it is a yes, a sex or a digit, which names nobody however rare it is."""
    return len(value) == 1 or meanings([value])[value] in ("yes", "no", "female", "male")


def _fixed_by(at: int, values: Values) -> list[int]:
    """The other columns that have one value for each of this one's."""
    _, first, code = np.unique(values[:, at], return_index=True, return_inverse=True)
    return [
        other
        for other, cells in enumerate(values.T)
        if other != at and np.array_equal(cells[first][code], cells, equal_nan=True)
    ]


def _fixes_a_person(at: int, columns: Sequence[Column], values: Values) -> bool:
    """A drug may fix its dose, and a ward its floor. It takes a person to fix more than that."""
    size = len(columns[at].categories)
    distinct = {other: len(np.unique(values[:, other])) for other in _fixed_by(at, values)}
    has_measurement = any(
        columns[o].kind != "category" and 2 * n > size for o, n in distinct.items()
    )
    return has_measurement and (sum(n > 1 for n in distinct.values()) > 1 or size > FEW_LEVELS // 2)


def without_rare_values(
    columns: Sequence[Column], values: Values, people: Indices, random: np.random.Generator
) -> tuple[Values, list[str]]:
    """The rows, with each category that under 5 people have replaced, and the columns that had any.

    A row takes the replacement from one other row, and with it all that the column fixes, so that a
    ward still has its floor. Where no value is common enough, the cell becomes missing.
    """
    is_rare, changed = np.zeros(values.shape, bool), []
    for at, column in enumerate(columns):
        if names := column.categories:
            holders = people_with(values[:, at], len(names), people)
            rare = [
                c
                for c, name in enumerate(names)
                if holders[c] < COMMON and not _is_plain_answer(name)
            ]
            if (has_one := np.isin(values[:, at], rare)).any():
                follows = _fixed_by(at, values) if len(rare) < len(names) else []
                is_rare[:, [at, *follows]] |= has_one[:, None]
                changed.append(column.name)
    if not changed:
        return values, []
    values, rows = values.copy(), np.flatnonzero(is_rare.any(axis=1))
    values[is_rare] = np.nan
    if len(donors := np.flatnonzero(~is_rare.any(axis=1))):
        given = values[random.choice(donors, len(rows))]
        values[rows] = np.where(is_rare[rows], given, values[rows])
    return values, changed
