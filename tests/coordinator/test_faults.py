"""Every role is struck in every phase of every topology, on the fake clock."""

import asyncio

import pytest
from memory import play, when

from fedrig.node.training.round import RoundContext

SITE = {"edges": 6, "fogs": 3, "rounds": 4, "partition": "iid"}
ROLES = {
    "star": ["cloud", "edge-1"],
    "mesh": ["cloud", "edge-1"],
    "fog": ["cloud", "fog-0", "fog-1", "fog-2", "edge-1"],
    "cloud": ["cloud", "edge-1"],
    "local": ["edge-1"],
}


@pytest.mark.parametrize("action", ["kill", "freeze"])
@pytest.mark.parametrize("phase", ["start", "training", "exchange", "aggregation", "evaluate"])
@pytest.mark.parametrize(("topology", "victim"), [(t, v) for t in ROLES for v in ROLES[t]])
def test_a_run_finishes_or_names_the_node_and_never_hangs(
    monkeypatch, topology, victim, phase, action
):
    strike, struck, worlds = when(victim, phase, 2, action), [], []

    async def meddle(world, name, work, round):
        worlds.append(world)
        struck.append((name, work, round))
        await strike(world, name, work, round)

    async def suffer(node, now):
        await meddle(worlds[0], node.name, now, node.round)

    monkeypatch.setattr(RoundContext, "inject_faults", suffer)
    played = play(meddle, topology=topology, **SITE)
    was_struck = (victim, phase, 2) in struck
    assert played.seconds < 15
    if was_struck and victim == "cloud" and topology != "mesh":
        assert "The cloud was lost in round 2" in played.error
    elif played.error:
        assert victim in played.error
    else:
        assert played.result["rounds"] == 4 and played.run.rounds.participants.iloc[-1] >= 5
        assert list(played.result["lost"]) in (
            [victim] * was_struck,
            [] if victim == "cloud" else None,
        )


@pytest.mark.parametrize(
    ("topology", "victim"), [("star", "edge-1"), ("mesh", "edge-1"), ("fog", "fog-1")]
)
def test_a_node_that_comes_back_takes_part_again_under_its_name(topology, victim):
    async def meddle(world, name, work, round):
        if (name, work) == ("edge-0", "train"):
            if round in (2, 4):
                world.tasks[victim].cancel() if round == 2 else world.start(victim)
            await asyncio.sleep(1)

    played = play(meddle, topology=topology, **SITE | {"rounds": 6, "strategy": "scaffold"})
    assert [(e["node"], e["round"]) for e in played.events("rejoined")] == [(victim, 5)]
    assert played.result["lost"] == {} and played.result["test_details"]["rows"] == 184
    rounds = played.run.meters.query("node == @victim and phase == 'exchange'")["round"]
    assert {5, 6} <= set(rounds) and 3 not in set(rounds) and played.run.rounds.participants[5] == 6


def test_a_node_that_trains_for_an_hour_less_a_minute_is_waited_for():
    played = play(when("edge-1", "train", 1, "slow", 3540), rounds=1)
    assert played.run.rounds.participants[0] == 4 and played.result["reproducible"]


@pytest.mark.parametrize("topology", ["star", "mesh", "fog"])
def test_staged_cuts_and_slowness(topology):
    faults = "cut edge-1 in round 2 for 0.5 s, slow edge-0 in training of round 2 for 7 s"
    played = play(topology=topology, faults=faults, **SITE)
    assert played.run.rounds.participants[[0, 3]].tolist() == [6, 6] and played.seconds < 30
    assert topology == "mesh" or played.run.rounds.participants[1] == 5
    assert played.run.rounds.seconds[1] >= 7 and played.run.rounds.modelled_seconds[1] >= 7
    assert {event["do"] for event in played.events("fault")} == {"slow", "cut"}


@pytest.mark.parametrize("other_end", ["cloud", "another fog"])
def test_one_broken_link_of_the_elected_fog_hangs_nothing_and_passes_off_no_stale_model(other_end):
    elected = play(topology="fog", **SITE).run.rounds.aggregator[1]
    other = "cloud" if other_end == "cloud" else min({"fog-0", "fog-1"} - {elected})

    async def meddle(world, *moment):
        if moment == (elected, "aggregate", 2):
            world.pipes[frozenset((elected, other))].close()
            await asyncio.sleep(0.1)

    played = play(meddle, topology="fog", **SITE)
    assert played.seconds < 15
    assert "Round 2 had 0" in played.error if other == "cloud" else played.result["rounds"] == 4


def test_rows_that_did_not_reach_the_cloud_are_sent_again():
    played = play(
        topology="cloud", faults="cut edge-1 in round 1 for 0.1 s, slow edge-0 in round 1", **SITE
    )
    assert played.run.rounds.participants.tolist() == [5, 6, 6, 6]


def test_a_run_whose_edges_are_lost_in_the_last_scoring_has_not_finished():
    played = play(when("edge-0", "evaluate", 2, "kill"), edges=1, rounds=2)
    assert "Too few edges are left to score" in played.error
