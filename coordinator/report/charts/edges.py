"""Charts with a bar for each site or edge: its scores, and the classes of its rows."""

from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from fedrig.coordinator.analysis.metric_kinds import bounds_of
from fedrig.coordinator.report.charts.style import COLOURS, Chart, Panel, name_ticks, short
from fedrig.coordinator.report.findings import METRIC_NAMES
from fedrig.coordinator.results.result import PartResult

MOST_BARS = 32  # more sites or edges are drawn as a distribution
MOST_CLASSES = 20  # that colours can tell apart


def _with_a_row_each(names: Sequence[str], label: str) -> Panel:
    panel = Panel(min(4.4, 0.8 + 0.3 * len(names)), xlabel=label, ylim=(len(names) - 0.5, -0.5))
    name_ticks(panel.axes.yaxis, names, MOST_BARS, 26, fontsize=9 if len(names) < 26 else 8)
    return panel


def scores(parts: Mapping[str, PartResult], metric: str) -> Chart | None:
    """The global and the personalised models' score at each site or edge. None if none has one."""
    models = {
        "Global model": [part.global_model for part in parts.values()],
        "Personalised model": [part.personalised for part in parts.values()],
    }
    found = {
        model: values
        for model, each in models.items()
        if np.isfinite(values := np.array([getattr(s, metric, None) for s in each], float)).any()
    }
    if not found:
        return None
    label, caption = METRIC_NAMES[metric], "Each on its own test rows."
    if "Personalised model" in found:
        caption += " A personalised model is an edge's own, after its last local training."
    most = bounds_of(metric)[1]
    ends = min(0.0, 1.05 * np.nanmin(list(found.values()))), 1 if most == 1 else None
    if len(parts) > MOST_BARS:
        panel = Panel(xlabel="Percentile among those with a score", ylabel=label, xlim=(0, 100))
        for model, values in found.items():
            known = values[np.isfinite(values)]
            [panel.legend[f"{model}: {len(known):,}"]] = panel.axes.plot(
                np.arange(101), np.percentile(known, np.arange(101)), clip_on=False
            )
        panel.axes.set_ylim(ends)
        return Chart(caption, [panel])
    is_scored = np.isfinite(list(found.values())).any(axis=0)
    names = [
        name if has else f"{name} (no score)" for name, has in zip(parts, is_scored, strict=True)
    ]
    panel, thickness = _with_a_row_each(names, label), 0.8 / len(found)
    for index, (model, values) in enumerate(found.items()):
        at = np.arange(len(parts)) - 0.4 + thickness * (index + 0.5)
        panel.legend[model] = panel.axes.barh(at, values, thickness, zorder=2)
    panel.axes.set_xlim(ends)
    panel.axes.grid(axis="x", alpha=0.3)
    return Chart(caption, [panel])


def class_mix(shares: Mapping[str, Sequence[float]], classes: Sequence[str], caption: str) -> Chart:
    """Each edge's rows, divided by class. Many edges are sorted, so that like ones are together."""
    table, labels = np.array(list(shares.values())), [short(name) for name in classes]
    palette = COLOURS[:-1] if len(classes) < len(COLOURS) else _many_colours()
    colours = list(palette[: len(classes)])
    if len(classes) > MOST_CLASSES:
        order = np.argsort(-table.sum(0), kind="stable")
        kept, rest = np.sort(order[: MOST_CLASSES - 2]), order[MOST_CLASSES - 2 :]
        table = np.column_stack([table[:, kept], table[:, rest].sum(1)])
        labels = [*(labels[index] for index in kept), f"{len(rest):,} others"]
        colours = [*colours[: len(kept)], "black"]
    if len(table) > MOST_BARS:
        largest = table.argmax(1)
        table = table[
            np.lexsort((-table.max(1) * np.where(largest == len(labels) - 1, -1, 1), largest))
        ]
        panel = Panel(xlabel="Edges, sorted by their commonest class", ylabel="Share of its rows")
        steps = np.vstack([table, table[-1:]]).T
        panel.axes.stackplot(
            range(len(table) + 1), steps, colors=colours, step="post", rasterized=True
        )
        panel.axes.set(xlim=(0, len(table)), ylim=(0, 1))
        panel.axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        panel = _with_a_row_each(list(shares), "Share of its rows")
        for column, before, colour in zip(
            table.T, (table.cumsum(1) - table).T, colours, strict=True
        ):
            panel.axes.barh(range(len(table)), column, left=before, color=colour)
        panel.axes.set_xlim(0, 1)
        panel.axes.xaxis.set_major_formatter(PercentFormatter(1))
    panel.legend = {label: Patch(color=c) for label, c in zip(labels, colours, strict=True)}
    return Chart(caption, [panel])


def _many_colours() -> list[str]:
    """Ten strong colours, and then their pale forms."""
    pairs = [matplotlib.colors.to_hex(matplotlib.colormaps["tab20"](at)) for at in range(20)]
    return pairs[::2] + pairs[1::2]
