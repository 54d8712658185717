"""The report on a study."""

from pathlib import Path

from fedrig.coordinator.report import study_tables
from fedrig.coordinator.report.charts import learning
from fedrig.coordinator.report.format import count_of, data_name, number, p_value, with_interval
from fedrig.coordinator.report.html import Page, PageSection
from fedrig.coordinator.results.files import read_json

MOST_EVENTS, MOST_DRAWN = 30, 12
LEVEL = 0.05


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
    sheets = study_tables.sheets(study)
    sections = [
        PageSection(
            "Scores",
            [
                learning.intervals(
                    variants, {"accuracy": "Accuracy", "f1": "F1", "auc": "AUC"}, means
                ),
                *sheets[:-2],
            ],
        ),
        PageSection(
            "Learning",
            [
                learning.curves(
                    {"Test accuracy": {n: v["curve"] for n, v in drawn.items()}},
                    "Means over the runs.",
                )
            ],
        ),
        PageSection(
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
        PageSection(
            "Time, bytes and energy", [learning.intervals(variants, costs, means), *sheets[-2:]]
        ),
        PageSection("Runs that failed", failed[:MOST_EVENTS]),
    ]
    figures = [
        (number(v["accuracy"]["mean"]), f"Accuracy: {name}")
        for name, v in list(variants.items())[:6]
    ]
    return Page(title, answer, figures, sections)
