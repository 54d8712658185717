"""The numbers behind a run's charts, as tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fedrig.coordinator.report.charts.system import PHASE_COLOURS, TROUBLE
from fedrig.coordinator.report.findings import METRIC_NAMES
from fedrig.coordinator.report.format import count_of, listing, number, quantity, seconds
from fedrig.coordinator.report.html import Folded, folded_if_long
from fedrig.coordinator.report.tables import TextTable
from fedrig.coordinator.results.files import LogEntry
from fedrig.coordinator.results.result import PartResult, RunResult, ScoreCurves
from fedrig.protocols.config.files import TomlTable, flattened
from fedrig.protocols.events.run import NodeRejoined, RunResumed
from fedrig.protocols.topologies.names import in_order, who

MOST_EVENTS = 30


def by_round(rounds: pd.DataFrame, metric: str) -> Folded:
    """The scores and the costs of each round."""
    metrics = [key for key in dict.fromkeys((metric, "loss")) if key in rounds]
    rows = [
        [
            f"{line['round']:,}",
            *(number(line[key]) for key in metrics),
            seconds(line["modelled_seconds"]),
            quantity(line["bytes"], "B"),
        ]
        for line in rounds.to_dict("records")
    ]
    headings = ["Round", *(METRIC_NAMES[key] for key in metrics), "Modelled time", "Bytes"]
    caption = "Scores on the test rows. rounds.csv has more."
    return Folded("The numbers for each round", TextTable(caption, headings, rows))


def by_part(
    result: RunResult, parts: Mapping[str, PartResult], noun: str, metric: str
) -> TextTable | Folded:
    """The rows and the scores of each site or edge, as `noun` says."""
    columns = {"Global": "global_model", "Personalised": "personalised"}
    columns = {k: key for k, key in columns.items() if any(getattr(p, key) for p in parts.values())}
    is_hidden = bool(result.privacy and result.privacy.has_own_data)
    rows = [
        [
            result.shown_as(name),
            ("about " * is_hidden + f"{part.train_rows:,}")
            if part.train_rows or not is_hidden
            else "–",
            f"{scored.rows if (scored := part.global_model or part.personalised) else 0:,}",
            *(number(getattr(getattr(part, key), metric, None)) for key in columns.values()),
        ]
        for name, part in parts.items()
    ]
    examples = f"{result.form.noun}s"
    caption = (
        f"{METRIC_NAMES[metric]} on each {noun}'s own test {examples}. A score from few of them is "
        "largely chance."
    )
    counts = ["Training patients" if is_hidden else f"Training {examples}", f"Test {examples}"]
    return folded_if_long(TextTable(caption, [noun.capitalize(), *counts, *columns], rows), noun)


def class_shares(shares: Mapping[str, Sequence[float]], classes: Sequence[str]) -> Folded:
    """Each edge's share of each class."""
    rows = [[name, *(f"{100 * share:.3g}%" for share in own)] for name, own in shares.items()]
    return Folded("The numbers for each class", TextTable("By class.", ["Edge", *classes], rows))


def calibration(curves: ScoreCurves) -> Folded | None:
    """The points of the calibration chart."""
    rows = [
        [number(group.predicted), number(group.observed), f"{group.count:,}"]
        for group in curves.calibration
    ]
    headings = ["Mean probability", "Share that came true", "Probabilities"]
    table = TextTable("The probabilities that were given, in groups.", headings, rows, left=0)
    return Folded("The numbers for calibration", table) if rows else None


def costs(meters: pd.DataFrame) -> list[TextTable | Folded]:
    """Time, bytes and energy by tier, and by phase within each tier."""
    has_energy = bool(meters.joules.any())

    def spent(lines: pd.DataFrame) -> list[str]:
        sizes = [quantity(lines[key].sum(), "B") for key in ("bytes_sent", "bytes_received")]
        return sizes + [quantity(lines.joules.sum(), "J")] * has_energy

    def of_tier(name: str, lines: pd.DataFrame) -> list[str]:
        nodes, busy = lines.node.nunique(), lines.modelled_seconds[lines.phase != "waiting"].sum()
        return [count_of(nodes, name), seconds(busy / nodes), *spent(lines)]

    tiers = {str(tier): lines for tier, lines in meters.groupby("tier")}
    phases = [
        [
            f"{tier}, {phase}",
            seconds(own.modelled_seconds.sum() / lines.node.nunique()),
            *spent(own),
        ]
        for tier, lines in tiers.items()
        for phase in PHASE_COLOURS
        if (own := lines[lines.phase == phase])[["modelled_seconds", "bytes_sent"]].any(axis=None)
    ]
    caption = (
        "Time is modelled, and is the mean of one node. Bytes are measured, energy is modelled, "
        "and both are sums over the nodes."
    )
    headings = ["Sent", "Received"] + ["Energy"] * has_energy
    totals = [*(of_tier(*pair) for pair in tiers.items()), ["All", "", *spent(meters)]]
    return [
        TextTable(caption, ["Tier", "Time at work", *headings], totals),
        Folded(
            "The numbers for each phase", TextTable(caption, ["Phase", "Time", *headings], phases)
        ),
    ]


def likeness(found: Mapping[str, Any]) -> list[TextTable | Folded]:
    """How close the made rows are to the real ones, from `synthetic.json`."""
    if "column_error" not in found:
        return []
    overall = [
        [
            "Distance between a column's real and made values, on average",
            number(found["column_error"]),
        ],
        ["Change in the correlation of two columns, on average", number(found["pair_error"])],
        ["Made rows that are exact copies of a real row", f"{found['copied_share']:.1%}"],
    ]
    caption = (
        "Likeness to the real training rows. A distance of 0 is alike, and of 1 wholly unlike."
    )
    errors = sorted(found["column_errors"].items(), key=lambda pair: -pair[1])
    by_column = TextTable(
        "Least alike first: total variation for a column of few values, and the "
        "Kolmogorov-Smirnov distance for any other.",
        ["Column", "Distance"],
        [[name, number(error)] for name, error in errors],
    )
    return [
        TextTable(caption, ["", "Found"], overall),
        Folded("The numbers for each column", by_column),
    ]


def faults(events: Sequence[LogEntry]) -> TextTable | None:
    """What went wrong, and who came back. None if nothing did."""
    rows = [
        [
            str(event["round"]),
            event["event"],
            listing(
                in_order(
                    event.get("missing")
                    or [
                        event.get("sender") or who(event.get("node", "all"), event.get("label", ""))
                    ]
                ),
                12,
            ),
            event.get("reason") or event.get("do", ""),
        ]
        for event in sorted(events, key=lambda event: event["round"])
        if event["event"] in (*TROUBLE, NodeRejoined.logged_as, RunResumed.logged_as)
    ]
    if not rows:
        return None
    some = f": the first {MOST_EVENTS} of {len(rows):,}" if len(rows) > MOST_EVENTS else ""
    return TextTable(f"Faults{some}.", ["Round", "Event", "Node", "Detail"], rows[:MOST_EVENTS], 4)


def settings(stored: TomlTable) -> Folded:
    """Every setting, with the defaults filled in."""
    shown = flattened(stored) | {"data": Path(stored["data"]).name}
    rows = [[key, str(value)] for key, value in shown.items()]
    table = TextTable("With the defaults filled in.", ["Key", "Value"], rows, 2)
    return Folded(f"All {len(rows):,} settings", table)
