"""Figures that stand side by side are of the same rows, and a figure of fewer says so."""

import numpy as np
import pandas as pd
import pytest
import toy
from memory import messages_in, play, when
from shell import write

from fedrig.coordinator.report.findings import findings
from fedrig.datasets.tabular.encoding import Encoder
from fedrig.launch.run import planning


def accuracy_on_all_test_rows(played):
    settings = played.run.settings
    plan = planning.plan_for(settings, planning.table_for(settings))
    test = plan.table.rows.take(plan.split.test)
    inputs = Encoder(played.run.encoding, plan.table.schema.columns)(test.values)
    return ((toy.chance(played.weights, inputs) > 0.5) == test.labels).mean()


@pytest.mark.parametrize("work", ["train", "evaluate"])
def test_a_lost_edges_test_rows_are_still_scored(work):
    played = play(when("edge-0", work, 3, "kill"), rounds=3)
    assert played.run.rounds.test_rows.tolist() == [184] * 3
    assert played.result["test"]["accuracy"] == accuracy_on_all_test_rows(played)
    assert played.result["edges"]["edge-0"]["global"]["rows"] == 61


def test_a_lost_edge_that_learnt_alone_is_judged_by_its_last_model():
    lost, stopped = (
        play(when("edge-0", "train", 3, "kill"), topology="local", rounds=4),
        play(topology="local", rounds=2),
    )
    own = [each.result["edges"]["edge-0"]["personalised"] for each in (lost, stopped)]
    assert own[0] == own[1] and lost.result["test_details"]["rows"] == 184


def visits(patients, seed=0):
    """Twenty rows for each patient, whose outcome hardly changes, at three hospitals."""
    random, patient = np.random.default_rng(seed), np.repeat(np.arange(patients), 20)
    level = random.normal(size=patients)
    columns = {"x": level[patient] + random.normal(0, 0.05, len(patient)), "patient_id": patient}
    outcome = (level + random.normal(size=patients) > 0)[patient].astype(int)
    return pd.DataFrame(columns | {"y": outcome, "hospital": patient % 3})


def test_with_own_tables_a_missing_edge_is_named_and_intervals_count_patients():
    tables = {f"edge-{n}": f"{n}.csv" for n in range(3)}
    for number, file in enumerate(tables.values()):
        visits(50, number).drop(columns="hospital").to_csv(file, index=False)
    played = play(
        when("edge-1", "train", 2, "kill"), own_tables=tables, target="y", edges=3, rounds=2
    )
    said, details = findings(played.run.typed_result), played.result["test_details"]
    assert said["Missing"].startswith(
        "The figures are of 400 of 600 test rows only: those of edge-1"
    )
    assert details["independent_units"] == 20 and np.ptp(details["intervals"]["accuracy"]) > 0.3
    to_coordinator = messages_in(played.world.written["edge-0", "coordinator"])
    assert all(getattr(message, "shared_rows", None) is None for message in to_coordinator)


def test_an_interval_is_as_wide_as_the_number_of_patients_makes_it():
    visits(100).to_csv("t.csv", index=False)
    result = play(data="t.csv", target="y", rounds=3).result
    accuracy, details = result["test"]["accuracy"], result["test_details"]
    half = 1.96 * np.sqrt(accuracy * (1 - accuracy) / details["independent_units"])
    assert details["rows"] == 20 * details["independent_units"]
    assert np.ptp(details["intervals"]["accuracy"]) == pytest.approx(2 * half, rel=0.15)


def test_global_and_personalised_figures_are_of_the_same_rows():
    played = play(fraction=0.17, rounds=2, edges=6, partition="dirichlet")
    edges, overall = played.result["edges"].values(), played.result["personalised"]
    assert any(edge["personalised"] is None for edge in edges) and overall["rows"] == 184
    right = sum(
        np.trace((edge["personalised"] or edge["global"])["confusion"])
        for edge in edges
        if edge["global"]
    )
    assert overall["accuracy"] == right / 184
    assert "The global one stands in" in findings(played.run.typed_result)["Personal"]


@pytest.mark.parametrize(
    ("site", "has_own"), [(None, False), ("person", False), ("hospital", True)]
)
def test_a_held_out_person_is_not_scored_with_someone_elses_model(site, has_own):
    visits(30).assign(person=lambda rows: rows.patient_id).to_csv("t.csv", index=False)
    drop = [] if site == "person" else ["person"]
    result = play(data="t.csv", target="y", site=site, drop=drop, edges=3, rounds=1).result
    assert (result["personalised"] is not None) == has_own


def test_a_stragglers_work_is_in_the_rounds_and_its_update_in_the_summary():
    async def meddle(world, name, work, round):
        if work == "train":
            world.use_cpu(9 if (name, round) == ("edge-2", 2) else 0)
            await when(name, work, round, "slow", 4.5 if (name, round) == ("edge-2", 2) else 1)(
                world, name, work, round
            )

    played = play(meddle, rounds=8, deadline=2)
    assert played.result["energy"]["compute_joules"] == pytest.approx(9 * 10 * 5.4, rel=0.01)
    assert played.run.rounds.joules.sum() == pytest.approx(played.result["energy"]["joules"])
    counted = played.run.rounds.participants.sum()
    said = findings(played.run.typed_result)["Updates"]
    assert said == f"{counted} of 32 updates counted. Messages discarded: 1 from edge-2 (late)."


@pytest.mark.parametrize(("topology", "rounds"), [("local", set()), ("mesh", {1})])
def test_a_cloud_that_is_not_needed_is_charged_only_for_what_it_sends(topology, rounds):
    async def meddle(world, name, work, round):
        world.use_cpu(1 if work == "train" else 0)

    played = play(meddle, topology=topology, rounds=3)
    assert set(played.run.meters.query("node == 'cloud' and round > 0")["round"]) == rounds
    assert played.result["energy"]["by_role"]["cloud"] < 0.01


def test_extras_of_another_shape_are_discarded_and_a_long_event_is_kept():
    strategy = """
        import numpy as np
        import fedrig

        def train(edge, model):
            edge.log("long", {"numbers": [0.5] * 30_000})
            size = 3 if edge.share < 0.15 else len(model.weights)  # Switzerland's
            return edge.fit(model.weights).weights, {"sum": np.ones(size, np.float32)}

        ODD = fedrig.Strategy(train=train)
    """
    played = play(strategy=write("odd.py", strategy) + ":ODD", rounds=1)
    assert (
        played.result["updates"]["discarded"] == {"edge-2": {"misshapen": 1}}
        and not played.result["lost"]
    )
    assert [len(event["numbers"]) for event in played.events("long")] == [30_000] * 4


def test_a_few_patients_with_many_rows_are_too_few_to_beat_a_constant():
    table = visits(30, seed=1).rename(columns={"patient_id": "Subject"})  # which also names groups
    table.to_csv("t.csv", index=False)
    played = play(data="t.csv", target="y", rounds=3)
    details = played.result["test_details"]
    assert (
        played.run.settings.group == "Subject" and played.result["test"]["balanced_accuracy"] > 0.6
    )
    assert details["intervals"]["balanced_accuracy"][0] < 0.5 and not details["beats_constant"]


def test_models_that_know_only_their_edges_classes_are_set_against_a_constant_for_each_edge():
    random, ward = np.random.default_rng(0), np.repeat(["a", "b"], 500)
    outcome = random.random(1000) < np.where(ward == "a", 0.9, 0.1)
    pd.DataFrame({"noise": random.random(1000), "ward": ward, "y": outcome}).to_csv(
        "t.csv", index=False
    )
    local, star = (
        play(data="t.csv", target="y", site="ward", topology=t, epochs=9, rounds=3)
        for t in ("local", "star")
    )
    accuracy, details = local.result["test"]["accuracy"], local.result["test_details"]
    assert (
        accuracy == details["constant_by_edge"]["accuracy"] > 0.85 and not details["beats_constant"]
    )
    assert f"for each edge gets {accuracy:.3f}" in findings(star.run.typed_result)["Skew"]
