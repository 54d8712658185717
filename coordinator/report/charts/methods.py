"""Charts that belong to one method: elections, staleness, particle swarms and synthetic rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from fedrig.coordinator.report.charts.style import (
    COLOURS,
    Chart,
    Panel,
    by_round,
    name_ticks,
    short,
    whole_ticks,
)
from fedrig.coordinator.results.files import LogEntry
from fedrig.datasets.synthetic.fidelity import Histogram
from fedrig.protocols.topologies.names import CLOUD, in_order

MOST_HISTOGRAMS = 16


def elections(aggregators: pd.Series[str]) -> Chart:
    """Which node made the global model in each round."""
    names = in_order({CLOUD, *aggregators.dropna()})
    height, rows = min(3.6, 0.9 + 0.3 * len(names)), (len(names) - 0.5, -0.5)
    counts, order = (
        Panel(height, xlabel="Rounds as aggregator", ylim=rows),
        Panel(height, ylim=rows),
    )
    counts.axes.barh(range(len(names)), [(aggregators == name).sum() for name in names])
    whole_ticks(counts.axes.xaxis)
    order.axes.plot(
        range(1, len(aggregators) + 1),
        aggregators.map({name: row for row, name in enumerate(names)}),
        "|",
        markersize=10,
        markeredgewidth=2,
    )
    order.axes.set_xlim(0.5, len(aggregators) + 0.5)
    by_round(order.axes)
    for panel in (counts, order):
        name_ticks(panel.axes.yaxis, names)
    return Chart("Who made the global model, how often and when.", [counts, order])


def staleness(rounds: pd.DataFrame, counts: Mapping[int, int]) -> Chart:
    """How stale the updates of an asynchronous run were: step by step, and in all."""
    label = "Staleness (server steps)"
    by_step, in_all = Panel(ylabel=label), Panel(xlabel=label, ylabel="Updates")
    for name, values in (("Mean", rounds.staleness), ("Stalest", rounds.most_staleness)):
        [by_step.legend[name]] = by_step.axes.plot(rounds["round"], values)
    by_step.axes.set(xlim=(0, None), ylim=(0, None))
    by_round(by_step.axes)
    in_all.axes.bar(list(counts), list(counts.values()))
    in_all.axes.set_xlim(left=-0.5)
    for axis in (in_all.axes.xaxis, in_all.axes.yaxis):
        whole_ticks(axis)
    caption = "How many steps the cloud took between sending a model and using its update."
    return Chart(caption, [by_step, in_all])


def _weights(title: str, rows: Sequence[str], weights: Any, **placing: Any) -> Panel:
    panel = Panel(2.9, title=title)
    most = max(1.0, float(np.nanmax(weights)))
    image = panel.axes.imshow(weights, aspect="auto", vmin=0, vmax=most, cmap="Blues", **placing)
    name_ticks(panel.axes.yaxis, rows, 14)
    panel.colour_bar(image, "Weight")
    return panel


def pso(events: Sequence[LogEntry]) -> Chart | None:
    """The weights that the swarms chose, from their events. None if there are none."""
    # A node's first search in a round, which at a fog is the one over its edges.
    server = {(e["round"], e["node"]): e for e in reversed(events) if e.get("layer") == "server"}
    client = {e["node"]: e["weights"] for e in events if e.get("layer") == "client"}
    panels = []
    if server:
        busiest = max(server.values(), key=lambda event: len(event["sources"]))["node"]
        own = {round: e for (round, node), e in sorted(server.items()) if node == busiest}
        sources = list(dict.fromkeys(name for event in own.values() for name in event["sources"]))
        shares = np.full((len(sources), max(own)), np.nan)
        for round, event in own.items():
            shares[list(map(sources.index, event["sources"])), round - 1] = event["weights"]
        extent = 0.5, max(own) + 0.5, len(sources) - 0.5, -0.5
        panels.append(
            _weights(f"Each update's weight at {busiest}", sources, shares, extent=extent)
        )
        by_round(panels[-1].axes)
    if client:
        panels.append(_weights("Each edge's last weights", list(client), list(client.values())))
        panels[-1].axes.set_xlabel("Position in the convolution")
    return Chart("The weights that the swarms chose.", panels) if panels else None


def histograms(columns: Sequence[Histogram]) -> Chart | None:
    """Real and synthetic rows, column by column."""
    if not (columns := [column for column in columns if column["real"]]):
        return None
    caption = "Each column's shares in the real training rows (blue) and the made ones (orange)."
    if len(columns) > MOST_HISTOGRAMS:
        caption += f" These are the first {MOST_HISTOGRAMS} columns."
    return Chart(caption, list(map(_histogram, columns[:MOST_HISTOGRAMS])), is_small=True)


def _histogram(column: Histogram) -> Panel:
    panel = Panel(1.6, title=short(column["name"], 20))
    axes, real, made = panel.axes, column["real"], column["synthetic"]
    if edges := column.get("edges"):
        axes.stairs(real, edges, fill=True, alpha=0.6, color=COLOURS[0])
        axes.stairs(made, edges, color=COLOURS[1], linewidth=1.5)
        axes.xaxis.set_major_locator(MaxNLocator(3))
    else:
        at = np.arange(len(real))
        axes.bar(at - 0.2, real, 0.4, alpha=0.6, color=COLOURS[0])
        axes.bar(at + 0.2, made, 0.4, color=COLOURS[1])
        is_crowded = len(at) * min(8, max(map(len, column["labels"]))) > 16
        name_ticks(axes.xaxis, column["labels"], 8, 8, rotation=90 if is_crowded else 0)
    axes.yaxis.set_major_locator(MaxNLocator(3))
    return panel
