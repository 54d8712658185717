"""Charts of what was learnt: curves, sites, confusion, ROC, PSO's weights and synthetic rows."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from fedrig.coordinator.analysis.study_result import VariantResult
from fedrig.coordinator.report.charts.style import (
    COLOURS,
    Chart,
    by_round,
    name_ticks,
    panels,
    short,
)
from fedrig.coordinator.report.findings import METRIC_NAMES
from fedrig.coordinator.results.files import LogEntry
from fedrig.coordinator.results.result import Confusion, PartResult
from fedrig.datasets.synthetic.fidelity import Histogram

MOST_BARS = 50  # sites or edges; more are drawn as a distribution


def curves(
    lines: Mapping[str, Mapping[str, Sequence[float | None]]], caption: str, along: str = "Round"
) -> Chart:
    """`lines` holds, under each panel's label, the series by name."""
    figure, axes = panels(len(lines), height=3.1)
    for panel, (label, series) in zip(axes, lines.items(), strict=True):
        drawn = []
        for values in (np.array(each, float) for each in series.values()):
            scored = np.flatnonzero(~np.isnan(values))  # with `evaluate_every`, not all rounds are
            drawn += panel.plot(scored + 1, values[scored], marker="." if len(scored) < 6 else "")
        panel.set_ylabel(label)
        by_round(panel)
        panel.set_xlabel(along)
        if len(series) > 4:
            figure.legend(drawn, map(short, series), loc="outside right upper")
        elif len(series) > 1:
            panel.legend(drawn, map(short, series))
    return Chart(caption, figure)


def over_time(variants: Mapping[str, VariantResult], label: str) -> Chart | None:
    """The study's metric against modelled time. None for a study of the first release."""
    timed = {name: variant for name, variant in variants.items() if variant.curve_seconds}
    if not timed:
        return None
    figure, [axes] = panels(height=3.1)
    for name, variant in timed.items():
        values, seconds = np.array(variant.curve, float), np.array(variant.curve_seconds)
        scored = ~np.isnan(values)
        axes.plot(
            seconds[scored],
            values[scored],
            marker="." if scored.sum() < 6 else "",
            label=short(name),
        )
    ends = [variant.curve_seconds[-1] for variant in timed.values()]
    axes.set(xlabel="Modelled time (s)", ylabel=label)
    if max(ends) > 10 * min(ends) > 0:
        axes.set_xscale("log")
    figure.legend(loc="outside right upper")
    return Chart(
        "The same by time, since rounds may differ in length. Both axes are means.", figure
    )


def sites(parts: Mapping[str, PartResult], metric: str) -> Chart:
    """The global and personalised models' accuracy at each site or edge."""
    figure, [axes] = panels()
    caption, has_bars = (
        "A personalised model is an edge's own, after its last local training.",
        len(parts) <= MOST_BARS,
    )
    for offset, label, scores in (
        (-0.2, "Global model", [part.global_model for part in parts.values()]),
        (0.2, "Personalised model", [part.personalised for part in parts.values()]),
    ):
        values = np.array([getattr(each, metric, None) for each in scores], float)
        if len(known := values[~np.isnan(values)]) and has_bars:
            axes.bar(np.arange(len(parts)) + offset, values, 0.4, label=label)
        elif len(known):
            axes.plot(
                np.arange(101),
                np.percentile(known, np.arange(101)),
                label=f"{label}: {len(known):,}",
            )
    axes.set_ylabel(f"{METRIC_NAMES[metric]} on its own test rows")
    axes.set_ylim(None if metric == "r2" else 0, 1)
    figure.legend(loc="outside right upper")
    if not has_bars:
        axes.set_xlabel(f"Percentile among those of the {len(parts):,} that have this score")
        return Chart(caption, figure)
    names = [n if p.global_model or p.personalised else f"{n} (untested)" for n, p in parts.items()]
    axes.set_xlim(-0.6, len(parts) - 0.4)
    name_ticks(axes.xaxis, names, rotation=45 if len(parts) > 8 else 0)
    return Chart(caption, figure)


def _confusion(axes: Any, counts: Any, classes: Sequence[str]) -> None:
    axes.imshow(counts := np.array(counts), cmap="Blues", vmin=0)
    for (true, said), count in np.ndenumerate(counts) if len(classes) <= 10 else ():
        colour = "white" if count > counts.max() / 2 else "black"
        axes.text(said, true, f"{count:,}", ha="center", va="center", color=colour)
    name_ticks(axes.xaxis, classes, rotation=90 if len(classes) > 4 else 0)
    name_ticks(axes.yaxis, classes)
    axes.set(xlabel="Predicted class", ylabel="True class")


def confusions(
    matrices: Mapping[str, Confusion | None], classes: Sequence[str], caption: str
) -> Chart:
    """A confusion matrix for each variant."""
    figure, axes = panels(min(4, len(matrices)), ceil(len(matrices) / 4), 2.2)
    for panel, (name, counts) in zip(axes, matrices.items(), strict=False):
        numbers = list(map(str, range(len(counts or ()))))  # for a variant with other classes
        _confusion(panel, counts, classes if len(classes) == len(numbers) else numbers)
        panel.set_title(short(name))
    for panel in axes[len(matrices) :]:
        panel.set_visible(False)
    return Chart(caption, figure)


def roc(
    lines: Mapping[str, Sequence[Sequence[float]]],
    caption: str,
    confusion: tuple[Any, Sequence[str]] | None = None,
) -> Chart:
    """ROC curves, with a confusion matrix and its classes beside them if one is given."""
    figure, axes = panels(2 if confusion else 1, height=3.3)
    if confusion:
        _confusion(axes[0], *confusion)
    drawn = [axes[-1].plot(*np.reshape(points, (-1, 2)).T)[0] for points in lines.values()]
    axes[-1].plot([0, 1], [0, 1], color=COLOURS[-1], linewidth=0.5)
    axes[-1].set(xlabel="False positive rate", ylabel="True positive rate", aspect="equal")
    if len(lines) > 1:
        axes[-1].legend(drawn, map(short, lines), loc="upper left", bbox_to_anchor=(1, 1))
    return Chart(caption, figure)


def intervals(
    variants: Mapping[str, VariantResult], labels: Mapping[str, str], caption: str
) -> Chart:
    """A panel for each key of `labels`, with every variant's mean and interval."""
    figure, axes = panels(len(labels), height=1 + 0.25 * len(variants))
    for panel, (key, label) in zip(axes, labels.items(), strict=True):
        for row, variant in enumerate(variants.values()):
            estimate = variant.estimate(key)
            ends = estimate.interval or []
            panel.plot(ends, [row] * len(ends), "-", color=COLOURS[0])
            panel.plot(np.array([estimate.mean], float), [row], "o", color=COLOURS[0])
        panel.set_yticks(
            range(len(variants)), [short(n) if panel is axes[0] else "" for n in variants]
        )
        panel.set(xlabel=label, ylim=(len(variants) - 0.5, -0.5))
        panel.xaxis.set_major_locator(MaxNLocator(4))
        panel.grid(alpha=0.3)
    return Chart(caption, figure)


def pso(events: Sequence[LogEntry]) -> Chart | None:
    """The weights that the swarms chose, from their events. None if there are none."""
    # A node's first search in a round, which at a fog is the one over its edges.
    server = {(e["round"], e["node"]): e for e in reversed(events) if e.get("layer") == "server"}
    client = {e["node"]: e["weights"] for e in events if e.get("layer") == "client"}
    if not server and not client:
        return None
    figure, axes = panels(bool(server) + bool(client), height=3.2)
    if server:
        busiest = max(server.values(), key=lambda event: len(event["sources"]))["node"]
        own = {round: e for (round, node), e in sorted(server.items()) if node == busiest}
        sources = list(
            dict.fromkeys(source for event in own.values() for source in event["sources"])
        )
        shares = np.full((len(sources), max(own)), np.nan)
        for round, event in own.items():
            shares[[sources.index(source) for source in event["sources"]], round - 1] = event[
                "weights"
            ]
        extent = 0.5, max(own) + 0.5, len(sources) - 0.5, -0.5
        image = axes[0].imshow(shares, aspect="auto", extent=extent, vmin=0, vmax=1, cmap="Blues")
        name_ticks(axes[0].yaxis, sources)
        axes[0].set_title(f"How much each update counted at {busiest}")
        by_round(axes[0])
    if client:
        image = axes[-1].imshow(list(client.values()), aspect="auto", vmin=0, vmax=1, cmap="Blues")
        name_ticks(axes[-1].yaxis, list(client))
        axes[-1].set(
            title="Each edge's last position weights", xlabel="Position in the convolution"
        )
    figure.colorbar(image, ax=axes, label="Weight")
    return Chart("The weights that the swarms chose.", figure)


def histograms(columns: Sequence[Histogram]) -> Chart | None:
    """Real and synthetic rows, column by column."""
    if not (columns := [column for column in columns if column["real"]][:16]):
        return None
    figure, axes = panels(4, ceil(len(columns) / 4), 1.7)
    for panel, column in zip(axes, columns, strict=False):
        if edges := column.get("edges"):
            panel.stairs(
                column["real"], edges, fill=True, alpha=0.6, color=COLOURS[0], label="Real"
            )
            panel.stairs(
                column["synthetic"], edges, color=COLOURS[1], linewidth=1.5, label="Synthetic"
            )
        else:
            at = np.arange(len(column["real"]))
            panel.bar(at - 0.2, column["real"], 0.4, alpha=0.6, color=COLOURS[0], label="Real")
            panel.bar(at + 0.2, column["synthetic"], 0.4, color=COLOURS[1], label="Synthetic")
            name_ticks(
                panel.xaxis,
                [label[:8] for label in column["labels"]],
                rotation=90 if len(at) > 4 else 0,
            )
        panel.set_title(short(column["name"]))
    for panel in axes[len(columns) :]:
        panel.set_visible(False)
    figure.supylabel("Share of rows", fontsize=9)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return Chart("The first columns of the training rows, and of the rows that were made.", figure)
