"""Regression and survival: reading their targets, and their metrics against independent values."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from memory import play
from scipy import stats
from sklearn import metrics
from tables import among, patients, planned, read, saved

import fedrig
from fedrig.coordinator.analysis.scoring import Clustering, scored, verdict
from fedrig.coordinator.report.charts.outcomes import kaplan_meier
from fedrig.coordinator.report.findings import findings
from fedrig.protocols.tasks.regression import Regression
from fedrig.protocols.tasks.survival import Survival, concordance, partial_loss

SCALED = SimpleNamespace(target_scaling=(100.0, 20.0))


def truth(targets, labels=None):
    return SimpleNamespace(targets=np.asarray(targets, float), labels=labels)


def judged(task, outputs, known, units):
    moments = task.moments(outputs, known, units)
    found = scored([task.tally(outputs, known)], SCALED)
    return verdict(found, Clustering(int(moments[-1, -1]), moments))


def test_a_regressions_metrics_over_edges_are_scikit_learns():
    random, task = np.random.default_rng(0), Regression(100, 20)
    true, outputs = random.normal(110, 25, 90), random.normal(size=(90, 1)).astype(np.float32)
    found = scored(
        [task.tally(outputs[at], truth(true[at])) for at in np.split(np.arange(90), [7])], SCALED
    )
    for ours, said in ((found.metrics(), 100 + 20 * outputs[:, 0]), (found.constant(), [100] * 90)):
        functions = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
        assert [ours.rmse, ours.mae, ours.r2] == pytest.approx(
            [f(true, said) for f in functions], 1e-5
        )


def pairs_one_by_one(times, events, risks):
    concordant, comparable = np.zeros((2, len(times), len(times)))
    for i, j in np.ndindex(comparable.shape):
        if events[i] and (times[i] < times[j] or (times[i] == times[j] and not events[j])):
            comparable[i, j], concordant[i, j] = 1, (np.sign(risks[i] - risks[j]) + 1) / 2
    return concordant, comparable


@pytest.mark.parametrize("levels", [3, 1000])
def test_concordance_and_the_partial_likelihood_equal_plain_loops(levels):
    random = np.random.default_rng(levels)
    times, risks = random.integers(levels, size=(2, 70)) / levels
    events = random.integers(2, size=70).astype(np.int32)
    pairs = np.array(pairs_one_by_one(times, events, risks))
    np.testing.assert_equal(concordance(times, events, risks), pairs.sum(2))
    np.testing.assert_equal(concordance(times, events, risks, True), pairs.sum(1) + pairs.sum(2))
    terms = [np.log(np.exp(risks[times >= t]).sum()) - r for t, r in zip(times, risks, strict=True)]
    assert partial_loss(times, events, risks) == pytest.approx(events @ terms)

    halves, outputs = (slice(0, 30), slice(30, 70)), risks[:, None].astype(np.float32)
    for tally, blocks in ((Survival().tally, [slice(None)]), (Survival().private_tally, halves)):
        found = scored([tally(outputs[at], truth(times[at], events[at])) for at in halves], None)
        right, every = sum(pairs[:, at, at].sum((1, 2)) for at in blocks)
        assert found.metrics().c_index == pytest.approx(right / every)


def test_intervals_hold_the_true_value_95_times_in_100_though_a_patients_rows_are_alike():
    random, units, hits = np.random.default_rng(0), np.arange(300) // 3, []
    for _ in range(300):
        signal, noise = random.normal(size=(2, 100))[:, units]
        outputs = signal[:, None].astype(np.float32)
        found = judged(
            Regression(100, 20), outputs, truth(100 + 20 * (signal + noise)), units
        ).intervals
        survived = truth(10 - signal - noise, np.ones(300, np.int32))
        found |= judged(Survival(), outputs, survived, units).intervals
        # With a correlation of 1/√2, Kendall's tau is a half, and so the concordance 0.75.
        true = {"rmse": 20, "mae": 20 * (2 / np.pi) ** 0.5, "r2": 0.5, "c_index": 0.75}
        hits.append([found[key][0] <= value <= found[key][1] for key, value in true.items()])
    assert np.mean(hits, axis=0) == pytest.approx([0.95] * 4, abs=0.035)


def test_outputs_that_know_nothing_do_not_beat_a_constant():
    random = np.random.default_rng(1)
    known = truth(random.normal(100, 20, 200), np.ones(200, np.int32))
    noise, hint = random.normal(0, 0.1, (200, 1)), (known.targets[:, None] - 100) / 40
    for task, sign in ((Regression(100, 20), 1), (Survival(), -1)):
        verdicts = [
            judged(task, each, known, np.arange(200)).beats_constant
            for each in (noise, sign * hint)
        ]
        assert verdicts == [False, True]


def test_a_site_sends_nothing_of_under_five_rows_or_events_and_never_a_row():
    outputs, four = np.zeros((9, 1), np.float32), (np.arange(9) < 4).astype(np.int32)
    assert Regression(0, 1).private_tally(outputs[:4], truth(range(4))) is None
    assert Survival().private_tally(outputs, truth(range(9), four)) is None
    assert Survival().private_tally(outputs, truth(range(9), 1 - four)).each is None
    assert Regression(0, 1).clustering(outputs, truth(range(9)), np.arange(9))["moments"] is None


def test_the_survival_curve_is_scipys():
    times, events = np.random.default_rng(0).integers([[9], [2]], size=(2, 60)).astype(float)
    theirs = stats.ecdf(stats.CensoredData.right_censored(times, events == 0)).sf
    np.testing.assert_allclose(
        kaplan_meier(times, events), [theirs.quantiles, theirs.probabilities]
    )


def test_a_target_with_many_values_is_a_regression_and_says_so():
    found = fedrig.data(patients(), target="bmi")
    assert (found["task"], found["classes"]) == ("regression", {})
    assert any("so this is a regression" in note for note in found["notes"])
    assert fedrig.data(patients(grade=among(1, 2, 3)), target="grade", task="regression")[
        "outcome"
    ]["range"] == [1, 3]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ((0, 1), {}),
        (("Alive", "Dead"), {}),
        (("0:LIVING", "1:DECEASED"), {}),
        ((1, 2), {"positive": "2"}),
    ],
)
def test_events_are_read_as_people_write_them(values, options):
    frame = patients(status=among(*values), days=lambda random, _: random.integers(900, size=200))
    table = read(frame, target="days", event="status", **options)
    assert table.rows.labels.tolist() == (frame.status == values[1]).tolist()
    assert table.rows.targets.tolist() == frame.days.tolist()
    assert "status" not in [column.name for column in table.schema.columns]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, 'Add --event "status"'),
        ({"task": "classification"}, 'Add --event "status"'),
        ({"task": "survival"}, "needs both"),
        ({"event": "censored"}, "positive=VALUE"),
        ({"event": "sex"}, "positive=VALUE"),
        ({"event": "status", "bins": 5}, "bins makes classes"),
        ({"event": "status", "target": "sex"}, "must be a number"),
        ({"event": "status", "target": "shift"}, "below 0"),
        ({"event": "status", "batch_size": 1}, "over 1"),
        ({"event": "status", "loss": "mae"}, "for regression"),
        ({"target": "bmi", "augment": "oversample"}, "of regression"),
        ({"target": "bmi", "threshold": 0.3}, "for classes"),
    ],
)
def test_what_does_not_fit_the_task_is_refused_and_a_time_is_never_to_be_cut(settings, message):
    frame = patients(status=among(0, 1), censored=among(0, 1), days=np.arange(200) * 7 % 450 + 0.5)
    with pytest.raises(fedrig.BadInput, match=message) as error:
        planned(frame.assign(shift=frame.bmi - 27), **{"target": "days"} | settings)
    assert "bins=" not in str(error.value)


def test_a_model_whose_test_loss_rose_again_is_said_to_have_overfitted():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 150))).add_prefix("x")
    common = {"target": "outcome", "rounds": 30, "learning_rate": 0.5}
    for frame, has_overfitted in ((patients().join(noise), True), (patients(), False)):
        result = play(data=saved(frame), **common).run.typed_result
        assert ("Overfit" in findings(result)) == has_overfitted


def test_another_endpoint_is_no_input_and_late_entry_is_refused():
    frame = patients(
        died=among(0, 1), days=lambda r, _: r.integers(9, 900, 200), censor_2=among(0, 1)
    )
    frame["until relapse"] = frame.days - 5 * (frame.age < 40)
    table = read(frame, target="days", event="died")
    assert table.left_out.keys() == {"censor_2", "until relapse"}
    with pytest.raises(fedrig.BadInput, match="no late entry"):
        read(frame.assign(start=frame.age % 5), target="days", event="died")
