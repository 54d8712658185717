"""Every role is struck in every phase of every topology, on the fake clock."""

import asyncio

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from memory import play, play_with_strikes, when

SITE = {"edges": 6, "fogs": 3, "rounds": 4, "partition": "iid"}
ENDS = "the run ends"
# By topology and victim: each phase that the victim goes through, and the participants of rounds 2,
# 3 and 4 when it is struck there in round 2. The fogs have 2, 1 and 3 of the 6 edges.
EXPECTED = {
    ("star", "cloud"): dict.fromkeys(["start", "exchange", "aggregation"], ENDS),
    # The first edge scores the global model for all.
    ("star", "edge-0"): dict.fromkeys(["start", "training", "exchange"], (5, 5, 5))
    | {"score_rows": (6, 5, 5)},
    ("star", "edge-1"): dict.fromkeys(["start", "training", "exchange"], (5, 5, 5)),
    ("mesh", "cloud"): {"start": (6, 6, 6)},
    # A mesh's edge sends its update before it first waits, so from then on the update counts.
    ("mesh", "edge-1"): dict.fromkeys(["start", "training"], (5, 5, 5))
    | dict.fromkeys(["exchange", "aggregation"], (6, 5, 5)),
    ("fog", "cloud"): dict.fromkeys(["start", "exchange"], ENDS),
    # A lost fog's edges miss that round, and then move to another fog.
    ("fog", "fog-0"): dict.fromkeys(["start", "exchange", "aggregation"], (4, 6, 6)),
    ("fog", "fog-1"): dict.fromkeys(["start", "exchange", "aggregation"], (5, 6, 6)),
    ("fog", "fog-2"): dict.fromkeys(["start", "exchange", "aggregation"], (3, 6, 6)),
    ("fog", "edge-1"): dict.fromkeys(["start", "training", "exchange"], (5, 5, 5)),
    ("cloud", "cloud"): dict.fromkeys(["start", "training", "aggregation"], ENDS),
    # The cloud has had the edge's rows since round 1.
    ("cloud", "edge-0"): dict.fromkeys(["start", "score_rows"], (6, 6, 6)),
    ("local", "cloud"): {"start": (6, 6, 6)},
    ("local", "edge-1"): dict.fromkeys(["start", "training", "aggregation"], (5, 5, 5))
    | {"evaluate": (6, 5, 5)},
}
# How the loss is noticed, and within how many seconds: at once, or after ten silent heartbeats.
NOTICED = {
    "kill": ("its connection closed", 0, 0.001),
    "freeze": ("it was silent for 10 s", 10, 12),
}


@pytest.mark.parametrize("action", NOTICED)
@pytest.mark.parametrize(
    ("topology", "victim", "phase"), [(*who, phase) for who in EXPECTED for phase in EXPECTED[who]]
)
def test_each_fault_has_its_expected_outcome(topology, victim, phase, action):
    strike = {(victim, phase, 2): (action, None)}
    played, struck = play_with_strikes(strike, topology=topology, **SITE)
    reason, soonest, latest = NOTICED[action]
    assert struck == set(strike) and played.result["lost"] == {victim: reason}
    assert soonest <= played.seconds <= latest + (action == "freeze")  # a second to dismiss it
    participants, expected = (
        played.run.rounds.participants.tolist(),
        EXPECTED[topology, victim][phase],
    )
    if expected is ENDS:
        assert (played.error, participants) == (f"The cloud was lost in round 2: {reason}.", [6])
    else:
        assert (played.error, participants) == (None, [6, *expected])
        assert played.run.rounds.bytes.sum() == played.result["bytes"]["total"]
        assert played.run.rounds.joules.sum() == pytest.approx(played.result["energy"]["joules"])


@pytest.mark.parametrize(("topology", "victim"), EXPECTED)
def test_the_matrix_has_every_phase_that_a_node_goes_through(topology, victim):
    phases = ("start", "training", "exchange", "aggregation", "evaluate", "score_rows")
    harmless = {(victim, phase, 2): ("slow", 0.001) for phase in phases}
    struck = play_with_strikes(harmless, topology=topology, **SITE)[1]
    assert {phase for _, phase, _ in struck} == set(EXPECTED[topology, victim])


strikes = st.dictionaries(
    st.tuples(
        st.sampled_from(["edge-0", "edge-1", "edge-2", "fog-0", "fog-1"]),
        st.sampled_from(["start", "training", "exchange", "aggregation", "evaluate", "score_rows"]),
        st.integers(1, 6),
    ),
    st.sampled_from(
        [
            ("kill", None),
            ("freeze", None),
            ("slow", 3),
            ("slow", 25),
            ("restart", 0.5),
            ("restart", 4),
        ]
    ),
    max_size=5,
)


@pytest.mark.slow
@settings(max_examples=60)
@given(
    st.sampled_from(["star", "mesh", "fog", "local"]), strikes, st.integers(0, 99), st.booleans()
)
def test_no_schedule_of_faults_hangs_a_run_or_costs_it_an_unharmed_node(
    topology, strikes, disorder, packed
):
    given = SITE | {"rounds": 6, "deadline": 5, "quorum": 0.01, "packed": packed}
    given["fraction"] = 0.5 if disorder % 2 and topology != "local" else 1
    played, struck = play_with_strikes(strikes, topology=topology, disorder=disorder, **given)
    gone = {name for (name, *_), (action, _) in strikes.items() if action != "slow"}
    assert set(played.result["lost"]) <= gone
    assert played.seconds < 30 + 60 * len(struck)  # against an hour for a wait that nothing ends
    assert played.error is None
    assert played.result["rounds"] == 6 and np.isfinite(played.weights).all()
    for name in gone:  # a node is lost and rejoins by turns, and the result has its last state
        story = [
            e["event"]
            for e in played.run.events
            if e.get("node") == name and e["event"] in ("lost", "rejoined")
        ]
        assert story == (["lost", "rejoined"] * 5)[: len(story)]
        assert (name in played.result["lost"]) == (len(story) % 2 == 1)
    assert set(played.run.rounds.test_rows[1:]) == {184} or topology == "local"
    assert played.run.rounds.bytes.sum() == played.result["bytes"]["total"]
    assert played.run.rounds.joules.sum() == pytest.approx(played.result["energy"]["joules"])


@settings(max_examples=15)
@given(st.sampled_from(["star", "mesh", "fog"]), st.integers(0, 999))
def test_messages_that_overtake_each_other_change_no_weight(topology, disorder):
    given = SITE | {"topology": topology, "strategy": "scaffold", "rounds": 2}
    shuffled, plain = play(disorder=disorder, **given), play(**given)
    assert shuffled.seconds > 0 and shuffled.result["reproducible"]
    assert shuffled.result["weights_sha256"] == plain.result["weights_sha256"]


@pytest.mark.parametrize(("topology", "waiters"), [("mesh", 5), ("fog", 1)])
def test_a_deadline_closes_a_round_without_its_straggler_in_a_mesh_and_under_a_fog(
    topology, waiters
):
    async def meddle(world, name, work, round):
        seconds = 4.5 if (name, round) == ("edge-2", 2) else 1
        await when(name, "train", round, "slow", seconds)(world, name, work, round)

    played = play(meddle, topology=topology, **SITE | {"rounds": 7, "deadline": 2})
    deadlines = played.events("deadline")
    assert [(event["round"], event["missing"]) for event in deadlines] == [
        (2, ["edge-2"])
    ] * waiters
    # A mesh's edges start to wait after their own second of training, and a fog at once.
    assert played.run.rounds.seconds[1] == pytest.approx(3 if topology == "mesh" else 2)
    participants = played.run.rounds.participants.tolist()
    assert participants[:3] == [6, 5, 5] and participants[-1] == 6 and not played.result["lost"]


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
    assert played.error is None and played.run.rounds.participants[[0, 2, 3]].tolist() == [6] * 3
    if other == "cloud":  # the round is void, and the fogs go back to the cloud's model
        losses = played.run.rounds.loss
        assert played.run.rounds.participants[1] == 0 and losses[1] == losses[0] > losses[2]
        assert (
            "first"
            in played.world.written["cloud", elected].decode("latin-1").partition("elected")[2]
        )


def test_rows_that_did_not_reach_the_cloud_are_sent_again():
    played = play(
        topology="cloud", faults="cut edge-1 in round 1 for 0.1 s, slow edge-0 in round 1", **SITE
    )
    assert played.run.rounds.participants.tolist() == [5, 6, 6, 6]


def test_a_run_whose_edges_are_lost_in_the_last_scoring_has_not_finished():
    played = play(when("edge-0", "evaluate", 2, "kill"), edges=1, rounds=2)
    assert "No edge is left to score" in played.error


@pytest.mark.parametrize(("fogs", "victim"), [(2, "fog-0"), (2, "fog-1"), (1, "fog-0")])
def test_a_run_outlives_its_largest_or_only_fog(fogs, victim):
    strike = {(victim, "start", 3): ("kill", None)}
    played, struck = play_with_strikes(strike, topology="fog", fogs=fogs, quorum=1, rounds=5)
    participants = played.run.rounds.participants.tolist()
    assert struck and played.error is None and participants.pop(2) < 4 and participants == [4] * 4


def test_a_fog_that_stays_cut_off_is_dropped_and_its_edges_move():
    played = play(topology="fog", faults="cut fog-2 in round 2", quorum=1, **SITE | {"rounds": 5})
    assert played.run.rounds.participants.tolist() == [6, 3, 3, 6, 6]
    assert played.result["lost"] == {"fog-2": "it is cut off from the other nodes"}


def test_a_cloud_that_stays_cut_off_ends_the_run():
    played = play(topology="fog", faults="cut cloud in round 2", **SITE | {"rounds": 9})
    assert played.error.startswith("Round 5 had 0 of the 3 updates")


@pytest.mark.parametrize("work", ["of", "_build_learner"], ids=["summarising", "compiling"])
@pytest.mark.parametrize(
    ("topology", "augment"), [("star", "oversample"), ("mesh", "none"), ("fog", "none")]
)
def test_a_run_starts_without_an_edge_that_is_lost_before_round_1(topology, augment, work):
    played = play(when("edge-1", work, 0, "kill"), topology=topology, augment=augment, **SITE)
    assert played.error is None and list(played.result["lost"]) == ["edge-1"]
    assert played.run.rounds[["participants", "test_rows"]].values.tolist() == [[5, 184]] * 4


def test_a_run_starts_without_a_fog_but_not_without_its_cloud_or_its_quorum():
    played = play(when("fog-2", "_build_learner", 0, "kill"), topology="fog", **SITE)
    assert played.run.rounds.participants.tolist() == [6] * 4
    for victim, strict in (("cloud", {}), ("edge-0", {"quorum": 1})):
        played = play(when(victim, "_build_learner", 0, "kill"), **SITE | strict)
        assert played.error == f"{victim} was lost before the start: its connection closed."


def test_an_edge_that_was_lost_before_round_1_can_come_back():
    async def meddle(world, name, work, round):
        if (name, work, round) == ("edge-1", "of", 0) and not world.nodes.membership.lost:
            asyncio.get_running_loop().call_later(1.5, world.start, name)
            await when(name, work, round, "kill")(world, name, work, round)
        if (name, work) == ("edge-0", "train"):
            await asyncio.sleep(1)

    assert play(meddle, **SITE).run.rounds.participants.tolist() == [5, 5, 6, 6]


def test_a_mesh_edge_comes_back_with_its_peers_momentum_and_so_agrees_with_them():
    async def meddle(world, name, work, round):
        if (name, work) == ("edge-0", "train"):
            if round in (2, 4):
                world.tasks["edge-1"].cancel() if round == 2 else world.start("edge-1")
            await asyncio.sleep(1)

    played = play(meddle, topology="mesh", strategy="fedavgm", **SITE | {"rounds": 6})
    assert played.run.rounds.participants.iloc[-1] == 6 and played.result["spread"] < 1e-5
