"""FedNova: Wang et al., "Tackling the Objective Inconsistency Problem in Heterogeneous Federated
Optimization".

An edge that takes more steps moves further, and so has more say in FedAvg's mean than its share.
FedNova divides each edge's change by its steps, and multiplies their mean by the mean steps.

The result is the paper's, but is reached in another order. An edge sends its change divided by its
own steps *and multiplied by the last round's mean steps*, and the server corrects for that. So an
update has the size of an ordinary one, and the server's factor is near 1. A large factor would also
magnify any difference between the models of a mesh's edges, round after round.

Under Adam, which the paper does not cover, each step counts as one. Running statistics are only
averaged.
"""

import numpy as np

from fedrig.node.strategies.base import Aggregator, Edge, Needs, Strategy, TrainOutput
from fedrig.protocols.arrays import Floats
from fedrig.protocols.messages.training import Model, Update


def effective_steps(steps: int, momentum: float) -> float:
    """The paper's ‖a‖₁: how often the gradients count in all, since momentum repeats each."""
    return (steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)


def _stretched(weights: Floats, model: Model, factor: float, trainable: int) -> Floats:
    before = model.weights[:trainable]
    moved = before + np.float32(factor) * (weights[:trainable] - before)
    return np.concatenate([moved, weights[trainable:]])


def train(edge: Edge, model: Model) -> TrainOutput:
    """The local steps, with their change brought to the usual number of steps."""
    fit = edge.fit(model.weights)
    steps, usual = effective_steps(fit.steps, edge.settings.momentum), model.hints.get("steps", 1)
    weights = _stretched(fit.weights, model, float(usual) / steps, edge.trainable)
    return weights, {"steps": edge.share * np.array([steps, 1])}


def step(aggregator: Aggregator, model: Model, combined: Update) -> Model:
    """Brings the mean change to this round's mean steps."""
    if "steps" not in combined.extras:  # in a mesh, where none that was heard from had trained
        return Model(weights=combined.weights, hints=model.hints)
    total, share = combined.extras["steps"]
    factor = total / share / float(model.hints.get("steps", 1))
    weights = _stretched(combined.weights, model, factor, aggregator.trainable)
    return Model(weights=weights, hints={"steps": np.array(total / share)})


STRATEGIES = {"fednova": Strategy(train=train, step=step, needs=Needs(all_updates=True))}
