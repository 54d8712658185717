import asyncio
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from by_hand import WHOLE_BATCHES, descended, hospitals, largest
from hypothesis import given, strategies
from memory import play, play_with_strikes
from shell import ROOT, write

from fedrig import BadInput, Model, Update, WeightLayout
from fedrig.launch.run import loading
from fedrig.node.pipeline.attacks import poisoned
from fedrig.node.pipeline.chain import Undecodable
from fedrig.node.pipeline.changes import Pipeline
from fedrig.node.pipeline.coder import RoundCoder
from fedrig.node.pipeline.link_memory import LinkMemory
from fedrig.node.pipeline.shared_part import SharedPart
from fedrig.protocols.messages.training import UpdateBundle

SHARDS, SHARES = hospitals()
SIGN = f"{ROOT}/examples/sign_compressor.py:SIGN"
TOP_3 = {"topk_share": 0.2, "rounds": 4, **WHOLE_BATCHES}  # of 14 weights


def pipeline(size, statistics=(), **settings):
    variables = [("a/kernel", (size,)), *((f"bn/{n}", (n,)) for n in statistics)]
    shared = SharedPart(WeightLayout(variables, len(statistics)))
    return Pipeline(loading.load(None, {"edges": 4} | settings), shared)


def there_and_back(vector, round=1, **settings):
    made = pipeline(len(vector), **settings)
    context = made.context("edge-0", round, "update")
    return made.up.decode(context, made.up.encode(context, vector), len(vector))


@given(strategies.integers(1, 140_000), strategies.integers(-25, 25))
def test_each_stage_errs_no_more_than_it_must_at_any_length_and_scale(size, power):
    vector = (np.random.default_rng(size).normal(size=size) * 10.0**power).astype(np.float32)
    top = np.abs(vector).max()
    halves = there_and_back(vector, compress="float16")
    np.testing.assert_allclose(halves, vector, rtol=2**-11, atol=top * 2**-38)
    assert np.abs(there_and_back(vector, compress="int8") - vector).max() <= 1.01 * top / 127
    sparse = there_and_back(vector, compress="topk")
    kept = np.argsort(-np.abs(vector), kind="stable")[: -(-size // 100)]
    assert np.array_equal(np.flatnonzero(sparse), np.sort(kept))
    assert np.array_equal(sparse[kept], vector[kept])


def test_int8_is_right_on_average():
    vector = np.tile(np.float32([127, 2.3, -0.1, 0]), 25_000)
    found = there_and_back(vector, compress="int8").reshape(-1, 4)
    assert [set(column) for column in found.T] == [{127}, {2, 3}, {-1, 0}, {0}]
    np.testing.assert_allclose(found.mean(0), vector[:4], atol=0.012)
    assert not np.array_equal(there_and_back(vector, round=2, compress="int8"), found.ravel())


@pytest.mark.parametrize("stage", ["float16", "int8", "topk", SIGN])
def test_no_change_stays_no_change(stage):
    assert not there_and_back(np.zeros(600, np.float32), compress=stage).any()


def test_topk_sends_the_largest_changes_and_feeds_back_the_rest():
    shared, lost = np.zeros(14), np.zeros((4, 14))
    for _ in range(4):
        wanted = lost + [descended(shared, shard) - shared for shard in SHARDS]
        sent = np.array([largest(change, 3) for change in wanted])
        shared, lost = shared + SHARES @ sent, wanted - sent
    np.testing.assert_allclose(play(compress="topk", **TOP_3).weights, shared, atol=1e-5)


def test_the_sign_example_sends_one_size_and_feeds_back_the_rest():
    shared, lost = np.zeros(14), np.zeros((4, 14))
    for _ in range(3):
        wanted = lost + [descended(shared, shard) - shared for shard in SHARDS]
        sent = np.where(wanted > 0, 1, -1) * np.abs(wanted).mean(1, keepdims=True)
        shared, lost = shared + SHARES @ sent, wanted - sent
    found = play(compress=SIGN, rounds=3, **WHOLE_BATCHES).weights
    np.testing.assert_allclose(found, shared, atol=1e-5)


def test_on_the_way_down_edges_train_from_a_copy_and_the_cloud_keeps_the_exact_model():
    shared, copy = np.zeros(14), np.zeros(14)
    for _ in range(4):
        copy = copy + largest(shared - copy, 3)
        shared = shared + SHARES @ [descended(copy, shard) - copy for shard in SHARDS]
    np.testing.assert_allclose(play(compress_down="topk", **TOP_3).weights, shared, atol=1e-5)


def test_a_mesh_moves_by_how_the_copies_differ():
    ring = {"topology": "mesh", "graph": "ring", "weighting": "equal", "consensus_step": 0.4}
    own, copies = np.zeros((4, 14)), None
    for _ in range(4):
        own = np.array([descended(own[e], SHARDS[e]) for e in range(4)])
        copies = own if copies is None else copies + [largest(gap, 3) for gap in own - copies]
        own = own + 0.4 * (np.roll(copies, 1, 0) + np.roll(copies, -1, 0) - 2 * copies) / 3
    np.testing.assert_allclose(
        play(compress="topk", **ring, **TOP_3).weights, own.mean(0), atol=1e-5
    )


SHAPES = [
    {},
    {"fraction": 0.5},
    {"topology": "mesh", "graph": "ring", "fraction": 0.75},
    {"topology": "fog", "fog_rounds": 2},
    {"topology": "fog", "fog": {"aggregator": "cloud"}, "strategy": "fedadam"},
    {"topology": "fog", "strategy": "median"},
    {"strategy": "scaffold"},
    {"topology": "fog", "strategy": "fedper"},
    {"topology": f"{ROOT}/examples/relay_topology.py:RELAY"},
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_nearly_lossless_stage_gives_the_plain_result_in_any_order_and_packing(shape):
    both = {"compress": "float16", "compress_down": "float16", "rounds": 4, **shape}
    played = play(**both)
    np.testing.assert_allclose(played.weights, play(rounds=4, **shape).weights, atol=3e-3)
    assert not played.result["updates"]["discarded"]
    assert np.array_equal(play(disorder=1, packed=True, **both).weights, played.weights)


@pytest.mark.parametrize(
    ("topology", "victim"),
    [("star", "edge-1"), ("mesh", "edge-1"), ("fog", "edge-1"), ("fog", "fog-0")],
)
@pytest.mark.parametrize("strike", [("slow", 3), ("slow", 9.5), ("restart", 1.5), "cut"], ids=str)
def test_after_a_fault_the_copies_come_back_into_step_with_nothing_discarded(
    topology, victim, strike
):
    given = {"topology": topology, "compress": "topk", "compress_down": "topk", "deadline": 2}
    given |= {"rounds": 16, "edges": 6, "partition": "iid", "quorum": 0.1}

    async def second_a_round(world, name, work, round):
        await asyncio.sleep(work == "train")

    if strike == "cut":
        played = play(second_a_round, faults=f"cut {victim} in round 3 for 0.5 s", **given)
    else:
        phase = "exchange" if strike[0] == "restart" else "start"
        paced = {(f"edge-{e}", "training", r): ("slow", 1) for e in range(6) for r in range(1, 17)}
        played, struck = play_with_strikes(paced | {(victim, phase, 3): strike}, **given)
        assert (victim, phase, 3) in struck
    assert not played.error and played.run.rounds.participants.iloc[-1] == 6
    assert {event["reason"] for event in played.events("discarded")} <= {"late"}


def test_frames_shrink_and_with_them_the_time_the_joules_and_the_fogs_bids():
    given = {"real": True, "hidden": [200, 200], "topology": "fog", "links": "4g", "rounds": 2}
    plain, small = (play(compress=stage, edges=2, **given) for stage in ("none", "int8"))
    assert 3.9 < plain.result["bytes"]["from_edges"] / small.result["bytes"]["from_edges"] < 4
    assert small.result["seconds"]["modelled"] < plain.result["seconds"]["modelled"]
    assert small.result["energy"]["radio_joules"] < plain.result["energy"]["radio_joules"]
    before, after = (run.events("election")[0]["utilities"] for run in (plain, small))
    assert all(after[fog] < before[fog] for fog in before)


def linked(size=1000, statistics=(), **settings):
    """The cloud's and an edge's coder, once the edge has been sent a model."""
    made = pipeline(size, statistics, **settings)
    cloud, edge = (RoundCoder(made, LinkMemory(), name, 1, True) for name in ("cloud", "edge-0"))
    model = Model(weights=np.ones(size + sum(statistics), np.float32))
    [(_, sent)] = cloud.encode(["edge-0"], "model", model, None, False)
    edge.decode("cloud", "model", sent, None)

    def coded(weights):
        update = Update(weights=weights.astype(np.float32), share=1, edges=["edge-0"])
        return edge.encode(["cloud"], "update", update, None, False)[0][1]

    return coded, lambda message: cloud.decode("edge-0", "update", message, None)


def test_running_statistics_arrive_exactly_and_unchanged_ones_are_not_sent():
    coded, decode = linked(statistics=(500, 3), compress="topk")
    sent = coded(weights := np.append(np.ones(1500), [1e-9, 2, 3]).astype(np.float32))
    assert len(sent.exact) == 3 and np.array_equal(decode(sent).weights, weights)


def with_array(name, change):
    def spoil(coded):
        arrays = coded.stages[0]
        return {"stages": [arrays | {name: change(arrays.get(name))}]}

    return spoil


SPOILT = {
    "topk": [
        with_array("places", lambda places: places + 10**6),
        with_array("places", lambda places: places * 0),
        with_array("places", lambda places: places.astype(np.int64) - 10**6),
        with_array("values", lambda values: values[1:]),
        with_array("values", lambda values: values * np.nan),
        with_array("size", lambda _: np.array([10**12])),
    ],
    "int8": [
        with_array("values", lambda values: values[:, None]),
        with_array("scales", lambda scales: scales[:1]),
        with_array("scales", lambda scales: scales + np.inf),
        lambda coded: {"stages": []},
        lambda coded: {"stages": coded.stages * 2, "lengths": [10**12]},
        lambda coded: {"checksum": 1},
        lambda coded: {"base": "copy"},
        lambda coded: {"base": "common"},
        lambda coded: {"base": "whole"},
        lambda coded: {"changed": [0]},
        lambda coded: {"exact": np.ones(2, np.float32)},
        lambda coded: {"body": coded},
        lambda coded: {"body": UpdateBundle(**vars(coded.body), parts=[]), "parts": [coded] * 5},
    ],
    "float16": [with_array("values", lambda values: values[:-1])],
    SIGN: [with_array("signs", lambda signs: signs[:5]), lambda coded: {"stages": [{}]}],
}


@pytest.mark.parametrize(
    ("stage", "spoil"), [(stage, spoil) for stage in SPOILT for spoil in SPOILT[stage]]
)
def test_a_malformed_update_is_refused_before_room_is_made_for_it(stage, spoil):
    coded, decode = linked(size := 10**6, compress=stage)
    sound = coded(np.random.default_rng(0).normal(size=size))
    spoilt = sound.model_copy(update=spoil(sound))
    tracemalloc.start()
    try:
        with pytest.raises(Undecodable):
            decode(spoilt)
        assert tracemalloc.get_traced_memory()[1] < 1.2 * size  # the weights would take 4 × size
    finally:
        tracemalloc.stop()
    assert len(decode(sound).weights) == size


def test_a_run_discards_a_malformed_update_and_goes_on():
    encode = RoundCoder.encode

    def spoiling(coder, *arguments):
        [(to, coded)] = encode(coder, *arguments)
        if (coder._name, coder._round) == ("edge-1", 3):
            coded = coded.model_copy(update={"parts": [coded] * 3})
        if (coder._name, coder._round) == ("edge-2", 2):
            coded = coded.model_copy(update=SPOILT["topk"][0](coded))
        return [(to, coded)]

    with mock.patch.object(RoundCoder, "encode", spoiling):
        played = play(compress="topk", rounds=3)
    assert played.run.rounds.participants.tolist() == [4, 3, 3]
    assert played.result["updates"]["discarded"] == {
        "edge-2": {"misshapen": 1},
        "edge-1": {"wrong kind": 1},
    }
    assert "places" in played.events("discarded")[0]["reason"]


@pytest.mark.parametrize("where", [{"topology": "mesh"}, {"compress_down": "s.py:SOME"}])
def test_copies_do_not_drift_under_a_stage_that_is_right_only_on_average(where):
    code = """
        from fedrig import Stage
        SOME = Stage(encode=lambda c, change: 3 * change * (c.random("k").random(14) < 1 / 3))
    """
    played = play(compress=write("s.py", code) + ":SOME", rounds=40, **where)
    assert played.result["test"]["accuracy"] > 0.8 and (played.result["spread"] or 0) < 1


def test_an_update_that_is_sent_twice_is_fed_back_once():
    coder = RoundCoder(pipeline(4, compress="topk"), memory := LinkMemory(), "fog-0", 1, True)
    update = Update(weights=np.float32([1, 5, 2, 3]), share=1, edges=["edge-0"])
    for aggregator in ("fog-1", "cloud"):
        coder.encode([aggregator], "regional", update, Model(weights=update.weights * 0), False)
    assert memory.feedback["lost"].tolist() == [1, 0, 2, 3]


def test_stages_follow_one_another_and_only_what_compression_loses_is_fed_back():
    code = """
        from fedrig import Stage
        ALL = [Stage(encode=lambda context, change: change.clip(-0.1, 0.1)), "topk", "float16"]
    """
    made = pipeline(4, compress=write("s.py", code) + ":ALL", topk_share=0.25)
    context, memory = made.context("edge-0", 1, "update"), {}
    sent = made.up.encode(context, np.float32([0.01, 5, 0.03, -0.02]), memory)
    assert made.update_bits == 32 + 16 + 32  # a place, a value and the scale
    np.testing.assert_allclose(made.up.decode(context, sent, 4), [0, 0.1, 0, 0], rtol=1e-3)
    np.testing.assert_allclose(memory["lost"], [0.01, 0, 0.03, -0.02], atol=1e-4)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ("3", "must be a fedrig.Stage"),
        ("['topkk']", 'Did you mean "topk"'),
        ("Stage(encode=lambda context, change: change[:3])", r"shape \(3,\) in place of \(14,\)"),
        ("Stage(encode=lambda context, change: {'values': 'text'})", "cannot be sent"),
        ("Stage(encode=lambda context, change: 1 / 0)", "s.py, line 2.*\nZeroDivisionError"),
    ],
)
def test_a_mistake_in_a_users_stage_is_named_before_round_1(stage, message):
    with pytest.raises(BadInput, match=message):
        play(compress=write("s.py", f"from fedrig import Stage\nMINE = {stage}") + ":MINE")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"compress": "int4"}, 'Did you mean "int8"'),
        ({"compress": "int8", "topology": "local"}, "they exchange none"),
        ({"compress_down": "topk", "fraction": 0.5}, "a sampled edge seldom has"),
        ({"compress": "topk", "strategy": "median"}, "would hardly move"),
        ({"strategy": "krum", "fraction": 0.5}, "would get 2"),
        ({"send_noise": "9"}, "send_noise names edge-9"),
    ],
)
def test_what_cannot_work_is_refused(given, message):
    with pytest.raises(BadInput, match=message):
        play(**given)


@pytest.mark.parametrize(
    ("attack", "factor"),
    [
        ({"flip_signs": 1}, -1),
        ({"scale_updates": 1}, 10),
        ({"flip_signs": 1, "attack_scale": 3}, -3),
    ],
)
def test_an_attacker_sends_a_multiple_of_its_change_and_keeps_its_honest_model(attack, factor):
    played = play(rounds=1, **attack, **WHOLE_BATCHES)
    honest = np.array([descended(np.zeros(14), shard) for shard in SHARDS])
    np.testing.assert_allclose(played.weights, (SHARES * [1, factor, 1, 1]) @ honest, atol=1e-5)
    np.testing.assert_allclose(played.personal["edge-1"], honest[1], atol=1e-5)


def test_noise_has_the_stated_size_and_nothing_of_the_change():
    settings, change = loading.load(None, {"send_noise": "edge-0"}), np.full(10**5, 0.3, np.float32)
    sent = poisoned(settings, "edge-0", change, np.random.default_rng(0))
    assert (sent.mean(), sent.std()) == pytest.approx((0, 3), abs=0.03)


@pytest.mark.parametrize("attack", ["flip_signs", "send_noise"])
def test_the_median_withstands_an_attack_that_ruins_the_mean(attack):
    given = {attack: "0,1", "attack_scale": 50, "edges": 8, "partition": "iid", "rounds": 6}
    plain, robust = (play(strategy=s, compress="int8", **given) for s in ("fedavg", "median"))
    assert robust.result["test"]["loss"] < 0.5 < np.log(2) < plain.result["test"]["loss"]
