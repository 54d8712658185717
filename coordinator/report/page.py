"""A page of sections, each of sentences, tables and figures, and its HTML."""

import base64
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from cycler import cycler
from matplotlib.figure import Figure

from fedrig.coordinator.records import write_whole
from fedrig.coordinator.sheets import Sheet
from fedrig.protocols.version import VERSION

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#999999")
_STYLE: Any = {
    "axes.prop_cycle": cycler("linestyle", ["-", "--", ":"]) * cycler("color", COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "text.parse_math": False,  # a $ in a user's label is a $
}


@dataclass(frozen=True)
class Chart:
    caption: str
    figure: Figure


Block = str | Sheet | Chart


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block | None]


@dataclass(frozen=True)
class Page:
    title: str
    answer: Sequence[str]
    figures: Sequence[tuple[str, str]]  # a value, and what it is
    sections: Sequence[Section]


@contextmanager
def drawing() -> Iterator[None]:
    """Around making and writing a page. The browser has the glyphs that Matplotlib lacks."""
    with (
        matplotlib.rc_context(_STYLE),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        yield


def panels(columns: int = 1, rows: int = 1, height: float = 2.8) -> tuple[Figure, list[Any]]:
    figure = Figure((9, height * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).ravel())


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
                blocks.append({"text" if isinstance(block, str) else "sheet": block})
        if blocks:
            sections.append({"title": section.title, "blocks": blocks})
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True).from_string(source)
    write_whole(path, template.render(page=page, sections=sections, version=VERSION))
