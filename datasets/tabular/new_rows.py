"""Rows to predict for: a table's columns, matched by name to a trained model's."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.tabular.encoding import Encoding
from fedrig.datasets.tabular.files import RawTable
from fedrig.datasets.tabular.loader import without_repeated_headers
from fedrig.datasets.tabular.parsing import ColumnParser, ParseOptions
from fedrig.datasets.tabular.table import folded
from fedrig.errors import BadInput


def column_group_for(raw: RawTable, encoding: Encoding) -> int:
    """The first group of columns that the table has whole, or else the one it has most of."""
    names = {folded(name) for name in raw.frame.columns if raw.frame[name].notna().any()}
    groups = encoding.column_groups.values()
    filled = [sum(folded(name) in names for name in group) / len(group) for group in groups]
    return filled.index(max(filled)) if filled else 0


def raw_rows(
    raw: RawTable, encoding: Encoding, column_group: int, dates: str | None, notes: list[str]
) -> tuple[NDArray[np.float64], Sequence[int]]:
    """Values in the encoding's columns, with categories as its positions, and their row numbers."""
    frame = without_repeated_headers(raw.frame, notes)
    names = {folded(name): name for name in frame.columns}
    needed = [column.name for column in encoding.columns if column.width]
    if encoding.column_groups:
        needed = [
            name for name in list(encoding.column_groups.values())[column_group] if name in needed
        ]
    if absent := [f'"{name}"' for name in needed if folded(name) not in names]:
        raise BadInput(
            f"{raw.name} has no column {', '.join(absent[:10])}, which the model was trained on. "
            "Add it, with empty cells where it is not known."
        )
    values = np.full((len(frame), len(encoding.columns)), np.nan, order="F")
    for index, column in enumerate(encoding.columns):
        if column.name in needed:
            cells = ColumnParser(
                frame[names[folded(column.name)]],
                ParseOptions(raw.name, raw.decimal, dates, or_drop=""),
            )
            read = cells.read(column.kind)
            if column.unit and read.column.unit not in ("", column.unit):
                raise BadInput(
                    f'"{column.name}" in {raw.name} is in {read.column.unit}, and the model was '
                    f"trained on {column.unit}. Convert the column."
                )
            notes += [read.note] if read.note else []
            values[:, index] = read.values
            if column.kind == "category":
                position = {name: at for at, name in enumerate(column.categories)}
                # A file that has only 01 and 02, of 01, 02 and 2a, reads them as numbers.
                position = {
                    name.lstrip("0") or "0": at for name, at in position.items() if name.isdigit()
                } | position
                places = [position.get(folded(name), np.nan) for name in read.column.categories]
                values[:, index] = np.append(places, np.nan)[
                    np.nan_to_num(read.values, nan=-1).astype(int)
                ]
                if unseen := [n for n in read.column.categories if folded(n) not in position]:
                    notes.append(
                        f'In "{column.name}", {len(unseen):,} value(s) such as "{unseen[0]:.40}" '
                        "were rare or absent in training, and are read as missing."
                    )
    return values, frame.index.to_list()
