import numpy as np
import pytest
from memory import messages_in, play, play_with_strikes
from scipy import stats

from fedrig import BadInput, Update
from fedrig.node.masking.protocol import Masker, SumAbandoned, Unmasker, neighbour_count
from fedrig.node.privacy.sealing import sealed, unsealed
from fedrig.protocols.messages import masking

STEPS = ("keys", "shares", "masking", "unmasking")


def updates_of(edges, size=50):
    random = np.random.default_rng(0)
    return {
        f"edge-{at}": Update(
            weights=np.append(random.normal(size=size), 1e6 * random.random(2)).astype(np.float32),
            share=random.uniform(0.1, 1),
            extras={"steps": random.uniform(-1e4, 1e4, (2, 2))},
        )
        for at in range(edges)
    }


def summed(updates, leaving=()):
    """The mean, and the masked updates. `leaving` has, for each step, who drops out before it."""
    size, gone, heard, sent = len(updates["edge-0"].weights), set(), {}, []
    edges = {name: Masker(name, update, size - 2) for name, update in updates.items()}
    side = Unmasker(size - 2, size)
    makers = Masker.keys, Masker.shares, Masker.masked, Masker.revealed
    for at, take in enumerate([side.neighbours, side.forwarded, side.survivors, side.unmasked]):
        gone |= {f"edge-{number}" for number in dict(leaving).get(STEPS[at], ())}
        left = [name for name in edges if name not in gone]
        sent.append(
            {name: makers[at](edges[name], *([heard[name]] if at else [])) for name in left}
        )
        heard = take(sent[-1])
    return heard, sent[2]


def test_the_sum_is_that_of_the_updates_that_came_whoever_drops_out_at_each_step():
    updates = updates_of(30)
    found, _ = summed(updates, {"keys": [0], "shares": [1, 2], "masking": [3, 4], "unmasking": [5]})
    counted = list(updates.values())[5:]
    mean = np.average([u.weights for u in counted], 0, [u.share for u in counted])
    assert found.edges == list(updates)[5:]
    np.testing.assert_allclose(found.weights, mean, rtol=2e-7, atol=5e-7)
    np.testing.assert_allclose(found.extras["steps"], sum(u.extras["steps"] for u in counted))


def test_what_the_aggregator_gets_is_uniform_and_so_is_the_sum_of_all_until_it_is_unmasked():
    zeros = Update(weights=np.zeros(100_002, np.float32), share=1)
    _, masked = summed({f"edge-{at}": zeros for at in range(3)})
    one, two, three = (each.narrow for each in masked.values())
    for words in (one, one - two, one + two + three):
        assert stats.chisquare(np.bincount(words.view(np.uint8), minlength=256)).pvalue > 1e-9
        assert abs(np.corrcoef(words[1:], words[:-1])[0, 1]) < 0.025


def test_neighbours_grow_as_the_logarithm():
    assert [neighbour_count(edges) for edges in (3, 13, 100, 10_000)] == [2, 12, 20, 40]


@pytest.mark.parametrize(
    ("edges", "leaving", "reason"),
    [(3, {step: [0]}, "fewer than 3") for step in STEPS[:3]]
    + [(8, {"unmasking": range(4)}, "half the neighbours")],
)
def test_a_sum_that_too_few_are_left_in_is_given_up(edges, leaving, reason):
    with pytest.raises(SumAbandoned, match=reason):
        summed(updates_of(edges), leaving)


def test_an_edge_answers_the_last_step_once_and_only_for_enough_survivors():
    updates, side = updates_of(4), Unmasker(50, 52)
    edges = {name: Masker(name, update, 50) for name, update in updates.items()}
    keys = side.neighbours({name: edge.keys() for name, edge in edges.items()})
    shares = side.forwarded({name: edge.shares(keys[name]) for name, edge in edges.items()})
    for name, edge in edges.items():
        edge.masked(shares[name])
    with pytest.raises(SumAbandoned):
        edges["edge-0"].revealed(masking.Survivors(names=["edge-0", "edge-1"]))
    edges["edge-1"].revealed(masking.Survivors(names=list(edges)))
    with pytest.raises(SumAbandoned):
        edges["edge-1"].revealed(masking.Survivors(names=list(edges)[:3]))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"strategy": "scaffold", "topology": "fog", "edges": 8},
        {"strategy": "fednova", "edges": 9, "fraction": 0.5, "disorder": 1, "packed": True},
        {"topology": "fog", "fogs": 1, "fog_rounds": 2},
    ],
)
def test_a_masked_run_has_the_plain_runs_weights_and_no_edge_sends_its_own(settings):
    plain, masked = (play(rounds=3, secure_aggregation=on, **settings) for on in (False, True))
    np.testing.assert_allclose(masked.weights, plain.weights, atol=2e-6)
    assert masked.result["bytes"]["total"] > plain.result["bytes"]["total"]
    assert masked.result["personalised"] is None and not any(masked.personal.values())
    kinds = {
        type(message).__module__
        for (sender, receiver), stream in masked.world.written.items()
        if sender.startswith("edge") and receiver != "coordinator"
        for message in messages_in(stream)
    }
    assert kinds == {masking.__name__}


@pytest.mark.parametrize("topology", ["star", "fog"])
@pytest.mark.parametrize("step", STEPS)
def test_a_round_survives_an_edge_that_is_killed_at_any_step(step, topology):
    settings = {"rounds": 3, "edges": 10, "topology": topology, "fogs": 1}
    masked, struck = play_with_strikes(
        {("edge-1", step, 2): ("kill", None)}, secure_aggregation=True, **settings
    )
    # Once its masked update has gone, it counts in that round.
    same = ("edge-1", "start", 3 if step == "unmasking" else 2)
    plain, _ = play_with_strikes({same: ("kill", None)}, **settings)
    assert struck and not masked.error and masked.seconds < 60
    np.testing.assert_allclose(masked.weights, plain.weights, atol=2e-6)


def test_an_edge_that_is_late_with_its_masked_update_is_left_out_of_that_round_only():
    late = {("edge-1", "masking", 2): ("slow", 15)}
    played, _ = play_with_strikes(late, rounds=2, deadline=10, secure_aggregation=True)
    plain, _ = play_with_strikes({("edge-1", "training", 2): ("slow", 15)}, rounds=2, deadline=10)
    np.testing.assert_allclose(played.weights, plain.weights, atol=2e-6)
    assert list(played.run.rounds.participants) == [4, 3]


def test_an_edge_that_is_late_once_is_back_in_the_next_inner_round():
    settings = {"topology": "fog", "fogs": 1, "fog_rounds": 4, "rounds": 1, "deadline": 10}
    late = {("edge-1", "training", 1): ("slow", 11)}
    played, _ = play_with_strikes(late, secure_aggregation=True, **settings)
    assert list(played.run.rounds.participants) == [4] and played.seconds < 15


def test_an_edge_whose_key_is_none_is_left_out_and_harms_no_neighbour():
    keys = {name: Masker(name, update, 50).keys() for name, update in updates_of(4).items()}
    keys["edge-0"] = keys["edge-0"].model_copy(update={"keys": np.zeros((2, 32), np.uint8)})
    assert list(Unmasker(50, 52).neighbours(keys)) == ["edge-1", "edge-2", "edge-3"]


def test_two_edges_that_are_left_are_never_summed_and_nobody_waits_for_a_deadline():
    strike = {("edge-1", "masking", 2): ("kill", None)}
    played, _ = play_with_strikes(strike, edges=3, secure_aggregation=True)
    assert "fewer than 3 edges were left" in played.error and played.seconds < 60


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"edges": 2}, "under 3 updates"),
        ({"fraction": 0.5}, "under 3 updates"),
        ({"strategy": "median"}, "single updates"),
        ({"strategy": "krum"}, "single updates"),
        ({"strategy": "pso-server"}, "single updates"),
        ({"strategy": "fedper"}, "own layers"),
        ({"topology": "mesh"}, "star or fog"),
        ({"compress": "int8"}, "Leave --compress out"),
    ],
)
def test_what_cannot_be_masked_is_refused(settings, words):
    with pytest.raises(BadInput, match=words):
        play(secure_aggregation=True, **settings)


def test_a_sealed_state_shows_nothing_and_opens_for_its_own_edge_only():
    arrays = {"strategy/control": np.full(50, 1.5, np.float32)}
    closed = sealed("edge-0", arrays)
    assert arrays["strategy/control"].tobytes()[:16] not in closed["sealed"].tobytes()
    np.testing.assert_equal(unsealed("edge-0", closed), arrays)
    assert unsealed("edge-1", closed) is None
