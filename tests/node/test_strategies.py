from functools import partial

import numpy as np
import pytest
from memory import play
from shell import NOISY_MODEL, write

from fedrig import Aggregator, BadInput, Edge, Model, Update
from fedrig.launch.run import loading
from fedrig.node.engine.interface import Fit
from fedrig.node.strategies.registry import BUILT_IN
from fedrig.protocols.rng import keyed


def vector(*values):
    return np.array(values, np.float32)


def tools(trainable=1, **settings):
    return {
        "settings": loading.load(None, settings),
        "name": "cloud",
        "round": 1,
        "trainable": trainable,
        "random": partial(keyed, 0),
        "log": lambda *_: None,
        "score": None,
        "layout": None,
    }


def descending(batch_gradients):
    """A `fit` that takes one step of size 0.1 along each of the given gradients in turn."""

    def fit(weights, mu=0.0, correction=0):
        now, raw = weights, []
        for gradient in batch_gradients:
            raw.append(gradient(now))
            now = now - 0.1 * (raw[-1] + mu * (now - weights) + correction)
        return Fit(now, len(raw), 0.0, np.mean(raw, 0))

    return fit


def federate(name, fits, sampled, **settings):
    """The model after each round, and the edges' memories. `sampled` lists each round's edges."""
    strategy, model, models = BUILT_IN[name], Model(weights=vector(0)), []
    memories, share, aggregator = [{} for _ in fits], 1 / len(fits), Aggregator(**tools(**settings))
    for edges in sampled:
        updates = []
        for index in edges:
            edge = Edge(
                **vars(aggregator),
                share=share,
                rows=1,
                class_counts=None,
                column_group=0,
                keep=None,
                kept=None,
                report=None,
                fit=fits[index],
                memory=memories[index],
            )
            weights, extras = strategy.train(edge, model)
            updates.append(Update(weights=weights, share=share, extras=extras))
        summed = {key: sum(update.extras[key] for update in updates) for key in extras}
        combined = Update(weights=strategy.combine(aggregator, updates), share=1, extras=summed)
        models.append(model := strategy.step(aggregator, model, combined))
    return models, memories


QUADRATICS = [descending([lambda x: x] * 2), descending([lambda x: 3 * (x - 4)] * 2)]


def test_scaffold_reaches_the_optimum_where_fedavg_stalls():
    [first], memories = federate("scaffold", QUADRATICS, [(0, 1)])
    assert (first.weights[0], first.hints["control"][0]) == pytest.approx((1.02, -5.1))
    assert [memory["control"][0] for memory in memories] == pytest.approx([0, -10.2])
    models, _ = federate("scaffold", QUADRATICS, [(0, 1)] * 100)
    assert (models[1].weights[0], models[-1].weights[0]) == pytest.approx((1.734, 3.0), 1e-5)
    assert federate("fedavg", QUADRATICS, [(0, 1)] * 100)[0][-1].weights[0] == pytest.approx(
        2.914286
    )


def test_scaffold_with_partial_participation_and_two_batches_an_epoch():
    # Three edges, one epoch of two batches, with losses (x − a)² / 2. By option II,
    # c_i' = c_i − c + (x − y) / (2 × 0.1), and c grows by the sum of the changes over 3.
    #   Round 1, edges 0 and 1, x = 0, no corrections.
    #     Edge 0, a = 1, 3:  y = 0.1, 0.39.    c_0 = −1.95
    #     Edge 1, a = 4, 8:  y = 0.4, 1.16.    c_1 = −5.8
    #     x = 0.775, c = −7.75 / 3 = −2.583333
    #   Round 2, edges 1 and 2.
    #     Edge 1, correction 3.216667:  y = 0.775833, 1.176583.  c_1 = −5.224583
    #     Edge 2, a = −2, 0, correction −2.583333:  y = 0.755833, 0.938583.  c_2 = 1.765417
    #     x = 1.057583, c = −2.583333 + (0.575417 + 1.765417) / 3 = −1.803056
    fits = [descending([lambda x, a=a: x - a for a in pair]) for pair in [(1, 3), (4, 8), (-2, 0)]]
    models, memories = federate("scaffold", fits, [(0, 1), (1, 2)])
    found = [value for model in models for value in (model.weights[0], model.hints["control"][0])]
    assert found == pytest.approx([0.775, -2.583333, 1.057583, -1.803056], abs=1e-5)
    controls = [memory["control"][0] for memory in memories]
    assert controls == pytest.approx([-1.95, -5.224583, 1.765417], abs=1e-5)


def test_scaffolds_first_round_and_fedprox_without_mu_are_fedavg_and_scaffold_costs_twice():
    fedavg = play(rounds=1).result["weights_sha256"]
    assert play(rounds=1, strategy="scaffold").result["weights_sha256"] == fedavg
    assert play(rounds=1, strategy="fedprox", mu=0).result["weights_sha256"] == fedavg
    assert play(rounds=1, strategy="fedprox").result["weights_sha256"] != fedavg
    plain, doubled = (
        play(rounds=3, strategy=s).run.rounds.bytes[1] for s in ("fedavg", "scaffold")
    )
    assert doubled - plain >= 8 * 14 * 4


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        # Changes of 2, then 1. Momentum: v = 2, then 0.5 × 2 + 1.
        ("fedavgm", [2, 4]),
        # m = 1, 1. Adam: v = 0.75 × 1 + 0.25 × 4 = 1.75, then 0.75 × 1.75 + 0.25 = 1.5625.
        ("fedadam", [1 / (1.75**0.5 + 1), 1 / (1.75**0.5 + 1) + 1 / 2.25]),
        # Yogi: v = 1 + 0.25 × 4 = 2, then 2 − 0.25 × 1 = 1.75.
        ("fedyogi", [1 / (2**0.5 + 1), 1 / (2**0.5 + 1) + 1 / (1.75**0.5 + 1)]),
    ],
)
def test_server_optimisers_move_trainable_weights_and_only_average_statistics(name, expected):
    server = {"learning_rate": 1, "momentum": 0.5, "beta2": 0.75, "tau": 1}
    aggregator, model, found = Aggregator(**tools(server=server)), Model(weights=vector(0, 9)), []
    for change in (2, 1):
        mean = Update(weights=vector(model.weights[0] + change, 0.25), share=1)
        model = BUILT_IN[name].step(aggregator, model, mean)
        found.append(model.weights[0])
    assert found == pytest.approx(expected) and model.weights[1] == 0.25


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("median", [1, 100, 2], 2),
        ("median", [1, 100, 2, 4], 3),
        ("trimmed-mean", [1, 2, 6, 100, -50, 3, 4, 5], 3.5),
        ("trimmed-mean", [1, 2, 9], 2),  # a quarter of three is none, yet one is cut
        ("trimmed-mean", [1, 2], 1.5),
        ("krum", [0, 1, 1.5, 4, 100], 1),  # to its two nearest: 3.25, 1.25, 2.5, 15.25, far
        ("krum", [1, 2], 1.5),
    ],
)
def test_robust_rules(name, values, expected):
    updates = [Update(weights=vector(value), share=abs(value)) for value in values]
    assert BUILT_IN[name].combine(Aggregator(**tools()), updates) == [expected]


@pytest.mark.parametrize("name", ["scaffold", "fedadam"])
@pytest.mark.parametrize("topology", ["mesh", "fog"])
def test_a_strategys_state_follows_the_aggregators_role(name, topology):
    given = {"strategy": name, "edges": 6, "fogs": 3, "rounds": 8}
    played = play(topology=topology, **given)
    np.testing.assert_allclose(played.weights, play(**given).weights, atol=1e-5)
    assert topology == "mesh" or len(played.result["elections"]) > 1


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name[4:] not in ("client", "dual")])
@pytest.mark.slow
def test_every_strategy_learns_on_skewed_edges_and_keeps_variances_non_negative(name):
    write("noisy.py", NOISY_MODEL.replace("Normalization()", "Normalization(momentum=0.5)"))
    given = {"data": "breast-cancer", "partition": "dirichlet", "edges": 3, "dirichlet_alpha": 1}
    rounds = 60 if name == "fedsgd" else 12
    played = play(
        real=True, model="noisy.py:build", strategy=name, rounds=rounds, packed=True, **given
    )
    assert played.weights[-8:].min() >= 0 and np.abs(played.weights[-8:] - 1).max() > 0.1
    assert played.result["test"]["auc"] > 0.93
    assert played.result["test"]["accuracy"] > 357 / 569 + 0.05  # what "always benign" gets


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"strategy": "scaffold", "topology": "mesh", "graph": "ring"}, "every edge once a round"),
        ({"strategy": "scaffold", "topology": "fog", "fog_rounds": 2}, "--fog-rounds 1"),
        ({"strategy": "krum", "topology": "local"}, "nothing is aggregated"),
        ({"strategy": "pso-client"}, "Use --model cnn"),
        ({"strategy": "pso-server", "aggregator_validation": 0}, "validation rows"),
        ({"strategy": "fedsgd", "optimizer": "adam"}, "--optimizer sgd"),
        ({"flip_labels": "1,7"}, "names edge-7"),
    ],
)
def test_a_pairing_that_cannot_work_is_refused_before_the_run(given, message):
    with pytest.raises(BadInput, match=message):
        play(**given)


def test_a_users_strategy_gets_its_options_and_is_blamed_by_line():
    write(
        "s.py",
        """
        from fedrig import Model, Strategy

        def step(aggregator, model, combined):
            return Model(weights=combined.weights * aggregator.settings.options["keep"])

        SHRINK = Strategy(step=step)
        """,
    )
    shrunk = play(strategy="s.py:SHRINK", rounds=1, options={"keep": 0.5})
    np.testing.assert_allclose(shrunk.weights, play(rounds=1).weights / 2)
    with pytest.raises(BadInput, match=r"s\.py, line 4: .*\nKeyError: 'keep'"):
        play(strategy="s.py:SHRINK")
    with pytest.raises(BadInput, match=r"must be a fedrig\.Strategy"):
        play(strategy="s.py:step")


@pytest.mark.parametrize("topology", ["star", "mesh"])
def test_the_robust_rules_resist_an_edge_that_ruins_fedavg(topology):
    code = """
        from dataclasses import replace
        from fedrig.node.strategies.registry import BUILT_IN

        def train(edge, model):
            weights = edge.fit(model.weights).weights
            is_switzerland = round(edge.share * 736) == 98
            return -20 * weights if is_switzerland else weights, {}

        RULE = replace(BUILT_IN["NAME"], train=train)
    """

    def auc(name):
        strategy = write(f"{name}.py", code.replace("NAME", name)) + ":RULE"
        return play(topology=topology, strategy=strategy, rounds=3).result["test"]["auc"]

    assert min(map(auc, ["median", "trimmed-mean", "krum"])) > 0.85 and auc("fedavg") < 0.7
