"""The report on one run: which sections it has, and what it says first."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fedrig.coordinator.latency.result import LatencyResult
from fedrig.coordinator.privacy.wording import privacy_table
from fedrig.coordinator.report import latency_tables
from fedrig.coordinator.report.charts import latency, learning, outcomes, system
from fedrig.coordinator.report.findings import (
    METRIC_NAMES,
    findings,
    in_sentence,
    personalisation_table,
    scores_table,
)
from fedrig.coordinator.report.format import (
    count_of,
    data_name,
    listing,
    number,
    quantity,
    seconds,
    with_interval,
)
from fedrig.coordinator.report.html import Page, PageSection
from fedrig.coordinator.report.tables import TextTable
from fedrig.coordinator.results.files import LogEntry, read_events, read_json
from fedrig.coordinator.results.identity import RunIdentity
from fedrig.coordinator.results.result import RESULT_FILE, RunResult
from fedrig.errors import BadInput
from fedrig.protocols.config.files import TomlTable, flattened, read_experiment
from fedrig.protocols.events.run import NodeRejoined, RunResumed
from fedrig.protocols.topologies.names import in_order

MOST_EVENTS = 30
COSTS = ("Modelled time", "Measured bytes", "Modelled energy")
SECOND_METRIC = {"classification": "auc", "regression": "rmse", "survival": "loss"}
LOSS_NAMES = {
    "classification": "Cross-entropy loss",
    "regression": "Loss of the scaled target",
    "survival": "Cox loss",
}


def run_page(folder: Path) -> Page:
    """The page for a run that has ended. Only the sections that apply appear."""
    if (
        not (folder / RESULT_FILE).is_file()
        or not (result := RunResult.read(folder / RESULT_FILE)).rounds
    ):
        raise BadInput(
            f"{folder} holds no run that has ended, and no study. If it was cut short, use fedrig "
            "resume."
        )
    identity = RunIdentity.in_folder(folder)
    settings = identity.settings if identity else read_experiment(folder / "experiment.toml")
    answer, sections = _answer(result), _sections(folder, result)
    if measured := sorted(
        folder.glob("latency*.json"), key=lambda path: (len(path.name), path.name)
    ):
        latest = LatencyResult.read(measured[-1])
        sections.append(latency_section(latest))
        answer.append(latency_tables.verdict(latest))
    sections.append(PageSection("Settings", [_settings_table(settings)]))
    figures = [
        seconds(result.seconds.modelled),
        quantity(result.bytes.total, "B"),
        quantity(result.energy.joules or None, "J"),
    ]
    what = f"{Path(settings['strategy']).name} in a {Path(settings['topology']).name} topology"
    data = data_name(result.data_name, result.simulated_data)
    title = f"{data}: {what} of {count_of(settings['edges'], 'edge')}"
    metric = result.headline_metric
    first = number(getattr(result.test, metric)), f"Test {in_sentence(metric)}"
    other = SECOND_METRIC[result.form.task]
    second = number(getattr(result.test, other)), METRIC_NAMES[other]
    return Page(title, answer, [first, second, *zip(figures, COSTS, strict=True)], sections)


def latency_section(result: LatencyResult) -> PageSection:
    """A response-time measurement, in words, a chart and tables."""
    words = [latency_tables.verdict(result), latency_tables.conditions(result)]
    charts = [latency.response_times(result)]
    if result.sweep and result.limit_ms:
        charts.append(latency.who_wins(result.sweep, result.limit_ms))
    return PageSection("Response time", [*words, *charts, *latency_tables.tables(result)])


def _sections(folder: Path, result: RunResult) -> list[PageSection]:
    rounds, meters = pd.read_csv(folder / "rounds.csv"), pd.read_csv(folder / "meters.csv")
    events, details = read_events(folder / "events.jsonl"), result.test_details
    metric = result.headline_metric if result.headline_metric in rounds else "accuracy"
    caption = f"The {details.model} model on held-out rows, after each round that was scored."
    scored = rounds.test_rows[rounds.test_rows > 0]
    if short := int((scored < (details.planned_rows or scored.max())).sum()):
        caption += f" In {count_of(short, 'round')}, some edges' test rows are missing."
    loss = LOSS_NAMES[result.form.task]
    if result.best_round:
        caption += f" That of round {result.best_round} was kept."
    curves = {
        f"Test {in_sentence(metric)}": {"": rounds[metric].tolist()},
        loss: {
            "test": rounds.loss.tolist(),
            "training": rounds.train_loss.tolist(),
        },
    }
    if result.privacy:  # it stays on the edges
        del curves[loss]["training"]
    elif result.form.task == "survival":  # it grows with those at risk, who in training are a batch
        curves[f"{loss} in training"] = {"": curves[loss].pop("training")}
    if result.validation:
        curves[loss]["validation"] = rounds.validation_loss.tolist()
    errors, histograms = outcomes.outcome_chart(folder, result.form.task, result.target), None
    if details.confusion:
        confusion = details.confusion, list(result.data.classes)
        errors = learning.roc(
            {"": details.roc or []}, "Test rows by class, and the ROC curve.", confusion
        )
    if (folder / "synthetic.json").is_file():
        histograms = learning.histograms(read_json(folder / "synthetic.json")["histograms"])
    return [
        PageSection(
            "Learning",
            [learning.curves(curves, caption)],
        ),
        PageSection("Privacy", _privacy(result, rounds)),
        PageSection("Topology and traffic", [system.network(result.network, meters)]),
        PageSection(
            "Each site" if result.sites else "Each edge",
            [
                learning.sites(result.sites or result.edges, result.headline_metric),
                personalisation_table(result),
            ],
        ),
        PageSection(
            "Survival" if result.form.task == "survival" else "Errors",
            [scores_table(result) if details.rows else None, errors],
        ),
        PageSection(
            "Early warnings",
            [outcomes.alarm_chart(folder, result.alarms.unit) if result.alarms else None],
        ),
        PageSection("Timeline", [*system.timeline(meters, rounds, events), _faults_table(events)]),
        PageSection(
            "Staleness",
            [system.staleness(rounds, result.staleness.counts) if result.staleness else None],
        ),
        PageSection("Time, bytes and energy", [system.costs(meters)]),
        PageSection(
            "Elections", [system.elections(rounds.aggregator) if result.elections else None]
        ),
        PageSection("Particle swarms", [learning.pso([e for e in events if e["event"] == "pso"])]),
        PageSection("Synthetic rows", [histograms]),
    ]


def _privacy(result: RunResult, rounds: pd.DataFrame) -> list[Any]:
    if not result.privacy:
        return []
    caption = "The most that any edge had spent after each round, with the surveys before round 1."
    spent = learning.curves({"ε spent": {"": rounds.epsilon.tolist()}}, caption)
    return [spent, privacy_table(result)]


def _answer(result: RunResult) -> list[str]:
    details, time = result.test_details, result.seconds
    metric = result.headline_metric
    accuracy = with_interval(getattr(result.test, metric), (details.intervals or {}).get(metric))
    simulated = "simulated " if result.simulated_data else ""
    answer = [
        f"After {count_of(result.rounds, 'round')}, the {details.model} model's "
        f"{in_sentence(metric)} on "
        f"{details.rows:,} {simulated}held-out {result.form.noun}s is {accuracy}, with its "
        f"95% interval in brackets. The run took {seconds(time.total)} as measured, "
        f"{seconds(time.startup)} of it to start. With one device per node and "
        f"{result.links} links, the modelled time is {seconds(time.modelled)}."
    ]
    answer += findings(result).values()
    if result.status != "finished":
        answer.append(f"The run did not finish: {result.error or 'it was interrupted.'}")
    if not result.reproducible:
        answer.append(
            f"It cannot be repeated exactly: {', '.join(result.not_reproducible_because)}."
        )
    return [*answer, *result.notes]


def _faults_table(events: Sequence[LogEntry]) -> TextTable | None:
    rows = []
    for event in sorted(events, key=lambda event: event["round"]):
        if event["event"] in (*system.TROUBLE, NodeRejoined.logged_as, RunResumed.logged_as):
            who = in_order(
                event.get("missing") or [event.get("sender") or event.get("node", "all")]
            )
            rows.append(
                [
                    str(event["round"]),
                    event["event"],
                    listing(who, 12),
                    event.get("reason") or event.get("do", ""),
                ]
            )
    if not rows:
        return None
    caption = (
        f"Faults: the first {MOST_EVENTS} of {len(rows):,}."
        if len(rows) > MOST_EVENTS
        else "Faults."
    )
    return TextTable(caption, ["Round", "Event", "Node", "Detail"], rows[:MOST_EVENTS], 4)


def _settings_table(settings: TomlTable) -> TextTable:
    shown = flattened(settings) | {"data": Path(settings["data"]).name}
    cells = [text for key, value in shown.items() for text in (key, str(value))]
    three_to_a_line = [cells[at : at + 6] for at in range(0, len(cells), 6)]
    return TextTable("As resolved.", ["Key", "Value"] * 3, three_to_a_line, 6)
