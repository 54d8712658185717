"""What a strategy is made of, and what its functions are given. None of it knows a socket."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fedrig.node.engine.interface import Batch, Fit, Scores, TrainingNeeds
from fedrig.node.engine.layout import WeightLayout
from fedrig.protocols.arrays import Array, FloatRows, Floats, weighted_sum
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.config.section import OwnSettings
from fedrig.protocols.events.stream import Detail
from fedrig.protocols.messages.training import Model, Update
from fedrig.protocols.topologies.sampling import Selector


@dataclass(frozen=True, kw_only=True)
class Needs(TrainingNeeds):
    """What a strategy asks of the run. Only what is asked for is compiled in or set aside.

    Attributes:
        proximal, anchor, layers: `fit` will be given `mu`, `anchor` or `layers`. That is then
            compiled before round 1, and otherwise on its first use.
        correction: The same for `correction`. `fit` then always returns the mean gradient.
        full_batch: A round is one SGD step on all of an edge's rows.
        all_updates: Each `step` must see every edge's update once.
        individual_updates: The top tier's `combine` gets every edge's own update, even under fogs.
        dense_updates: `combine` cannot work if an update leaves most weights as they are.
        edge_validation: `train` calls `score`.
        aggregator_validation: `combine` or `step` calls `score`.
        fits: How many times a round's usual steps `train` takes at most. Privacy plans for them.
        positions: The model must be a `cnn` that pools its positions by weights.
        aggregation: It is pointless on a topology that aggregates nothing. By default this holds
            for a strategy that has a `combine`, `step`, `local` or `select` of its own.
    """

    all_updates: bool = False
    individual_updates: bool = False
    dense_updates: bool = False
    edge_validation: bool = False
    aggregator_validation: bool = False
    fits: int = 1
    positions: bool = False
    aggregation: bool | None = None


class Fitter(Protocol):
    """The type of `Edge.fit`."""

    def __call__(
        self,
        weights: Floats,
        mu: float = 0.0,
        correction: Floats | None = None,
        *,
        anchor: Floats | None = None,
        rate: float | None = None,
        steps: int | None = None,
        epochs: int | None = None,
        layers: str | Iterable[str] | None = None,
        values: Mapping[str, Any] | None = None,
    ) -> Fit:
        """Local steps from `weights`, each along `gradient + mu * (w - anchor) + correction`.

        What is left out is as the settings have it, and the anchor is then `weights`. `layers`
        names the only ones to train. `values` are numbers and arrays for the `loss_term`.
        """


@dataclass(frozen=True, kw_only=True)
class StrategyContext:
    """What a strategy's `train`, `combine` and `step` are all given."""

    settings: Experiment
    name: str  # of this node
    round: int  # from 1
    trainable: int  # `weights[:trainable]` are trainable, and the rest are running statistics
    layout: WeightLayout
    random: Callable[[str], np.random.Generator]  # keyed by a purpose, this node and this round
    log: Callable[[str, dict[str, Detail]], None]
    score: Callable[[FloatRows], Scores]  # takes candidates × weights
    charge: Callable[[float], None] = lambda seconds: None  # puts them on the modelled clock

    def positions(self, weights: Floats) -> FloatRows:
        """A view of a `cnn`'s pooling weights, as groups × positions. Leading axes are kept."""
        return self.layout.view(weights, "position_weights/kernel")


@dataclass(frozen=True, kw_only=True)
class Aggregator(StrategyContext):
    """The node on which a strategy's `combine` or `step` runs."""


@dataclass(frozen=True, kw_only=True)
class Edge(StrategyContext):
    """The edge on which a strategy's `train` runs."""

    share: float  # this edge's part of the federation
    rows: int  # that it trains on
    class_counts: Array  # of those rows; empty if the task has no classes
    column_group: int  # which of the experiment's `column_groups` it sees
    fit: Fitter
    memory: dict[str, Array]  # kept for this edge's next round; replace its arrays, never edit them
    keep: Callable[[Floats], None]  # makes these weights the edge's personalised model
    kept: Floats | None  # what it last gave to `keep`, in an earlier round
    report: Callable[..., None]  # takes named numbers, for the strategy's `select`

    @property
    def group(self) -> int:
        """Another name for `column_group`."""
        return self.column_group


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
    """A federated algorithm. Whatever is left out is as in FedAvg.

    Attributes:
        train: On an edge: from the model that it received to the weights that it sends.
        combine: At every tier that aggregates: from several updates to one vector of weights.
        step: Once a round, at the top: from the combined update to the next model.
        local: Given the settings and the model's layout, names the layers that stay on each edge.
        loss_term: Given a `Batch`, what to add to the loss in each step of `fit`.
        select: Given a `Selection`, names the edges that train in that round.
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
    local: Callable[[Experiment, WeightLayout], Iterable[str]] | None = None
    loss_term: Callable[[Batch], Any] | None = None
    select: Selector | None = None
    needs: Needs = Needs()
    defaults: Callable[[Experiment], Mapping[str, object]] = lambda settings: {}
    check: Callable[[Experiment], None] = lambda settings: None
    most_candidates: Callable[[Experiment], int] = lambda settings: 100
    settings: type[OwnSettings] | None = None

    @property
    def needs_aggregation(self) -> bool:
        """Whether it is pointless on a topology that aggregates nothing."""
        if self.needs.aggregation is None:
            own = (self.combine, self.step) != (weighted_mean, adopt)
            return own or bool(self.local or self.select)
        return self.needs.aggregation
