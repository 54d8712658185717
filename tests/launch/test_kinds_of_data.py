"""Series, images, regression and survival, from training to predictions and reports."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from memory import play, when
from shell import started
from sklearn.metrics import r2_score
from tables import patients, planned, readings, saved

import fedrig
from fedrig.coordinator.setup.differences import between
from fedrig.datasets.tabular.profile import SiteProfile
from fedrig.launch.run import inheriting, planning


def monitored(people=40, seed=0):
    """The pulse rises for 6 minutes before an event, which every second patient has."""
    frame = readings(people, 40, seed)
    onset = np.where(frame.index // 40 % 2, 20 + frame.index // 40 % 15, 99)
    frame["pulse"] += 40 * (frame.minute >= onset - 6)
    frame["motion"] = frame.motion.where(frame.minute % 7 == 0)
    return frame.assign(outcome=(frame.minute >= onset).astype(int))


def followed(rows=300, seed=0):
    random, frame = np.random.default_rng(seed), patients(rows, seed).drop(columns="outcome")
    due, left = random.exponential(np.exp((55 - frame.age) / 15)), random.exponential(2, rows)
    return frame.assign(years=np.minimum(due, left), died=due < left)


@pytest.mark.slow
def test_early_prediction_from_training_to_a_server_and_a_report():
    frame = monitored()
    run = fedrig.run(
        data=frame, target="outcome", time="minute", window="8min", horizon=5, edges=2, rounds=6
    )
    alarms, tested = run.result["alarms"], run.predictions
    assert run.result["test"]["auc"] > 0.9 and alarms["caught"] == alarms["events"] > 0
    assert run.patients.false_alarms.sum() == alarms["false_alarms"]
    assert set(run.patients.patient) == set(tested.recording)

    new = frame.drop(columns="outcome").sample(frac=1, random_state=0)
    found = fedrig.predict(run, new)
    assert (found.time == frame.minute[found.index]).all()
    np.testing.assert_allclose(
        found.probability_yes[tested.row - 1], tested.probability_yes, atol=1e-5
    )
    with started("serve", run.folder, "--listen", "127.0.0.1:0") as server:
        words = server.stdout.readline().split()
        with fedrig.Client(words[2], words[-1]) as client:
            np.testing.assert_allclose(
                client.predict(new).probability_yes, found.probability_yes, atol=1e-5
            )
            one = client.predict(frame[["motion", "pulse"]][:8].to_numpy())
            assert one.probability_yes[0] == pytest.approx(found.probability_yes[7], abs=1e-5)
            with pytest.raises(fedrig.RunFailed, match="a window has 8 readings of 2 values"):
                client.probabilities(np.zeros((5, 2)))
    with pytest.raises(fedrig.BadInput, match="2 min apart, and the model's were 60 s apart"):
        fedrig.predict(run, frame[::2])
    assert "Early warnings" in fedrig.report(run).read_text()


def test_images_given_in_python_are_kept_predicted_for_and_uploaded_as_bytes():
    random, y = np.random.default_rng(0), np.arange(200) % 2
    x = random.integers(100, size=(200, 10, 12), dtype=np.uint8)
    x[y == 1, 3:6] += 120
    run = fedrig.run(
        data=(x[:160], y[:160]), test_data=(x[160:], y[160:]), topology="cloud", edges=2, rounds=3
    )
    assert run.result["test"]["accuracy"] == 1 and run.model.input_shape == (None, 10, 12, 1)
    assert x[:160].nbytes < run.result["bytes"]["total"] < 1.2 * x[:160].nbytes
    found = fedrig.predict(run, x[160:])
    np.testing.assert_allclose(found.probability_1, run.predictions.probability_1, atol=1e-6)
    assert planning.table_for(run.settings).sha256 == run.result["data_sha256"]
    for wrong, message in (
        (x / 255, "whole numbers"),
        (x[:, 1:], "the shape"),
        (patients(), "an .npz"),
    ):
        with pytest.raises(fedrig.BadInput, match=message):
            fedrig.predict(run, wrong)


@pytest.mark.slow
def test_a_regression_is_compared_predicted_in_its_own_unit_and_reported():
    frame = patients(300, cost=lambda random, f: 5000 + 40 * f.age + random.normal(0, 300, 300))
    study = fedrig.compare(data=frame, target="cost", edges=1, rounds=5, seeds=2, model="logistic")
    assert study.result["metric"] == "r2" and 250 < study.summary.rmse[0] < 380
    run = fedrig.Run(study.folder / study.cells.folder[0])
    tested = run.predictions
    assert r2_score(tested.label, tested.prediction) == pytest.approx(
        run.result["test"]["r2"], 1e-4
    )
    np.testing.assert_allclose(
        fedrig.predict(run, frame).prediction[tested.row - 1], tested.prediction, 1e-5
    )
    assert "is predicted exactly" in fedrig.report(run, study).read_text()


def test_survival_compares_patients_across_edges_also_those_of_a_lost_one():
    settings = {"data": saved(followed()), "target": "years", "event": "died", "model": "logistic"}
    played = play(
        when("edge-1", "train", 3, "kill"),
        real=True,
        edges=3,
        topology="mesh",
        rounds=5,
        **settings,
    )
    plan = planned(**settings)
    test, (slope, *_) = plan.table.rows.take(plan.split.test), played.weights
    assert (
        played.result["lost"] and played.result["test_details"]["rows"] == len(test) and slope > 0.5
    )
    pairs = (test.targets[:, None] < test.targets) & (test.labels[:, None] > 0)
    by_age = (np.sign(test.values[:, :1] - test.values[:, 0]) + 1)[pairs].mean() / 2
    assert played.result["test"]["c_index"] == pytest.approx(by_age, abs=0.02)
    assert "The constant" not in fedrig.report(played.run).read_text()


def test_sites_with_their_own_series_or_times():
    tables = {f"edge-{n}": saved(monitored(seed=n), f"{n}.csv") for n in range(2)}
    common = {"edges": 2, "rounds": 5, "model": "logistic"}
    early = {"target": "outcome", "time": "minute", "window": "4min", "horizon": "5min"}
    result = play(own_tables=tables, **early, **common).result
    assert result["test"]["auc"] > 0.9 and result["test_details"]["independent_units"] < 20

    tables = {f"edge-{n}": saved(followed(seed=n), f"{n}.csv") for n in range(2)}
    played = play(own_tables=tables, real=True, target="years", event="died", **common)
    low, high = played.result["test_details"]["intervals"]["c_index"]
    assert 0.6 < low < played.result["test"]["c_index"] < high
    assert "same site only" in fedrig.report(played.run).read_text()


def test_init_goes_on_from_a_runs_model_and_keeps_its_test_rows_unseen():
    frame = patients(400, bmi=np.arange(400) / 16 + 15.01).sample(frac=1, random_state=0)
    first = fedrig.run(
        data=saved(frame[:200], "old.csv"), target="outcome", hidden=[5], edges=1, rounds=3
    )
    tested = set(first.predictions.row - 2)
    settings = inheriting.load(None, {"init": first, "data": saved(frame), "seed": 7})
    parts = planning.plan_for(settings, planning.table_for(settings)).split
    assert tested == {row for row in parts.test if row < 200} and parts.test.max() >= 200
    assert len(parts.train) + len(parts.test) == 400

    second = fedrig.run(init=first, seed=1, edges=1, rounds=1, learning_rate=1e-12)
    assert second.result["test"] == pytest.approx(first.result["test"])
    assert second.encoding.columns == first.encoding.columns
    for given, message in (
        ({"target": "bmi"}, "learns classification"),
        ({"drop": "sex"}, '"sex"'),
    ):
        with pytest.raises(fedrig.BadInput, match=message):
            fedrig.run(init=first, **given)
    Path("old.csv").rename("moved.csv")
    shutil.rmtree(first.folder)
    more = fedrig.resume(second, rounds=2, data="moved.csv")
    assert set(more.predictions.row - 2) == tested


def test_sites_that_would_warn_of_opposite_events_differ():
    options = {"target": "pulse", "bins": [70], "time": "minute", "window": 4, "horizon": 2}
    profiles = []
    for shift in (-8, 0):  # so the rarer side is another at each
        plan = planned(readings().eval(f"pulse = pulse + {shift}"), **options)
        profiles.append(SiteProfile.of(plan.table, plan.split.train))
    [found] = between(*profiles, plan.settings)
    assert (found.ours, found.theirs) == ('the event "70 or more"', 'the event "under 70"')
