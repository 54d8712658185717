"""Charts of what it took: the network, the timeline, and costs by tier."""

from collections.abc import Iterable, Sequence
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import PowerNorm
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from fedrig.coordinator.report.charts.style import COLOURS, Chart, Panel, by_round, name_ticks
from fedrig.coordinator.report.format import quantity
from fedrig.coordinator.results.files import LogEntry
from fedrig.protocols.events.node import DeadlineMissed, FaultInjected, MessageDiscarded
from fedrig.protocols.events.run import NodeLost
from fedrig.protocols.topologies.names import CLOUD, in_order, role_of, with_role

# In the order in which a timeline draws them.
PHASE_COLOURS = {
    "initialisation": COLOURS[5],
    "augmentation": COLOURS[4],
    "training": COLOURS[0],
    "exchange": COLOURS[1],
    "waiting": "#DDDDDD",
    "aggregation": COLOURS[2],
}
TROUBLE = [kind.logged_as for kind in (NodeLost, DeadlineMissed, FaultInjected, MessageDiscarded)]
SHOWN_ROUNDS = 12
SHOWN_EDGES = 100
MOST_LABELS = 5  # in one tier of the network, which is as many as fit across a phone


def _phase_legend(phases: Iterable[str]) -> dict[str, Any]:
    drawn = set(phases)
    return {phase: Patch(color=colour) for phase, colour in PHASE_COLOURS.items() if phase in drawn}


def _shown_nodes(names: Iterable[str]) -> tuple[list[str], str]:
    """The nodes to draw, in node order, and a sentence for the caption if some are left out."""
    ordered = in_order(set(names))
    if (edges := len(with_role("edge", ordered))) <= SHOWN_EDGES:
        return ordered, ""
    return ordered[
        : SHOWN_EDGES - edges
    ], f" Only the first {SHOWN_EDGES} of {edges:,} edges are drawn."


def network(links: Sequence[Sequence[str]], meters: pd.DataFrame) -> Chart | None:
    """The topology's links, with each node drawn as large as its traffic."""
    if not links:
        return None
    traffic = meters.groupby("node")[["bytes_sent", "bytes_received"]].sum().sum(axis=1)
    names, left_out = _shown_nodes(name for link in links for name in link)
    links = list(filter(set(names).issuperset, links))
    fogs, edges = with_role("fog", names), with_role("edge", names)
    above = {a: b for a, b in links if role_of(a) == "edge" and role_of(b) == "fog"}
    edges.sort(key=lambda edge: above.get(edge, ""))
    is_mesh = any(role_of(a) == role_of(b) == "edge" for a, b in links)
    at = {CLOUD: (0.0, 1.6 if is_mesh else 2.0 if fogs else 1.0)}
    for height, row in enumerate((edges, fogs)):
        for index, name in enumerate(row):
            turn = (index + 0.5) / len(row)
            around = np.sin(2 * np.pi * turn), np.cos(2 * np.pi * turn)
            at[name] = (
                around
                if is_mesh and not height
                else (2 * turn - 1, height + 0.15 * height * (index % 2))
            )
    axes = (panel := Panel(3.0)).axes
    faint = [
        0.15 if is_mesh and CLOUD in link else min(0.8, 12 / len(links) ** 0.75) for link in links
    ]
    axes.add_collection(
        LineCollection(
            [(at[a], at[b]) for a, b in links], colors=[(0.3, 0.3, 0.3, a) for a in faint]
        )
    )
    for name in names:
        sent, role = float(traffic.get(name, 0)), role_of(name)
        colour = COLOURS[("edge", "fog", "cloud").index(role)]
        crowding = max(1, len(edges) / 16) if role == "edge" else 1
        axes.scatter(
            *at[name], 15 + 500 * sent / max(1, traffic.max()) / crowding, colour, zorder=2
        )
        tier = edges if role == "edge" else with_role(role, names)
        if name in tier[:: ceil(len(tier) / (8 if is_mesh else MOST_LABELS))]:
            below = role == "edge" and at[name][1] <= 0
            place = {"xytext": (0, -32 if below else 16), "ha": "center"}
            axes.annotate(
                f"{name}\n{quantity(sent, 'B')}",
                at[name],
                textcoords="offset points",
                bbox={"color": "white", "alpha": 0.8, "pad": 1},
                **place,
            )
    axes.margins(0.12, 0.27)
    axes.axis("off")
    return Chart(
        f"The links, and the bytes that each node sent and received, as measured.{left_out}",
        [panel],
    )


def timeline(meters: pd.DataFrame, rounds: pd.DataFrame, events: Sequence[LogEntry]) -> list[Chart]:
    """What each node did when: a few rounds in detail, and for a long run all of them."""
    troubles = [event for event in events if event["event"] in TROUBLE and event["round"]]
    first = max(1, min((event["round"] for event in troubles), default=1) - 2)
    lengths = rounds.set_index("round").modelled_seconds
    starts = (lengths.cumsum() - lengths)[first - 1 : first - 1 + SHOWN_ROUNDS]
    names, left_out = _shown_nodes(meters.node.unique())
    meters = meters[meters.node.isin(names)]
    row = {name: index for index, name in enumerate(names)}
    order = {phase: index for index, phase in enumerate(PHASE_COLOURS)}
    shown = meters[meters["round"].isin(starts.index)].sort_values(
        "phase", key=lambda p: p.map(order)
    )
    ends = shown.groupby(["node", "round"]).modelled_seconds.cumsum() + shown["round"].map(starts)
    left, right, y = (
        (ends - shown.modelled_seconds).to_numpy(),
        ends.to_numpy(),
        shown.node.map(row).to_numpy(),
    )
    corners = np.array([(left, y - 0.4), (right, y - 0.4), (right, y + 0.4), (left, y + 0.4)])
    height = min(3.8, 0.9 + 0.2 * len(names))
    axes = (panel := Panel(height)).axes
    colours = shown.phase.map(PHASE_COLOURS).tolist()
    axes.add_collection(
        PolyCollection(
            list(corners.transpose(2, 0, 1)), facecolors=colours, rasterized=len(shown) > 2000
        )
    )
    for event in (event for event in troubles if event["round"] in starts.index):
        for name in event.get("missing") or [event.get("sender") or event["node"]]:
            axes.plot(
                starts[event["round"]], row.get(name, np.nan), "X", color=COLOURS[3], clip_on=False
            )
    axes.vlines(starts, -0.5, len(names), color="black", linewidth=0.4)
    axes.set(xlabel="Modelled time from round 1 (s)", ylim=(len(names) - 0.5, -0.5))
    axes.set_xlim(starts.iloc[0], max(right.max(initial=0), starts.iloc[-1]) or 1)
    name_ticks(axes.yaxis, names)
    axes.locator_params(axis="x", nbins=4)
    panel.legend = _phase_legend(shown.phase)
    span = f"Rounds {first} to {starts.index[-1]}" if len(starts) > 1 else f"Round {first}"
    caption = f"{span}. Within a round, a node's time is drawn phase by phase.{left_out}"
    if troubles:
        caption += " A cross marks a fault or a missed deadline."
    charts = [Chart(caption, [panel])]
    if len(rounds) > SHOWN_ROUNDS:
        working = meters[(meters.phase != "waiting") & (meters["round"] > 0)]
        busy = working.groupby(["node", "round"]).modelled_seconds.sum().unstack()
        axes = (panel := Panel(max(2.0, height))).axes
        whole = busy.reindex(index=names, columns=lengths.index).to_numpy()
        extent = 0.5, len(rounds) + 0.5, len(names) - 0.5, -0.5
        image = axes.imshow(
            whole,
            aspect="auto",
            extent=extent,
            norm=PowerNorm(0.5, vmin=0),  # so that one outlier does not leave all the rest dark
            interpolation="nearest",
            cmap="cividis",
        )
        panel.colour_bar(image, "Modelled time at work (s)")
        name_ticks(axes.yaxis, names)
        by_round(axes)
        charts.append(
            Chart(
                "Every round. Stragglers are bright. Absent and resting nodes are "
                f"white.{left_out}",
                [panel],
            )
        )
    return charts


def costs(meters: pd.DataFrame) -> Chart:
    """Time, bytes and energy, by tier and phase."""
    labels = {"modelled_seconds": "Modelled time per node (s)", "bytes_sent": "Measured bytes sent"}
    labels |= {"joules": "Modelled energy (J)"} if meters.joules.any() else {}
    sums = meters.groupby(["tier", "phase"])[list(labels)].sum()
    panels = []
    for key, label in labels.items():
        table = sums[key].unstack(fill_value=0)
        if key == "modelled_seconds":
            table = table.div(meters.groupby("tier").node.nunique(), axis=0)
        panels.append(panel := Panel(0.8 + 0.3 * len(table), xlabel=label))
        before = np.zeros(len(table))
        for phase in (phase for phase in PHASE_COLOURS if phase in table):
            panel.axes.barh(table.index, table[phase], left=before, color=PHASE_COLOURS[phase])
            before += table[phase].to_numpy()
        panel.axes.set_xlim(0, 1.05 * before.max() or 1)
        panel.axes.locator_params(axis="x", nbins=4)
        panel.legend = _phase_legend(table.columns[table.any()])
        if key == "bytes_sent":
            panel.axes.xaxis.set_major_formatter(EngFormatter("B"))
    return Chart("By tier and phase, over the whole run.", panels)
