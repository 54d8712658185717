"""Keeping out of made rows whatever could name a person.

A column that the reader knows for an identifier never reaches a GAN. This deals with the rest:
columns that name people under a heading that no rule knows, and values that few people have.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.reading.screening import FEW_LEVELS, is_named_as_code, words
from fedrig.datasets.tabular.encoding import COMMON, people_with
from fedrig.datasets.tabular.table import Column, Values

Indices = NDArray[np.intp]
_STAFF = re.compile(
    r"(?:doctor|dr|physician|nurse|surgeon|clinician|consultant|midwife|gp)(?: name)?$"
)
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
        are_words = not all(re.fullmatch(r"[\d.]{1,5}", name) for name in names)
        if (
            (_STAFF.search(words(column.name)) and len(names) > 2)
            or (are_words and len(names) > FEW_LEVELS and is_even)
            or (are_words and len(names) >= _FEWEST_PEOPLE and _fixes_a_person(at, columns, values))
        ):
            found.append(at)
    return found


def _fixes_a_person(at: int, columns: Sequence[Column], values: Values) -> bool:
    """A drug may fix its dose, and a ward its floor. It takes a person to fix more than that."""
    _, first, code = np.unique(values[:, at], return_index=True, return_inverse=True)
    measurements = others = 0
    for other, column in enumerate(columns):
        own = values[first, other]
        if other != at and np.array_equal(own[code], values[:, other], equal_nan=True):
            distinct = len(np.unique(own))
            measurements += column.kind != "category" and 2 * distinct > len(first)
            others += distinct > 1
    return measurements > 0 and (others > 1 or len(first) > FEW_LEVELS // 2)


def without_rare_values(
    columns: Sequence[Column], values: Values, people: Indices, random: np.random.Generator
) -> tuple[Values, list[str]]:
    """The rows, with each category that under 5 people have replaced, and the columns that had any.

    A row takes the replacement from one other row for all its columns, so that a code and its
    description still agree. Where no value is common enough, the cell becomes missing.
    """
    is_rare = np.zeros(values.shape, bool)
    for at, column in enumerate(columns):
        if len(column.categories) > 2:  # either of two, such as a sex or a yes, names nobody
            holders = people_with(values[:, at], len(column.categories), people)
            is_rare[:, at] = np.isin(values[:, at], np.flatnonzero(holders < COMMON))
    if not (changed := [columns[at].name for at in np.flatnonzero(is_rare.any(axis=0)).tolist()]):
        return values, []
    values, rows = values.copy(), np.flatnonzero(is_rare.any(axis=1))
    values[is_rare] = np.nan
    if len(donors := np.flatnonzero(~is_rare.any(axis=1))):
        given = values[random.choice(donors, len(rows))]
        values[rows] = np.where(is_rare[rows], given, values[rows])
    return values, changed
