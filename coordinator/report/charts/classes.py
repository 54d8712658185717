"""Charts of a classifier's errors: confusion, ROC, precision and recall, and calibration."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedrig.coordinator.report.charts.style import (
    REFERENCE,
    Chart,
    Panel,
    name_ticks,
    short,
    wrapped,
)
from fedrig.coordinator.results.result import Confusion, ScoreCurves

MOST_WRITTEN = 10  # classes whose counts are written into the confusion matrix
_SHARES = (-0.02, 1.02)


def confusion(
    counts: Confusion, classes: Sequence[str], title: str, is_small: bool = False
) -> Panel:
    """Test rows by their true and their predicted class. `is_small` is as in `Chart`."""
    height, title = (1.9, wrapped(title, 18)) if is_small else (3.0, short(title, 40))
    panel = Panel(height, xlabel="Predicted class", ylabel="True class", title=title)
    axes, matrix = panel.axes, np.array(counts)
    image = axes.imshow(matrix, cmap="Blues", vmin=0, aspect="auto")
    if len(classes) > MOST_WRITTEN or len(classes) * len(str(matrix.max())) > 30:
        panel.colour_bar(image, "Test rows")
    else:
        for (true, said), count in np.ndenumerate(matrix):
            colour = "white" if count > matrix.max() / 2 else "black"
            axes.text(said, true, f"{count:,}", ha="center", va="center", color=colour)
    is_crowded = len(classes) * min(14, max(map(len, classes))) > (12 if is_small else 28)
    name_ticks(axes.xaxis, classes, 14, 14, rotation=90 if is_crowded else 0)
    name_ticks(axes.yaxis, classes, 14, 14)
    return panel


def _of_shares(title: str, across: str, up: str) -> Panel:
    return Panel(3.0, title=title, xlabel=across, ylabel=up, xlim=_SHARES, ylim=_SHARES)


def roc(models: Mapping[str, ScoreCurves]) -> Panel | None:
    """The ROC curve of each model. None if the test rows are all of one class."""
    if not any(each.roc for each in models.values()):
        return None
    panel = _of_shares("ROC curve", "False positive rate", "True positive rate")
    for name, each in models.items():
        [panel.legend[name]] = panel.axes.plot(*np.reshape(each.roc or [], (-1, 2)).T)
    [panel.legend["Guessing"]] = panel.axes.plot([0, 1], [0, 1], **REFERENCE)
    return panel


def precision_recall(models: Mapping[str, ScoreCurves], guessing: float | None) -> Panel | None:
    """`guessing` is the precision of random answers. None for a run of the first release."""
    if not any(each.precision_recall for each in models.values()):
        return None
    panel = _of_shares(
        "Precision and recall", "Recall: cases found", "Precision: calls that are right"
    )
    for name, each in models.items():
        recall, precision = np.reshape(each.precision_recall, (-1, 2)).T
        steps = np.append(0, recall)[: 2 * len(recall)], np.append(precision[:1], precision)
        [panel.legend[name]] = panel.axes.step(*steps, where="pre")
    if guessing is not None:
        panel.legend["Guessing"] = panel.axes.axhline(guessing, **REFERENCE)
    return panel


def calibration(models: Mapping[str, ScoreCurves]) -> Panel | None:
    """Predicted probabilities against how often they came true. None where none were stored."""
    if not (bins := [group for each in models.values() for group in each.calibration]):
        return None
    panel = _of_shares("Calibration", "Predicted probability", "Share that came true")
    for name, each in models.items():
        [panel.legend[name]] = panel.axes.plot(
            [group.predicted for group in each.calibration],
            [group.observed for group in each.calibration],
            marker="o",
            markersize=4,
        )
    [panel.legend["Ideal"]] = panel.axes.plot([0, 1], [0, 1], **REFERENCE)
    if (top := max(max(group.predicted, group.observed) for group in bins)) < 0.4:  # a rare class
        ends = (-0.02 * top, 1.2 * top)
        panel.axes.set(xlim=ends, ylim=ends)
    return panel


def error_charts(
    models: Mapping[str, ScoreCurves], guessing: float | None, first: Panel | None, remark: str = ""
) -> list[Chart]:
    """The three curves of these models, after a `first` panel such as a confusion matrix.

    `remark` is added to the captions.
    """
    ranking = "The closer the ROC curve is to the top left, the better the classes are told apart."
    more = (
        "Finding more of the cases (recall) costs more wrong calls (precision). Where calibration "
        "follows the dashed line, a probability of 0.3 comes true 3 times in 10."
    )
    captioned = {
        ranking: [first, roc(models)],
        more: [precision_recall(models, guessing), calibration(models)],
    }
    if not first and any(captioned[more]):  # so that the ROC curve does not stand alone
        captioned = {f"{ranking} {more}": [*captioned[ranking], *captioned[more]]}
    return [
        Chart(f"{caption} {remark}".strip(), drawn)
        for caption, panels in captioned.items()
        if (drawn := list(filter(None, panels)))
    ]
