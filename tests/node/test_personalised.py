import numpy as np
import pandas as pd
import pytest
from by_hand import WHOLE_BATCHES, descended, hospitals
from memory import messages_in, play
from shell import ROOT, write

from fedrig import BadInput, Model, Update, WeightLayout
from fedrig.coordinator.analysis.personalisation import personalisation
from fedrig.coordinator.results.result import CountedMetrics, PartResult
from fedrig.node.strategies.fednova import effective_steps
from fedrig.protocols.messages.training import Coded

SHARDS, SHARES = hospitals()
TOPOLOGIES = ["star", "mesh", "fog"]


def personal(played):
    return np.array(list(played.personal.values()))


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_fedper_averages_the_body_and_leaves_each_edge_its_head(topology):
    played = play(strategy="fedper", topology=topology, rounds=3, **WHOLE_BATCHES)
    body, heads = np.zeros(13), np.zeros(4)
    for _ in range(3):
        trained = np.array([descended(np.append(body, heads[e]), SHARDS[e]) for e in range(4)])
        body, heads = SHARES @ trained[:, :13], trained[:, 13]
    assert np.ptp(heads) > 0.3
    np.testing.assert_allclose(personal(played), [[*body, head] for head in heads], atol=1e-5)
    np.testing.assert_allclose(played.weights, [*body, SHARES @ heads], atol=1e-5)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_no_local_layer_passes_between_nodes(topology):
    world = play(strategy="fedper", topology=topology, rounds=2).world
    between = [stream for pair, stream in world.written.items() if "coordinator" not in pair]
    sent = [message for stream in between for message in messages_in(stream)]
    assert not [message for message in sent if isinstance(message, Model | Update)]
    assert {(len(m.exact), len(m.body.weights)) for m in sent if isinstance(m, Coded)} == {(13, 0)}


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_ditto_keeps_fedavgs_model_and_pulls_each_edges_own_towards_it(topology):
    played = play(strategy="ditto", ditto_lambda=0.7, topology=topology, rounds=3, **WHOLE_BATCHES)
    shared, own = np.zeros(14), np.zeros((4, 14))
    for _ in range(3):
        own = [descended(own[e], SHARDS[e], pull=0.7, anchor=shared) for e in range(4)]
        shared = SHARES @ [descended(shared, shard) for shard in SHARDS]
    np.testing.assert_allclose(played.weights, shared, atol=1e-5)
    np.testing.assert_allclose(personal(played), own, atol=1e-5)


UNEQUAL_STEPS = """
    from dataclasses import replace
    from functools import partial
    from {module} import {name}

    def train(edge, model):
        fit = partial(edge.fit, steps=1 + 2 * int(edge.name[-1]))
        return NOVA.train(replace(edge, fit=fit), model)

    NOVA = {nova}
    UNEQUAL = replace(NOVA, train=train)
"""


@pytest.mark.parametrize(
    ("topology", "which"),
    [*((each, "built in") for each in TOPOLOGIES), ("star", "example"), ("fog", "example")],
)
def test_fednova_divides_each_change_by_its_steps(topology, which):
    write("nova.py", (ROOT / "examples/fednova_strategy.py").read_text())
    source = {"module": "nova", "name": "FEDNOVA", "nova": "FEDNOVA"}
    if which == "built in":
        module = "fedrig.node.strategies.fednova"
        source = {"module": module, "name": "STRATEGIES", "nova": "STRATEGIES['fednova']"}
    strategy = write("s.py", UNEQUAL_STEPS.format(**source)) + ":UNEQUAL"
    played = play(strategy=strategy, topology=topology, rounds=3, **WHOLE_BATCHES)
    shared, steps = np.zeros(14), np.array([1, 3, 5, 7])
    for _ in range(3):
        own = np.array([descended(shared, SHARDS[e], steps[e]) for e in range(4)])
        shared = shared + (SHARES @ steps) * (SHARES / steps) @ (own - shared)
    np.testing.assert_allclose(played.weights, shared, atol=1e-4)
    np.testing.assert_allclose(personal(played), own, atol=1e-4)  # and not what was sent


def test_with_momentum_a_step_counts_as_often_as_it_is_repeated():
    assert effective_steps(3, 0.5) == pytest.approx((1 + 0.5 + 0.25) + (1 + 0.5) + 1)
    assert effective_steps(7, 0) == 7


@pytest.mark.parametrize("topology", [*TOPOLOGIES, "cloud", "local"])
def test_fine_tuning_goes_on_from_the_final_model_and_is_metered(topology):
    given = {"topology": topology, "rounds": 2, **WHOLE_BATCHES}
    plain, tuned = play(**given), play(finetune_epochs=3, **given)
    assert np.array_equal(tuned.weights, plain.weights)
    starts = personal(plain) if topology == "local" else [plain.weights] * 4
    expected = [descended(start, shard, 3) for start, shard in zip(starts, SHARDS, strict=True)]
    np.testing.assert_allclose(personal(tuned), expected, atol=1e-5)
    rounds, result = tuned.run.rounds, tuned.result
    assert rounds.modelled_seconds[1] > plain.run.rounds.modelled_seconds[1]
    assert rounds.joules.sum() == pytest.approx(result["energy"]["joules"])
    assert rounds.modelled_seconds.sum() == pytest.approx(result["seconds"]["modelled"])


def test_fine_tuning_starts_from_the_model_that_a_strategy_keeps():
    given = {"strategy": "ditto", "rounds": 2, **WHOLE_BATCHES}
    starts = personal(play(**given))
    expected = [descended(start, shard, 1) for start, shard in zip(starts, SHARDS, strict=True)]
    np.testing.assert_allclose(personal(play(finetune_epochs=1, **given)), expected, atol=1e-5)


def test_an_edge_that_never_trained_has_no_head_unless_it_fine_tunes():
    given = {"strategy": "fedper", "rounds": 1, "fraction": 0.5}
    assert sum(each is not None for each in play(**given).personal.values()) == 2
    assert all(each is not None for each in play(finetune_epochs=1, **given).personal.values())


def test_fedbn_keeps_batchnorm_whole_and_averages_the_rest():
    given = {"real": True, "batch_norm": True, "hidden": [3], "rounds": 1, "edges": 2}
    plain, played = play(**given), play(strategy="fedbn", **given)
    # Dense 13 × 3 + 3, then gamma and beta, the head's 3 + 1, and the running means and variances.
    is_batchnorm = np.repeat([False, True, False, True], [42, 6, 4, 6])
    expected = np.where(is_batchnorm, personal(plain), plain.weights)
    np.testing.assert_allclose(personal(played), expected, atol=1e-6)
    assert np.abs(np.diff(personal(played), axis=0)[0, is_batchnorm]).max() > 0.01


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"strategy": "fedbn"}, "Add --set batch_norm=true"),
        ({"strategy": "fedper", "local_layers": 2}, "nothing is shared.*body, head"),
        ({"strategy": "fedper", "local_layers": "haed"}, 'no layer "haed". Did you mean "head"'),
        ({"strategy": "fedper", "topology": "cloud"}, "nothing is aggregated"),
        ({"strategy": "fednova", "topology": "mesh", "graph": "ring"}, "hear from every edge"),
    ],
)
def test_what_cannot_work_is_refused(given, message):
    with pytest.raises(BadInput, match=message):
        play(**given)


def test_a_name_is_any_run_of_whole_parts_of_a_path():
    variables = [("net/dense/kernel", (2,)), ("net/dense_1/kernel", (1,)), ("net/bn/mean", (2,))]
    layout = WeightLayout(variables, statistics=1)
    assert layout.mask("dense").tolist() == [True, True, False, False, False]
    assert layout.mask(["net/dense_1", "mean"]).tolist() == [False, False, True, True, True]
    assert layout.trainable_layers == ["net/dense", "net/dense_1"] == layout.layers[:2]


def test_each_model_has_its_own_worst_tenth_over_the_same_edges():
    def part(shared, own):
        scores = [a and CountedMetrics(accuracy=a, rows=5, confusion=[]) for a in (shared, own)]
        return PartResult(train_rows=1, global_model=scores[0], personalised=scores[1])

    edges = [part(0.2, 0.9), part(0.4, None), part(0.8, 0.1), *[part(0.6, 0.7)] * 8]
    found = personalisation(part(0.5, 0.6), [*edges, part(None, None)], "accuracy")
    assert found.edges == 11
    assert vars(found.worst_tenth) == pytest.approx({"global_model": 0.3, "personalised": 0.25})
    assert vars(found.mean_over_edges) == pytest.approx(
        {"global_model": 6.2 / 11, "personalised": 7 / 11}
    )


def test_an_edge_that_never_trained_fine_tunes_from_the_global_head():
    played = play(strategy="fedper", rounds=1, fraction=0.25, finetune_epochs=1, **WHOLE_BATCHES)
    expected = [descended(played.weights, shard, 1) for shard in SHARDS]
    np.testing.assert_allclose(personal(played), expected, atol=1e-5)


@pytest.mark.parametrize("topology", ["star", "mesh"])
def test_a_site_is_sent_nothing_of_the_others_local_layers(topology):
    heart = pd.read_csv(ROOT / "datasets/builtin/heart.csv")
    tables = {}
    for number, name in enumerate(["Cleveland", "Hungary"]):
        heart[heart.hospital == name][["age", "oldpeak", "target"]].to_csv(
            f"{name}.csv", index=False
        )
        tables[f"edge-{number}"] = {"data": f"{name}.csv", "target": "target"}
    given = {"strategy": "fedper", "topology": topology, "rounds": 3, "validation": 0.2}
    played = play(own_tables=tables, edges=2, **given)
    orders = messages_in(played.world.written["coordinator", "edge-0"])
    heads = [o.weights[-1] for o in orders if getattr(o, "weights", None) is not None]
    assert len(heads) >= 6 and set(heads) == {0} and played.weights[-1] != 0
    assert played.result["test"]["loss"] == pytest.approx(played.result["personalised"]["loss"])


def test_an_edges_r2_is_against_the_variance_of_all_rows():
    def part(rmse, r2):
        scores = CountedMetrics(rmse=rmse, r2=r2, rows=2, confusion=[])
        return PartResult(train_rows=1, global_model=scores, personalised=scores)

    # Squared errors of 1 and 9 have the mean 5, which is half of the variance.
    found = personalisation(part(5**0.5, 0.5), [part(1, -40), part(3, -200)], "r2")
    assert found.worst_tenth.personalised == pytest.approx(1 - 9 / 10)
    assert found.mean_over_edges.personalised == pytest.approx(0.5)
