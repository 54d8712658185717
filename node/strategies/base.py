"""What a strategy is made of: an edge half and an aggregator half, which know no socket."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedrig.node.engine.interface import Fit, Scores
from fedrig.protocols.arrays import Array, FloatRows, Floats, weighted_sum
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.control import Detail
from fedrig.protocols.messages.training import Model, Update


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a strategy asks of the run. Only what is asked for is compiled in or set aside."""

    proximal: bool = False  # `fit` takes `mu`
    correction: bool = False  # `fit` takes `correction`, and returns the mean gradient
    full_batch: bool = False  # a round is one SGD step on all of an edge's rows
    all_updates: bool = False  # each `step` must see every edge's update once
    edge_validation: bool = False  # the edge half calls `score`
    aggregator_validation: bool = False  # the aggregator half does
    positions: bool = False  # the model must pool its positions by weights


class Fitter(Protocol):
    def __call__(self, weights: Floats, mu: float = 0.0, correction: Floats | None = None) -> Fit:
        """This round's local steps, each along `gradient + mu * (w - weights) + correction`."""


@dataclass(frozen=True, kw_only=True)
class Aggregator:
    """What the aggregator half is handed."""

    settings: Experiment
    trainable: int  # `weights[:trainable]` are trainable, and the rest are running statistics
    random: Callable[[str], np.random.Generator]  # keyed by a purpose, this node and this round
    log: Callable[[str, dict[str, Detail]], None]
    score: Callable[[FloatRows], Scores]  # takes candidates × weights
    # A view of a model's pooling weights, as groups × positions, with any leading axes kept.
    positions: Callable[[Floats], FloatRows]


@dataclass(frozen=True, kw_only=True)
class Edge(Aggregator):
    """What the edge half is handed."""

    share: float  # this edge's part of the federation
    group: int  # which group of columns it sees
    fit: Fitter
    memory: dict[str, Array]  # kept for this edge's next round; replace its arrays, never edit them


TrainOutput = tuple[Floats, dict[str, Array]]  # weights, and extras that are summed on their way up


def plain_training(edge: Edge, model: Model) -> TrainOutput:
    return edge.fit(model.weights).weights, {}


def weighted_mean(aggregator: Aggregator, updates: Sequence[Update]) -> Floats:
    total = sum(update.share for update in updates)
    return weighted_sum([u.weights for u in updates], [u.share / total for u in updates])


def adopt(aggregator: Aggregator, model: Model, combined: Update) -> Model:
    return Model(weights=combined.weights)


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """Three functions, each of which defaults to FedAvg's.

    Example:
        MIDRANGE = Strategy(combine=lambda aggregator, updates: (
            np.min([u.weights for u in updates], 0) + np.max([u.weights for u in updates], 0)
        ) / 2)
    """

    train: Callable[[Edge, Model], TrainOutput] = plain_training
    combine: Callable[[Aggregator, Sequence[Update]], Floats] = weighted_mean  # at every tier
    step: Callable[[Aggregator, Model, Update], Model] = adopt  # once per round, at the top
    needs: Needs = Needs()
