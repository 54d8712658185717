"""The report on one site's folder."""

from pathlib import Path

from fedrig.coordinator.analysis.metric_kinds import check_metric
from fedrig.coordinator.report.charts import classes, learning, outcomes
from fedrig.coordinator.report.charts.style import Chart
from fedrig.coordinator.report.findings import METRIC_NAMES, site_findings, site_table
from fedrig.coordinator.report.format import count_of, number
from fedrig.coordinator.report.html import Block, Page, PageSection
from fedrig.coordinator.report.pages import opening, run_tables
from fedrig.coordinator.results.result import headline_for
from fedrig.coordinator.results.site import SITE_FILE, SiteResult


def site_page(folder: Path, chosen_metric: str | None = None) -> Page:
    """The page for the folder that `fedrig node --out` wrote."""
    result = SiteResult.read(folder / SITE_FILE)
    check_metric(chosen_metric, task := result.form.task)
    metric, noun = chosen_metric or headline_for(task), result.form.noun
    title = f"{result.data_name}: {result.name}'s own results"
    learnt = (
        f"A model learnt to {opening.aim(result.form, result.target, result.classes)}. This site "
        f"took part with {count_of(result.train_rows, f'training {noun}')}."
    )
    if not (scores := result.models.get("global")):
        return Page(title, [learnt, *site_findings(result)], [], [])
    constant = getattr(result.constant, metric, None)
    lead = (
        f"After {count_of(max(result.rounds), 'round')}, its {{metric}} on this site's "
        f"{count_of(scores.test.rows, f'test {noun}')}, kept out of training,"
    )
    score = opening.how_well(
        lead, metric, getattr(scores.test, metric), scores.intervals.get(metric), constant
    )
    by_round = [result.rounds.get(at) for at in range(1, max(result.rounds) + 1)]
    curves = [
        learning.curves(
            key,
            {"The global model": [getattr(each, key, None) for each in by_round]},
            constant=getattr(result.constant, key, None),
        )
        for key in dict.fromkeys((metric, "loss"))
    ]
    errors: list[Block | None] = [
        site_table(result),
        *outcomes.outcome_blocks(folder, task, result.target),
    ]
    if result.classes:
        errors += classes.error_charts(
            {name.capitalize(): each for name, each in result.models.items()},
            result.constant.auprc if result.constant else None,
            classes.confusion(scores.test.confusion, result.classes, "The global model's answers"),
        )
        errors.append(run_tables.calibration(scores))
    figures = [
        (number(getattr(scores.test, key)), METRIC_NAMES[key])
        for key in dict.fromkeys((metric, "accuracy", "balanced_accuracy", "auc", "r2", "rmse"))
        if getattr(scores.test, key) is not None
    ]
    alarms = outcomes.alarm_chart(folder, result.alarms.unit) if result.alarms else None
    sections = [
        PageSection("Learning", [Chart("On this site's test rows, after each round.", curves)]),
        PageSection("Survival" if task == "survival" else "Errors", errors),
        PageSection("Early warnings", [alarms]),
    ]
    return Page(title, [learnt, score, *site_findings(result)], figures, sections)
