"""Charts of what it took: the network, the timeline, costs by tier, elections, response times."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fedrig.coordinator.report.charts.style import COLOURS, Chart, by_round, name_ticks, panels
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


def _phase_legend(figure: Any, phases: Any) -> None:
    patches = [
        Patch(color=colour, label=p) for p, colour in PHASE_COLOURS.items() if p in set(phases)
    ]
    figure.legend(handles=patches, loc="outside upper right", ncols=len(patches))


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
    figure, [axes] = panels(height=3.2)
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
        if len(with_role(role, names)) <= 12 or name == edges[0]:
            below = role == "edge" and not is_mesh
            place = {"xytext": (0, -32) if below else (15, -4), "ha": "center" if below else "left"}
            axes.annotate(
                f"{name}\n{quantity(sent, 'B')}",
                at[name],
                textcoords="offset points",
                bbox={"color": "white", "alpha": 0.8, "pad": 1},
                fontsize=8,
                **place,
            )
    axes.margins(0.08, 0.22)
    axes.axis("off")
    return Chart(
        f"The links, and the bytes that each node sent and received, as measured.{left_out}", figure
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
    figure, [axes] = panels(height=min(6.0, 1.4 + 0.2 * len(names)))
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
    axes.set(xlabel="Modelled time (s)", ylim=(len(names) - 0.5, -0.5))
    axes.autoscale(axis="x", tight=True)
    name_ticks(axes.yaxis, names)
    _phase_legend(figure, shown.phase)
    caption = (
        f"Rounds {first} to {starts.index[-1]}. Within a round, a node's time is drawn "
        f"phase by phase.{left_out}"
    )
    if troubles:
        caption += " A cross marks a fault or a missed deadline."
    charts = [Chart(caption, figure)]
    if len(rounds) > SHOWN_ROUNDS:
        working = meters[(meters.phase != "waiting") & (meters["round"] > 0)]
        busy = working.groupby(["node", "round"]).modelled_seconds.sum().unstack()
        figure, [axes] = panels(height=min(5.0, 1.2 + 0.15 * len(names)))
        whole = busy.reindex(index=names, columns=lengths.index).to_numpy()
        extent = 0.5, len(rounds) + 0.5, len(names) - 0.5, -0.5
        image = axes.imshow(
            whole,
            aspect="auto",
            extent=extent,
            vmin=0,
            vmax=np.nanpercentile(whole, 99.5),
            cmap="cividis",
        )
        figure.colorbar(image, label="Modelled time at work (s)")
        name_ticks(axes.yaxis, names)
        by_round(axes)
        charts.append(
            Chart(
                "Every round. Stragglers are bright. Absent and resting nodes are "
                f"white.{left_out}",
                figure,
            )
        )
    return charts


def costs(meters: pd.DataFrame) -> Chart:
    """Time, bytes and energy, by tier and phase."""
    labels = {
        "modelled_seconds": "Modelled time per node (s)",
        "bytes_sent": "Measured bytes sent (kB)",
    }
    labels |= {"joules": "Modelled energy (J)"} if meters.joules.any() else {}
    roles = meters.node.map({name: role_of(name) for name in meters.node.unique()})
    sums = meters.groupby([roles, "phase"])[list(labels)].sum()
    figure, axes = panels(len(labels), height=2.1)
    for panel, (key, label) in zip(axes, labels.items(), strict=True):
        table = sums[key].unstack(fill_value=0) / (1000 if key == "bytes_sent" else 1)
        if key == "modelled_seconds":
            table = table.div(meters.node.groupby(roles).nunique(), axis=0)
        before = np.zeros(len(table))
        for phase in (phase for phase in PHASE_COLOURS if phase in table):
            panel.barh(table.index, table[phase], left=before, color=PHASE_COLOURS[phase])
            before += table[phase].to_numpy()
        panel.set_xlabel(label)
        panel.locator_params(axis="x", nbins=4)
    _phase_legend(figure, meters.phase)
    return Chart("By tier and phase, over the whole run.", figure)


def elections(aggregators: pd.Series[str]) -> Chart:
    """Which node made the global model in each round."""
    names = in_order({CLOUD, *aggregators.dropna()})
    figure, (counts, order) = panels(2, height=2.2)
    counts.bar(names, [(aggregators == name).sum() for name in names])
    counts.set_ylabel("Rounds as aggregator")
    order.plot(
        range(1, len(aggregators) + 1),
        aggregators.map({n: i for i, n in enumerate(names)}),
        "|",
        markersize=10,
        markeredgewidth=2,
    )
    name_ticks(order.yaxis, names)
    by_round(order)
    return Chart("Who made the global model, how often and when.", figure)


def staleness(rounds: pd.DataFrame, counts: Mapping[int, int]) -> Chart:
    """How stale the updates of an asynchronous run were: step by step, and in all."""
    figure, (by_step, in_all) = panels(2)
    by_step.plot(rounds["round"], rounds.most_staleness, label="stalest", color=COLOURS[1])
    by_step.plot(rounds["round"], rounds.staleness, label="mean", color=COLOURS[0])
    by_step.set(ylabel="Staleness (server steps)", ylim=(0, None))
    by_step.legend()
    by_round(by_step)
    in_all.bar(list(counts), list(counts.values()))
    in_all.set(xlabel="Staleness (server steps)", ylabel="Updates")
    in_all.xaxis.set_major_locator(MaxNLocator(integer=True))
    return Chart(
        "How many steps the cloud took between sending a model and using its update.", figure
    )
