"""From a file, as it was saved, to named columns of cells that are not yet interpreted."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from fedrig.datasets.tabular.parsing import MISSING, as_number, decimal_mark, tidy
from fedrig.datasets.tabular.table import folded
from fedrig.errors import BadInput

# A million rows by 50 columns is 50 million cells and about 400 MB.
MAX_BYTES = 2 * 1024**3
MAX_CELLS = 250_000_000
MAX_COLUMNS = 10_000
HEAD_ROWS = 200  # looked at for the delimiter, the header and the decimal mark
SURPLUS = 4  # columns read beyond the head's, so that a row with stray empty cells is not an error
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_SAVE_AS = "Save it as CSV, xlsx or Parquet."


@dataclass(frozen=True)
class RawTable:
    """Named columns of cells, as the file has them."""

    name: str
    frame: pd.DataFrame  # its index holds the row numbers that a spreadsheet would show
    decimal: str | None = None  # the decimal mark, if the file or the user shows which it is


def read_raw_table(
    path: Path, wanted: Sequence[str] = (), sheet: str | None = None, decimal: str | None = None
) -> RawTable:
    """`wanted` are names that the header should have, which helps to find it."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(f"{path.name} is over the limit of 2 GB. Give a sample of its rows.")
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if content.startswith(b"PAR1"):
        return _parquet(path.name, content, decimal)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _workbook(path.name, content, wanted, sheet, decimal)
    return _delimited(path.name, content, wanted, decimal)


def from_frame(name: str, frame: pd.DataFrame, decimal: str | None = None) -> RawTable:
    """A DataFrame as a raw table. A named index becomes columns."""
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    _check_size(name, *frame.shape)
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    return _named(name, frame, [tidy(column) for column in frame.columns], decimal)


def _check_size(name: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise BadInput(
            f"{name} has {rows:,} rows and {columns:,} columns. The limits are {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells. Give a part of it."
        )


def _parquet(name: str, content: bytes, decimal: str | None) -> RawTable:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(content))
        _check_size(name, file.metadata.num_rows, file.metadata.num_columns)
        return from_frame(name, file.read().to_pandas(), decimal)
    except (pa.ArrowException, OSError) as error:
        raise BadInput(f"{name} is a damaged Parquet file ({error}). Save it again.") from None


def _workbook(
    name: str, content: bytes, wanted: Sequence[str], sheet: str | None, decimal: str | None
) -> RawTable:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if content.startswith(b"PK"):
            parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
            if sum(part.file_size for part in parts) > MAX_BYTES:
                raise BadInput(f"{name} unpacks to over 2 GB. Save it as CSV or Parquet.")
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        titles = [t for t in book.sheet_names if sheet is None or folded(t) == folded(sheet)]
        if not titles:
            raise BadInput(f'{name} has no sheet "{sheet}". It has {", ".join(book.sheet_names)}.')
        sheets = {}
        for title in titles:
            if (cells := book.get_sheet_by_name(title, load_merged_cells=False)).height:
                _check_size(name, cells.total_height, cells.total_width)
                sheets[title] = cells.to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise BadInput(f"{name} cannot be read as a workbook ({error}). {_SAVE_AS}") from None
    heads = {t: [[tidy(cell) for cell in row] for row in r[:HEAD_ROWS]] for t, r in sheets.items()}
    headers = {title: _header_row(head, wanted) for title, head in heads.items()}
    fitting = [t for t, at in headers.items() if at is not None and _has(heads[t][at], wanted)]
    if len(sheets) > 1 and len(fitting) != 1:
        headless = all(at is None for at in headers.values())
        raise BadInput(
            f"{name} has {len(sheets)} sheets: {', '.join(sheets)}. "
            + ("None has a header: add a first row with the columns' names. " if headless else "")
            + "Choose one with --set sheet=NAME, or put all in one sheet, with a column for --site."
        )
    title = next(iter(fitting or sheets), "")
    at = _needing_header(name, heads.get(title, []), headers.get(title))
    frame = pd.DataFrame(sheets[title][at + 1 :], columns=range(len(heads[title][at])))
    frame.index += at + 2
    return _named(name, frame.replace("", None).infer_objects(), heads[title][at], decimal)


def _delimited(name: str, content: bytes, wanted: Sequence[str], decimal: str | None) -> RawTable:
    import charset_normalizer
    import clevercsv

    decoded = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise BadInput(f"{name} is not a table of text. {_SAVE_AS}")
    del decoded
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    opening = text[: 200 * MAX_COLUMNS]
    lines = list(islice(io.StringIO(opening, newline=None), HEAD_ROWS))
    sample = "".join(lines[:40])[:20_000]
    dialect = (
        clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|"]) if sample else None
    )
    delimiter = (dialect and dialect.delimiter) or ","
    try:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        head = [[tidy(cell) for cell in row] for row in rows]
    except csv.Error as error:
        raise BadInput(f"{name} is not a table ({error}). {_SAVE_AS}") from None
    at = _needing_header(name, head, _header_row(head, wanted))
    header, body = head[at], [row for row in head[at + 1 :] if any(row)]
    one_longer = all(len(row) == len(header) + 1 for row in body) and any(row[-1] for row in body)
    if one_longer and header[-1] and len({row[0] for row in body}) == len(body):
        header = ["", *header]  # R writes a name before each row, and none above them
    width = max(map(len, [header, *head])) + SURPLUS
    _check_size(name, max(text.count("\n"), text.count("\r")), width - SURPLUS)
    decimal = decimal or decimal_mark(cell for row in body for cell in row)
    doubtful = (
        cell for row in body for cell in row if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell)
    )
    if delimiter == ";" and not decimal and (cell := next(doubtful, None)):
        raise BadInput(
            f'In {name}, "{cell}" could have a decimal point or a thousands point. Say which is '
            "the decimal mark, with --set decimal=. or --set decimal=,"
        )
    content = text.encode()
    del text
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                io.BytesIO(content),
                sep=delimiter,
                header=None,
                names=range(width),
                index_col=False,
                skiprows=at + 1,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[*MISSING, *(word.upper() for word in MISSING), "NaN"],
                decimal="," if decimal == "," and delimiter != "," else ".",
            )
    except pd.errors.EmptyDataError:
        frame = pd.DataFrame(columns=range(width))
    except pd.errors.ParserError as error:
        cause = re.sub(r"^.*C error: |Expected \d+ fields|, saw \d+", "", str(error)).strip()
        raise BadInput(
            f"{name} has too many cells, or a quote that is not closed: {cause}. Mend that row."
        ) from None
    frame.index += at + 2
    for surplus in frame.columns[len(header) :]:
        if (row := frame[surplus].first_valid_index()) is not None:
            raise BadInput(
                f"{name}, row {row!s}, has more cells than the header's {len(header)}. Put quotes "
                f"around any cell that contains {delimiter!r}, or name every column."
            )
    return _named(name, frame.iloc[:, : len(header)], header, decimal)


def _has(header: Sequence[str], wanted: Sequence[str]) -> bool:
    return {folded(name) for name in wanted} <= {folded(cell) for cell in header}


def _header_row(head: Sequence[Sequence[str]], wanted: Sequence[str]) -> int | None:
    """The first row that is about as full as the table, if it holds names. Titles are sparser."""
    filled = [[cell for cell in row if cell] for row in head]
    widths = Counter(len(row) for row in filled if row).most_common(1)
    full = [at for at, row in enumerate(filled) if widths and 2 * len(row) > widths[0][0]]

    def is_names(row: Sequence[str]) -> bool:
        numbers = [number for cell in row if (number := as_number(cell)) is not None]
        is_counting = len(numbers) > 2 and all(a < b for a, b in pairwise(numbers))
        return is_counting or 2 * len(numbers) < len(row)

    # Above the data there may be several full rows of text, such as a banner over the header.
    for at in full:
        if not is_names(filled[at]):
            break
        if _has(filled[at], wanted):
            return at
    return full[0] if full and is_names(filled[full[0]]) else None


def _needing_header(name: str, head: Sequence[Sequence[str]], at: int | None) -> int:
    if not any(cell for row in head for cell in row):
        raise BadInput(f"{name} is empty. Give a table with a header and rows.")
    if at is None:
        raise BadInput(f"{name} has no header. Add a first row with the columns' names.")
    return at


def _named(name: str, frame: pd.DataFrame, header: Sequence[str], decimal: str | None) -> RawTable:
    """Names the columns, and drops those with neither name nor cells, and empty rows."""
    is_filled = frame.notna().to_numpy()
    kept = [at for at, title in enumerate(header) if title or is_filled[:, at].any()]
    names = [header[at] or f"Unnamed: {at}" for at in kept]
    for title, times in Counter(map(folded, names)).items():
        if times > 1:
            raise BadInput(f'{name} has {times} columns called "{title}". Give each its own name.')
    frame = frame.take(kept, axis=1).set_axis(names, axis=1)
    if not (rows := is_filled.any(axis=1)).all():
        frame = frame.loc[np.asarray(rows)]
    if frame.empty:
        raise BadInput(f"{name} has no rows below its header. Check that it was saved whole.")
    return RawTable(name, frame, decimal)
