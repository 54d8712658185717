"""A page of sections, each of sentences, tables and charts, and its HTML."""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import jinja2

from fedrig.coordinator.report.charts.style import PANEL_WIDTH, Chart
from fedrig.coordinator.report.tables import TextTable
from fedrig.coordinator.results.files import write_whole
from fedrig.protocols.text import printable
from fedrig.protocols.version import VERSION

# A table that needs more across is shown on a phone as a card for each row.
PHONE_COLUMNS, PHONE_LETTERS = 5, 50
OPEN_ROWS = 16  # a longer table of figures is folded away


@dataclass(frozen=True)
class Folded:
    """A table that is shown when its `title` is clicked."""

    title: str
    table: TextTable


@dataclass(frozen=True)
class Notice:
    """What must be read before anything else, and any command that puts it right."""

    text: str
    command: str | None = None


Block = str | TextTable | Folded | Chart | Notice


@dataclass(frozen=True)
class PageSection:
    """A heading and what stands under it. A section with no blocks but None is left out."""

    title: str
    blocks: Sequence[Block | None]


@dataclass(frozen=True)
class Page:
    """A report. From the top it shows its title, notices, answer, figures, notes and sections."""

    title: str
    answer: Sequence[str]
    figures: Sequence[tuple[str, str]]  # a value, and what it is
    sections: Sequence[PageSection]
    notices: Sequence[Notice] = ()
    notes: Sequence[str] = ()  # what else a reader must know to read the figures rightly


def folded_if_long(table: TextTable, noun: str) -> TextTable | Folded:
    """The table, whose rows are each of one `noun`."""
    if len(table.rows) <= OPEN_ROWS:
        return table
    return Folded(f"The numbers for all {len(table.rows):,} {noun}s", table)


def write(page: Page, path: Path, figures: Path | None = None) -> None:
    """Each panel of each chart also goes into the folder `figures`, as SVG and PDF."""
    sections, numbers = [], count(1)
    for section in page.sections:
        slug = re.sub(r"[^a-z0-9]+", "-", section.title.lower())[:40]
        names = (f"{number:02}-{slug}" for number in numbers)
        blocks = [_prepared(block, names, figures) for block in filter(None, section.blocks)]
        if blocks:
            sections.append({"title": section.title, "blocks": blocks})
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, finalize=_printable).from_string(source)
    write_whole(path, template.render(page=page, sections=sections, version=VERSION))


def _printable(value: object) -> object:
    """Any value that the template shows. What its own macros give is HTML already."""
    return value if hasattr(value, "__html__") else printable(str(value))


def _prepared(block: Block, names: Iterator[str], figures: Path | None) -> dict[str, Any]:
    """A block as the template takes it."""
    match block:
        case str():
            return {"text": block}
        case Notice():
            return {"notice": block}
        case Folded(title, table):
            return _prepared(table, names, figures) | {"folded": title}
        case TextTable():
            is_wide = len(block.headings) > PHONE_COLUMNS or _letters_across(block) > PHONE_LETTERS
            return {"table": block, "is_wide": is_wide}
    is_alone = len(block.panels) == 1 and not block.is_small
    width, images = PANEL_WIDTH * (2 if is_alone else 0.5 if block.is_small else 1), []
    for panel, name in zip(block.panels, names, strict=False):
        svg = panel.drawn(width)
        if figures:
            (figures / f"{name}.svg").write_bytes(svg)
            (figures / f"{name}.pdf").write_bytes(panel.drawn(width, "pdf"))
        narrow = _as_text(panel.drawn(PANEL_WIDTH)) if is_alone else None
        images.append({"name": name, "svg": _as_text(svg), "narrow": narrow})
    layout = "alone" if is_alone else "small" if block.is_small else "pairs"
    return {"images": images, "caption": block.caption, "layout": layout}


def _as_text(svg: bytes) -> str:
    return base64.b64encode(svg).decode()


def _letters_across(table: TextTable) -> int:
    """How narrow a table can be made. Words wrap, and a figure only before its bracket."""
    total = 0
    for index, heading in enumerate(table.headings):
        cells = [row[index] for row in table.rows if index < len(row)]
        if index < table.left:  # a sentence is hard to read in a column of single words
            least = min(16, max(map(len, cells), default=0))
        else:
            least = max((len(part) for cell in cells for part in cell.split(" (")), default=0)
        total += 2 + max([least, *(len(word) - 1 for word in heading.split())])
    return total
