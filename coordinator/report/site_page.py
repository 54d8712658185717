"""The report on one site's folder."""

from pathlib import Path

from fedrig.coordinator.report.charts import learning
from fedrig.coordinator.report.findings import METRIC_NAMES, site_findings, site_table
from fedrig.coordinator.report.format import count_of, number, with_interval
from fedrig.coordinator.report.html import Page, PageSection
from fedrig.coordinator.results.site import SITE_FILE, SiteResult


def site_page(folder: Path) -> Page:
    """The page for the folder that `fedrig node --out` wrote."""
    result = SiteResult.read(folder / SITE_FILE)
    title = f"{result.data_name}: {result.name}'s own results"
    if not (scores := result.models.get("global")):
        return Page(title, site_findings(result), [], [])
    accuracy = with_interval(scores.test.accuracy, scores.intervals.get("accuracy"))
    answer = (
        f"After {count_of(max(result.rounds), 'round')}, the global model's accuracy on this "
        f"site's {count_of(scores.test.rows, 'held-out row')} is {accuracy}, with its 95% interval "
        f"in brackets. The site trained on {count_of(result.train_rows, 'row')}."
    )
    by_round = [result.rounds.get(at) for at in range(1, max(result.rounds) + 1)]
    curves = {
        f"Test {METRIC_NAMES[key].lower()}": {"": [getattr(each, key, None) for each in by_round]}
        for key in ("accuracy", "loss")
    }
    errors = learning.roc(
        {name: each.roc for name, each in result.models.items()},
        "The global model's test rows by class, and the ROC curves.",
        (scores.test.confusion, result.classes),
    )
    figures = [
        (number(getattr(scores.test, key)), METRIC_NAMES[key])
        for key in ("accuracy", "balanced_accuracy", "auc")
    ]
    sections = [
        PageSection(
            "Learning", [learning.curves(curves, "On this site's rows, after each round.")]
        ),
        PageSection("Errors", [site_table(result), errors]),
    ]
    return Page(title, [answer, *site_findings(result)], figures, sections)
