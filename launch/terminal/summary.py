"""The summary of a finished run."""

from collections.abc import Mapping
from typing import Any

from rich.table import Table

from fedrig.coordinator.report.format import number, quantity, seconds, with_interval
from fedrig.coordinator.results.summary import Result
from fedrig.launch.terminal.output import console, plain_table, shown_path

MOST_SITES = 12  # more are left to result.json


def show_summary(result: Result) -> None:
    out = console()
    out.print()
    out.print(_accuracy_table(result))
    out.print()
    test, time, energy = result["test"], result["seconds"], result["energy"]
    intervals = result["test_details"]["intervals"] or {}
    crowded = "; nodes shared cores" if result["nodes_outnumber_cores"] else ""
    lines = {
        "Test": f"accuracy {with_interval(test['accuracy'], intervals.get('accuracy'))}, "
        f"AUC {number(test['auc'])}, F1 {number(test['f1'])}, loss {number(test['loss'])}"
        + (", on simulated data" if result["simulated_data"] else ""),
        "Time": f"{seconds(time['total'])} measured: {seconds(time['startup'])} to start, then "
        f"{seconds(time['round_median'])} a round{crowded}",
        "": f"{seconds(time['modelled'])} modelled, with one device per node and "
        f"{result['links']} links",
        "Bytes": f"{quantity(result['bytes']['total'], 'B')} measured, "
        f"{quantity(result['bytes']['cloud'], 'B')} of it to or from the cloud",
    }
    if energy["source"] != "none":
        lines["Energy"] = f"{quantity(energy['joules'], 'J')} modelled"
    if result["elections"]:
        lines["Elected"] = ", ".join(f"{n} ×{t}" for n, t in sorted(result["elections"].items()))
    if result["spread"] is not None:
        lines["Spread"] = f"{result['spread']:.3g} between the edges' weights and their mean"
    if not result["model"]["compiled"]:
        lines["Speed"] = "XLA could not compile this model, so it ran as a plain graph"
    if result["lost"]:
        lines["Lost"] = "; ".join(f"{name}: {reason}" for name, reason in result["lost"].items())
    if not result["reproducible"]:
        lines["Repeats"] = f"not exactly: {', '.join(result['not_reproducible_because'])}"
    lines["Folder"] = shown_path(result["folder"])
    for label, text in lines.items():
        out.print(f"{label:<8}{text}")


def _accuracy_table(result: Result) -> Table:
    is_local = result["test_details"]["model"] == "personalised"
    kinds = {} if is_local else {"global": "Accuracy"}
    if result["personalised"]:
        kinds["personalised"] = "Accuracy" if is_local else "Personalised"
    table = plain_table(
        "Site" if result["sites"] else "Edge", "Train rows", "Test rows", *kinds.values()
    )

    def add(name: str, part: Mapping[str, Any], **style: Any) -> None:
        scores = [part[kind] or {} for kind in kinds]
        rows = max(score.get("rows", 0) for score in scores)
        accuracies = [number(score.get("accuracy")) for score in scores]
        table.add_row(name, f"{part['train_rows']:,}", f"{rows:,}", *accuracies, **style)

    parts = result["sites"] or result["edges"]
    for name in list(parts)[:MOST_SITES]:
        add(name, parts[name])
    if len(parts) > MOST_SITES:
        table.add_row(f"and {len(parts) - MOST_SITES} more")
    overall = {
        "train_rows": sum(part["train_rows"] for part in parts.values()),
        "global": result["test"] | {"rows": result["test_details"]["rows"]},
        "personalised": result["personalised"],
    }
    add("Overall", overall, style="bold")
    return table
