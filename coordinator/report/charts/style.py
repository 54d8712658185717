"""What all charts share: colours, fonts, honest axes, and panels that fit any screen."""

import io
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from fedrig.coordinator.analysis.metric_kinds import LOWER_IS_BETTER, bounds_of
from fedrig.protocols.text import printable

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#999999")
GREY = COLOURS[-1]
REFERENCE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": "--"}
# In inches. Text of 9 points is then 12 pixels high across a phone, and 18 on a small projector,
# where two panels stand side by side.
PANEL_WIDTH = 3.8
LEAST_SPAN = 0.2  # of an axis of scores, so that a change of 0.01 never fills it
MOST_NAMED = 20  # along one axis
_HANDLE, _LETTER, _LINE = 0.38, 0.068, 0.19  # the parts of a legend, in inches
_STYLE: Any = {
    # With dashes that differ, a line that lies on another does not hide it.
    "axes.prop_cycle": cycler("color", COLOURS[:-1] * 3)
    + cycler("linestyle", ["-", "--", "-."] * 7),
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "font.size": 9,
    "legend.columnspacing": 1.0,
    "legend.frameon": False,
    "legend.handlelength": 1.7,
    "legend.handletextpad": 0.5,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "text.parse_math": False,  # a $ in a user's label is a $
}


class Panel:
    """One pair of axes, which can be drawn at any width.

    Attributes:
        legend: What to name beside the axes, by label. Its columns are fitted to the width.
    """

    def __init__(self, height: float = 2.6, **properties: Any) -> None:
        self._figure, self._height = Figure(), height
        self.axes: Any = self._figure.add_subplot(**properties)
        self.legend: dict[str, Any] = {}

    def colour_bar(self, image: Any, label: str) -> None:
        """Adds the scale of a heat map."""
        self._figure.colorbar(image, label=label, use_gridspec=False)

    def drawn(self, width: float, form: str = "svg") -> bytes:
        """The contents of an SVG or PDF file, so many inches wide."""
        lines = 0
        self._figure.legends.clear()
        if self.legend:
            labels = [short(label, 46) for label in self.legend]
            lines = _legend_lines(labels, width)
            self._figure.legend(
                self.legend.values(),
                labels,
                loc="outside lower center" if self.axes.get_title() else "outside upper center",
                ncols=ceil(len(labels) / lines),
                borderpad=0,
            )
        self._figure.set_size_inches(width, self._height + _LINE * lines)
        ConstrainedLayoutEngine().execute(self._figure)  # left to `savefig`, all is drawn twice
        self._figure.savefig(file := io.BytesIO(), format=form, dpi=300 if form == "pdf" else 150)
        return file.getvalue()


def _legend_lines(labels: list[str], width: float) -> int:
    """The fewest lines on which a legend's columns fit across so many inches."""
    for lines in range(1, len(labels)):
        columns = np.array_split([len(label) for label in labels], ceil(len(labels) / lines))
        if sum(_HANDLE + _LETTER * column.max() for column in columns) <= width:
            return lines
    return len(labels)


@dataclass(frozen=True)
class Chart:
    """Panels under one caption. They stand side by side on a wide screen, and stack on a phone.

    A single panel takes the whole width. Those of a chart that `is_small` take half the usual.
    """

    caption: str
    panels: Sequence[Panel]
    is_small: bool = False


@contextmanager
def drawing() -> Iterator[None]:
    """Around making and writing a page. The browser has the glyphs that Matplotlib lacks."""
    with (
        matplotlib.rc_context(_STYLE),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        yield


def short(name: object, most: int = 24) -> str:
    """A user's name for something, cut to fit a label. Like names often differ at the end."""
    text = printable(str(name))
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def wrapped(name: str, width: int = 20) -> str:
    """A long name on a few lines."""
    return textwrap.fill(short(name, 3 * width - 8), width)


def name_ticks(
    axis: Any, names: Sequence[object], most: int = MOST_NAMED, letters: int = 20, **style: Any
) -> None:
    """Puts names along an axis, leaving some out if they are too many."""
    step = ceil(len(names) / most)
    labels = [short(name, letters) for name in names[::step]]
    axis.set_ticks(range(0, len(names), step), labels, **style)


def whole_ticks(axis: Any) -> None:
    """For an axis that counts."""
    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def by_round(axes: Any) -> None:
    """Makes the x axis count rounds."""
    axes.set_xlabel("Round")
    whole_ticks(axes.xaxis)


def score_range(metric: str, values: Iterable[float | None]) -> tuple[float, float]:
    """The ends of an axis that shows all these values, and does not magnify small differences.

    A loss or an error starts from 0. Any other score gets at least `LEAST_SPAN`.
    """
    known = np.array(list(values), float)
    known = known[np.isfinite(known)]
    if not len(known):
        return 0, 1
    low, high = float(known.min()), float(known.max())
    if metric in LOWER_IS_BETTER:
        return 0, 1.06 * high or 1
    least, most = bounds_of(metric)
    span = min(max(LEAST_SPAN, 1.12 * (high - low)), most - least)
    start = min(max((low + high - span) / 2, least), most - span)
    edge = span / 100  # so that a line at the very end is not cut in half
    return start - edge, start + span + edge
