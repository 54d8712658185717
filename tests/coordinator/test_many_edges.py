"""Resting edges, scorers, sums as updates arrive, and sparser scoring and heartbeats, in memory."""

import numpy as np
import pytest
from memory import messages_in, play, when

import fedrig
from fedrig.coordinator.membership import connections
from fedrig.coordinator.rounds import personal
from fedrig.node.strategies.running_sum import RunningSum
from fedrig.protocols.messages.training import Update
from fedrig.protocols.topologies.names import as_mask, from_mask

SAMPLED = {"edges": 12, "partition": "iid", "fraction": 0.25, "rounds": 6}


def sent_to(played, node):
    return [type(m).__name__ for m in messages_in(played.world.written["coordinator", node])]


def test_a_set_of_nodes_survives_its_mask():
    names = ["cloud", *(f"edge-{n}" for n in range(10_000))]
    for some in ([], names[:1], names[-1:], names[3::7], names):
        assert from_mask(names, as_mask(names, some)) == some
    assert len(as_mask(names, names)) == 2501


@pytest.mark.parametrize("come", [(0, 1, 2), (0, 2), (1,)])
def test_a_running_sum_is_the_weighted_mean_of_those_that_came(come):
    shares, models = [0.1, 0.2, 0.3], np.array([[1, 10], [2, 20], [4, 40]], np.float32)
    running = RunningSum({f"edge-{at}": share for at, share in enumerate(shares)})
    for at in come:
        running.add(
            f"edge-{at}", Update(weights=models[at], share=shares[at], edges=[f"edge-{at}"])
        )
    [mean] = running.mean()
    expected = {(0, 1, 2): 1.7 / 0.6, (0, 2): 1.3 / 0.4, (1,): 2}[come]
    assert mean.weights.tolist() == pytest.approx([expected, 10 * expected])
    assert mean.edges == [f"edge-{at}" for at in come] and models[0].tolist() == [1, 10]


def test_updates_are_summed_before_the_last_has_come_and_to_the_same_bits(monkeypatch):
    given, added, add = {"edges": 5, "partition": "dirichlet", "rounds": 2}, [], RunningSum.add
    monkeypatch.setattr(RunningSum, "add", lambda *all: (added.append(all[1]), add(*all)))

    async def hold_edge_3_back(world, *moment):
        if moment == ("edge-3", "train", 1):
            await when(*moment, "slow", 1)(world, *moment)
            assert added == ["edge-0", "edge-1", "edge-2"]

    summed = play(hold_edge_3_back, disorder=1, **given)
    assert added == [f"edge-{n}" for n in range(5)] * 2
    monkeypatch.setattr(RunningSum, "takes", lambda *_: False)
    assert summed.result["weights_sha256"] == play(**given).result["weights_sha256"]


@pytest.mark.parametrize("topology", ["star", "fog"])
def test_a_resting_edge_is_charged_nothing_and_the_totals_still_add_up(topology):
    played = play(topology=topology, **SAMPLED)
    edges = played.run.meters.query("round > 0 and node.str.startswith('edge')")
    assert edges.groupby("round").node.nunique().tolist() == [3] * 5 + [12]
    assert played.run.rounds.joules.sum() == pytest.approx(played.result["energy"]["joules"])


def test_resting_edges_move_to_another_fog_when_they_are_next_sampled():
    played = play(when("fog-0", "combine", 1, "kill"), topology="fog", **SAMPLED | {"quorum": 0.1})
    assert list(played.result["lost"]) == ["fog-0"] and played.seconds < 1
    assert played.run.rounds.participants.tolist()[1:] == [3] * 5


def test_only_every_nth_round_and_the_last_are_scored_and_nothing_else_changes():
    given = SAMPLED | {"rounds": 7, "validation": 0.2}
    every, third = play(**given), play(evaluate_every=3, **given)
    scores = ["round", "accuracy", "loss", "validation_loss", "test_rows"]
    assert third.run.rounds[scores].dropna().equals(every.run.rounds[scores].iloc[[2, 5, 6]])
    assert third.result["weights_sha256"] == every.result["weights_sha256"]
    assert sent_to(third, "edge-0").count("ScoreRows") == 2 * 3
    assert "ScoreRows" not in sent_to(third, "edge-5")
    assert "test rows are missing" not in fedrig.report(third.run.folder).read_text()


def test_early_stopping_looks_only_at_the_scored_rounds():
    given = {"rounds": 200, "learning_rate": 2, "early_stop": 3, "evaluate_every": 4}
    result = play(**given).result
    assert result["best_round"] % 4 == 0 and result["rounds"] == result["best_round"] + 4


def test_personalised_figures_are_the_same_if_the_models_are_forgotten_at_once(monkeypatch):
    kept = play(edge_models=False, **SAMPLED)
    monkeypatch.setattr(personal, "PERSONAL_BYTES", 0)
    forgotten = play(edge_models=False, **SAMPLED)
    orders = [
        [kind for e in each.personal for kind in sent_to(each, e)] for each in (kept, forgotten)
    ]
    assert [each.count("ScoreAndForget") for each in orders] == [12, 3 * 5 + 12]  # 12 at the end
    assert forgotten.result["edges"] == kept.result["edges"]
    assert kept.result["personalised"]["loss"] != kept.result["test"]["loss"]


def test_with_many_nodes_idle_ones_get_few_heartbeats_and_a_frozen_one_is_still_found(monkeypatch):
    monkeypatch.setattr(connections, "BEATS_A_SECOND", 1)  # as if there were 1,300
    first = play(**SAMPLED).run.meters.query("round == 1 and phase == 'training'").node.tolist()
    idle = next(f"edge-{n}" for n in range(12) if f"edge-{n}" not in first)
    slow = play(when(first[0], "train", 1, "slow", 1000), packed=True, **SAMPLED)
    assert not slow.result["lost"] and 1000 / 16 < sent_to(slow, idle).count("Heartbeat") < 1000 / 6
    frozen = play(when(first[0], "train", 1, "freeze"), packed=True, **SAMPLED)
    assert list(frozen.result["lost"]) == first[:1] and 10 + 13 < frozen.seconds < 16 + 13


def test_a_report_on_many_edges_draws_some_and_says_so():
    played = play(edges=120, partition="iid", fraction=0.05, rounds=2)
    page = fedrig.report(played.run.folder).read_text()
    assert "Only the first 100 of 120 edges are drawn" in page and len(page) < 1_000_000


def test_a_fault_for_an_unsampled_edge_and_a_costly_last_round_are_noted():
    trained = play(**SAMPLED).run.meters.query("round == 2 and phase == 'training'").node.tolist()
    idle = next(f"edge-{n}" for n in range(12) if f"edge-{n}" not in trained)
    faults = [f"slow {edge} in training of round 2" for edge in (idle, trained[0])]
    fault, last = play(faults=faults, **SAMPLED).result["notes"]
    assert fault.startswith(f"{idle} is not sampled in round 2") and ", ".join(trained) in fault
    assert "about 25% of the bytes" in last  # 12 models, beside 6 rounds of 3 down and 3 up
