"""The user's own split, validation rows, early stopping and tuning."""

import numpy as np
import pandas as pd
import pytest
from memory import play, when
from shell import gated_star
from sklearn.metrics import log_loss
from tables import among, patients, planned, saved
from toy import chance

import fedrig
from fedrig.datasets.tabular.encoding import Encoder


def rows_for(plan, use):
    return np.sort(
        np.concatenate([plan.rows[edge].get(use, np.zeros(0, int)) for edge in plan.edges])
    )


def test_a_column_says_what_each_row_is_for_and_is_no_input():
    frame = patients(part=among("Train", "Train", "test", "val"))
    plan = planned(frame, split="part", validation=0.5)
    for use, mark in (("train", "Train"), ("test", "test"), ("validation", "val")):
        assert rows_for(plan, use).tolist() == np.flatnonzero(frame.part == mark).tolist()
    assert [column.name for column in plan.table.schema.columns] == ["age", "bmi", "sex"]
    assert fedrig.data(frame, split="part")["split"]["validation"] == (frame.part == "val").sum()


@pytest.mark.slow
def test_a_test_file_and_a_test_frame_are_the_same_as_a_column():
    frame, common = patients(), {"target": "outcome", "rounds": 2, "edges": 2}
    train, test = frame[:150], frame[150:]
    by_column = fedrig.run(
        data=frame.assign(s=["train"] * 150 + ["test"] * 50), split="s", **common
    )
    other_saving = saved(
        test.rename(columns=str.upper).iloc[:, ::-1], "test.csv", sep=";", decimal=","
    )
    by_file = fedrig.run(data=saved(train), test_data=other_saving, **common)
    by_frames = fedrig.run(data=train, test_data=test, **common)
    assert len({run.result["weights_sha256"] for run in (by_column, by_file, by_frames)}) == 1
    assert by_file.predictions.row.tolist() == list(range(2, 52))
    assert by_file.predictions.label.tolist() == test.outcome.tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": "sex"}, r'"sex" has "[FM]" in row 2.*labels\.sex'),
        ({"split": "all"}, "no labelled row to test on"),
        ({"split": "part", "folds": 3}, "no folds"),
        ({"split": "part", "test_sites": "F"}, "Give one"),
        ({"test_sites": "F"}, "with --site"),
        ({"test_sites": "X", "site": "sex"}, 'no site "X"'),
        ({"test_data": "short.csv"}, 'short.csv has no column "bmi"'),
        ({"test_data": "odd.csv"}, "only row 5 of odd.csv"),
        ({"early_stop": 2, "topology": "local"}, "one global model"),
        ({"momentum": 0.9, "optimizer": "adam"}, "is for sgd"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(settings, message):
    frame = patients(part=among("train", "test"), all="train")
    saved(frame.drop(columns="bmi"), "short.csv")
    saved(frame.assign(outcome=frame.outcome.mask(frame.index == 3, "maybe")), "odd.csv")
    with pytest.raises(fedrig.BadInput, match=message):
        planned(frame, **settings)


def test_a_split_that_parts_a_patient_is_kept_and_said_to():
    frame = patients(patient_id=np.arange(200) // 4, part=["train"] * 150 + ["test"] * 50)
    assert "2 of the 50 test rows have the same" in planned(frame, split="part").notes[-1]


def test_a_test_site_gets_no_edge_and_has_its_own_line():
    played = play(test_sites="hungary", rounds=3)
    sites = played.result["sites"]
    assert [edge["site"] for edge in played.result["edges"].values()] == [
        "Cleveland",
        "Switzerland",
        "VA Long Beach",
    ]
    assert {name: site["train_rows"] for name, site in sites.items()} == {
        "Cleveland": 303,
        "Switzerland": 123,
        "VA Long Beach": 200,
        "Hungary": 0,
    }
    assert sites["Hungary"]["global"]["rows"] == 294 and sites["Cleveland"]["global"] is None
    assert sites["Hungary"]["global"]["accuracy"] == played.result["test"]["accuracy"]
    assert played.result["personalised"] is None and fedrig.report(played.run).exists()


def test_shards_give_each_edge_two_classes_at_most_and_test_it_on_those():
    plan = planned(
        patients(2000, outcome=np.arange(2000) % 10),
        partition="shards",
        edges=20,
        copies="separate",
    )
    labels = plan.table.rows.labels
    own = [set(labels[plan.rows[edge]["train"]]) for edge in plan.edges]
    assert max(map(len, own)) == 2 and {len(plan.rows[e]["train"]) for e in plan.edges} == {80}
    assert all(
        set(labels[plan.rows[e]["test"]]) <= held for e, held in zip(plan.edges, own, strict=True)
    )


def test_validation_rows_come_out_of_training_only_and_keep_patients_whole():
    frame = patients(400, patient_id=np.arange(400) // 4)
    without, plan = planned(frame), planned(frame, validation=0.25)
    train, held = rows_for(plan, "train"), rows_for(plan, "validation")
    assert rows_for(plan, "test").tolist() == rows_for(without, "test").tolist()
    assert sorted([*train, *held]) == rows_for(without, "train").tolist()
    assert len(held) == pytest.approx(80, abs=8) and set(train // 4).isdisjoint(held // 4)


@pytest.mark.parametrize("meddle", [None, when("edge-1", "train", 2, "kill")], ids=["calm", "lost"])
def test_the_validation_loss_is_that_of_all_validation_rows(meddle):
    played, plan = play(meddle, validation=0.2, rounds=3), planned(validation=0.2)
    rows = plan.table.rows.take(rows_for(plan, "validation"))
    inputs = Encoder(played.run.encoding, plan.table.schema.columns)(rows.values)
    expected = log_loss(rows.labels, chance(played.weights, inputs))
    assert played.result["validation"]["loss"] == pytest.approx(expected, rel=1e-5)
    assert played.run.rounds.validation_loss.iloc[-1] == pytest.approx(expected, rel=1e-5)


def noisy():
    """So many idle columns that a model soon learns the training rows by heart."""
    noise = np.random.default_rng(1).normal(size=(200, 60)).round(2)
    return {
        "data": saved(patients().join(pd.DataFrame(noise).add_prefix("x"))),
        "target": "outcome",
        "learning_rate": 0.5,
    }


@pytest.mark.parametrize("topology", ["star", "mesh", "fog", "cloud"])
def test_early_stopping_keeps_the_model_of_the_round_with_the_lowest_validation_loss(topology):
    stopped = play(**noisy(), topology=topology, rounds=300, early_stop=4)
    best, losses = stopped.result["best_round"], stopped.run.rounds.validation_loss
    assert losses.idxmin() + 1 == best and stopped.result["rounds"] == len(losses) == best + 4 < 300
    until_then = play(**noisy(), topology=topology, rounds=best, validation=0.1).result
    for key in ("weights_sha256", "test", "validation"):
        assert stopped.result[key] == until_then[key]


def test_sites_with_their_own_data_stop_early_too():
    tables = {f"edge-{n}": saved(patients(400, n), f"{n}.csv") for n in range(2)}
    played = play(
        own_tables=tables, edges=2, target="outcome", rounds=500, early_stop=1, learning_rate=2
    )
    assert played.result["rounds"] == played.result["best_round"] + 1 < 500


def test_a_resumed_run_still_knows_its_best_round():
    given = noisy() | {
        "model": "logistic",
        "edges": 1,
        "rounds": 300,
        "early_stop": 30,
        "lr_decay": 0.99,
    }
    whole = fedrig.run(**given).result
    at = whole["best_round"] + 5
    topology = gated_star([f"if node.round == {at}: await asyncio.sleep(2.1)"])
    with pytest.raises(fedrig.RunFailed):
        fedrig.run(**given, topology=topology, faults=f"kill cloud in round {at + 2}", out="cut")
    resumed = fedrig.resume("cut").result
    assert [resumed[key] == whole[key] for key in ("weights_sha256", "best_round", "rounds")] == [
        True
    ] * 3


def test_the_rate_decays_by_round():
    one_step = {"strategy": "fedsgd", "edges": 1, "learning_rate": 1.0}
    first, second = (play(**one_step, rounds=rounds).weights for rounds in (1, 2))
    decayed = play(**one_step, rounds=2, lr_decay=0.25).weights
    np.testing.assert_allclose(decayed - first, (second - first) / 4, atol=1e-6)


@pytest.mark.slow
def test_tuning_chooses_in_each_repeat_by_validation_rows_alone():
    study = fedrig.compare(
        tune={"learning_rate": [1e-5, 0.1, 30]}, seeds=2, rounds=2, edges=1, model="logistic"
    )
    assert study.cells.variant.tolist() == ["as given"] * 2
    for cell in study.cells.itertuples():
        trials = [
            fedrig.Run(folder).result for folder in study.folder.glob(f"runs/*/{cell.repeat}")
        ]
        best = max(trials, key=lambda result: result["validation"]["accuracy"])
        assert len(trials) == 3 and str(study.folder / cell.folder) == best["folder"]
    assert "validation rows chose" in study.result["notes"][0]
    with pytest.raises(fedrig.BadInput, match="cannot be tuned"):
        fedrig.compare(tune={"test_fraction": [0.1, 0.2]})


def test_test_rows_in_another_unit_are_refused_unless_that_is_accepted():
    frame = patients(part=among("train", "test"))
    frame["bmi"] *= np.where(frame.part == "test", 2.2, 1)
    with pytest.raises(fedrig.BadInput, match=r'"bmi" is .* another unit'):
        planned(frame, split="part")
    assert not any("unit" in note for note in planned(frame, split="part", accept="BMI").notes)
    assert any(
        "another unit" in note for note in planned(frame, site="part", test_sites="test").notes
    )
