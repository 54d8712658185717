"""The report on a study."""

from pathlib import Path

from fedrig.coordinator.analysis.study_result import STUDY_FILE, StudyResult
from fedrig.coordinator.report import study_tables
from fedrig.coordinator.report.charts import learning
from fedrig.coordinator.report.charts.privacy import by_epsilon
from fedrig.coordinator.report.findings import METRIC_NAMES, in_sentence
from fedrig.coordinator.report.format import count_of, data_name, number, p_value, with_interval
from fedrig.coordinator.report.html import Page, PageSection
from fedrig.coordinator.results.result import RESULT_FILE, RunResult

MOST_DRAWN, MOST_FAILURES = 12, 30
LEVEL = 0.05
_COSTS = {
    "modelled_seconds": "Modelled time (s)",
    "bytes": "Measured bytes",
    "joules": "Modelled energy (J)",
}


def study_page(folder: Path) -> Page:
    """The page for a study, whether or not all its runs finished."""
    study = StudyResult.read(folder / STUDY_FILE)
    variants = {name: each for name, each in study.variants.items() if each.loss.mean is not None}
    failed = [f"{cell.variant}, {cell.repeat}: {cell.error}" for cell in study.cells if cell.error][
        :MOST_FAILURES
    ]
    data = data_name(", ".join(study.data_names), study.simulated_data)
    title = f"{data}: {count_of(len(study.variants), 'variant')} compared"
    if not variants:
        return Page(title, ["No run finished.", *failed], [], [])
    metric, label = study.metric, METRIC_NAMES[study.metric]
    best = max(variants, key=lambda name: variants[name].estimate(metric).mean or 0)
    drawn = dict(list(variants.items())[:MOST_DRAWN])
    first_runs = {
        cell.variant: folder / cell.folder
        for cell in reversed(study.cells)
        if cell.folder and not cell.error
    }
    rocs = {
        name: RunResult.read(first_runs[name] / RESULT_FILE).test_details.roc or []
        for name in drawn
    }
    confusions = {name: variant.confusion for name, variant in drawn.items()}
    has_classes = all(confusions.values())
    shown = (metric, "f1", "auc") if has_classes else study_tables.shown_metrics(study)
    curves = {
        f"Test {in_sentence(metric)}": {name: variant.curve for name, variant in drawn.items()}
    }
    *scores, costs, costs_to_target = study_tables.tables(study)
    means = "Means, with 95% intervals."
    sections = [
        PageSection(
            "Scores",
            [
                learning.intervals(variants, {key: METRIC_NAMES[key] for key in shown}, means),
                *scores,
            ],
        ),
        PageSection("Privacy", [by_epsilon(variants, metric)]),
        PageSection(
            "Learning",
            [learning.curves(curves, "Means over the runs."), learning.over_time(drawn, *curves)],
        ),
        PageSection(
            "Errors",
            [
                learning.confusions(
                    confusions, variants[best].classes, "Test rows, summed over the runs."
                ),
                learning.roc(rocs, "ROC curves of each variant's first run."),
            ]
            if has_classes
            else [],
        ),
        PageSection(
            "Time, bytes and energy",
            [learning.intervals(variants, _COSTS, means), costs, costs_to_target],
        ),
        PageSection("Runs that failed", failed),
    ]
    figures = [
        (number(each.estimate(metric).mean), f"{label}: {name}") for name, each in variants.items()
    ]
    return Page(title, _answer(study, best), figures[:6], sections)


def _answer(study: StudyResult, best: str) -> list[str]:
    accuracy, tests = study.variants[best].estimate(study.metric), study.tests[study.metric]
    name = in_sentence(study.metric)
    answer = [
        f'The highest mean {name} is that of "{best}": '
        f"{with_interval(accuracy.mean, accuracy.interval)}."
    ]
    clear = [
        f'"{test.variant}" against "{test.against}" '
        f"({test.difference:+.3f}, p {p_value(test.p_holm)})"
        for test in tests
        if test.p_holm is not None and test.p_holm < LEVEL
    ]
    if clear:
        answer.append(f"After Holm's correction, these differences stand: {'; '.join(clear[:8])}.")
    elif any(test.p_holm is not None for test in tests):
        answer.append(f"After Holm's correction, no tested difference in {name} stands.")
    answer += study_tables.caveats(study)
    return answer + [
        f'"{test.variant}" differs from "{test.against}" by {test.difference:+.3f} in every run, '
        "which a t-test cannot judge."
        for test in tests
        if test.n > 1 and test.p is None
    ]
