"""The user's own split: by a column, by a second file, or by whole sites."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrig.datasets.formats.raw import RawTable
from fedrig.datasets.reading.options import ReadOptions
from fedrig.datasets.reading.parsing import ColumnParser, ParseOptions
from fedrig.datasets.tabular.spelling import Names, folded
from fedrig.datasets.tabular.table import TEST, TRAIN, VALIDATION, Grouping
from fedrig.errors import BadInput, suggestion

_USES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("test", "testing", "holdout"), TEST),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
}


def with_test_file(raw: RawTable, test: RawTable) -> RawTable:
    """One table of both, so that both are understood alike.

    A test row is known by a label such as "12 of test.csv", which messages then show.
    """
    names = Names(raw.frame.columns)
    frame = test.frame.rename(columns=lambda name: names.find(name) or name)
    if lacking := [name for name in raw.frame.columns if name not in frame.columns]:
        raise BadInput(
            f'{test.name} has no column "{lacking[0]}", which {raw.name} has. Add it, even empty.'
        )
    frame.index = frame.index.astype(str) + f" of {test.name}"
    both = pd.concat([raw.frame, frame[raw.frame.columns]])
    declared = dict.fromkeys(raw.frame.columns[raw.frame.dtypes == "category"], "category")
    notes = list(dict.fromkeys([*raw.notes, *test.notes]))
    return replace(
        raw, frame=both.astype(declared), decimal=raw.decimal or test.decimal, notes=notes
    )


def row_numbers(frame: pd.DataFrame) -> NDArray[np.int64]:
    """Each row's place in its own file."""
    if frame.index.dtype.kind in "iu":
        return frame.index.to_numpy(np.int64)
    return np.array([int(str(label).partition(" ")[0]) for label in frame.index], np.int64)


def given_uses(
    frame: pd.DataFrame, request: ReadOptions, sites: Grouping | None, options: ParseOptions
) -> NDArray[np.int8] | None:
    """What each row is for, or None if that is left to fedrig."""
    asked = [key for key in ("split", "test_data", "test_sites") if getattr(request, key)]
    if not asked:
        return None
    if len(asked) > 1:
        raise BadInput(f"{asked[0]} and {asked[1]} both say which rows are for testing. Give one.")
    if request.split:
        uses = _by_column(ColumnParser(frame[request.split], options), options.name)
    elif request.test_data:
        uses = np.array([TEST if isinstance(row, str) else TRAIN for row in frame.index], np.int8)
    else:
        uses = np.where(_at_sites(request, sites), TEST, TRAIN).astype(np.int8)
    for use, what in ((TRAIN, "train"), (TEST, "test")):
        if not (uses == use).any():
            raise BadInput(f"{asked[0]} leaves {options.name} no labelled row to {what} on.")
    return uses


def _by_column(cells: ColumnParser, table: str) -> NDArray[np.int8]:
    read = cells.categories()
    uses = np.array(
        [*(_USES.get(folded(name), -1) for name in read.column.categories), -1], np.int8
    )
    found = uses[np.nan_to_num(read.values, nan=-1).astype(np.intp)]
    if (found < 0).any():
        odd = cells.series[found < 0]
        what = "nothing" if pd.isna(odd.iloc[0]) else f'"{odd.iloc[0]!s:.40}"'
        raise BadInput(
            f'In {table}, "{cells.name}" has {what} in row {odd.index[0]}. Write train, test or '
            "validation in every row, or say which is which with --set "
            f'"labels.{cells.name}.1=test".'
        )
    return np.asarray(found, np.int8)


def _at_sites(request: ReadOptions, sites: Grouping | None) -> NDArray[np.bool_]:
    if not sites:
        raise BadInput("For --test-sites, name the sites' column with --site.")
    names, codes = Names(sites.names), []
    for wanted in request.test_sites:
        if (name := names.find(wanted)) is None:
            hint = suggestion(wanted, sites.names, "The sites are")
            raise BadInput(f'There is no site "{wanted}" in "{sites.column}". {hint}')
        codes.append(sites.names.index(name))
    return np.isin(sites.codes, codes)
