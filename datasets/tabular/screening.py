"""Columns that would teach a model the wrong thing: identifiers, and the target in disguise."""

import re

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.tabular.parsing import ParsedColumn

FEW_ROWS = 30  # below this, any column may be all different, or fit the target, by chance
FEW_LEVELS = 20
_SAMPLE_ROWS = 20_000  # a column that is innocent in these is innocent
_ID_WORD = re.compile(r"(?:^|[\W_])(?:u?u?id|mrn|identifier)$|^id[\W_]", re.IGNORECASE)
_ID_SUFFIX = re.compile(r"[a-z](?:ID|Id)$|^(?i:(?:patient|subject|user|customer|case)id)$")
_PERSON = re.compile(
    r"(?:patient|subject|participant|person|pid)[\W_]?(?:no|nr|nbr|num|number|code)?\.?",
    re.IGNORECASE,
)
FEWEST_GROUPS = 10  # an identifier with fewer values is more likely a site's than a patient's
_COUNTER_WORD = re.compile(r"(?:^|[\W_])(?:index|no|nr|number|row)\.?$|^Unnamed: 0$", re.IGNORECASE)


def _distinct(values: NDArray[np.float64]) -> int:
    return len(np.unique(values[~np.isnan(values)]))


def is_named_as_identifier(read: ParsedColumn) -> bool:
    """Whether a column of over two values has a name such as patient_id."""
    name = read.column.name
    return bool(_ID_WORD.search(name) or _ID_SUFFIX.search(name)) and _distinct(read.values) > 2


def names_people(read: ParsedColumn) -> bool:
    """Whether a column is called patient or the like, and has enough values to be one."""
    return bool(_PERSON.fullmatch(read.column.name)) and _distinct(read.values) >= FEWEST_GROUPS


def is_identifier(read: ParsedColumn) -> bool:
    """By its name, or by being different in nearly every row without being a measurement."""
    values, column = read.values, read.column
    if is_named_as_identifier(read):
        return True
    if column.kind == "category":
        return len(column.categories) > max(FEW_LEVELS, np.isfinite(values).sum() / 2)
    sample = values[:_SAMPLE_ROWS]
    if column.kind == "date" or (sample % 1).any() or _distinct(sample) < len(sample):
        return False
    is_counting = len(values) >= FEW_ROWS and bool((np.diff(values) == 1).all())
    return is_counting or bool(_COUNTER_WORD.search(column.name))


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
