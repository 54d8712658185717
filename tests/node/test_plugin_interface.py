import re
import runpy
import textwrap
from dataclasses import fields

import numpy as np
import pytest
import toy
from by_hand import WHOLE_BATCHES, descended, hospitals
from memory import play
from nets import made, own
from shell import ROOT, write

import fedrig
from fedrig import BadInput, EdgeReport, Needs, Selection
from fedrig.launch.run import loading
from fedrig.node.engine.interface import FitOptions
from fedrig.node.learning import programs

SHARDS, SHARES = hospitals()
LOGISTIC = {"real": True, "model": "logistic", "rounds": 1, "edges": 1, **WHOLE_BATCHES}


def strategy(code):
    head = "import keras\nimport numpy as np\nfrom fedrig import *\n"
    return write("s.py", head + textwrap.dedent(code)) + ":MINE"


def test_an_edge_knows_itself_and_fit_takes_a_rate_steps_and_layers():
    code = """
        def train(edge, model):
            edge.log("seen", {"as": [edge.name, edge.round, np.int64(edge.rows)]})
            head = edge.fit(model.weights, layers="head", steps=3, rate=0.25).weights
            return edge.fit(head, epochs=1).weights, {}
        MINE = Strategy(train=train)
    """
    played = play(strategy=strategy(code), rounds=1, **WHOLE_BATCHES)
    expected = []
    for shard in SHARDS:
        weights = np.zeros(14)
        for _ in range(3):
            weights[13] -= 0.25 * toy.gradient(weights, *shard)[13]
        expected.append(descended(weights, shard, 1))
    np.testing.assert_allclose(played.weights, SHARES @ expected, atol=1e-5)
    seen = sorted(event["as"] for event in played.events("seen"))
    assert seen == [[f"edge-{e}", 1, len(SHARDS[e][1])] for e in range(4)]


def test_the_compiled_loop_pulls_towards_an_anchor_at_a_given_rate():
    needs = Needs(proximal=True, anchor=True)
    net, trainer, features, labels = made(model="logistic", hidden=[], needs=needs)
    anchor, random = np.linspace(-1, 1, 6, dtype=np.float32), np.random.default_rng(0)
    batches, weights = trainer.batches(random, steps=5), net.weights()
    fit = trainer.fit(weights, batches, random, FitOptions(mu=2.0, anchor=anchor, rate=0.2))
    for rows, real in zip(batches.rows, batches.real, strict=True):
        gradient = toy.gradient(weights, features[rows[:real]], labels[rows[:real]])
        weights = weights - 0.2 * (gradient + 2 * (weights - anchor))
    assert fit.steps == 5
    np.testing.assert_allclose(fit.weights, weights, atol=1e-6)


def test_layers_that_are_not_trained_keep_their_weights_and_statistics():
    model = own(
        "layers.Dense(3)", "layers.BatchNormalization()", "layers.Dense(1, 'sigmoid', name='head')"
    )
    net, trainer, *_ = made(
        model=model, needs=Needs(layers=True), optimizer="adam", weight_decay=0.1
    )
    first, random = net.weights(), np.random.default_rng(0)
    only_head = FitOptions(trained=net.layout.matching("head"))
    moved = trainer.fit(first, trainer.batches(random), random, only_head).weights != first
    assert np.array_equal(moved, net.layout.mask("head"))
    assert (trainer.fit(first, trainer.batches(random), random).weights != first).mean() > 0.8


def test_a_term_in_the_loss_can_be_fedprox():
    code = """
        def term(batch):
            return batch.values["mu"] / 2 * keras.ops.sum((batch.weights - batch.values["to"]) ** 2)
        def train(edge, model):
            values = {"mu": 0.8, "to": model.weights}
            return edge.fit(model.weights, steps=70, values=values).weights, {}
        MINE = Strategy(train=train, loss_term=term)
    """
    found = play(strategy=strategy(code), **LOGISTIC).weights
    expected = play(strategy="fedprox", mu=0.8, local_steps=70, **LOGISTIC).weights
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert np.abs(found - play(local_steps=70, **LOGISTIC).weights).max() > 0.1


def test_a_term_for_each_example_counts_real_examples_only_and_can_ask_another_model():
    code = """
        def term(batch):  # the loss once more, through a copy of the model
            return keras.ops.binary_crossentropy(batch.labels, batch.predict(batch.weights))
        MINE = Strategy(loss_term=term)
    """
    found = play(strategy=strategy(code), **LOGISTIC).weights
    np.testing.assert_allclose(found, play(**LOGISTIC | {"learning_rate": 1}).weights, atol=1e-5)


def test_a_strategy_chooses_the_edges_by_what_they_last_reported():
    code = """
        def train(edge, model):
            edge.report(mark=int(edge.name[-1]) - 3 * (edge.round - 1))
            return edge.fit(model.weights).weights, {}
        def select(selection):
            reports = selection.reports
            by_mark = sorted(reports, key=lambda edge: reports[edge].values["mark"])
            return by_mark[-1:] or selection.edges
        MINE = Strategy(train=train, select=select)
    """
    for topology in ("star", "mesh", "fog"):
        played = play(strategy=strategy(code), topology=topology, rounds=4)
        meters = played.run.meters
        trained = meters[meters.phase == "training"].groupby("round").node.agg(list).tolist()
        assert trained[1:] == [["edge-3"], ["edge-2"], ["edge-1"]] and len(trained[0]) == 4
        assert played.result["updates"] == {
            "planned": 7,
            "counted": 7,
            "sat_out": 0,
            "discarded": {},
        }


def test_the_power_of_choice_example_takes_new_edges_and_then_the_highest_losses():
    select = runpy.run_path(ROOT / "examples/power_of_choice.py")["select"]
    edges = [f"edge-{number}" for number in range(5)]
    selection = Selection(
        settings=loading.load(None, {"options": {"candidates": 5}}),
        round=2,
        edges=edges,
        count=3,
        rows=dict.fromkeys(edges, 10),
        reports={edges[e]: EdgeReport(1, loss, {}) for e, loss in enumerate([0.2, 0.9, 0.1, 0.5])},
        random=lambda purpose: np.random.default_rng(0),
        log=lambda *_: None,
    )
    assert select(selection) == ["edge-4", "edge-1", "edge-3"]
    played = play(strategy=f"{ROOT}/examples/power_of_choice.py:CHOICE", edges=10, fraction=0.2)
    assert {len(event["edges"]) for event in played.events("chosen")} == {2}
    assert set(played.run.rounds.participants) == {2}


@pytest.mark.parametrize("name", ["fednova_strategy", "sign_compressor", "power_of_choice"])
def test_the_examples_are_short_and_use_public_names_only(name):
    text = (ROOT / f"examples/{name}.py").read_text()
    assert len(text.splitlines()) < 30 and "from fedrig." not in text


def test_the_manual_names_all_that_a_plugin_is_given():
    manual = "".join(
        (ROOT / f"docs/{page}.md").read_text()
        for page in ("extending", "own-strategy", "own-topology", "compression")
    )
    kinds = "Edge Strategy Needs Fit Scores Batch Selection EdgeReport Stage StageContext Topology"
    names = [field.name for kind in kinds.split() for field in fields(getattr(fedrig, kind))]
    names += [*fedrig.Model.model_fields, *fedrig.Update.model_fields, *fedrig.Node.__annotations__]
    names += [name for name in vars(fedrig.Node) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"`(\w+\.)?{name}\b", manual)] == []


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("train=lambda e, m: e.fit(m.weights).weights", "must return two things"),
        ("train=lambda e, m: (e.fit(m.weights), {})", "returns first is a Fit"),
        ("train=lambda e, m: e.fit(m.weights, steps=0)", "line 4.*\n.*whole number from 1"),
        (
            "train=lambda e, m: e.fit(m.weights, anchor=m.weights[:3])",
            r"anchor has the shape \(3,\)",
        ),
        ("train=lambda e, m: e.fit(m.weights, layers='nose')", 'no layer "nose"'),
        ("step=lambda a, m, u: u.weights", "must return a fedrig.Model"),
        ("select=lambda s: [0, 1]", 'select chose "0"'),
        ("train=lambda e, m: e.fit(m.weights, lr=1)", "no argument lr. It takes: mu, .*rate"),
        ("train=lambda e, m: e.memory.update(a='b') or (m.weights, {})", "'a' in edge.memory"),
        ("select=lambda s: []", "select chose no edge"),
    ],
)
def test_a_mistake_in_a_strategy_is_named(code, message):
    with pytest.raises(BadInput, match=message):
        play(strategy=strategy(f"MINE = Strategy({code})"))


def test_the_names_of_the_first_release_still_work():
    code = """
        def train(edge, model):
            weights = edge.fit(model.weights, 0.1).weights.copy()
            edge.positions(weights)[edge.group] = np.eye(13)[0]
            return weights, {}
        MINE = Strategy(train=train, needs=Needs(positions=True, proximal=True))
    """
    played = play(strategy=strategy(code), model="cnn", real=True, rounds=1, edges=1)
    assert played.weights[-13:].tolist() == [1] + [0] * 12


def test_compiling_inside_train_disturbs_neither_the_draws_nor_the_names(monkeypatch):
    code = """
        def train(edge, model):
            global PATH
            PATH = edge.layout.variables[0][0]
            return edge.fit(model.weights).weights + np.float32(np.random.normal()), {}
        MINE = Strategy(train=train, loss_term=lambda batch: keras.ops.sum(batch.variables[PATH]))
    """
    given = {"strategy": strategy(code), **LOGISTIC}
    small = play(**given).weights
    monkeypatch.setattr(programs, "LARGE", 0)  # so that the model is dropped, and built again
    assert np.array_equal(play(**given).weights, small)


def test_a_strategy_may_count_in_its_memory_and_cannot_spoil_the_model_that_it_is_given():
    code = """
        def train(edge, model):
            edge.memory["count"] = edge.memory.get("count", 0) + 1
            assert edge.memory["count"] == edge.round and edge.class_counts.sum() == edge.rows
            weights = model.weights
            weights[:] = edge.fit(weights).weights
            return weights, {}
        MINE = Strategy(train=train)
    """
    given = {"flip_signs": 0, "compress": "int8", "rounds": 3}
    played = play(strategy=strategy(code), **given)
    assert np.array_equal(played.weights, play(**given).weights) and not played.result["lost"]


def test_an_attack_that_would_miss_the_update_is_refused():
    code = "MINE = Strategy(train=lambda e, m: (m.weights, {'change': e.fit(m.weights).weights}))"
    with pytest.raises(BadInput, match="among the extras"):
        play(strategy=strategy(code), flip_signs=0)
