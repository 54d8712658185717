"""What all charts share: colours, fonts and the layout of panels."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedrig.protocols.text import printable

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
    """A Matplotlib figure and its caption."""

    caption: str
    figure: Figure


@contextmanager
def drawing() -> Iterator[None]:
    """Around making and writing a page. The browser has the glyphs that Matplotlib lacks."""
    with (
        matplotlib.rc_context(_STYLE),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        yield


def panels(columns: int = 1, rows: int = 1, height: float = 2.8) -> tuple[Figure, list[Any]]:
    """A figure as wide as the page, and its axes row by row."""
    figure = Figure((9, height * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).ravel())


MOST_NAMED = 24  # along one axis


def short(name: object) -> str:
    """A user's name for something, cut to fit a label."""
    return text if len(text := printable(str(name))) <= 32 else f"{text[:31]}…"


def name_ticks(axis: Any, names: Sequence[object], **style: Any) -> None:
    """Puts names along an axis, leaving some out if they are too many."""
    step = ceil(len(names) / MOST_NAMED)
    axis.set_ticks(range(0, len(names), step), [short(name) for name in names[::step]], **style)


def by_round(axes: Any) -> None:
    """Makes the x axis count rounds."""
    axes.set_xlabel("Round")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
