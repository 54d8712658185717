"""The figures behind a report's charts, against scikit-learn's and against sums done by hand."""

import numpy as np
import pandas as pd
import pytest
from memory import play
from shell import ROOT
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, precision_recall_curve
from tables import patients, saved

from fedrig.coordinator.analysis.metrics import Evaluation
from fedrig.coordinator.report.charts import learning, outcomes
from fedrig.coordinator.report.charts.style import score_range
from fedrig.protocols.messages.evaluation import ScoreCounts


def evaluated(probabilities, labels, edges=3):
    parts = (
        ScoreCounts.of(own, labels[at::edges], own.argmax(1))
        for at in range(edges)
        for own in [probabilities[at::edges].astype(np.float32)]
    )
    return Evaluation.merged(parts, probabilities.shape[1])


def binary(rows=200):
    chances = np.linspace(0.02, 0.98, rows)  # far enough apart for a bin each
    labels = (np.random.default_rng(0).random(rows) < chances**2).astype(np.int32)
    return chances, labels, evaluated(np.column_stack([1 - chances, chances]), labels)


def several_classes():
    random = np.random.default_rng(1)
    chances = random.dirichlet([0.6] * 3, 600)
    labels = np.array([random.choice(3, p=each) for each in chances], np.int32)
    return chances, labels, evaluated(chances, labels)


def test_precision_and_recall_are_scikit_learns():
    chances, labels, found = binary()
    precision, recall, _ = precision_recall_curve(labels, chances)
    expected = [[level, precision[recall == level].max()] for level in np.unique(recall)[1:]]
    np.testing.assert_allclose(found.precision_recall(), expected, atol=1e-4)


def test_the_mean_curve_of_several_classes_has_their_mean_area():
    chances, labels, found = several_classes()
    recall, precision = np.transpose(found.precision_recall())
    expected = average_precision_score(np.eye(3)[labels], chances)
    assert np.diff(recall, prepend=0) @ precision == pytest.approx(expected, abs=0.005)


def test_calibration_is_scikit_learns():
    chances, labels, found = binary()
    observed, predicted = calibration_curve(labels, chances, n_bins=10, strategy="quantile")
    groups = found.calibration()
    assert [group.count for group in groups] == [20] * 10
    assert [group.observed for group in groups] == pytest.approx(observed)
    assert [group.predicted for group in groups] == pytest.approx(predicted, abs=1e-3)


def test_calibration_of_several_classes_counts_every_probability():
    chances, labels, found = several_classes()
    observed, predicted = calibration_curve(
        np.eye(3)[labels].ravel(), chances.ravel(), n_bins=10, strategy="uniform"
    )
    groups = found.calibration()
    assert sum(group.count for group in groups) == 1800
    assert [group.observed for group in groups] == pytest.approx(observed, abs=0.03)
    assert [group.predicted for group in groups] == pytest.approx(predicted, abs=0.003)


def test_each_edges_class_mix_is_that_of_its_training_rows():
    result = play(rounds=1).result
    heart = pd.read_csv(ROOT / "datasets/builtin/heart.csv").groupby("hospital").target.sum()
    for edge in result["edges"].values():
        ill = heart[edge["site"]] - sum(edge["global"]["confusion"][1])
        assert edge["class_shares"][1] == pytest.approx(ill / edge["train_rows"], abs=1e-4)


def test_the_class_mix_gives_away_no_small_count_and_nothing_that_privacy_hides():
    few = patients(200).assign(outcome=["yes"] * 4 + ["no"] * 196)
    tables = {"edge-0": saved(patients(200, 1), "a.csv"), "edge-1": saved(few, "b.csv")}
    own = play(own_tables=tables, data="own", edges=2, target="outcome", rounds=1).result
    assert sorted(own["edges"]["edge-1"]["class_shares"]) == [0, 1]
    assert own["test_details"]["calibration"] and own["test_details"]["precision_recall"]

    def shares(**settings):
        return [
            edge["class_shares"] for edge in play(rounds=1, **settings).result["edges"].values()
        ]

    assert shares(privacy="edge", noise_multiplier=1.0, edges=4) == [[]] * 4
    assert shares(epsilon=3) != shares()


@pytest.mark.parametrize(
    ("metric", "values", "ends"),
    [
        ("accuracy", [0.801, 0.803], (0.7, 0.904)),
        ("auc", [0.99, 0.995, None], (0.798, 1.002)),
        ("r2", [-3.0, 0.9], (-3.412, 1.044)),
        ("loss", [0.690, 0.693, np.nan], (0, 0.735)),
    ],
)
def test_an_axis_shows_every_value_and_does_not_magnify(metric, values, ends):
    low, high = score_range(metric, values)
    known = [value for value in values if value is not None and value == value]
    assert low <= min(known) and max(known) <= high <= 1.05
    assert (low, high) == pytest.approx(ends, abs=1e-3)
    assert learning.curves(metric, {"": values}).axes.get_ylim() == (low, high)


def test_the_survival_table_has_each_thirds_events_and_median(tmp_path):
    rows = {
        "prediction": range(12),
        "label": [5, 6, 7, 8, 2, 4, 6, 8, 1, 2, 3, 4],
        "event": [1, 0, 0, 0, 0, 1, 1, 0, 1, 1, 1, 1],
    }
    pd.DataFrame(rows).to_csv("predictions.csv")
    chart, table = outcomes.outcome_blocks(tmp_path, "survival", "days")
    # The middle third falls to 2/3 on day 4 and to 1/3 on day 6. The highest is at 1/2 on day 2.
    assert table.rows == [
        ["Lowest", "4", "1", "not reached"],
        ["Middle", "4", "2", "6"],
        ["Highest", "4", "4", "2"],
    ]
    assert chart.panels[0].axes.get_xlim()[0] == 0


def test_no_count_of_false_alarms_is_capped(tmp_path):
    pd.DataFrame({"warning_time": [60, None], "false_alarms": [0, 47]}).to_csv("patients.csv")
    bars = outcomes.alarm_chart(tmp_path, "s").panels[1].axes.patches
    assert bars[-1].get_height() == 1 and bars[-1].get_x() > 45
