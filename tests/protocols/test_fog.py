from math import dist, inf

import numpy as np
import pytest
from memory import play, when
from shell import write

from fedrig.launch.papers.totals.fedhealthfog import edge_delay
from fedrig.launch.run import loading
from fedrig.protocols.topologies.fog import costs
from fedrig.protocols.topologies.fog.settings import FogOptions

# Position in metres, clients, hertz and service rate, with 1e5-bit models on 1e7 b/s links.
FOGS = {"A": ((0, 0), 2, 0.5e9, 12), "B": ((3000, 0), 3, 2e9, 23), "C": ((0, 4000), 5, 2e9, 5)}


def bids():
    found = {}
    for name, (at, clients, hertz, rate) in FOGS.items():
        others = [dist(at, other[0]) for peer, other in FOGS.items() if peer != name]
        links = [costs.link_seconds(1e5, 1e7, metres) for metres in others]
        delay = costs.fog_delay(links, clients, 1e7, hertz, rate)
        found[name] = costs.Bid(workload=clients, delay_seconds=delay)
    return found


def test_delays_and_utilities():
    delays = [bid.delay_seconds for bid in bids().values()]
    assert delays == pytest.approx([0.150013, 0.075017, inf], abs=1e-6)
    for alpha, expected in {0.5: [0.541700, 0.437542], 0.2: [0.416680, 0.475017]}.items():
        limits = FogOptions(alpha=alpha, max_delay_seconds=0.2, max_workload=6)
        found = [costs.utility(bid, limits) for bid in bids().values()]
        assert found == pytest.approx([*expected, None], abs=1e-6)


@pytest.mark.parametrize(
    ("alpha", "delay", "clients", "winner"),
    [
        (0.5, 0.2, 6, "B"),
        (0.2, 0.2, 6, "A"),
        (0.2, 0.1, 6, "B"),
        (0.5, 0.2, 2.5, "A"),
        (0.5, 0.05, 6, None),
    ],
)
def test_the_election(alpha, delay, clients, winner):
    limits = FogOptions(alpha=alpha, max_delay_seconds=delay, max_workload=clients)
    assert costs.elect(bids(), limits) == winner


def test_one_edges_delay_and_energy():
    assert edge_delay(200 * 1e5, 1e9, 1e5, 1e7, 1000) == pytest.approx(0.03000333)
    assert costs.compute_joules(200 * 1e5, 1e9) == pytest.approx(0.002)
    joules = [
        costs.radio_joules(1e5, m, model)
        for m in (1000, 50)
        for model in ("free-space", "two-slope")
    ]
    assert joules == pytest.approx([1.005, 130.005, 0.0075, 0.0075])


def test_a_resource_aware_edge_takes_fewer_steps():
    import toy

    from fedrig.node.strategies.base import Needs

    settings = loading.load(None, {"epochs": 5, "batch_size": 20})
    trainer = toy.ToyTrainer(None, settings, Needs(), 200)
    trainer.rows, random = 200, np.random.default_rng(0)
    efforts = costs.effort(0.8, 0.5, 0.75, 2), costs.effort(1, 1, 1, 1)
    assert [len(trainer.batches(random, effort).real) for effort in efforts] == [8, 50]
    aware, free = (play(topology="fog", rounds=2, fog={"resource_aware": on}) for on in (1, 0))
    assert np.linalg.norm(aware.weights) < 0.8 * np.linalg.norm(free.weights)


@pytest.mark.parametrize("aggregator", ["elected", "cloud"])
def test_one_inner_round_is_the_star(aggregator):
    fog = play(topology="fog", edges=7, fogs=3, rounds=5, fog={"aggregator": aggregator})
    np.testing.assert_allclose(fog.weights, play(edges=7, rounds=5).weights, atol=1e-6)
    assert set(fog.run.rounds.aggregator.str[:3]) == {"fog" if aggregator == "elected" else "clo"}


def test_inner_rounds_under_one_fog_are_rounds_of_a_star():
    fog = play(topology="fog", fogs=1, strategy="fedsgd", rounds=2, fog_rounds=3)
    np.testing.assert_allclose(fog.weights, play(strategy="fedsgd", rounds=6).weights, atol=1e-6)


@pytest.mark.parametrize(("weighting", "expected"), [("equal", 3.75), ("rows", 4.0)])
def test_fogs_count_equally_or_by_rows(weighting, expected):
    sites = "a" * 25 + "b" * 75 + "c" * 150  # so the edges' shares are 0.1, 0.3 and 0.6
    rows = [f"{site},{index * 0.7},{int(index % 25 < 10)}" for index, site in enumerate(sites)]
    write("t.csv", "\n".join(["site,x,y", *rows]))
    write(
        "own.py",
        """
        from dataclasses import replace
        import numpy as np
        from fedrig import Strategy
        from fedrig.protocols.topologies.fog.program import FOG

        def train(edge, model):
            return np.full_like(model.weights, {1: 1, 3: 3, 6: 5}[round(edge.share * 10)]), {}

        CONSTANT = Strategy(train=train)
        PLACED = replace(FOG, links=lambda settings, names: [
            ("edge-0", "fog-0"), ("edge-1", "fog-0"), ("edge-2", "fog-1"),
            ("fog-0", "fog-1"), ("fog-0", "cloud"), ("fog-1", "cloud"),
        ])
        """,
    )
    own = {"topology": "own.py:PLACED", "strategy": "own.py:CONSTANT", "fog.weighting": weighting}
    played = play(data="t.csv", target="y", site="site", rounds=1, **own)
    np.testing.assert_allclose(played.weights, expected, 1e-6)


@pytest.mark.slow
def test_background_load_moves_the_role_and_models_really_go_from_fog_to_fog():
    site = {"topology": "fog", "edges": 20, "fogs": 3, "rounds": 50, "epochs": 1}
    played = play(**site)
    assert len(played.result["elections"]) > 1 and played.result["reproducible"]
    assert (
        b"regional 0"
        in played.world.written["fog-0", "fog-1"] + played.world.written["fog-1", "fog-0"]
    )
    assert not any(b"regional" in played.world.written[f"fog-{i}", "cloud"] for i in range(3))
    assert (
        len(play(**site | {"rounds": 5}, fog={"background_load": False}).result["elections"]) == 1
    )


def test_the_cloud_aggregates_when_no_fog_qualifies():
    played = play(topology="fog", rounds=2, fog={"max_delay_seconds": 1e-6})
    assert played.result["elections"] == {"cloud": 2}


def test_a_measured_election_sees_the_links_delay_and_says_that_it_cannot_be_repeated():
    played = play(
        topology="fog", rounds=1, fog={"measured": True}, **{"links.fog_fog.delay_ms": 15}
    )
    trips = [e["round_trip_seconds"] for e in played.events("measured") if "load" not in e]
    assert [list(trip.values()) for trip in trips] == [[pytest.approx(0.03, abs=1e-4)]] * 2
    assert not played.result["reproducible"]


def test_a_lost_elected_fog_is_replaced_within_the_round_and_its_edges_move():
    site = {"topology": "fog", "edges": 8, "fogs": 3, "rounds": 3}
    elected = play(**site).run.rounds.aggregator[1]
    played = play(when(elected, "aggregate", 2, "kill"), **site)
    assert [e["elected"] == elected for e in played.events("election") if e["round"] == 2] == [
        True,
        False,
    ]
    assert played.run.rounds.participants[2] == 8 and played.seconds < 5
