"""Finding a table's header among its first rows, or finding that it has none."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from fedrig.datasets.formats.raw import FileOptions
from fedrig.datasets.tabular.cells import MISSING, as_number
from fedrig.datasets.tabular.spelling import folded
from fedrig.errors import BadInput

HEAD_ROWS = 200  # looked at for the delimiter, the header and the decimal mark
Head = Sequence[Sequence[str]]


class TableStart(NamedTuple):
    """Where the data begins, counted from 0, and the names above it, if there are any."""

    first_row: int
    names: list[str] | None


def has_names(header: Sequence[str], wanted: Sequence[str]) -> bool:
    """Whether the header has all these names."""
    return {folded(name) for name in wanted} <= {folded(cell) for cell in header}


def table_start(name: str, head: Head, options: FileOptions) -> TableStart:
    """The table begins at the first row that is about as full as the rest. Titles are sparser."""
    filled = [[cell for cell in row if cell] for row in head]
    if not (widths := Counter(len(row) for row in filled if row).most_common(1)):
        raise BadInput(f"{name} is empty. Give a table with a header and rows.")
    full = [at for at, row in enumerate(filled) if 2 * len(row) > widths[0][0]]
    words = [wanted for wanted in options.wanted if not wanted.isdigit()]  # the rest are positions
    if options.header is not False:
        # Above the data there may be several full rows of text, such as a banner over the header.
        for at in full:
            if words and has_names(filled[at], words):
                return TableStart(at + 1, list(head[at]))
            if 2 * len(_numbers_in(filled[at])) >= len(filled[at]):
                break
        if options.header or not _is_data(head[full[0]], [head[at] for at in full[1:]]):
            return TableStart(full[0] + 1, list(head[full[0]]))
    return TableStart(full[0], None)


def _numbers_in(row: Sequence[str]) -> list[float]:
    return [number for cell in row if (number := as_number(cell)) is not None]


def _is_rising(row: Sequence[str]) -> bool:
    numbers = _numbers_in(row)
    return len(numbers) > 2 and all(a < b for a, b in pairwise(numbers))


def _is_data(row: Sequence[str], below: Head) -> bool:
    """Whether a row is like those below it, and so no header.

    A cell is like its column if both are numbers, or if it occurs there again. A word above a
    column of numbers is a name, and so are numbers that rise, such as years or wavelengths.
    """
    below = [other for other in below[:50] if list(other) != list(row)]  # a header may be repeated
    cells = {at: cell for at, cell in enumerate(row) if cell.lower() not in MISSING}
    if not below:
        return 2 * len(_numbers_in(row)) >= len(cells) and not _is_rising(row)
    numbers = repeats = 0
    for at, cell in cells.items():
        column = [other[at] for other in below if at < len(other)]
        column = [each for each in column if each.lower() not in MISSING]
        if as_number(cell) is not None:
            numbers += 1
        elif cell in column:
            repeats += 1
        elif 2 * len(_numbers_in(column)) > len(column):
            return False
    if _is_rising(row) and not repeats and not any(map(_is_rising, below[:5])):
        return False
    return 2 * (numbers + repeats) > len(cells)
