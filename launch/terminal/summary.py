"""The summary of a finished run."""

from collections import defaultdict
from typing import TYPE_CHECKING

from rich.table import Table

from fedrig.coordinator.privacy.wording import shown_epsilon
from fedrig.coordinator.report.findings import (
    METRIC_NAMES,
    findings,
    personalisation_table,
    scores_table,
    site_findings,
    site_table,
)
from fedrig.coordinator.report.format import listing, number, quantity, seconds, with_interval
from fedrig.coordinator.results.result import CountedMetrics, PartResult, RunResult
from fedrig.coordinator.results.site import SiteResult
from fedrig.launch.terminal.output import console, plain_table, show_tables, shown_path

if TYPE_CHECKING:
    from fedrig.launch.audit.verdict import AuditResult

MOST_SITES, MOST_STUDENTS = 12, 60  # more are left to result.json


def show_summary(result: RunResult) -> None:
    """Prints accuracy by site, the scores, and the costs, marked as measured or modelled."""
    out = console()
    out.print()
    out.print(_accuracy_table(result))
    out.print()
    scores = scores_table(result) if result.test_details.rows else None
    for table in filter(None, [personalisation_table(result), scores]):
        show_tables([table], spaced=False)
        out.print()
    time, crowded = result.seconds, "; nodes shared cores" if result.nodes_outnumber_cores else ""
    basis = "counted work" if time.clock == "modelled" else "CPU time"
    lines = findings(result) | {
        "Time": f"{seconds(time.total)} measured: {seconds(time.startup)} to start, then "
        f"{seconds(time.round_median)} a round{crowded}",
        "": f"{seconds(time.modelled)} modelled from {basis}, with one device per node and "
        f"{result.links} links",
        "Bytes": f"{quantity(result.bytes.total, 'B')} measured, "
        f"{quantity(result.bytes.cloud, 'B')} of it to or from the cloud",
    }
    if result.bytes.from_edges:
        lines["Bytes"] += f"; the edges sent {quantity(result.bytes.from_edges, 'B')}"
    if result.energy.source != "none":
        lines["Energy"] = f"{quantity(result.energy.joules, 'J')} modelled"
    if result.elections:
        lines["Elected"] = ", ".join(f"{n} ×{t}" for n, t in sorted(result.elections.items()))
    if result.spread is not None:
        lines["Spread"] = f"{result.spread:.3g} between the edges' weights and their mean"
    if not result.model.compiled:
        lines["Speed"] = "XLA could not compile this model, so it ran as a plain graph"
    if result.lost:
        lost = defaultdict(list)
        for name, reason in result.lost.items():
            lost[reason].append(name)
        lines["Lost"] = "; ".join(
            f"{listing(names, 6)}: {reason}" for reason, names in lost.items()
        )
    if not result.reproducible:
        lines["Repeats"] = f"not exactly: {', '.join(result.not_reproducible_because)}"
    lines["Folder"] = shown_path(result.folder)
    for label, text in lines.items():
        out.print(f"{label:<9}{text}")


def show_site_summary(result: SiteResult) -> None:
    """Prints the scores on one site's own test rows."""
    show_tables(filter(None, [site_table(result)]))
    for text in site_findings(result):
        console().print(f"\n{text}")


def show_audit(found: AuditResult) -> None:
    """Prints how well a membership attack did."""
    lines = {
        "Attack": found["attack"],
        "Tried on": f"{found['members']:,} members, and {found['others']:,} others",
        "AUC": f"{with_interval(found['auc'], found['interval'])}, where 0.5 is guessing",
        "Finds": f"{found['found_at_10_percent']:.0%} of the members, while it wrongly accuses "
        "10% of the others",
        "Verdict": "It leaks: the attack tells members from others."
        if found["leaks"]
        else "This attack cannot tell members from others. A stronger one still might.",
    }
    if least := found["epsilon_at_least"]:
        lines["Bound"] = f"No ε under {least:.2f} can hold here, with 95% confidence."
    if (epsilon := found["epsilon"]) is not None and (found["most_auc"] or 1) < 0.999:
        lines["Promise"] = (
            f"With its ε of {shown_epsilon(epsilon)}, no attack can have an AUC over "
            f"{number(found['most_auc'])}."
        )
    for label, text in [*lines.items(), *(("Note", note) for note in found["notes"])]:
        console().print(f"{label:<9}{text}")


def _accuracy_table(result: RunResult) -> Table:
    shows_global = result.test_details.model == "global"
    metric = result.headline_metric
    headings = [METRIC_NAMES[metric]]
    if shows_global and result.personalised:
        headings.append("Personalised")
    counts = [f"{use} {result.form.noun}s" for use in ("Train", "Test")]
    privacy, is_unknown = result.privacy, False
    if privacy and privacy.has_own_data:
        is_unknown = privacy.unit == "edge"
        counts[0] = "" if is_unknown else "Training patients, noisy"
    # In a class, people look for their own names.
    is_class = any(edge.label for edge in result.edges.values())
    by_site, most = result.sites and not is_class, MOST_STUDENTS if is_class else MOST_SITES
    table = plain_table("Site" if by_site else "Edge", *counts, *headings)

    def add(name: str, part: PartResult, style: str | None = None) -> None:
        shown = [part.global_model, part.personalised] if shows_global else [part.personalised]
        shown = shown[: len(headings)]
        rows = max(scores.rows if scores else 0 for scores in shown)
        accuracies = [number(getattr(scores, metric, None)) for scores in shown]
        table.add_row(
            name,
            "" if is_unknown else f"{part.train_rows:,}",
            f"{rows:,}",
            *accuracies,
            style=style,
        )

    parts = result.sites if by_site else result.edges
    for name in list(parts)[:most]:
        add(result.shown_as(name), parts[name])
    if len(parts) > most:
        table.add_row(f"and {len(parts) - most} more")
    details = result.test_details
    overall = PartResult(
        train_rows=sum(part.train_rows for part in parts.values()),
        global_model=CountedMetrics(
            **vars(result.test), rows=details.rows, confusion=details.confusion or []
        ),
        personalised=result.personalised,
    )
    add("Overall", overall, style="bold")
    return table
