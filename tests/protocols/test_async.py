"""FedBuff, against a schedule and a model that are worked out by hand."""

import asyncio
from pathlib import Path

import numpy as np
import pytest
from memory import free_but, play, play_with_strikes, slowed
from shell import ROOT

import fedrig
from fedrig import Buffered, Model, Update

ASYNC = {"topology": "async", "partition": "iid", "costs": free_but(fit_32=1)}
SECONDS = 1, 2.3, 3.7  # that each edge trains for
# With a buffer of 2: when each step is taken, and the staleness of its updates by edge.
#   step  started at    would be in at
#   1     0             edge-0 1.0, edge-1 2.3 | edge-2 3.7
#   2     2.3           edge-0 3.3, edge-2 3.7 | edge-1 4.6
#   3     3.7           edge-1 4.6, edge-0 4.7 | edge-2 7.4
#   4     4.7           edge-0 5.7, edge-1 7.0 | edge-2 7.4
#   5     7.0           edge-2 7.4, edge-0 8.0 | edge-1 9.3
SCHEDULE = [
    (2.3, {0: 0, 1: 0}),
    (3.7, {0: 0, 2: 1}),
    (4.7, {0: 0, 1: 1}),
    (7.0, {0: 0, 1: 0}),
    (8.0, {0: 0, 2: 2}),
]


def halfway_strategy():
    """Edge k moves every weight halfway to 10 × (k + 1)."""
    Path("own.py").write_text(
        "import fedrig\n"
        "def train(edge, model):\n"
        "    edge.fit(model.weights)\n"
        "    return (model.weights + 10 * (int(edge.name[5:]) + 1)) / 2, {}\n"
        "OWN = fedrig.Strategy(train=train)\n"
    )
    return "own.py:OWN"


def buffers(played):
    return [
        {int(edge[5:]): steps for edge, steps in event["staleness"].items()}
        for event in played.events("buffer")
    ]


def test_fedbuff_follows_the_schedule_and_the_arithmetic_worked_by_hand():
    given = {"edges": 3, "buffer": 2, "rounds": 5, "weighting": "equal", **ASYNC}
    played = play(strategy=halfway_strategy(), devices=slowed(*SECONDS), **given)
    rounds = played.run.rounds
    assert rounds.modelled_seconds.cumsum().tolist() == pytest.approx([t for t, _ in SCHEDULE])
    assert buffers(played) == [stale for _, stale in SCHEDULE]
    assert rounds.staleness.tolist() == [0, 0.5, 0.5, 0, 1]
    assert played.result["staleness"] == {
        "mean": 0.4,
        "most": 2,
        "counts": {"0": 7, "1": 2, "2": 1},
    }
    models = [0.0]
    for _, stale in SCHEDULE:
        changes = [(10 * (k + 1) - models[-1 - t]) / 2 / (1 + t) ** 0.5 for k, t in stale.items()]
        models.append(models[-1] + sum(changes) / 2)
    assert played.weights == pytest.approx(models[-1], rel=1e-6) and played.result["reproducible"]


def test_a_buffer_of_one_steps_at_every_arrival():
    played = play(edges=3, buffer=1, rounds=7, devices=slowed(*SECONDS), **ASYNC)
    ends = played.run.rounds.modelled_seconds.cumsum().tolist()
    assert ends == pytest.approx([1, 2, 2.3, 3, 3.7, 4, 4.6])
    assert buffers(played) == [{0: 0}, {0: 0}, {1: 2}, {0: 1}, {2: 4}, {0: 1}, {1: 3}]


@pytest.mark.parametrize("strategy", ["fedavg", "fedadam", "median", "fedper"])
def test_a_buffer_of_all_edges_is_a_star(strategy):
    given = {"strategy": strategy, "rounds": 4, "speeds": "lognormal(1, 1)"}
    buffered, star = play(topology="async", buffer=4, **given), play(**given)
    np.testing.assert_allclose(buffered.weights, star.weights, atol=1e-5)


def test_so_many_train_at_once_as_the_fraction_says():
    played = play(edges=10, fraction=0.4, buffer=2, rounds=9, speeds="uniform(0.2, 2)", **ASYNC)
    started = played.run.meters.query("phase == 'training' and round > 0").groupby("round").size()
    assert started.tolist() == [4] + [2] * 8


def test_a_stale_change_cannot_make_a_variance_negative():
    def weights(*values):
        return np.array(values, np.float32)

    stale = Buffered(Update(weights=weights(5, 1), share=1), 3, weights(1, 9), trainable=1)
    assert stale.onto(Model(weights=weights(2, 2)), 0.5).weights.tolist() == [4, 1.5]


@pytest.mark.parametrize("compress", ["none", "topk"])
def test_with_the_measured_clock_updates_are_taken_as_they_really_come(compress):
    async def really_slow(world, name, work, round):
        await asyncio.sleep(SECONDS[int(name[5:])] if work == "train" else 0)

    given = {"edges": 3, "buffer": 2, "rounds": 5, "compress": compress, "topology": "async"}
    played = play(really_slow, clock="measured", **given)
    assert buffers(played) == [stale for _, stale in SCHEDULE]
    assert "order in which they really came" in played.result["not_reproducible_because"][0]
    modelled = play(devices=slowed(*SECONDS), costs=ASYNC["costs"], **given)
    if compress == "none":
        assert played.weights.tolist() == modelled.weights.tolist()
    assert not played.events("discarded")


@pytest.mark.parametrize("clock", ["modelled", "measured"])
@pytest.mark.parametrize("action", [("kill", None), ("freeze", None), ("restart", 0.3)])
@pytest.mark.parametrize("phase", ["start", "training"])
def test_a_run_outlives_an_edge_that_is_lost_with_its_update_outstanding(clock, action, phase):
    strikes = {("edge-2", phase, 1): action}
    given = {"edges": 3, "buffer": 2, "rounds": 30, "clock": clock, **ASYNC}
    played, struck = play_with_strikes(strikes, disorder=1, devices=slowed(*SECONDS), **given)
    assert struck and played.error is None and played.seconds < 60
    assert played.run.rounds.participants.tolist() == [2] * 30
    assert any(2 in each for each in buffers(played)) == (action[0] == "restart")


def test_the_manuals_own_topology_has_the_same_verb():
    page = (ROOT / "docs/own-topology.md").read_text()
    source = page.split("```python")[1].split("```")[0]
    given = ASYNC | {
        "topology": "own.py:MINE",
        "edges": 3,
        "rounds": 5,
        "devices": slowed(*SECONDS),
    }
    Path("own.py").write_text(source)
    assert buffers(play(**given)) == [stale for _, stale in SCHEDULE]
    Path("own.py").write_text(source.replace("buffer=", "# "))
    with pytest.raises(fedrig.BadInput, match="must say how many, as its `buffer`"):
        play(**given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"buffer": 5}, "A buffer of 5 cannot fill, as only 4"),
        ({"strategy": "scaffold"}, "must hear from every edge"),
        ({"strategy": "median"}, "Raise --buffer"),
        ({"secure_aggregation": True}, "Use --topology star or fog"),
        ({"epsilon": 3, "fraction": 0.5}, "Leave --fraction out"),
        ({"compress_down": "topk"}, "Use int8 or float16"),
    ],
)
def test_what_cannot_work_asynchronously_is_refused(given, message):
    with pytest.raises(fedrig.BadInput, match=message):
        play(topology="async", **given)


def test_patients_privacy_is_booked_for_each_training_that_was_started():
    played = play(
        topology="async",
        edges=3,
        buffer=2,
        rounds=5,
        epsilon=3,
        partition="iid",
        devices=slowed(*SECONDS),
        costs=free_but(private_fit_32=1),
    )
    steps = [edge["steps"] for edge in played.result["privacy"]["edges"].values()]
    assert [each / (steps[0] / 5) for each in steps] == [5, 4, 2]
