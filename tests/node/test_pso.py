import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from memory import play
from scipy.optimize import minimize

from fedrig import Aggregator, Model, Update, WeightLayout
from fedrig.launch.run import loading, planning
from fedrig.node.engine import scorer
from fedrig.node.engine.interface import ModelSpec
from fedrig.node.engine.model import NeuralNet
from fedrig.node.strategies.pso import swarm
from fedrig.node.strategies.pso.swarm import PsoOptions
from fedrig.node.strategies.registry import BUILT_IN
from fedrig.protocols.messages.training import Examples

PAPER = {"data": "hemodialysis", "model": "cnn", "pooling": "weighted", "layout": "slots"}


def paper_plan(**given):
    settings = loading.load(None, PAPER | given)
    return planning.plan_for(settings, planning.table_for(settings))


def test_one_step_of_a_particle():
    rows = [[0.2, 0.3, 0.5]], [[0.1, 0, -0.1]], [[0.4, 0.4, 0.2]], [0.8, 0.2, 0], [[0.5, 0.6]]
    at, velocity = swarm.moved(PsoOptions(inertia=0.7, c1=1.5, c2=1.5), *map(np.array, rows))
    np.testing.assert_allclose(velocity, [[0.76, -0.015, -0.745]])
    np.testing.assert_allclose(at, [[0.8375, 0.1625, 0]])


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=6))
def test_projection_finds_the_point_that_a_general_solver_finds(values):
    point, sums_to_one = np.array(values), {"type": "eq", "fun": lambda x: x.sum() - 1}
    solved = minimize(
        lambda x: np.square(x - point).sum(),
        np.ones(len(point)) / len(point),
        bounds=[(0, 1)] * len(point),
        constraints=sums_to_one,
        tol=1e-12,
    )
    np.testing.assert_allclose(swarm.onto_simplex(point[None])[0], solved.x, atol=1e-4)


def test_the_swarm_finds_a_peak_keeps_an_unbeaten_incumbent_and_stops_without_gain():
    peak, start, calls = np.array([0.7, 0, 0.1, 0.2]), np.full(4, 0.25), []
    random = np.random.default_rng(0)
    found = swarm.search(
        PsoOptions(iterations=40), lambda x: -np.square(x - peak).sum(1), start, random
    )
    np.testing.assert_allclose(found, peak, atol=0.02)
    flat = swarm.search(PsoOptions(), lambda x: calls.append(1) or np.zeros(len(x)), start, random)
    assert flat.tolist() == start.tolist() and len(calls) == 1 + 5


def test_the_papers_network_has_113_weights_and_pools_by_its_groups_vector():
    net = NeuralNet(paper_plan().settings, ModelSpec((9 + 2,), 2, groups=2))
    positions = net.layout.view(net.weights(), "position_weights/kernel")
    assert (net.trainable_size, positions.shape) == (113, (2, 9))
    np.testing.assert_allclose(positions, 1 / 9)
    pooling = next(layer for layer in net.model.layers if isinstance(layer, keras.layers.Dot))
    maps = np.array([[[1, 0], [2, 4], [3, 8]]] * 2, np.float32)
    pooled = pooling.call([np.array([[0.5, 0.25, 0.25], [1 / 3] * 3], np.float32), maps])
    np.testing.assert_allclose(pooled, [[1.75, 3], [2, 4]], 1e-6)


def test_a_groups_vector_is_the_mean_over_its_own_clients_or_else_stays():
    aggregator = Aggregator(
        settings=None,
        name="cloud",
        round=1,
        trainable=0,
        random=None,
        log=None,
        score=None,
        layout=WeightLayout([("position_weights/kernel", (3, 2))]),
    )
    uploads = {0.1: [1, 0, 0, 0, 0, 0], 0.3: [0, 1, 0, 0, 0, 0], 0.6: [0, 0, 0.5, 0.5, 0, 0]}
    updates = [Update(weights=np.array(u, np.float32), share=a) for a, u in uploads.items()]
    strategy, before = BUILT_IN["pso-client"], Model(weights=np.array([0.9, 0.1] * 3, np.float32))
    combined = Update(weights=strategy.combine(aggregator, updates), share=1)
    found = strategy.step(aggregator, before, combined).weights
    np.testing.assert_allclose(found, [0.25, 0.75, 0.5, 0.5, 0.9, 0.1], 1e-6)


def test_a_swarm_scored_in_pieces_agrees_with_keras_one_by_one(monkeypatch):
    net = NeuralNet(loading.load(None, {"hidden": [4]}), ModelSpec((5,), 3))
    monkeypatch.setattr(scorer, "SCORED_AT_ONCE", 3 * net.size)
    monkeypatch.setattr(scorer, "MOST_ROWS", 32)
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(70, 5)).astype(np.float32), random.integers(3, size=70)
    candidates = random.normal(size=(7, net.size)).astype(np.float32)
    scores = scorer.Scorer(
        scorer.ScoringProgram(net, scorer.room_for(net.spec, len(rows)), 7),
        Examples(features=rows, labels=labels.astype(np.int32)),
    )(candidates)
    for candidate, correct, loss in zip(candidates, scores.correct, scores.loss, strict=True):
        parts = np.split(candidate, [20, 24, 36])
        net.model.set_weights(
            [p.reshape(w.shape) for p, w in zip(parts, net.model.weights, strict=True)]
        )
        chances = net.model(rows).numpy()
        assert correct == (chances.argmax(1) == labels).sum()
        assert loss == pytest.approx(
            -np.log(chances[np.arange(70), labels].clip(1e-7)).mean(), 1e-4
        )


@pytest.mark.parametrize(("topology", "searchers"), [("star", 1), ("fog", 2), ("mesh", 6)])
def test_server_pso_runs_wherever_a_node_aggregates(topology, searchers):
    played = play(strategy="pso-server", topology=topology, edges=6, rounds=2, partition="iid")
    searches = played.events("pso")
    assert len({search["node"] for search in searches}) == searchers
    assert all(sum(search["weights"]) == pytest.approx(1, abs=1e-4) for search in searches)
    assert played.result["test"]["accuracy"] > 0.7


def test_mislabelled_edges_spoil_fedavg_and_server_pso_gives_them_little_weight():
    given = {"data": "breast-cancer", "edges": 4, "flip_labels": [0, 1], "rounds": 4}
    played = play(strategy="pso-server", **given)
    assert max(sum(search["weights"][:2]) for search in played.events("pso")[:1]) < 0.4
    assert played.result["test"]["auc"] > 0.95 > play(**given).result["test"]["auc"]


@pytest.mark.slow
@pytest.mark.parametrize(("strategy", "topology"), [("pso-client", "star"), ("pso-dual", "fog")])
def test_client_pso_learns_and_keeps_each_groups_vector_on_the_simplex(strategy, topology):
    swarm_size = {"pso": {"particles": 10, "iterations": 3}, "fog_rounds": 2, "fogs": 1}
    given = PAPER | {"edges": 2, "rounds": 3, **swarm_size}
    played = play(real=True, strategy=strategy, topology=topology, partition="dirichlet", **given)
    positions = played.weights[113:].reshape(2, 9)
    np.testing.assert_allclose(positions.sum(1), 1, 1e-5)
    assert positions.min() >= 0 and np.abs(positions - 1 / 9).max(1).min() > 0.03
    assert played.result["test"]["auc"] > 0.65 and played.result["simulated_data"]


@pytest.mark.parametrize(("layout", "width"), [("slots", 9 + 2), ("union", 17 + 2)])
def test_an_edge_is_dealt_only_its_own_groups_columns(layout, width):
    from fedrig.datasets.tabular.encoding import Encoder, Encoding, TableSummary

    plan = paper_plan(edges=10, layout=layout, strategy="pso-dual")
    schema, dealt = plan.table.schema, [plan.rows_of(edge)["train"] for edge in plan.edges]
    seen = [(~np.isnan(rows.values)).any(0).tolist() for rows in dealt]
    assert seen == [[True] * 9 + [False] * 8] * 5 + [[False] * 9 + [True] * 8] * 5
    encoding = Encoding.merged(
        schema, [TableSummary.of(schema, r) for r in dealt], layout == "union"
    )
    used = (
        Encoder(encoding, schema.columns)(dealt[9].values, dealt[9].column_group_ids)
        .any(0)
        .tolist()
    )
    own = [True] * 8 + [False] if layout == "slots" else [False] * 9 + [True] * 8
    assert encoding.width == width and used == [*own, False, True]
    public = plan.rows_of("cloud")["aggregator_validation"]
    assert np.ptp(np.bincount(2 * public.labels + public.column_group_ids)) < 10


def test_no_treatment_has_rows_in_two_uses_or_on_two_nodes():
    plan = paper_plan(edges=10, strategy="pso-dual")
    parts = [
        set(plan.table.groups.codes[rows]) for uses in plan.rows.values() for rows in uses.values()
    ]
    assert len(parts) == 31 and all(parts) and sum(map(len, parts)) == len(plan.table.groups.names)
