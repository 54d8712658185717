"""Which parts a run's or a study's page has, and what it says first."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fedrig.coordinator import latency_sheets, study_sheets
from fedrig.coordinator.records import read_events, read_json
from fedrig.coordinator.report import learning_charts as learning
from fedrig.coordinator.report import system_charts as system
from fedrig.coordinator.report.page import Page, Section
from fedrig.coordinator.sheets import Sheet
from fedrig.coordinator.wording import (
    count_of,
    data_name,
    number,
    p_value,
    quantity,
    seconds,
    with_interval,
)
from fedrig.protocols.errors import BadInput
from fedrig.protocols.rounds import in_order

MOST_EVENTS, MOST_DRAWN = 30, 12
LEVEL = 0.05


def page_of(folders: Sequence[Path]) -> Page:
    pages = [study_page(f) if (f / "study.json").is_file() else run_page(f) for f in folders]
    if len(pages) == 1:
        return pages[0]
    names = [f.name if [g.name for g in folders].count(f.name) == 1 else str(f) for f in folders]
    runs = {n: f for n, f in zip(names, folders, strict=True) if (f / "rounds.csv").is_file()}
    rows = [
        [name, page.title, *(value for value, _ in page.figures)]
        for name, page in zip(names, pages, strict=True)
        if name in runs
    ]
    overview = Sheet(
        "One run each. To tell a difference from chance, use fedrig compare.",
        ["Run", "What", *_HEADLINES],
        rows,
        2,
    )
    curves = {
        name: pd.read_csv(folder / "rounds.csv").accuracy.tolist() for name, folder in runs.items()
    }
    sections = (
        [
            Section(
                "Side by side",
                [overview, learning.curves({"Test accuracy": curves}, "After each round.")],
            )
        ]
        if runs
        else []
    )
    for name, page in zip(names, pages, strict=True):
        sections.append(Section(f"{name}: {page.title}", page.answer))
        sections += [
            Section(f"{name}: {section.title}", section.blocks) for section in page.sections
        ]
    return Page(
        ", ".join(names),
        [f"{n}: {page.answer[0]}" for n, page in zip(names, pages, strict=True)],
        [],
        sections,
    )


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
        Section(
            "Learning",
            [
                learning.curves(
                    curves, f"The {details['model']} model on held-out rows, after each round."
                )
            ],
        ),
        Section("Topology and traffic", [system.network(result["network"], meters)]),
        Section("Each site" if result["sites"] else "Each edge", [learning.sites(parts)]),
        Section(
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
        Section("Timeline", [*system.timeline(meters, rounds, events), _troubles(events)]),
        Section("Time, bytes and energy", [system.costs(meters)]),
    ]
    if result["elections"]:
        sections.append(Section("Elections", [system.elections(rounds.aggregator)]))
    sections.append(
        Section("Particle swarms", [learning.pso([e for e in events if e["event"] == "pso"])])
    )
    if (folder / "synthetic.json").is_file():
        sections.append(
            Section(
                "Synthetic rows",
                [learning.histograms(read_json(folder / "synthetic.json")["histograms"])],
            )
        )
    answer = _answer(result)
    if measured := sorted(
        folder.glob("latency*.json"), key=lambda path: (len(path.name), path.name)
    ):
        sections.append(latency_section(found := read_json(measured[-1])))
        answer.append(latency_sheets.verdict(found))
    flat = pd.json_normalize(settings).iloc[0].items()
    shown = [[str(key), Path(value).name if key == "data" else str(value)] for key, value in flat]
    lines_of_three = [
        [cell for pair in shown[at : at + 3] for cell in pair] for at in range(0, len(shown), 3)
    ]
    sections.append(
        Section("Settings", [Sheet("As resolved.", ["Key", "Value"] * 3, lines_of_three, 6)])
    )
    what = f"{Path(settings['strategy']).name} in a {Path(settings['topology']).name} topology"
    data = data_name(result["data_name"], result["simulated_data"])
    title = f"{data}: {what} of {count_of(settings['edges'], 'edge')}"
    return Page(title, answer, list(zip(figures, _HEADLINES, strict=True)), sections)


def latency_section(found: dict[str, Any]) -> Section:
    words = [latency_sheets.verdict(found), latency_sheets.conditions(found)]
    return Section(
        "Response time", [*words, system.response_times(found), *latency_sheets.sheets(found)]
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


def _troubles(events: Sequence[dict[str, Any]]) -> Sheet | None:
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
        Sheet(caption, ["Round", "Event", "Node", "Detail"], rows[:MOST_EVENTS], 4)
        if rows
        else None
    )


def study_page(folder: Path) -> Page:
    study = read_json(folder / "study.json")
    variants = {
        name: v for name, v in study["variants"].items() if v["accuracy"]["mean"] is not None
    }
    failed = [
        f"{cell['variant']}, {cell['repeat']}: {cell['error']}"
        for cell in study["cells"]
        if cell["error"]
    ]
    data = data_name(", ".join(study["data_names"]), study["simulated_data"])
    title = f"{data}: {count_of(len(study['variants']), 'variant')} compared"
    if not variants:
        return Page(title, ["No run finished.", *failed[:MOST_EVENTS]], [], [])
    best = max(variants, key=lambda name: variants[name]["accuracy"]["mean"])
    accuracy = variants[best]["accuracy"]
    answer = [
        f'The highest mean accuracy is that of "{best}": '
        f"{with_interval(accuracy['mean'], accuracy['interval'])}."
    ]
    tests = [test for test in study["tests"]["accuracy"] if test["p_holm"] is not None]
    clear = [
        f'"{t["variant"]}" against "{t["against"]}" ({t["difference"]:+.3f}, p '
        f"{p_value(t['p_holm'])})"
        for t in tests
        if t["p_holm"] < LEVEL
    ]
    if tests:
        answer.append(
            f"After Holm's correction, these differences stand: {'; '.join(clear[:8])}."
            if clear
            else "After Holm's correction, no tested difference in accuracy stands."
        )
    for test in study["tests"]["accuracy"]:
        if test["n"] > 1 and test["p"] is None:
            answer.append(
                f'"{test["variant"]}" differs from "{test["against"]}" by '
                f"{test['difference']:+.3f} in every run, which a t-test cannot judge."
            )
    drawn = dict(list(variants.items())[:MOST_DRAWN])
    firsts = {
        c["variant"]: c["folder"]
        for c in reversed(study["cells"])
        if c["variant"] in drawn and not c["error"]
    }
    rocs = {
        name: read_json(folder / firsts[name] / "result.json")["test_details"]["roc"]
        for name in drawn
    }
    means = "Means, with 95% intervals."
    costs = {
        "modelled_seconds": "Modelled time (s)",
        "bytes": "Measured bytes",
        "joules": "Modelled energy (J)",
    }
    sheets = study_sheets.sheets(study)
    sections = [
        Section(
            "Scores",
            [
                learning.intervals(
                    variants, {"accuracy": "Accuracy", "f1": "F1", "auc": "AUC"}, means
                ),
                *sheets[:-2],
            ],
        ),
        Section(
            "Learning",
            [
                learning.curves(
                    {"Test accuracy": {n: v["curve"] for n, v in drawn.items()}},
                    "Means over the runs.",
                )
            ],
        ),
        Section(
            "Errors",
            [
                learning.confusions(
                    {n: v["confusion"] for n, v in drawn.items()},
                    variants[best]["classes"],
                    "Test rows, summed over the runs.",
                ),
                learning.roc(rocs, "ROC curves of each variant's first run."),
            ],
        ),
        Section(
            "Time, bytes and energy", [learning.intervals(variants, costs, means), *sheets[-2:]]
        ),
        Section("Runs that failed", failed[:MOST_EVENTS]),
    ]
    figures = [
        (number(v["accuracy"]["mean"]), f"Accuracy: {name}")
        for name, v in list(variants.items())[:6]
    ]
    return Page(title, answer, figures, sections)
