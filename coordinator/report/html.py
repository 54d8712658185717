"""A page of sections, each of sentences, tables and figures, and its HTML."""

import base64
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from fedrig.coordinator.report.charts.style import Chart
from fedrig.coordinator.report.tables import TextTable
from fedrig.coordinator.results.files import write_whole
from fedrig.protocols.text import printable
from fedrig.protocols.version import VERSION

Block = str | TextTable | Chart


@dataclass(frozen=True)
class PageSection:
    """A heading and what stands under it. A section with no blocks but None is left out."""

    title: str
    blocks: Sequence[Block | None]


@dataclass(frozen=True)
class Page:
    """A report: its title, the sentences and figures at its top, and its sections."""

    title: str
    answer: Sequence[str]
    figures: Sequence[tuple[str, str]]  # a value, and what it is
    sections: Sequence[PageSection]


def write(page: Page, path: Path, figures: Path | None = None) -> None:
    """Each chart also goes into the folder `figures`, as SVG and PDF."""
    sections, count = [], 0
    for section in page.sections:
        blocks: list[dict[str, Any]] = []
        for block in filter(None, section.blocks):
            if isinstance(block, Chart):
                slug = re.sub(r"[^a-z0-9]+", "-", section.title.lower())[:40]
                name = f"{(count := count + 1):02}-{slug}"
                block.figure.savefig(svg := io.BytesIO(), format="svg", dpi=150)
                if figures:
                    (figures / f"{name}.svg").write_bytes(svg.getvalue())
                    block.figure.savefig(figures / f"{name}.pdf", dpi=300)
                image = base64.b64encode(svg.getvalue()).decode()
                blocks.append({"image": image, "name": name, "caption": block.caption})
            else:
                blocks.append({"text" if isinstance(block, str) else "table": block})
        if blocks:
            sections.append({"title": section.title, "blocks": blocks})
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(
        autoescape=True, finalize=lambda value: printable(str(value))
    ).from_string(source)
    write_whole(path, template.render(page=page, sections=sections, version=VERSION))
