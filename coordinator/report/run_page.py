"""Which parts a run's or a study's page has, and what it says first."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fedrig.coordinator.report import latency_tables
from fedrig.coordinator.report.charts import learning, system
from fedrig.coordinator.report.format import (
    count_of,
    data_name,
    number,
    quantity,
    seconds,
    with_interval,
)
from fedrig.coordinator.report.html import Page, PageSection
from fedrig.coordinator.report.study_page import MOST_EVENTS
from fedrig.coordinator.report.tables import TextTable
from fedrig.coordinator.results.files import read_events, read_json
from fedrig.errors import BadInput
from fedrig.protocols.topologies.names import in_order

_HEADLINES = ("Test accuracy", "AUC", "Modelled time", "Measured bytes", "Modelled energy")


def run_page(folder: Path) -> Page:
    if not (folder / "result.json").is_file() or not read_json(folder / "result.json")["rounds"]:
        raise BadInput(
            f"{folder} holds no run that has ended, and no study. If it was cut short, use "
            "fedrig resume."
        )
    result, rounds = read_json(folder / "result.json"), pd.read_csv(folder / "rounds.csv")
    settings = tomllib.loads((folder / "experiment.toml").read_text(encoding="utf-8"))
    meters, events = pd.read_csv(folder / "meters.csv"), read_events(folder / "events.jsonl")
    test, details = result["test"], result["test_details"]
    figures = [
        number(test["accuracy"]),
        number(test["auc"]),
        seconds(result["seconds"]["modelled"]),
    ]
    figures += [
        quantity(result["bytes"]["total"], "B"),
        quantity(result["energy"]["joules"] or None, "J"),
    ]
    loss = {"test": rounds.loss.tolist(), "training": rounds.train_loss.tolist()}
    curves = {"Test accuracy": {"": rounds.accuracy.tolist()}, "Cross-entropy loss": loss}
    classes, parts = list(result["data"]["classes"]), result["sites"] or result["edges"]
    sections = [
        PageSection(
            "Learning",
            [
                learning.curves(
                    curves, f"The {details['model']} model on held-out rows, after each round."
                )
            ],
        ),
        PageSection("Topology and traffic", [system.network(result["network"], meters)]),
        PageSection("Each site" if result["sites"] else "Each edge", [learning.sites(parts)]),
        PageSection(
            "Errors",
            [
                details["confusion"]
                and learning.roc(
                    {"": details["roc"]},
                    "Test rows by class, and the ROC curve.",
                    (details["confusion"], classes),
                )
            ],
        ),
        PageSection("Timeline", [*system.timeline(meters, rounds, events), _troubles(events)]),
        PageSection("Time, bytes and energy", [system.costs(meters)]),
    ]
    if result["elections"]:
        sections.append(PageSection("Elections", [system.elections(rounds.aggregator)]))
    sections.append(
        PageSection("Particle swarms", [learning.pso([e for e in events if e["event"] == "pso"])])
    )
    if (folder / "synthetic.json").is_file():
        sections.append(
            PageSection(
                "Synthetic rows",
                [learning.histograms(read_json(folder / "synthetic.json")["histograms"])],
            )
        )
    answer = _answer(result)
    if measured := sorted(
        folder.glob("latency*.json"), key=lambda path: (len(path.name), path.name)
    ):
        sections.append(latency_section(found := read_json(measured[-1])))
        answer.append(latency_tables.verdict(found))
    flat = pd.json_normalize(settings).iloc[0].items()
    shown = [[str(key), Path(value).name if key == "data" else str(value)] for key, value in flat]
    lines_of_three = [
        [cell for pair in shown[at : at + 3] for cell in pair] for at in range(0, len(shown), 3)
    ]
    sections.append(
        PageSection(
            "Settings", [TextTable("As resolved.", ["Key", "Value"] * 3, lines_of_three, 6)]
        )
    )
    what = f"{Path(settings['strategy']).name} in a {Path(settings['topology']).name} topology"
    data = data_name(result["data_name"], result["simulated_data"])
    title = f"{data}: {what} of {count_of(settings['edges'], 'edge')}"
    return Page(title, answer, list(zip(figures, _HEADLINES, strict=True)), sections)


def latency_section(found: dict[str, Any]) -> PageSection:
    words = [latency_tables.verdict(found), latency_tables.conditions(found)]
    return PageSection(
        "Response time", [*words, system.response_times(found), *latency_tables.sheets(found)]
    )


def _answer(result: dict[str, Any]) -> list[str]:
    details, time = result["test_details"], result["seconds"]
    accuracy = with_interval(
        result["test"]["accuracy"], (details["intervals"] or {}).get("accuracy")
    )
    simulated = "simulated " * result["simulated_data"]
    answer = [
        f"After {count_of(result['rounds'], 'round')}, the {details['model']} model's accuracy on "
        f"{details['rows']:,} {simulated}held-out rows is {accuracy}, with its 95% interval in "
        f"brackets. The run took {seconds(time['total'])} as measured, "
        f"{seconds(time['startup'])} of it to start. With one device per node and "
        f"{result['links']} links, the modelled time is {seconds(time['modelled'])}."
    ]
    if result["status"] != "finished":
        answer.append(f"The run did not finish: {result['error'] or 'it was interrupted.'}")
    if not result["reproducible"]:
        answer.append(
            f"It cannot be repeated exactly: {', '.join(result['not_reproducible_because'])}."
        )
    return [*answer, *result["notes"]]


def _troubles(events: Sequence[dict[str, Any]]) -> TextTable | None:
    rows = []
    for event in sorted(events, key=lambda event: event["round"]):
        if event["event"] in (*system.TROUBLE, "rejoined", "resumed"):
            who = in_order(
                event.get("missing") or [event.get("sender") or event.get("node", "all")]
            )
            rows.append(
                [
                    str(event["round"]),
                    event["event"],
                    ", ".join(who),
                    event.get("reason") or event.get("do", ""),
                ]
            )
    caption = (
        f"Faults: the first {MOST_EVENTS} of {len(rows):,}."
        if len(rows) > MOST_EVENTS
        else "Faults."
    )
    return (
        TextTable(caption, ["Round", "Event", "Node", "Detail"], rows[:MOST_EVENTS], 4)
        if rows
        else None
    )
