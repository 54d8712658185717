"""What a strategy is made of, and what its functions are given. None of it knows a socket."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedrig.node.engine.interface import Fit, Scores, TrainingNeeds, WeightLayout
from fedrig.protocols.arrays import Array, FloatRows, Floats, weighted_sum
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.config.section import OwnSettings
from fedrig.protocols.events.stream import Detail
from fedrig.protocols.messages.training import Model, Update


@dataclass(frozen=True, kw_only=True)
class Needs(TrainingNeeds):
    """What a strategy asks of the run. Only what is asked for is compiled in or set aside.

    Attributes:
        proximal: `fit` takes `mu`.
        correction: `fit` takes `correction`, and returns the mean gradient.
        full_batch: A round is one SGD step on all of an edge's rows.
        all_updates: Each `step` must see every edge's update once.
        individual_updates: The top tier's `combine` gets every edge's own update, even under fogs.
        edge_validation: `train` calls `score`.
        aggregator_validation: `combine` or `step` calls `score`.
        aggregation: It is pointless on a topology that aggregates nothing. By default this holds
            for a strategy that has a `combine` or a `step` of its own.
    """

    all_updates: bool = False
    individual_updates: bool = False
    edge_validation: bool = False
    aggregator_validation: bool = False
    aggregation: bool | None = None


class Fitter(Protocol):
    """The type of `Edge.fit`."""

    def __call__(self, weights: Floats, mu: float = 0.0, correction: Floats | None = None) -> Fit:
        """This round's local steps, each along `gradient + mu * (w - weights) + correction`."""


@dataclass(frozen=True, kw_only=True)
class StrategyContext:
    """What all three of a strategy's functions are given."""

    settings: Experiment
    trainable: int  # `weights[:trainable]` are trainable, and the rest are running statistics
    layout: WeightLayout
    random: Callable[[str], np.random.Generator]  # keyed by a purpose, this node and this round
    log: Callable[[str, dict[str, Detail]], None]
    score: Callable[[FloatRows], Scores]  # takes candidates × weights


@dataclass(frozen=True, kw_only=True)
class Aggregator(StrategyContext):
    """The node on which a strategy's `combine` or `step` runs."""


@dataclass(frozen=True, kw_only=True)
class Edge(StrategyContext):
    """The edge on which a strategy's `train` runs."""

    share: float  # this edge's part of the federation
    column_group: int  # which of the experiment's `column_groups` it sees
    fit: Fitter
    memory: dict[str, Array]  # kept for this edge's next round; replace its arrays, never edit them


TrainOutput = tuple[Floats, dict[str, Array]]  # weights, and extras that are summed on their way up


def plain_training(edge: Edge, model: Model) -> TrainOutput:
    """FedAvg's `train`: the local steps, and nothing else."""
    return edge.fit(model.weights).weights, {}


def weighted_mean(aggregator: Aggregator, updates: Sequence[Update]) -> Floats:
    """FedAvg's `combine`: the mean of the updates, each counting by its share."""
    if len(updates) == 1:
        return updates[0].weights
    total = sum(update.share for update in updates)
    return weighted_sum([u.weights for u in updates], [u.share / total for u in updates])


def adopt(aggregator: Aggregator, model: Model, combined: Update) -> Model:
    """FedAvg's `step`: the combined update is the next model."""
    return Model(weights=combined.weights)


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """A federated algorithm: three functions, each of which defaults to FedAvg's.

    Attributes:
        train: On an edge: from the model that it received to the weights that it sends.
        combine: At every tier that aggregates: from several updates to one vector of weights.
        step: Once a round, at the top: from the combined update to the next model.
        needs: What it asks of the run.
        defaults: Values for settings that the user has left open.
        check: Raises `BadInput` for settings that it cannot work with.
        most_candidates: How many models it usually gives `score` at once. More take further calls.
        settings: The keys that a built-in strategy adds. Your own reads `settings.options`.

    Example:
        MIDRANGE = Strategy(combine=lambda aggregator, updates: (
            np.min([u.weights for u in updates], 0) + np.max([u.weights for u in updates], 0)
        ) / 2)
    """

    train: Callable[[Edge, Model], TrainOutput] = plain_training
    combine: Callable[[Aggregator, Sequence[Update]], Floats] = weighted_mean
    step: Callable[[Aggregator, Model, Update], Model] = adopt
    needs: Needs = Needs()
    defaults: Callable[[Experiment], Mapping[str, object]] = lambda settings: {}
    check: Callable[[Experiment], None] = lambda settings: None
    most_candidates: Callable[[Experiment], int] = lambda settings: 100
    settings: type[OwnSettings] | None = None

    @property
    def needs_aggregation(self) -> bool:
        """Whether it is pointless on a topology that aggregates nothing."""
        if self.needs.aggregation is None:
            return (self.combine, self.step) != (weighted_mean, adopt)
        return self.needs.aggregation
