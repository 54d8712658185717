"""The report on whatever folders were named. On several, an overview comes first."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedrig.coordinator.analysis.study_result import Estimate
from fedrig.coordinator.report.charts import learning
from fedrig.coordinator.report.charts.style import Chart
from fedrig.coordinator.report.findings import in_sentence
from fedrig.coordinator.report.format import count_of, listing, with_interval
from fedrig.coordinator.report.html import Block, Notice, Page, PageSection
from fedrig.coordinator.report.pages import opening
from fedrig.coordinator.report.pages.opened_run import OpenedRun
from fedrig.coordinator.report.pages.ranking import ONE_RUN, by_intervals, ranking
from fedrig.coordinator.report.pages.run import headline_figures, run_page
from fedrig.coordinator.report.pages.site import site_page
from fedrig.coordinator.report.pages.study import is_study, study_page
from fedrig.coordinator.report.tables import TextTable
from fedrig.coordinator.results.result import RunResult
from fedrig.coordinator.results.site import SITE_FILE


def page_of(folders: Sequence[Path], metric: str | None = None) -> Page:
    """The page for these folders of runs, studies or sites, by the metric that the user chose."""
    folders = list(dict.fromkeys(folders))
    makers = [
        site_page if (f / SITE_FILE).is_file() else study_page if is_study(f) else run_page
        for f in folders
    ]
    if len(folders) == 1:
        return makers[0](folders[0], metric)
    names = [f.name if [g.name for g in folders].count(f.name) == 1 else str(f) for f in folders]
    pages, notices, others, sections = dict[str, Page](), list[Notice](), list[str](), []
    by_task: dict[str, dict[str, OpenedRun]] = defaultdict(dict)
    for name, folder, make in zip(names, folders, makers, strict=True):
        page = pages[name] = make(folder, metric)
        if make is run_page:
            run = OpenedRun.read(folder)
            by_task[run.task][name] = run
            notices += filter(None, [run.notice(f'The run "{name}"')])
        else:
            notices += [Notice(f"{name}: {each.text}", each.command) for each in page.notices]
            others += [f"{name}: {' '.join(page.answer)}"] if page.answer else []
        sections.append(
            PageSection(f"{name}: {page.title}", [*page.notices, *page.answer, *page.notes])
        )
        sections += [PageSection(f"{name}: {each.title}", each.blocks) for each in page.sections]
    answer, blocks = list[str](), list[Block]()
    for runs in by_task.values():
        shared = max(run.metric(metric) for run in runs.values())  # balanced, if any class is rare
        answer += _answer(runs, shared)
        blocks += _side_by_side(runs, shared, pages)
    title = listing([f"{n} (unfinished)" if page.notices else n for n, page in pages.items()], 6)
    return Page(
        title, [*answer, *others], [], [PageSection("Side by side", blocks), *sections], notices
    )


def _finished(runs: Mapping[str, OpenedRun]) -> dict[str, RunResult]:
    return {name: run.result for name, run in runs.items() if run.result and run.is_finished}


def _score(result: RunResult, metric: str) -> Estimate:
    interval = (result.test_details.intervals or {}).get(metric)
    return Estimate(mean=getattr(result.test, metric), interval=interval, n=1)


def _answer(runs: Mapping[str, OpenedRun], metric: str) -> list[str]:
    """What the finished runs learnt, and which did best of those that had the same test rows."""
    by_subject: dict[str, list[str]] = defaultdict(list)
    by_rows: dict[object, dict[str, Estimate]] = defaultdict(dict)
    for name, result in (finished := _finished(runs)).items():
        settings, details = runs[name].settings, result.test_details
        by_subject[opening.subject(result, settings)].append(f'"{name}"')
        # Where no hash of the rows was kept, the seed and the fold chose them.
        rows = details.rows_sha256 or (settings.get("seed"), settings.get("fold"))
        target = result.target, *result.data.classes
        by_rows[result.data_sha256, rows, details.rows, target][name] = _score(result, metric)
    words = [
        f"In {listing(names, 6)}, a model learnt to {what}." for what, names in by_subject.items()
    ]
    for scores in by_rows.values():
        name, first = next(iter(scores.items()))
        words.append(
            ranking(metric, scores, by_intervals(scores), ONE_RUN)
            or f'The test {in_sentence(metric)} of "{name}" is '
            f"{with_interval(first.mean, first.interval)}."
        )
    if len(by_rows) > 1:
        words.append(
            "Runs that were scored on different test rows are not ranked against each other."
        )
    if useless := [f'"{n}"' for n, r in finished.items() if r.test_details.beats_constant is False]:
        words.append(f"No better than a constant answer: {listing(useless, 6)}.")
    return words


def _side_by_side(
    runs: Mapping[str, OpenedRun], metric: str, pages: Mapping[str, Page]
) -> list[Block]:
    """A table of the finished runs, and the curves of all. An unfinished run gets no figure in the
    table, where its lower costs or a lucky round would make it look the best."""
    blocks: list[Block] = []
    if finished := _finished(runs):
        figures = {name: headline_figures(result, metric) for name, result in finished.items()}
        labels = [label for _, label in next(iter(figures.values()))]
        rows = []
        for name, result in finished.items():
            score, values = _score(result, metric), [value for value, _ in figures[name]]
            rows.append(
                [name, pages[name].title, with_interval(score.mean, score.interval), *values[1:]]
            )
        rows += [
            [name, f"Unfinished after {count_of(len(run.rounds), 'round')}", *[""] * len(labels)]
            for name, run in runs.items()
            if name not in finished
        ]
        caption = "One run each. To tell a small difference from chance, use fedrig compare."
        blocks.append(TextTable(caption, ["Run", "What", *labels], rows, 2))
    curves = {
        name if name in finished else f"{name} (unfinished)": run.curve(metric)
        for name, run in runs.items()
    }
    if any(curves.values()):
        panel = learning.curves(metric, curves, unfinished=curves.keys() - finished.keys())
        blocks.append(Chart("After each round.", [panel]))
    return blocks
