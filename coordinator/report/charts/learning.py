"""Charts of scores: round by round, against time, and side by side with their intervals."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator

from fedrig.coordinator.analysis.study_result import Estimate, VariantResult
from fedrig.coordinator.report.charts.style import (
    COLOURS,
    GREY,
    REFERENCE,
    Chart,
    Panel,
    by_round,
    score_range,
    wrapped,
)
from fedrig.coordinator.report.findings import METRIC_NAMES, in_sentence

Series = Sequence[float | None]  # a figure after each round; None or NaN where it has none
_COSTS = {
    "modelled_seconds": "Modelled time (s)",
    "bytes": "Measured bytes",
    "joules": "Modelled energy (J)",
}


def _line(panel: Panel, name: str, along: Any, values: Series, is_unfinished: bool) -> None:
    """What did not finish is faint, so that it does not catch the eye as a winner."""
    known = np.array(values, float)
    scored = np.isfinite(known)  # with `evaluate_every`, not all rounds are
    style = {"color": GREY, "linestyle": ":"} if is_unfinished else {}
    marker = "." if scored.sum() < 6 else ""
    [line] = panel.axes.plot(np.asarray(along)[scored], known[scored], marker=marker, **style)
    if name and scored.any():
        panel.legend[name] = line


def curves(
    metric: str,
    series: Mapping[str, Series],
    label: str | None = None,
    constant: float | None = None,
    unfinished: Collection[str] = (),
) -> Panel:
    """A metric after each round, with a line for each series and for a constant answer."""
    panel = Panel(ylabel=label or f"Test {in_sentence(metric)}")
    for name, values in series.items():
        _line(panel, name, range(1, len(values) + 1), values, name in unfinished)
    if constant is not None:
        panel.legend["A constant answer"] = panel.axes.axhline(constant, **REFERENCE)
    shown = [constant, *(value for values in series.values() for value in values)]
    panel.axes.set_ylim(score_range(metric, shown))
    panel.axes.set_xlim(0, 1.03 * max([1, *map(len, series.values())]))
    panel.axes.grid(axis="y", alpha=0.3)
    by_round(panel.axes)
    return panel


def over_time(
    metric: str, variants: Mapping[str, VariantResult], unfinished: Collection[str]
) -> Panel | None:
    """A study's curves against modelled time. None for a study of the first release."""
    if not (timed := {name: each for name, each in variants.items() if each.curve_seconds}):
        return None
    panel = Panel(xlabel="Modelled time (s)", ylabel=f"Test {in_sentence(metric)}")
    for name, variant in timed.items():
        _line(panel, name, variant.curve_seconds, variant.curve, name in unfinished)
    panel.axes.set_ylim(score_range(metric, (v for each in timed.values() for v in each.curve)))
    panel.axes.grid(axis="y", alpha=0.3)
    ends = [variant.curve_seconds[-1] for variant in timed.values()]
    if max(ends) > 10 * min(ends) > 0:
        panel.axes.set(xscale="log", xlabel="Modelled time (s), on a log scale")
        panel.axes.xaxis.set_major_formatter("{x:g}")
        panel.axes.xaxis.set_minor_formatter("")
    else:
        panel.axes.set_xlim(left=0)
    return panel


def intervals(
    variants: Mapping[str, VariantResult], keys: Sequence[str], unfinished: Collection[str]
) -> Chart:
    """A panel for each metric or cost, with every variant's mean and interval."""
    panels = [
        _estimates(key, {name: each.estimate(key) for name, each in variants.items()}, unfinished)
        for key in keys
    ]
    caption = "Means, with 95% intervals."
    if unfinished:
        caption += " A hollow mark lacks some of its runs, and cannot be compared."
    return Chart(caption, panels)


def _estimates(key: str, estimates: Mapping[str, Estimate], unfinished: Collection[str]) -> Panel:
    names = [wrapped(name) for name in estimates]
    lines = 1 + max(name.count("\n") for name in names)
    panel = Panel(0.7 + (0.1 + 0.14 * lines) * len(names), xlabel=(METRIC_NAMES | _COSTS)[key])
    axes, shown = panel.axes, list[float | None]()
    for row, (name, estimate) in enumerate(estimates.items()):
        ends = estimate.interval or []
        if key in _COSTS:  # the first release stored intervals that reach below 0
            ends = [max(0.0, end) for end in ends]
        colour, face = (GREY, "white") if name in unfinished else (COLOURS[0], COLOURS[0])
        axes.plot(ends, [row] * len(ends), "-", color=colour)
        mean = np.array([estimate.mean], float)
        axes.plot(mean, [row], "o", color=colour, markerfacecolor=face, clip_on=False)
        shown += [estimate.mean, *ends]
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    if key in _COSTS:
        axes.set_xlim(0, 1.06 * max(filter(None, shown), default=1))
    else:
        axes.set_xlim(score_range(key, shown))
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if key == "bytes":
        axes.xaxis.set_major_formatter(EngFormatter("B"))
    axes.grid(alpha=0.3)
    return panel
