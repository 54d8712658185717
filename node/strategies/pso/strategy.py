"""Algorithms 1 and 2 of "Dual-Layer PSO-Enhanced Federated Heterogeneous Data Fusion for
Hemodialysis Complication Prediction".

The server's swarm searches how much each update counts. A client's searches the weights that pool
its convolution's positions. Both are judged by validation accuracy, and equals by log loss.

The paper does not say how position weights travel. Here the model holds one vector per group of
columns, and an edge uploads its own group's with zeros for the others. Any mix of updates then
holds Σ a·u for each group, and dividing by its sum gives that group's mean.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from fedrig.node.engine.interface import SCORED_AT_ONCE
from fedrig.node.strategies.base import (
    Aggregator,
    Edge,
    Needs,
    Strategy,
    StrategyContext,
    TrainOutput,
)
from fedrig.node.strategies.pso.swarm import Points, PsoOptions, search
from fedrig.protocols.arrays import FloatRows, Floats, weighted_sum
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.config.section import OwnSettings, setting
from fedrig.protocols.messages.training import Model, Update


class PsoSettings(OwnSettings):
    """The keys that the PSO strategies add to an experiment."""

    pso: PsoOptions = setting(
        PsoOptions.model_construct(),
        "The particle swarm optimisation of pso-server, pso-client and pso-dual.",
    )


def _pools_by_weights(settings: Experiment) -> bool:
    return (settings.model, settings.pooling) == ("cnn", "weighted")


def _search(
    node: StrategyContext,
    layer: str,
    size: int,
    models_at: Callable[[Points], FloatRows],
    start: Points,
) -> Points:
    def fitness(points: Points) -> Points:
        pieces = np.array_split(points, min(len(points), ceil(len(points) * size / SCORED_AT_ONCE)))
        scores = [node.score(models_at(piece)) for piece in pieces]
        correct = np.concatenate([score.correct for score in scores])
        loss = np.concatenate([score.loss for score in scores])
        return correct + 1 / (2 + loss)  # less than one row's worth, so loss only breaks ties

    return search(PsoSettings.of(node.settings).pso, fitness, start, node.random(f"pso {layer}"))


def _settle(positions: FloatRows, otherwise: FloatRows | float) -> None:
    """Brings each group's vector back onto the simplex, in place."""
    sums = positions.sum(axis=-1, keepdims=True)
    positions[...] = np.where(sums > 0, positions / np.where(sums > 0, sums, 1), otherwise)


def search_mix(aggregator: Aggregator, updates: Sequence[Update]) -> Floats:
    """Algorithm 1. FedAvg's shares are the incumbent."""
    stack = np.stack([update.weights for update in updates])

    def mixed(shares: Points) -> FloatRows:
        models = shares.astype(np.float32) @ stack
        if _pools_by_weights(aggregator.settings):
            positions = aggregator.positions(models)
            _settle(positions, 1 / positions.shape[-1])
        return models

    shares = np.array([update.share for update in updates])
    shares /= shares.sum()
    if len(updates) > 1:
        shares = _search(aggregator, "server", stack.shape[1], mixed, shares)
    sources, score = ["+".join(u.edges) for u in updates], aggregator.score(mixed(shares[None]))
    judged = {"loss": float(score.loss[0])}
    if aggregator.settings.task in (None, "classification"):
        judged = {"accuracy": float(score.correct[0] / max(1, score.rows))}
    aggregator.log(
        "pso",
        {"layer": "server", "sources": sources, "weights": _shown(shares), **judged},
    )
    return weighted_sum(list(stack), shares.tolist())


def train_then_pool(edge: Edge, model: Model) -> TrainOutput:
    """Algorithm 2: train with the position weights frozen, then search them alone."""
    weights = model.weights.copy()
    _settle(positions := edge.positions(weights), 1 / positions.shape[-1])
    weights = edge.fit(weights).weights.copy()

    def pooled(points: Points) -> FloatRows:
        models = np.tile(weights, (len(points), 1))
        edge.positions(models)[:, edge.column_group] = points
        return models

    best = _search(edge, "client", len(weights), pooled, positions[edge.column_group].astype(float))
    edge.log("pso", {"layer": "client", "weights": _shown(best)})
    edge.positions(weights)[:] = 0
    edge.positions(weights)[edge.column_group] = best
    edge.keep(weights)
    return weights, {}


def settle_groups(aggregator: Aggregator, model: Model, combined: Update) -> Model:
    """A group from which nobody was heard keeps its vector."""
    weights = combined.weights.copy()
    _settle(aggregator.positions(weights), aggregator.positions(model.weights))
    return Model(weights=weights)


def _shown(point: Points) -> list[float]:
    return [round(value, 5) for value in point.tolist()]


_SWARM = Strategy(
    settings=PsoSettings, most_candidates=lambda settings: PsoSettings.of(settings).pso.particles
)
_CLIENT = replace(_SWARM, train=train_then_pool, step=settle_groups)
_ON_EDGES = Needs(edge_validation=True, positions=True)
STRATEGIES = {
    "pso-server": replace(_SWARM, combine=search_mix, needs=Needs(aggregator_validation=True)),
    # Its step only undoes the zeros in its own uploads, so it also suits edges that train alone.
    "pso-client": replace(_CLIENT, needs=replace(_ON_EDGES, aggregation=False)),
    "pso-dual": replace(
        _CLIENT, combine=search_mix, needs=replace(_ON_EDGES, aggregator_validation=True)
    ),
}
