"""The report on one run: what it says first, and which sections it has."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedrig.coordinator.latency.result import LatencyResult
from fedrig.coordinator.privacy.wording import privacy_table
from fedrig.coordinator.report import latency_tables
from fedrig.coordinator.report.charts import (
    classes,
    edges,
    latency,
    learning,
    methods,
    outcomes,
    system,
)
from fedrig.coordinator.report.charts.style import Chart
from fedrig.coordinator.report.findings import (
    METRIC_NAMES,
    NO_BETTER,
    findings,
    in_sentence,
    personalisation_table,
    scores_table,
)
from fedrig.coordinator.report.format import count_of, data_name, number, quantity, seconds
from fedrig.coordinator.report.html import Block, Page, PageSection
from fedrig.coordinator.report.pages import opening, run_tables
from fedrig.coordinator.report.pages.opened_run import OpenedRun
from fedrig.coordinator.results.files import LogEntry, read_events, read_json
from fedrig.coordinator.results.result import RunResult
from fedrig.protocols.config.schema import OWN_DATA
from fedrig.protocols.events.node import RowsAugmented
from fedrig.protocols.privacy.own_data import SMALLEST_COUNT
from fedrig.protocols.topologies.names import role_of

COSTS = ("Modelled time", "Measured bytes", "Modelled energy")
SECOND_METRICS = {
    "classification": ("auc", "accuracy"),
    "regression": ("rmse", "r2"),
    "survival": ("loss", "c_index"),
}
LOSS_NAMES = {
    "classification": "Cross-entropy loss",
    "regression": "Loss of the scaled target",
    "survival": "Cox loss",
}
_LOSS_COLUMNS = {"test": "loss", "training": "train_loss", "validation": "validation_loss"}
Blocks = list[Block | None]


def run_page(folder: Path, chosen_metric: str | None = None) -> Page:
    """The page for a run, finished or not. Only the sections that apply appear."""
    run = OpenedRun.read(folder)
    result, metric, notice = run.result, run.metric(chosen_metric), run.notice()
    data = Path(run.settings["data"]).name
    title = opening.title_of(
        data_name(result.data_name, result.simulated_data) if result else data, run.settings
    )
    title, notices = (f"Unfinished. {title}", [notice]) if notice else (title, [])
    curves = PageSection("Learning", _learning(run, metric))
    settings = PageSection("Settings", [run_tables.settings(run.settings)])
    if not result or not result.rounds:
        return Page(title, [], [], [curves, settings], notices)
    answer, sections = _answer(run, result, metric), [curves, *_sections(run, result, metric)]
    if measured := sorted(folder.glob("latency*.json"), key=lambda p: (len(p.name), p.name)):
        latest = LatencyResult.read(measured[-1])
        sections.append(latency_section(latest))
        answer.append(f"Response time: {latency_tables.verdict(latest)}")
    figures = headline_figures(result, metric)
    if notice:
        figures = [(value, f"{meaning}, so far") for value, meaning in figures]
    return Page(title, answer, figures, [*sections, settings], notices, _notes(result))


def headline_figures(result: RunResult, metric: str) -> list[tuple[str, str]]:
    """Two scores and the costs, each with its name."""
    other = next(key for key in SECOND_METRICS[result.form.task] if key != metric)
    costs = (
        seconds(result.seconds.modelled),
        quantity(result.bytes.total, "B"),
        quantity(result.energy.joules or None, "J"),
    )
    return [
        (number(getattr(result.test, metric)), f"Test {in_sentence(metric)}"),
        (number(getattr(result.test, other)), METRIC_NAMES[other]),
        *zip(costs, COSTS, strict=True),
    ]


def latency_section(result: LatencyResult) -> PageSection:
    """A response-time measurement, in words, a chart and tables."""
    words = [latency_tables.verdict(result), latency_tables.conditions(result)]
    charts = [latency.response_times(result)]
    if result.sweep and result.limit_ms:
        charts.append(latency.who_wins(result.sweep, result.limit_ms))
    return PageSection("Response time", [*words, *charts, *latency_tables.tables(result)])


def _answer(run: OpenedRun, result: RunResult, metric: str) -> list[str]:
    details, simulated = result.test_details, "simulated " if result.simulated_data else ""
    is_local = details.model == "personalised"
    whose = "the edges' own models'" if is_local else "its"
    lead = (
        f"After {count_of(result.rounds, 'round')}, {whose} "
        f"{{metric}} on {count_of(details.rows, f'{simulated}test {result.form.noun}')}, kept out "
        "of training,"
    )
    score = opening.how_well(
        lead,
        metric,
        getattr(result.test, metric),
        (details.intervals or {}).get(metric),
        None if is_local else getattr(details.constant, metric, None),
    )
    if not details.rows:
        score = "No test rows were scored, so how well it does is not known."
    warning = [NO_BETTER] if details.beats_constant is False else []
    return [opening.what_was_learnt(result, run.settings), score, *warning]


def _notes(result: RunResult) -> list[str]:
    time = result.seconds
    notes = [text for text in findings(result).values() if text != NO_BETTER]
    notes.append(
        f"The run took {seconds(time.total)} as measured, {seconds(time.startup)} of it to start. "
        f"With one device per node and {result.links} links, the modelled time is "
        f"{seconds(time.modelled)}."
    )
    if not result.reproducible:
        notes.append(
            f"It cannot be repeated exactly: {', '.join(result.not_reproducible_because)}."
        )
    return [*notes, *result.notes]


def _learning(run: OpenedRun, metric: str) -> Blocks:
    if not len(rounds := run.rounds):
        return []
    result, loss = run.result, LOSS_NAMES[run.task]
    details = result.test_details if result else None
    caption = (
        "The model on the test rows, after each round that was scored. In a round, edges train on "
        "their own rows, and any weights that they send are combined."
    )
    scored = rounds.test_rows[rounds.test_rows > 0]
    if short := int((scored < ((details and details.planned_rows) or scored.max())).sum()):
        caption += f" In {count_of(short, 'round')}, some edges' test rows are missing."
    if result and result.best_round:
        caption += f" The model of round {result.best_round} was kept."
    losses = {
        use: run.curve(column) for use, column in _LOSS_COLUMNS.items() if run.has_scores(column)
    }
    panels = []
    if metric != "loss":
        is_global = details and details.model == "global"
        constant = getattr(details.constant, metric, None) if details and is_global else None
        panels.append(learning.curves(metric, {"The model": run.curve(metric)}, constant=constant))
    # Cox's loss grows with the number at risk, who in training are only a batch.
    apart = losses.pop("training", None) if run.task == "survival" else None
    panels.append(learning.curves("loss", losses, loss))
    if apart:
        panels.append(learning.curves("loss", {"training": apart}, loss))
    return [Chart(caption, panels), run_tables.by_round(rounds, metric)]


def _sections(run: OpenedRun, result: RunResult, metric: str) -> list[PageSection]:
    rounds, meters = run.rounds, pd.read_csv(run.folder / "meters.csv")
    meters["tier"] = meters.node.map({name: role_of(name) for name in meters.node.unique()})
    events = read_events(run.folder / "events.jsonl")
    alarms, stale = result.alarms, result.staleness
    sections: dict[str, Blocks] = {
        "Privacy": _privacy(result, run.curve("epsilon")),
        "Survival" if result.form.task == "survival" else "Errors": _errors(run, result),
        "Early warnings": [outcomes.alarm_chart(run.folder, alarms.unit) if alarms else None],
        "Each site" if result.sites else "Each edge": _parts(result, metric),
        "Class mix": _class_mix(result, run.settings["data"] == OWN_DATA),
        "Synthetic rows": _synthetic(run.folder, events),
        "Time, bytes and energy": [system.costs(meters), *run_tables.costs(meters)],
        "Topology and traffic": [system.network(result.network, meters)],
        "Timeline": [*system.timeline(meters, rounds, events), run_tables.faults(events)],
        "Staleness": [methods.staleness(rounds, stale.counts) if stale else None],
        "Elections": [methods.elections(rounds.aggregator) if result.elections else None],
        "Particle swarms": [methods.pso([event for event in events if event["event"] == "pso"])],
    }
    return [PageSection(*pair) for pair in sections.items()]


def _privacy(result: RunResult, epsilons: list[float]) -> Blocks:
    if not result.privacy:
        return []
    caption = "The most that any edge had spent after each round, with the surveys before round 1."
    spent = learning.curves("loss", {"": epsilons}, "ε spent")  # like a loss, it starts from 0
    return [Chart(caption, [spent]), privacy_table(result)]


def _errors(run: OpenedRun, result: RunResult) -> Blocks:
    details, is_own = result.test_details, run.settings["data"] == OWN_DATA
    blocks: Blocks = [scores_table(result) if details.rows else None]
    if details.confusion:
        names = list(result.data.classes)
        remarks = ["All classes count, each against the rest."] * (len(names) > 2)
        if is_own:
            remarks.append(
                f"The curves are rough, as a site sends its scores in groups of {SMALLEST_COUNT} "
                "rows or more."
            )
        matrix = classes.confusion(details.confusion, names, "Test rows by class")
        guessing = details.constant.auprc if details.constant else None
        charts = classes.error_charts({"The model": details}, guessing, matrix, " ".join(remarks))
        return [*blocks, *charts, run_tables.calibration(details)]
    if is_own and result.form.task != "classification":
        blocks.append(
            "A chart would need each test row's outcome, and those stay at the sites. Each site "
            "gets one from fedrig report, on the folder that its fedrig node --out wrote."
        )
    return [*blocks, *outcomes.outcome_blocks(run.folder, result.form.task, result.target)]


def _parts(result: RunResult, metric: str) -> Blocks:
    parts, noun = (result.sites, "site") if result.sites else (result.edges, "edge")
    blocks: Blocks = [edges.scores(parts, metric), run_tables.by_part(result, parts, noun, metric)]
    has_names = any(edge.label for edge in result.edges.values())
    if result.sites and (has_names or len(result.edges) > len(result.sites)):
        blocks.append(run_tables.by_part(result, result.edges, "edge", metric))
    return [*blocks, personalisation_table(result)]


def _class_mix(result: RunResult, is_own: bool) -> Blocks:
    """Of the training rows if the edges told their counts, and otherwise of the test rows."""
    names = list(result.data.classes) if result.form.task == "classification" else []
    shares = {name: edge.class_shares for name, edge in result.edges.items() if edge.class_shares}
    caption = "The classes of each edge's training rows."
    if result.privacy:
        caption = "The classes of each edge's training patients, from counts with noise added."
    if not shares:
        caption = "The classes of each edge's test rows."
        caption += " Those of its training rows are private." if result.privacy else ""
        for name, edge in result.edges.items():
            if (scored := edge.global_model or edge.personalised) and scored.confusion:
                shares[name] = (np.sum(scored.confusion, axis=1) / scored.rows).tolist()
    if not names or not shares:
        return []
    caption += " The more the edges differ, the harder it is for one model to suit them all."
    if is_own and not result.privacy:
        caption += (
            f" A class of which a site has fewer than {SMALLEST_COUNT} rows is shown as none."
        )
    if left_out := len(result.edges) - len(shares):
        caption += f" There are no counts from {count_of(left_out, 'edge')}."
    sites = {name: result.edges[name].site for name in shares}
    is_named_by_site = len(set(sites.values()) - {None}) == len(sites)
    shares = {(is_named_by_site and sites[name]) or name: own for name, own in shares.items()}
    return [edges.class_mix(shares, names, caption), run_tables.class_shares(shares, names)]


def _synthetic(folder: Path, events: list[LogEntry]) -> Blocks:
    made = {e["node"]: e["rows"] for e in events if e["event"] == RowsAugmented.logged_as}
    total = sum(rows for node, rows in made.items() if role_of(node) == "edge")
    words = f"The edges got {count_of(total, 'made row')} to train on." if total else None
    if not (folder / "synthetic.json").is_file():
        return [words and f"{words} They stayed there, so their likeness is not known here."]
    found = read_json(folder / "synthetic.json")
    return [words, *run_tables.likeness(found), methods.histograms(found["histograms"])]
