"""A class that is rare is found by default, and the figures say how well."""

import numpy as np
import pandas as pd
import pytest
from memory import play
from shell import fedrig as command
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import fedrig
from fedrig.launch.cli.main import fedrig as cli


def cohort(rows=6000):
    """About 5% have a stroke, by a logistic rule."""
    random = np.random.default_rng(3)
    inputs = random.normal(size=(rows, 6))
    risk = 1 / (1 + np.exp(4.2 - inputs @ [1.3, -0.9, 0.7, 0.3, 0, 0]))
    outcome = np.where(random.random(rows) < risk, "stroke", "well")
    return pd.DataFrame(inputs).add_prefix("x").assign(outcome=outcome)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fedrig.run(data=cohort(), target="outcome", out=tmp_path_factory.mktemp("rare") / "run")


@pytest.mark.slow
def test_the_default_finds_as_many_as_weighted_logistic_regression_and_stays_calibrated(run):
    table, found = cohort(), run.predictions
    test, train = table.iloc[found.row - 1], table.drop(found.row - 1)
    assert found.label.tolist() == test.outcome.tolist()
    baseline = LogisticRegression(class_weight="balanced").fit(train.iloc[:, :6], train.outcome)
    theirs, ours, truth = (
        baseline.predict(test.iloc[:, :6]),
        found.prediction,
        found.label == "stroke",
    )
    assert run.result["test"]["recall"] == pytest.approx(
        metrics.recall_score(truth, ours == "stroke")
    )
    for score in (metrics.recall_score, metrics.balanced_accuracy_score):
        assert score(truth, ours == "stroke") == pytest.approx(
            score(truth, theirs == "stroke"), abs=0.1
        )
    assert found.probability_stroke.mean() == pytest.approx(truth.mean(), abs=0.01)
    details = run.result["test_details"]
    assert details["threshold"] == pytest.approx((train.outcome == "stroke").mean())
    assert details["positive_class"] == "stroke" and details["beats_constant"]


def test_predict_uses_the_runs_rule_unless_it_is_given_another(run):
    test = cohort().iloc[run.predictions.row - 1]
    assert fedrig.predict(run, test).prediction.tolist() == run.predictions.prediction.tolist()
    for given, cut in [
        ({"threshold": 0.3}, 0.3),
        ({"class_weights": {"stroke": 4}}, 0.2),
        ({"class_weights": "none"}, 0.5),
    ]:
        found = fedrig.predict(run, test, **given)
        assert ((found.prediction == "stroke") == (found.probability_stroke > cut)).all()
    with pytest.raises(fedrig.BadInput, match="drop is fixed once a model is trained"):
        fedrig.predict(run, test, drop="x0")


def test_the_summary_and_the_report_name_the_class_the_rule_and_the_constant_answer(run, capsys):
    cli(["resume", str(run.folder)], standalone_mode=False)
    for text in (capsys.readouterr().out, fedrig.report(run).read_text().replace("&#34;", '"')):
        wanted = [
            'positive class is "stroke"',
            '"stroke" where its probability is above 0.0',
            "A constant answer",
            "Specificity",
            "AUPRC",
            "Brier",
        ]
        assert [words for words in wanted if words not in text] == []


@pytest.mark.slow
def test_a_model_that_finds_none_is_called_no_better_than_a_constant_and_reaches_no_target():
    cohort(1000).to_csv("t.csv", index=False)
    given = "--data t.csv --target outcome --edges 1 --rounds 5 --seeds 2 --target-accuracy 0.6"
    done = command(
        "compare", *given.split(), "--vary", "class_weights=none,auto", "--epochs", 5, "--out", "s"
    )
    assert '"none" is no better than a constant answer in 2 of 2 runs' in done.stdout
    summary = fedrig.Study("s").summary
    assert summary.accuracy[0] > 0.9 and summary.reached.tolist() == [0, 2]
    assert "Paired t-tests of balanced accuracy" in done.stdout


def test_rows_that_balance_the_classes_are_not_corrected_for_twice():
    cohort(1000).to_csv("t.csv", index=False)
    played = play(data="t.csv", target="outcome", augment="oversample", rounds=1)
    assert played.result["test_details"]["threshold"] == 0.5


@pytest.mark.parametrize(
    ("labels", "positive"),
    [(("abnormal", "normal"), "abnormal"), (("no", "yes"), "yes"), ((0, 1), "1"), ((1, 2), "1")],
)
def test_the_positive_class_is_yes_or_else_the_rarer(labels, positive):
    table = pd.DataFrame({"x": np.arange(50) % 7, "y": np.repeat(labels, [10, 40])})
    assert list(fedrig.data(table, target="y")["classes"])[1] == positive


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"class_weights": {"2": 3}}, 'names "2", which is no class'),
        ({"class_weights": {1: -3}}, "numbers above 0"),
        ({"class_weights": "even"}, "Give auto, balanced, none"),
        ({"class_weights": "balanced", "threshold": 0.2}, "not both"),
        ({"target": "cp", "threshold": 0.2}, "for two classes, and there are 4"),
    ],
)
def test_a_bad_rule_is_refused(given, message):
    with pytest.raises(fedrig.BadInput, match=message):
        fedrig.run(**given)
