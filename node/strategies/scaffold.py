"""SCAFFOLD: Karimireddy et al., "SCAFFOLD: Stochastic Controlled Averaging for Federated Learning".

Each local step is corrected by the federation's control variate less the edge's own. There are two
departures. An edge's new variate is the mean of its raw gradients: under SGD that is the paper's
option II, and under Adam, where that formula blows up, it still holds. And edges count by their
share, which is the paper's 1/N when shards are equal or `weighting` is "equal".
"""

import numpy as np

from fedrig.node.strategies.base import Aggregator, Edge, Needs, Strategy, TrainOutput
from fedrig.protocols.messages.training import Model, Update


def train(edge: Edge, model: Model) -> TrainOutput:
    """Corrected local steps. The change in this edge's control variate goes up with its weights."""
    zeros = np.zeros(edge.trainable, np.float32)
    own = edge.memory.get("control", zeros)
    fit = edge.fit(model.weights, correction=model.hints.get("control", zeros) - own)
    edge.memory["control"] = fit.mean_gradient
    return fit.weights, {"control_change": edge.share * (fit.mean_gradient - own)}


def step(aggregator: Aggregator, model: Model, combined: Update) -> Model:
    """Adds the edges' changes to the federation's control variate."""
    control = model.hints.get("control", 0) + combined.extras.get("control_change", 0)
    hints = {"control": control} if isinstance(control, np.ndarray) else {}
    return Model(weights=combined.weights, hints=hints)


STRATEGIES = {
    "scaffold": Strategy(train=train, step=step, needs=Needs(correction=True, all_updates=True))
}
