"""The report on a study."""

from collections.abc import Mapping
from pathlib import Path

from fedrig.coordinator.analysis.metric_kinds import merit
from fedrig.coordinator.analysis.study import judged_by
from fedrig.coordinator.analysis.study_result import (
    MARKER_FILE,
    STUDY_FILE,
    StudyResult,
    VariantResult,
)
from fedrig.coordinator.report import study_tables
from fedrig.coordinator.report.charts import classes, learning
from fedrig.coordinator.report.charts.privacy import by_epsilon
from fedrig.coordinator.report.charts.style import Chart
from fedrig.coordinator.report.findings import METRIC_NAMES, in_sentence
from fedrig.coordinator.report.format import (
    count_of,
    data_name,
    listing,
    number,
    p_value,
    with_interval,
)
from fedrig.coordinator.report.html import Block, Notice, Page, PageSection
from fedrig.coordinator.report.pages import opening
from fedrig.coordinator.report.pages.opened_run import SETTINGS_FILE, OpenedRun
from fedrig.coordinator.report.pages.ranking import (
    LEVEL,
    ONE_RUN,
    by_intervals,
    by_paired_tests,
    ranking,
)
from fedrig.coordinator.results.result import RESULT_FILE
from fedrig.errors import BadInput

MOST_DRAWN, MOST_FAILURES, MOST_FIGURES = 12, 30, 6
_AGAIN = (
    "To finish it, give the same fedrig compare command again. That keeps the finished runs, and "
    "makes the others anew."
)


def is_study(folder: Path) -> bool:
    """Whether a folder is a study's, even one that was stopped before it was summed up."""
    return (folder / STUDY_FILE).is_file() or (folder / MARKER_FILE).is_file()


def study_page(folder: Path, chosen_metric: str | None = None) -> Page:
    """The page for a study, whether or not all its runs finished."""
    if not (folder / STUDY_FILE).is_file():
        return _stopped_study_page(folder)
    study = StudyResult.read(folder / STUDY_FILE)
    if chosen_metric and (study.metric, study.target_metric) != (chosen_metric, chosen_metric):
        study = judged_by(study, folder, chosen_metric)
    data = data_name(", ".join(study.data_names), study.simulated_data) or folder.name
    title = f"{data}: {count_of(len(study.variants), 'variant')} compared"
    lacking, failures = study_tables.lacking_runs(study), _failures(study, folder)
    title, notices = (
        (f"Unfinished. {title}", [_notice(study), *failures[:1]]) if failures else (title, [])
    )
    failed = PageSection("Runs that did not finish", failures if len(failures) > 1 else [])
    scored = {name: each for name, each in study.variants.items() if each.loss.mean is not None}
    if not scored:
        return Page(title, ["No run finished with a score."], [], [failed], notices)
    metric = study.metric
    if chosen_metric and metric not in study.tests:
        raise BadInput(f"{folder} has no figure for {metric}. Choose another --metric.")
    first_runs = {c.variant: c.folder for c in reversed(study.cells) if c.folder and not c.error}
    labels = {name: f"{name} (unfinished)" if name in lacking else name for name in scored}
    runs = {
        labels[name]: OpenedRun.read(folder / first_runs[name])
        for name in list(scored)[:MOST_DRAWN]
    }
    complete = {name: each for name, each in scored.items() if name not in lacking}
    means = {
        n: mean for n, each in complete.items() if (mean := each.estimate(metric).mean) is not None
    }
    figures = [
        (number(means[name]), f"{METRIC_NAMES[metric]}: {name}")
        for name in sorted(means, key=lambda name: -merit(metric, means[name]))
    ]
    variants = {labels[name]: each for name, each in scored.items()}
    sections = _sections(
        study, variants, runs, [labels[name] for name in lacking if name in scored]
    )
    answer = [_what_was_learnt(study, runs), _verdict(study, complete)]
    return Page(title, answer, figures[:MOST_FIGURES], [*sections, failed], notices, _notes(study))


def _stopped_study_page(folder: Path) -> Page:
    runs = [
        OpenedRun.read(file.parent) for file in sorted(folder.glob(f"runs/*/*/{SETTINGS_FILE}"))
    ]
    text = (
        "This study did not finish, or is still going, so its variants are not compared yet. It "
        f"has finished {count_of(sum(run.is_finished for run in runs), 'run')}. {_AGAIN}"
    )
    found = (run.notice(f"The run {run.folder.relative_to(folder)}", in_study=True) for run in runs)
    return Page(
        f"Unfinished. {folder.name}",
        [],
        [],
        [],
        [Notice(text), *filter(None, found)][:MOST_FAILURES],
    )


def _notice(study: StudyResult) -> Notice:
    lacking = [f'"{name}" ({lack})' for name, lack in study_tables.lacking_runs(study).items()]
    return Notice(
        f"This study did not finish. These lack runs, and are not ranked: {listing(lacking, 6)}. "
        + _AGAIN
    )


def _failures(study: StudyResult, folder: Path) -> list[Notice]:
    """For each run that did not finish, why, and any command that resumes it."""
    notices = []
    for cell in [cell for cell in study.cells if cell.error][:MOST_FAILURES]:
        name = f'The run of "{cell.variant}" with {cell.repeat}'
        if cell.folder and (folder / cell.folder / RESULT_FILE).is_file():
            since = Notice(f"{name} has been finished since, but is not yet in these figures.")
            notices.append(
                OpenedRun.read(folder / cell.folder).notice(name, in_study=True) or since
            )
        else:
            notices.append(Notice(f"{name} could not start: {cell.error}"))
    return notices


def _what_was_learnt(study: StudyResult, runs: Mapping[str, OpenedRun]) -> str:
    subjects = {opening.subject(run.result, run.settings) for run in runs.values() if run.result}
    repeats, names = {cell.repeat for cell in study.cells}, [f'"{name}"' for name in study.variants]
    learnt = f"Models learnt to {subjects.pop()}. " if len(subjects) == 1 else ""
    times = "once"
    if len(repeats) > 1:
        times = f"{len(repeats):,} times, with another {min(repeats).partition('-')[0]} each time"
    return (
        f"{learnt}The study has {count_of(len(names), 'variant')} of the experiment: "
        f"{listing(names, 6)}. Each was run {times}, and scored on test rows kept out of training."
    )


def _verdict(study: StudyResult, complete: Mapping[str, VariantResult]) -> str:
    scores = {name: each.estimate(study.metric) for name, each in complete.items()}
    if len({cell.repeat for cell in study.cells}) > 1:
        why = "the paired tests cannot rule out chance"
        found = ranking(study.metric, scores, by_paired_tests(study), why)
    elif any(test.unlike_rows for test in study.tests[study.metric]):
        found = ranking(
            study.metric, scores, lambda _, rivals: [False] * len(rivals), "the test rows differ"
        )
    else:
        found = ranking(study.metric, scores, by_intervals(scores), ONE_RUN)
    alone = (
        f'The mean {in_sentence(study.metric)} of "{name}" is '
        f"{with_interval(each.mean, each.interval)}."
        for name, each in scores.items()
        if each.mean is not None
    )
    return found or next(alone, "No variant has a score from all its runs, so none is ranked.")


def _notes(study: StudyResult) -> list[str]:
    lacking = study_tables.lacking_runs(study).keys()
    tests = [t for t in study.tests[study.metric] if not lacking & {t.variant, t.against}]
    clear = [
        f'"{test.variant}" against "{test.against}" '
        f"({test.difference:+.3f}, p {p_value(test.p_holm)})"
        for test in tests
        if test.p_holm is not None and test.p_holm < LEVEL
    ]
    notes = []
    if clear:
        notes.append(
            "After Holm's correction, these differences are too large for chance: "
            f"{listing(clear, 8)}."
        )
    elif any(test.p_holm is not None for test in tests):
        notes.append(
            f"Every difference in {in_sentence(study.metric)} could be chance, by the paired tests "
            "with Holm's correction."
        )
    return [*notes, *study_tables.caveats(study)] + [
        f'"{test.variant}" differs from "{test.against}" by {test.difference:+.3f} in every run, '
        "which a t-test cannot judge."
        for test in tests
        if test.n > 1 and test.p is None
    ]


def _sections(
    study: StudyResult,
    variants: Mapping[str, VariantResult],
    runs: Mapping[str, OpenedRun],
    unfinished: list[str],
) -> list[PageSection]:
    """`runs` has the first finished run of each variant that gets a curve."""
    metric, drawn = study.metric, {name: variants[name] for name in runs}
    some = ""
    if len(drawn) < len(variants):
        some = f" These are the first {len(drawn)} of {len(variants):,} variants."
    shown = study_tables.shown_metrics(study)
    keys = [metric, next(key for key in ("auc", *shown) if key in shown and key != metric)]
    *scores, costs, costs_to_target = study_tables.tables(study)
    curves = [
        learning.curves(
            metric, {n: each.curve for n, each in drawn.items()}, unfinished=unfinished
        ),
        learning.over_time(metric, drawn, unfinished),
    ]
    caption = f"Means over the runs. Rounds of different variants may differ in length.{some}"
    private = {name: each for name, each in variants.items() if name not in unfinished}
    spent = learning.intervals(variants, ["modelled_seconds", "bytes", "joules"], unfinished)
    return [
        PageSection("Scores", [learning.intervals(variants, keys, unfinished), *scores]),
        PageSection("Privacy", [by_epsilon(private, metric)]),
        PageSection("Learning", [Chart(caption, list(filter(None, curves)))]),
        PageSection("Errors", _errors(drawn, runs, some)),
        PageSection("Time, bytes and energy", [spent, costs, costs_to_target]),
    ]


def _errors(
    drawn: Mapping[str, VariantResult], runs: Mapping[str, OpenedRun], some: str
) -> list[Block]:
    is_small = all(
        len(each.classes) == 2 and max(map(len, each.classes)) < 8 for each in drawn.values()
    )
    matrices = [
        classes.confusion(each.confusion, each.classes, name, is_small)
        for name, each in drawn.items()
        if each.confusion
    ]
    if not matrices:
        return []
    details = {name: run.result.test_details for name, run in runs.items() if run.result}
    return [
        Chart(f"Test rows, summed over the runs.{some}", matrices, is_small),
        *classes.error_charts(details, None, None, f"Each is of a variant's first run.{some}"),
    ]
