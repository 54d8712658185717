import numpy as np
import pytest
import toy
from memory import play, when
from shell import write

from fedrig.datasets.tabular.encoding import Encoding
from fedrig.launch.run import loading, planning


def test_fedsgd_over_four_hospitals_is_gradient_descent_on_their_pooled_rows():
    played = play(strategy="fedsgd", rounds=5, learning_rate=0.5)
    settings = loading.load()
    plan = planning.plan_for(settings, planning.table_for(settings))
    rows = plan.table.rows.take(np.concatenate([plan.rows[e]["train"] for e in plan.edges]))
    scaled = (rows.values - np.nanmean(rows.values, 0)) / np.nanstd(rows.values, 0)
    weights = np.zeros(14)
    for _ in range(5):
        weights -= 0.5 * toy.gradient(weights, np.nan_to_num(scaled), rows.labels)
    np.testing.assert_allclose(played.weights, weights, atol=1e-6)
    saved = Encoding.model_validate_json((played.run.folder / "encoding.json").read_text())
    assert saved.columns[0].mean == pytest.approx(rows.values[:, 0].mean())


def test_equal_weighting_is_the_papers_plain_mean_of_the_personalised_models():
    played = play(weighting="equal", rounds=2)
    np.testing.assert_allclose(played.weights, np.mean(list(played.personal.values()), 0), 1e-5)


def test_a_fraction_trains_only_the_sampled_edges_and_samples_anew():
    played = play(edges=10, fraction=0.3, rounds=12)
    assert set(played.run.rounds.participants) == {3}
    meters = played.run.meters
    trained = meters[meters.phase == "training"].groupby("round").node.agg(tuple)
    assert {len(edges) for edges in trained} == {3} and trained.nunique() > 6


def test_the_order_of_arrival_changes_no_bit():
    slowed = play(when("edge-0", "train", 2, "slow", 60), rounds=3)
    assert slowed.result["weights_sha256"] == play(rounds=3).result["weights_sha256"]
    assert slowed.result["reproducible"] and slowed.run.rounds.seconds[1] == 60
    assert slowed.result["weights_sha256"] != play(rounds=3, seed=1).result["weights_sha256"]


def test_a_straggler_holds_up_nothing_past_the_deadline_and_comes_back():
    async def meddle(world, name, work, round):
        seconds = 5.5 if (name, round) == ("edge-2", 2) else 1
        await when(name, "train", round, "slow", seconds)(world, name, work, round)

    played = play(meddle, rounds=8, deadline=2)
    assert list(played.run.rounds.participants) == [4, 3, 3, 3, 3, 3, 4, 4]
    assert played.run.rounds.seconds.max() == 2
    assert [event["missing"] for event in played.events("deadline")] == [["edge-2"]]
    assert [(e["sender"], e["reason"]) for e in played.events("discarded")] == [("edge-2", "late")]
    assert played.result["not_reproducible_because"] == ["a deadline fired"]


@pytest.mark.parametrize(("slow_seconds", "run_seconds"), [(1.5, 1.5), (3000, 2)])
def test_the_last_barrier_waits_one_more_deadline_and_scores_every_row(slow_seconds, run_seconds):
    played = play(when("edge-2", "train", 2, "slow", slow_seconds), rounds=2, deadline=1)
    assert list(played.run.rounds.test_rows) == [184, 184]
    assert played.seconds == pytest.approx(run_seconds, abs=0.01)


@pytest.mark.parametrize(("fault", "noticed_within"), [("kill", 0.001), ("freeze", 12)])
def test_a_lost_edge_is_not_waited_for(fault, noticed_within):
    played = play(when("edge-1", "train", 2, fault), rounds=3)
    assert list(played.run.rounds.participants) == [4, 3, 3]
    assert played.run.rounds.seconds.max() < noticed_within
    assert list(played.result["lost"]) == ["edge-1"] and not played.result["reproducible"]


def test_below_quorum_the_run_fails_and_names_who_is_missing():
    played = play(when("edge-3", "train", 2, "kill"), rounds=3, quorum=1)
    assert "Round 2 had 3 of the 4" in played.error and "edge-3" in played.error


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [("weights * np.nan", "not finite"), ("weights[:-1]", "misshapen: 13 weights in place of 14")],
)
def test_a_bad_update_is_discarded_by_its_receiver(spoil, reason):
    write(
        "spoiling.py",
        f"""
        from dataclasses import replace
        import numpy as np
        from fedrig import Model
        from fedrig.protocols.topologies.star import STAR

        async def edge(node, state):
            update = await node.train(await node.receive("cloud", "model", Model))
            if node.name == "edge-0":
                update = update.model_copy(update={{"weights": update.{spoil}}})
            node.send("cloud", "update", update)
            return state

        SPOILING = replace(STAR, edge=edge)
        """,
    )
    played = play(topology="spoiling.py:SPOILING", rounds=2)
    assert list(played.run.rounds.participants) == [3, 3] and np.isfinite(played.weights).all()
    assert {(e["node"], e["sender"], e["reason"]) for e in played.events("discarded")} == {
        ("cloud", "edge-0", reason)
    }
