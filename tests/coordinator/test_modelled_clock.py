"""The modelled clock: what it counts, that it repeats, and that it decides who is late."""

from pathlib import Path

import numpy as np
import pytest
from memory import free_but, messages_in, play, slowed

import fedrig
from fedrig.launch.run import loading
from fedrig.node.metering.work import WorkCounter
from fedrig.node.runtime.context import NodeContext, NodeOptions
from fedrig.protocols.emulation.devices import availability_of, device_of
from fedrig.protocols.messages.control import RoundReport, StartRound

TRAINING_TAKES_A_SECOND = free_but(fit_32=1)
EVEN = {"partition": "iid", "costs": TRAINING_TAKES_A_SECOND}


def trainers(played):
    """By round, the numbers of the edges that trained."""
    meters = played.run.meters.query("phase == 'training' and round > 0")
    return [sorted(int(n[5:]) for n in own.node) for _, own in meters.groupby("round")]


def test_time_and_energy_are_the_counted_work_times_its_costs():
    costs = free_but(step_32=0.01, epoch=0.1, message=0.001, model_summed=0.5)
    edge, cloud = (
        {"idle_watts": 1, "busy_watts": 4, "slowdown": 2},
        {"idle_watts": 10, "busy_watts": 30},
    )
    played = play(
        edges=2, partition="iid", rounds=2, costs=costs, devices={"edge": edge, "cloud": cloud}
    )
    assert [e["train_rows"] for e in played.result["edges"].values()] == [368, 368]
    # An edge takes 2 epochs of 12 steps, and receives and sends: 2 × (0.2 + 0.24 + 0.002) s.
    # The cloud sends two models before that, and then receives and sums two.
    at_edge, at_cloud = 0.884, 0.002 + 0.002 + 1
    first = played.run.rounds.iloc[0]
    assert first.modelled_seconds == pytest.approx(at_edge + at_cloud)
    joules = 2 * (4 * at_edge + at_cloud) + 30 * at_cloud + 10 * at_edge
    assert first.joules == pytest.approx(joules)


@pytest.mark.parametrize(
    "given",
    [
        {"topology": "star", "compress": "topk"},
        {"topology": "star", "selection": "surplus", "fraction": 0.5},
        {"topology": "star", "secure_aggregation": True},
        {"topology": "mesh", "graph": "ring"},
        {"topology": "fog", "fog_rounds": 2},
        {"topology": "async", "availability": 0.8, "compress": "int8"},
    ],
    ids=lambda given: "-".join(map(str, given.values())),
)
def test_figures_repeat_whatever_the_real_order_and_packing(given):
    slow = {"devices": slowed(1, 1, 1, 1, 1, 1, 3, 9), "costs": free_but(fit_32=0.2, message=1e-4)}
    given = given | slow | {"edges": 8, "rounds": 6, "links": "4g", "deadline": 1, "quorum": 0.1}
    first, *others = (play(disorder=seed, packed=seed == 2, **given) for seed in (None, 1, 2))
    assert first.result["reproducible"] and first.run.rounds.participants.min() < 8
    repeating = ["modelled_seconds", "joules", "bytes", "participants"]
    for other in others:
        assert other.run.rounds[repeating].equals(first.run.rounds[repeating])
        for key in ("energy", "weights_sha256", "bytes"):
            assert other.result[key] == first.result[key]


@pytest.mark.parametrize("topology", ["star", "mesh", "fog"])
def test_a_slow_device_misses_the_deadline_and_nobody_really_waits(topology):
    played = play(
        topology=topology,
        edges=6,
        rounds=3,
        deadline=2,
        devices=slowed(1, 5000, 1, 1, 1, 1),
        **EVEN,
    )
    assert played.run.rounds.participants.tolist() == [5, 5, 5]
    assert played.run.rounds.modelled_seconds[:2].tolist() == pytest.approx(
        [2 + (topology == "mesh"), 1]
    )
    assert {tuple(event["missing"]) for event in played.events("deadline")} == {("edge-1",)}
    assert played.result["reproducible"] and played.seconds < 1
    assert played.result["updates"]["counted"] == 15 and played.result["updates"]["planned"] == 18


def test_a_straggler_sits_out_until_its_own_work_is_done_and_is_charged_for_it():
    played = play(edges=3, rounds=6, deadline=2, devices=slowed(1, 1, 3.5), **EVEN)
    # It is busy from 0 to 3.5 s. Rounds end at 2, 3 and 4 s, so it starts again in the fourth.
    assert played.run.rounds.modelled_seconds.tolist() == pytest.approx([2, 1, 1, 2, 1, 1])
    assert trainers(played) == [[0, 1, 2], [0, 1], [0, 1]] * 2
    assert played.run.meters.query("node == 'edge-2'").compute_joules.sum() == pytest.approx(7)


def test_an_update_that_queues_behind_others_at_the_clouds_interface_can_be_late():
    size = (
        play(edges=4, rounds=2, **EVEN)
        .run.meters.query("node == 'edge-0' and round == 1")
        .bytes_sent.sum()
    )
    links = {"cloud": {"up_mbps": 8 * size / 1e6}}  # a second for each update, one after another
    played = play(edges=4, rounds=1, links=links, deadline=4.5, devices="none", **EVEN)
    assert played.run.rounds.participants.tolist() == [3]


def test_too_few_in_time_end_the_run_with_the_remedy():
    played = play(edges=2, deadline=0.5, devices="none", **EVEN)
    assert "edge-0 and edge-1 (missed the deadline; raise --deadline)" in played.error.replace(
        ",", " and"
    )


def test_a_staged_delay_is_only_on_the_modelled_clock():
    played = play(
        edges=2, rounds=2, faults="slow edge-0 in round 1 for 900 s", devices="none", **EVEN
    )
    assert played.run.rounds.modelled_seconds.tolist() == pytest.approx([901, 1])
    assert played.seconds < 1 and played.result["reproducible"]


def test_a_wait_for_a_peer_with_nothing_to_send_ends_without_a_hang():
    Path("own.py").write_text(
        "import dataclasses, fedrig\n"
        "from fedrig.protocols.topologies.star import STAR\n"
        "async def cloud(node, state):\n"
        "    node.send(node.chosen, 'model', state.model)\n"
        "    heard = await node.gather(node.edges, 'update', fedrig.Update)\n"
        "    return state.holding(await node.aggregate(state.model, heard.values()))\n"
        "async def edge(node, state):\n"
        "    if node.is_chosen:\n"
        "        model = await node.receive('cloud', 'model', fedrig.Model)\n"
        "        node.send('cloud', 'update', await node.train(model))\n"
        "    return state\n"
        "OWN = fedrig.Topology(links=STAR.links, cloud=cloud, edge=edge)\n"
    )
    played = play(topology="own.py:OWN", fraction=0.5, rounds=2, deadline=5, devices="none", **EVEN)
    assert played.run.rounds.participants.tolist() == [2, 2] and played.seconds < 20


def test_a_surplus_is_sampled_and_only_the_first_are_waited_for():
    played = play(
        edges=4,
        rounds=4,
        fraction=0.5,
        selection="surplus",
        surplus=1,
        devices=slowed(4, 1, 2.5, 2),
        **EVEN,
    )
    # All four start. edge-1 and edge-3 end round 1 at 2 s and round 2 at 4 s, when all are idle.
    assert trainers(played) == [[0, 1, 2, 3], [1, 3]] * 2
    assert played.run.rounds.participants.tolist() == [2] * 4
    assert played.run.rounds.modelled_seconds[:3].tolist() == pytest.approx([2] * 3)


def test_the_fastest_are_selected_and_one_that_proves_slow_gives_way():
    given = {"edges": 5, "rounds": 3, "fraction": 0.4, "selection": "fastest", **EVEN}
    assert trainers(play(devices=slowed(5, 2, 4, 1, 3), **given)) == [[1, 3]] * 3
    played = play(devices=slowed(5, 2, 4, 1, 3), faults="slow edge-3 in round 1 for 50 s", **given)
    assert trainers(played)[0] == [1, 3] and 3 not in trainers(played)[1]
    assert (
        played.result["reproducible"] and not play(clock="measured", **given).result["reproducible"]
    )


def test_selection_by_loss_tries_every_edge_and_then_takes_the_highest():
    Path("own.py").write_text(
        "import dataclasses, fedrig\n"
        "def train(edge, model):\n"
        "    edge.fit(model.weights)\n"
        "    edge.fit.fits[0] = dataclasses.replace(edge.fit.fits[0], loss=[2, 9, 1, "
        "5][int(edge.name[5:])])\n"
        "    return model.weights, {}\n"
        "OWN = fedrig.Strategy(train=train)\n"
    )
    chosen = trainers(play(strategy="own.py:OWN", rounds=4, fraction=0.5, selection="loss"))
    assert sorted(chosen[0] + chosen[1]) == [0, 1, 2, 3] and chosen[2:] == [[1, 3]] * 2


def test_speeds_and_availability_follow_their_distributions():
    settings = loading.load(
        None, {"speeds": "Lognormal(2, 0.5)", "availability": "uniform(0.2, 0.6)"}
    )
    edges = [f"edge-{at}" for at in range(4000)]
    logs = np.log([10 / device_of(settings, edge).slowdown for edge in edges])
    assert (logs.mean(), logs.std()) == pytest.approx((np.log(2), 0.5), abs=0.03)
    chances = [availability_of(settings, edge) for edge in edges]
    assert (min(chances), np.mean(chances), max(chances)) == pytest.approx(
        (0.2, 0.4, 0.6), abs=0.01
    )
    assert device_of(settings, "fog-0").slowdown == 10


@pytest.mark.parametrize("topology", ["star", "mesh", "fog", "async", "local"])
def test_an_unavailable_edge_takes_no_part_and_is_no_fault(topology):
    played = play(topology=topology, edges=8, rounds=40, availability=0.3, **EVEN)
    assert played.error is None and played.result["reproducible"]
    if topology != "async":
        assert np.mean([len(each) for each in trainers(played)]) == pytest.approx(2.45, abs=0.6)
        assert played.result["updates"]["counted"] == played.result["updates"]["planned"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"speeds": "normal(1, 2)"}, "Write a number, or one of uniform"),
        ({"speeds": "uniform(0, 2)"}, "Every speed must be above 0"),
        ({"availability": "80%"}, "Write a number"),
        ({"availability": "lognormal(0.5, 1)"}, "at most 1"),
        ({"costs": {"step32": 1}}, 'Did you mean "step_32"'),
        ({"selection": "fastest"}, "Add --fraction"),
        ({"selection": "surplus", "fraction": 0.5, "topology": "mesh"}, "star or fog"),
        ({"selection": "loss", "fraction": 0.5, "epsilon": 3}, "Leave --selection out"),
        ({"availability": 0.9, "fraction": 0.5, "epsilon": 3}, "Leave --fraction out"),
        ({"devices": {"edge": {"like": "pi"}}}, 'no device "pi"'),
    ],
)
def test_what_cannot_work_is_refused_with_its_remedy(given, message):
    with pytest.raises(fedrig.BadInput, match=message):
        play(**given)


def test_a_device_table_may_give_only_what_differs():
    changed = loading.load(
        None, {"devices": "edge=mini-pc"}, {"devices.edge.cores": 9, "devices.edge-1.slowdown": 7}
    )
    assert [
        (d.busy_watts, d.cores, d.slowdown)
        for d in (device_of(changed, f"edge-{n}") for n in (0, 1))
    ] == [(25, 9, 2), (25, 9, 7)]
    whole = loading.load(None, {"devices.edge": {"idle_watts": 1, "busy_watts": 2}})
    assert device_of(whole, "edge-0").slowdown == 1


def test_own_code_is_charged_what_it_declares_and_a_large_gap_is_pointed_out():
    async def computing(world, name, work, round):
        world.use_cpu(30 if work == "train" else 0)

    def with_charge(seconds):
        Path("own.py").write_text(
            "import fedrig\n"
            "def train(edge, model):\n"
            f"    edge.charge({seconds})\n"
            "    return edge.fit(model.weights).weights, {}\n"
            "OWN = fedrig.Strategy(train=train)\n"
        )
        return play(
            computing, strategy="own.py:OWN", edges=2, rounds=1, devices=slowed(2, 2), **EVEN
        )

    silent, declared = (with_charge(seconds).result["seconds"] for seconds in (0, 29))
    assert (silent["modelled"], silent["uncounted"]) == pytest.approx((2, 58), abs=0.01)
    assert (declared["modelled"], declared["uncounted"]) == (pytest.approx(60), None)


def test_a_size_that_was_not_measured_goes_by_the_nearest():
    counter = WorkCounter()
    counter.costs = {"step_32": 1.0, "step_1024": 64.0, "step_term": 99.0}
    counter.count_sized("step", 64, 3)
    counter.count_sized("step", 512)
    assert counter.take_seconds() == 6 + 32 and counter.take_seconds() == 0


def test_a_private_site_refuses_a_clock_that_would_count_its_rows():
    site = NodeContext("edge-0", None, NodeOptions(data={"data": "site.csv"}), None, None)
    assert site.settings_from('{"epsilon": 3, "clock": "measured"}').secret_noise
    with pytest.raises(fedrig.BadInput, match="counts a site's rows and steps exactly"):
        site.settings_from('{"epsilon": 3, "clock": "modelled"}')


@pytest.mark.parametrize("fogs", [1, 2])
def test_a_fog_that_straggles_once_starts_late_until_it_has_caught_up(fogs):
    given = {"topology": "fog", "edges": 6, "fogs": fogs, "rounds": 7, "devices": "none", **EVEN}
    played = play(deadline=2, faults="slow fog-0 in round 2 for 10 s", **given)
    assert played.error is None and played.run.rounds.participants.tolist()[-3:] == [6] * 3
    assert played.run.rounds.modelled_seconds[1:].sum() >= 10 and played.result["reproducible"]
    stuck = play(deadline=2, faults="slow fog-0 in round 2 for 99 s", quorum=1, **given)
    assert "fog-0" in stuck.error and "raise --deadline" in stuck.error


@pytest.mark.parametrize("topology", ["star", "async"])
def test_a_delay_on_an_edge_that_is_not_sampled_holds_no_round_up(topology):
    given = {"topology": topology, "edges": 8, "fraction": 0.25, "rounds": 3, "devices": "none"}
    idle = min(set(range(8)).difference(*trainers(play(**given, **EVEN))))
    played = play(faults=f"slow edge-{idle} in round 2 for 900 s", **given, **EVEN)
    assert played.run.rounds.modelled_seconds.max() == pytest.approx(1)


@pytest.mark.parametrize("topology", ["star", "async"])
def test_a_deadline_that_is_shorter_than_the_link_is_named_as_the_cause(topology):
    assert "raise --deadline" in play(topology=topology, deadline=0.05, links="4g").error


@pytest.mark.parametrize("given", [{"deadline": 2}, {"topology": "async", "buffer": 2}])
def test_an_edge_that_is_left_behind_is_metered_for_the_whole_run(given):
    played = play(edges=3, rounds=6, devices=slowed(1, 1.2, 3.5), **given, **EVEN)
    by_node = played.run.meters.query("round > 0").groupby("node").modelled_seconds.sum()
    whole = played.result["seconds"]["modelled"]
    assert by_node["cloud"] == pytest.approx(whole)
    assert all(whole - 1e-6 < seconds < whole + 3.5 for seconds in by_node)
    assert "async" in given.values() or len({*played.result["bytes"].values()}) == 2


@pytest.mark.parametrize(
    "given",
    [
        {"strategy": "median"},
        {"secure_aggregation": True},
        {"secure_aggregation": True, "topology": "fog"},
    ],
)
def test_chance_leaves_enough_edges_for_a_masked_sum_or_a_robust_rule(given):
    played = play(edges=8, rounds=10, availability=0.3, **given, **EVEN)
    assert played.run.rounds.participants.min() >= 3 and not played.events("discarded")


def test_fogs_divide_the_number_that_is_waited_for_between_them():
    given = {"topology": "fog", "edges": 24, "fogs": 3, "rounds": 1, "fraction": 0.5}
    played = play(selection="surplus", devices=slowed(*range(1, 25)), **given, **EVEN)
    assert len(trainers(played)[0]) == 16 and played.run.rounds.participants.tolist() == [12]


def test_under_edge_privacy_no_edge_learns_who_straggles_or_how_long_rounds_took():
    given = {"edges": 6, "rounds": 8, "fraction": 0.5, "privacy": "edge", "epsilon": 8}
    played = play(deadline=5, quorum=0.1, devices=slowed(1, 2, 3, 4, 4, 20), **given, **EVEN)
    heard = messages_in(played.world.written["coordinator", "edge-0"])
    orders = [message for message in heard if isinstance(message, StartRound)]
    assert played.events("deadline") and orders[0].round > 2
    assert {(order.absent, order.elapsed) for order in orders} == {("0", 0)}


def test_a_meshs_model_is_the_mean_of_all_edges_also_of_those_that_are_away():
    given = {"topology": "mesh", "graph": "ring", "edges": 8, "weighting": "equal", "rounds": 12}
    played = play(availability=0.5, **given)
    reports = {
        edge: [
            m
            for m in messages_in(played.world.written[edge, "coordinator"])
            if isinstance(m, RoundReport)
        ]
        for edge in played.result["edges"]
    }
    assert min(own[-1].round for own in reports.values()) < 12
    expected = np.mean([own[-1].weights for own in reports.values()], axis=0)
    np.testing.assert_allclose(played.weights, expected, atol=1e-6)


def test_planned_updates_are_counted_late_or_sat_out():
    given = {"edges": 8, "rounds": 30, "availability": 0.6, "quorum": 0.01, **EVEN}
    waiting = play(**given).result["updates"]
    hurried = play(deadline=2, devices=slowed(1, 1, 1, 1, 1, 1, 1, 6), **given).result["updates"]
    late = hurried["discarded"]["edge-7"]["late"]
    assert (
        hurried["counted"] + late + hurried["sat_out"] == hurried["planned"] == waiting["planned"]
    )


@pytest.mark.parametrize(
    "given",
    [
        {"topology": "fog", "links": "wifi", "deadline": 0.04},
        {"topology": "mesh", "deadline": 1e-6},
    ],
)
def test_a_deadline_that_nobody_can_meet_is_not_taken_for_a_broken_link(given):
    played = play(edges=8, rounds=6, costs={"fit_32": 0.002}, **given)
    assert "raise --deadline" in played.error and not played.events("lost")
