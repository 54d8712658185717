"""Writing a table of the user's own words and numbers as CSV."""

from typing import BinaryIO

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from fedrig.coordinator.results.files import as_csv, as_text
from fedrig.protocols.text import printable


def write_csv(frame: pd.DataFrame, file: BinaryIO) -> None:
    """Text that a spreadsheet would run as a formula is marked as text."""
    columns, needs_quotes, shown = {}, False, printable if file.isatty() else str
    for name, column in frame.items():
        if column.dtype.kind == "M":
            has_times = (column.dropna() != column.dropna().dt.normalize()).any()
            column = column.dt.strftime("%Y-%m-%d %H:%M:%S" if has_times else "%Y-%m-%d")
        elif column.dtype.kind == "O":
            column = column.astype("category")
            words = [as_text(shown(str(word))) for word in column.cat.categories]
            needs_quotes |= any(mark in word for word in words for mark in ',"\r\n')
            column = column.cat.rename_categories(words)
        columns[shown(str(name))] = pa.Array.from_pandas(column)
    file.write(as_csv([dict.fromkeys(columns)]).rsplit("\n", 2)[0].encode() + b"\n")
    options = csv.WriteOptions(
        include_header=False, quoting_style="needed" if needs_quotes else "none"
    )
    csv.write_csv(pa.table(columns), file, options)
