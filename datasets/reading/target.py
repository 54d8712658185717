"""The column to predict: its classes, and the rows that have none."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrig.datasets.reading.amendments import rows_in_words
from fedrig.datasets.reading.options import ReadOptions
from fedrig.datasets.reading.parsing import ColumnParser, ParseOptions
from fedrig.datasets.reading.screening import FEW_ROWS, is_named_as_code
from fedrig.datasets.tabular.cells import as_number, tidy
from fedrig.datasets.tabular.spelling import Names
from fedrig.datasets.tabular.table import Grouping, positive_last
from fedrig.errors import BadInput

MAX_CLASSES = 1000
FEW_NUMBERS = 20  # a numeric target with more values is a measurement, unless it counts classes
DESCRIBING_ROWS = 3  # how many rows of units or types there may be under a header, or sums below


def labelled(
    frame: pd.DataFrame, target: str, request: ReadOptions, options: ParseOptions, notes: list[str]
) -> tuple[pd.DataFrame, Grouping]:
    """The rows that have a label, and their classes. Of two classes, the second is the positive."""
    holds_codes = Names(request.categories).find(target) is not None or is_named_as_code(target)
    names, codes = _classes(
        ColumnParser(frame[target], options), request.bins, holds_codes, options
    )
    if (unlabelled := codes < 0).any():
        notes.append(f'Left out {rows_in_words(frame.index[unlabelled])} with no "{target}".')
    counts = np.bincount(codes[~unlabelled], minlength=len(names))
    lone = np.flatnonzero(~unlabelled & (np.append(counts, 0)[codes] == 1))
    if len(frame) >= FEW_ROWS and len(lone):
        for at in lone[::-1]:
            if not _describes(frame, at) and not _sums_up(names, counts, codes, at):
                raise BadInput(
                    f'In {options.name}, only row {frame.index[at]} has "{target}" = '
                    f'"{names[codes[at]]:.40}", and one row cannot be both learnt and tested. '
                    "Mend that cell, or empty it to leave the row out."
                )
        notes.append(
            f"Left out {rows_in_words(frame.index[lone])}, which describes or sums up the columns."
        )
        unlabelled[lone], counts[codes[lone]] = True, 0
    present = {names[at]: int(counts[at]) for at in np.flatnonzero(counts)}
    order = list(map(names.index, positive_last(present, request.positive, request.conventions)))
    renumbered = np.zeros(len(names), np.int32)
    renumbered[order] = range(len(order))
    labels = Grouping(target, [names[at] for at in order], renumbered[codes[~unlabelled]])
    return (frame[~unlabelled] if unlabelled.any() else frame), labels


def _describes(frame: pd.DataFrame, at: int) -> bool:
    """Whether this is a row of units or types under the header."""
    numbers = (pd.to_numeric(tidy(cell), errors="coerce") for cell in frame.iloc[at].dropna())
    return at < DESCRIBING_ROWS and all(map(pd.isna, numbers))


def _sums_up(names: list[str], counts: NDArray[np.intp], codes: NDArray[np.intp], at: int) -> bool:
    """Whether this is a row of formulas at the foot: a number below words, or their sum or mean."""
    if at < len(codes) - DESCRIBING_ROWS or (value := as_number(names[codes[at]])) is None:
        return False
    rows = counts[counts > 1]
    classes = np.array([as_number(names[c]) for c in np.flatnonzero(counts > 1)], float)
    if np.isnan(classes).all():
        return bool(len(classes))
    sums = [classes @ rows, classes @ rows / rows.sum(), rows.sum()]
    return bool(np.isclose(value, sums, rtol=0, atol=0.005).any())


def _classes(
    cells: ColumnParser, bins: Sequence[float], holds_codes: bool, options: ParseOptions
) -> tuple[list[str], Any]:
    target = cells.name
    if bins:
        cuts = sorted(set(bins))
        numbers = cells.read("duration" if cells.form == "duration" else "number").values
        ends = [tidy(float(cut)) for cut in cuts]
        between = [f"{low} to under {high}" for low, high in pairwise(ends)]
        codes = np.where(np.isnan(numbers), -1, np.searchsorted(cuts, numbers, side="right"))
        return [f"under {ends[0]}", *between, f"{ends[-1]} or more"], codes
    if cells.form in ("number", "duration"):
        cells = cells.without_blanks()
        numbers = np.zeros(0) if holds_codes else cells.read().values
        levels, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
        is_counting = len(levels) and levels[0] in (0, 1) and (np.diff(levels) == 1).all()
        if len(levels) > FEW_NUMBERS and not (is_counting and counts.min() >= 5):
            middle = tidy(float(f"{np.nanmedian(numbers):.4g}"))
            raise BadInput(
                f'"{target}" in {options.name} is a number with {len(levels):,} values, and fedrig '
                f"predicts classes. Cut it into classes, as with --set bins={middle} at its "
                f'median. If the numbers are codes, add --set categories="{target}".'
            )
    read = cells.categories()
    if len(names := read.column.categories) > MAX_CLASSES:
        raise BadInput(
            f'"{target}" in {options.name} has {len(names):,} classes, and the limit is '
            f"{MAX_CLASSES:,}. Check --target."
        )
    return names, np.nan_to_num(read.values, nan=-1).astype(np.intp)
