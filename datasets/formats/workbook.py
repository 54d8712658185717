"""Spreadsheets: Excel's formats and OpenDocument's."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from fedrig.datasets.formats.header import HEAD_ROWS, has_names, table_start
from fedrig.datasets.formats.raw import (
    MAX_BYTES,
    MAX_CELLS,
    SAVE_AS,
    FileOptions,
    RawTable,
    Source,
    named,
)
from fedrig.datasets.tabular.cells import tidy
from fedrig.datasets.tabular.spelling import folded
from fedrig.errors import BadInput

_FILLED_CELL = re.compile(rb'c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)><(?!/)')
_SHARED_TEXT = re.compile(rb't="s"[^>]*><(?:\w+:)?v>(\d+)')


def read_workbook(source: Source, options: FileOptions) -> RawTable:
    """The one sheet that has cells, or that has the wanted columns, or that the user names."""
    name = source.name
    with _as_bad_input(name):
        may_merge = _check_parts(source) if source.content.startswith(b"PK") else True
        book = CalamineWorkbook.from_filelike(io.BytesIO(source.content))
        titles = book.sheet_names
        if options.sheet is not None:
            titles = [title for title in titles if folded(title) == folded(options.sheet)]
        if not titles:
            listed = ", ".join(book.sheet_names)
            raise BadInput(f'{name} has no sheet "{options.sheet}". It has {listed}.')
        shows_merged = options.conventions > 1 and may_merge
        sheets = {t: book.get_sheet_by_name(t, load_merged_cells=shows_merged) for t in titles}
        sheets = {title: sheet for title, sheet in sheets.items() if sheet.height}
        for sheet in sheets.values():
            source.check_size(sheet.total_height, sheet.total_width)
        starts = {
            title: table_start(name, head, options)
            for title, sheet in sheets.items()
            if any(map(any, head := _head_of(sheet)))
        }
        fitting = [
            t for t, (_, names) in starts.items() if names and has_names(names, options.wanted)
        ]
        if len(starts) > 1 and len(fitting) != 1:
            headless = not any(names for _, names in starts.values())
            raise BadInput(
                f"{name} has {len(starts)} sheets: {', '.join(starts)}. "
                + ("None has a header, so their columns go by position. " if headless else "")
                + (
                    "Choose one with --set sheet=NAME, or put all in one sheet, with a "
                    "column for --site."
                )
            )
        if not starts:
            raise BadInput(f"{name} is empty. Give a table with a header and rows.")
        title = next(iter(fitting or starts))
        (first_row, header), rows = starts[title], sheets[title].to_python(skip_empty_area=False)
        merged = _fill_merged(sheets[title], rows, first_row) if shows_merged else set()
    frame = pd.DataFrame(rows[first_row:], columns=range(len(rows[0])))
    frame.index += first_row + 1
    return RawTable(
        name,
        named(name, frame.replace("", None).infer_objects(), header),
        options.decimal,
        has_header=header is not None,
        is_typed=True,
        merged=[header[at] or f"Unnamed: {at}" if header else str(at + 1) for at in sorted(merged)],
    )


@contextmanager
def _as_bad_input(name: str) -> Iterator[None]:
    try:
        yield
    except (CalamineError, zipfile.BadZipFile) as error:
        raise BadInput(f"{name} cannot be read as a workbook ({error}). {SAVE_AS}") from None


def _head_of(sheet: Any) -> list[list[str]]:
    rows = sheet.to_python(skip_empty_area=False, nrows=HEAD_ROWS)
    return [[tidy(cell) for cell in row] for row in rows]


def _fill_merged(sheet: Any, rows: list[list[Any]], first_row: int) -> set[int]:
    """Gives a cell that spans several rows to each of them. Returns the columns that had any."""
    columns = set()
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        if first_row <= top < min(bottom, len(rows)) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
            columns.add(left)
    return columns


def _check_parts(source: Source) -> bool:
    """Refuses a workbook that would fill the memory, before the library opens it.

    The library holds a sheet as one rectangle up to its farthest cell, and a copy of a shared text
    for each cell that refers to it. So a few kilobytes can ask for gigabytes.

    Returns whether it has merged cells that the library can find, which takes it a second reading.
    """
    archive, most_bytes = zipfile.ZipFile(io.BytesIO(source.content)), source.most(MAX_BYTES)
    if (size := sum(part.file_size for part in archive.infolist())) > most_bytes:
        raise source.too_packed(f"{size:,} bytes")
    parts = {name.lower(): name for name in archive.namelist() if name.lower().endswith(".xml")}
    shared = b"".join(archive.read(parts[name]) for name in parts if "sharedstrings" in name)
    lengths = [len(text) for text in re.split(rb"<(?:\w+:)?si[ >/]", shared)[1:]]
    text_bytes, has_merged = 0, source.name.lower().endswith(".xlsb")
    for sheet in (archive.read(parts[name]) for name in parts if "worksheets/" in name):
        _check_extent(source, sheet)
        has_merged |= sheet.rfind(b"mergeCell ") > 0
        if max(lengths, default=0) * sheet.count(b't="s"') > most_bytes:
            used = (int(index) for index in _SHARED_TEXT.findall(sheet))
            text_bytes += sum(lengths[index] for index in used if index < len(lengths))
    if text_bytes > most_bytes:
        raise source.too_packed(f"{text_bytes:,} bytes of text")
    return has_merged


def _check_extent(source: Source, sheet: bytes) -> None:
    """Names a stray cell far from the table. Only a sheet that may have one is searched."""
    last_row = re.match(rb'row [^>]*?\br="(\d+)"', sheet[sheet.rfind(b"row ") :][:200])
    room = source.most(MAX_CELLS) // max(1, int(last_row[1])) if last_row else 0  # in columns
    letters = sum(room >= columns for columns in (26, 702, 16_384))  # as in Z, ZZ and XFD
    if letters == 3 or (letters and not re.search(rb' r="[A-Z]{%d}' % (letters + 1), sheet)):
        return
    lowest = widest = (b"A", b"1")
    for found in _FILLED_CELL.finditer(sheet):
        cell = found[1], found[2]
        if int(cell[1]) > int(lowest[1]):
            lowest = cell
        if (len(cell[0]), cell[0]) > (len(widest[0]), widest[0]):
            widest = cell
    columns = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(widest[0])))
    if int(lowest[1]) * columns > source.most(MAX_CELLS):
        cells = " and ".join(sorted({b"".join(cell).decode() for cell in (lowest, widest)}))
        raise BadInput(
            f"{source.name} has a cell at {cells}, so that the sheet spans {int(lowest[1]):,} rows "
            f"and {columns:,} columns. Delete what lies outside the table, or save the table "
            "as CSV."
        )
