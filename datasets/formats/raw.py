"""What every format is read into, and the limits on a table's size."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedrig.datasets.tabular.cells import tidy
from fedrig.datasets.tabular.table import Written
from fedrig.errors import BadInput

# A million rows by 50 columns is 50 million cells and about 400 MB.
MAX_BYTES = 2 * 1024**3
MAX_CELLS = 250_000_000
MAX_COLUMNS = 10_000
# A small file can stand for a huge table: it may be packed, or name cells that it does not hold.
# Real tables pack to a 5th or a 50th. So one that needs more than `SMALL` cells or bytes may need
# at most `MAX_GROWTH` for each byte of its file.
MAX_GROWTH = 200
SMALL = 16_000_000
SAVE_AS = "Save it as CSV, xlsx or Parquet."


@dataclass(frozen=True)
class FileOptions:
    """What the user says about a file. None is left to the file to show."""

    wanted: Sequence[str] = ()  # names that the header should have, which helps to find it
    sheet: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None
    trained: Written | None = None  # how a model's own table was written, if these are new rows
    holds_codes: Callable[[str], bool] = lambda name: False  # such a column's digits stay text
    conventions: int = 2


@dataclass(frozen=True)
class Source:
    """A file's contents, unpacked."""

    name: str
    content: bytes
    stored_bytes: int  # its size on the disk

    def most(self, limit: int) -> int:
        """How many cells or bytes this file may stand for, given the limit for any file."""
        return min(limit, max(SMALL, MAX_GROWTH * self.stored_bytes))

    def check_size(self, rows: int, columns: int) -> None:
        """Raises `BadInput` for a table that is too large, before it is built."""
        check_size(self.name, rows, columns)
        if rows * columns > self.most(MAX_CELLS):
            raise self.too_packed(f"{rows:,} rows of {columns:,} columns")

    def too_packed(self, size: str) -> BadInput:
        """The error for a file that stands for far more than it holds."""
        return BadInput(
            f"{self.name} has {self.stored_bytes:,} bytes, yet unpacks to {size}. The limit is "
            f"{MAX_GROWTH} times a file's size, and 2 GB. If it is a real table, save it as "
            "plain CSV."
        )


@dataclass(frozen=True)
class RawTable:
    """Named columns of cells, as the file has them. A column declared as categories has that dtype.

    The frame's index holds the row numbers that a spreadsheet would show.
    """

    name: str
    frame: pd.DataFrame
    decimal: str | None = None  # the decimal mark, if the file or the user shows which it is
    encoding: str | None = None  # of a text file
    has_header: bool = True  # otherwise the columns are called 1, 2 and so on
    is_typed: bool = False  # whether the file says of each cell if it is text or a number
    merged: Sequence[str] = ()  # columns in which one cell spanned several rows
    file_column: str | None = None  # of a table made from several files: which each row is from
    notes: Sequence[str] = ()


def check_size(name: str, rows: int, columns: int) -> None:
    """Raises `BadInput` for a table past the limits."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise BadInput(
            f"{name} has {rows:,} rows and {columns:,} columns. The limits are {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells. Give a part of it."
        )


def from_frame(name: str, frame: pd.DataFrame) -> RawTable:
    """A DataFrame as a raw table. A named index becomes columns."""
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    check_size(name, *frame.shape)
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    return RawTable(name, named(name, frame, list(map(tidy, frame.columns))), is_typed=True)


def named(name: str, frame: pd.DataFrame, header: Sequence[str] | None) -> pd.DataFrame:
    """Names the columns, and drops those with neither name nor cells, and empty rows."""
    is_filled = frame.notna().to_numpy()
    if header is None:
        kept = list(range(np.flatnonzero(is_filled.any(axis=0)).max(initial=-1) + 1))
        names = [str(at + 1) for at in kept]
    else:
        kept = [at for at, title in enumerate(header) if title or is_filled[:, at].any()]
        names = [header[at] or f"Unnamed: {at}" for at in kept]
    for title, times in Counter(names).items():
        if times > 1:
            raise BadInput(f'{name} has {times} columns called "{title}". Give each its own name.')
    frame = frame.take(kept, axis=1).set_axis(names, axis=1)
    if not (rows := is_filled.any(axis=1)).all():
        frame = frame.loc[np.asarray(rows)]
    if frame.empty:
        raise BadInput(f"{name} has no rows below its header. Check that it was saved whole.")
    return frame
