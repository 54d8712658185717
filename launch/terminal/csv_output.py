"""Writing a table of the user's own words and numbers as CSV."""

from typing import BinaryIO

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from fedrig.coordinator.results.files import as_text
from fedrig.protocols.text import printable


def write_csv(frame: pd.DataFrame, file: BinaryIO, decimal: str = ".") -> None:
    """Text that a spreadsheet would run as a formula is marked as text.

    With decimal commas, semicolons divide the cells.
    """
    delimiter = ";" if decimal == "," else ","
    columns, needs_quotes, shown = {}, False, printable if file.isatty() else str
    for name, column in frame.items():
        if column.dtype.kind in "bm" or getattr(column.dtype, "tz", None):
            column = column.map(str, na_action="ignore").astype("str")
        elif column.dtype.kind == "f" and decimal == ",":
            column = column.astype("str").str.replace(".", ",")
        elif column.dtype.kind == "M":
            has_times = (column.dropna() != column.dropna().dt.normalize()).any()
            column = column.dt.strftime("%Y-%m-%d %H:%M:%S" if has_times else "%Y-%m-%d")
        elif column.dtype.kind == "O":
            column = column.astype("category")
            words = [as_text(shown(str(word))) for word in column.cat.categories]
            needs_quotes |= any(mark in word for word in words for mark in f'{delimiter}"\r\n')
            column = column.cat.rename_categories(words)
        columns[shown(str(name))] = pa.Array.from_pandas(column)
    header = pd.DataFrame(columns=[as_text(name) for name in columns])
    file.write(header.to_csv(sep=delimiter, index=False, lineterminator="\n").encode())
    options = csv.WriteOptions(
        include_header=False,
        delimiter=delimiter,
        quoting_style="needed" if needs_quotes else "none",
    )
    csv.write_csv(pa.table(columns), file, options)
