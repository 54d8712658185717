"""FedAvg with an optimiser at the server, which takes the mean update as its gradient.

FedAvgM is from Hsu et al., "Measuring the Effects of Non-Identical Data Distribution for Federated
Visual Classification". FedAdam and FedYogi are Algorithm 2 of Reddi et al., "Adaptive Federated
Optimization", which has no bias correction. Running statistics are only averaged: an optimiser
could push a variance below zero.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fedrig.node.strategies.base import Aggregator, Strategy
from fedrig.protocols.arrays import Array
from fedrig.protocols.config.section import OwnSettings, Section, setting
from fedrig.protocols.messages.training import Model, Update


class ServerOptimizerOptions(Section):
    """The keys under `server`."""

    learning_rate: float | None = setting(
        None,
        "The learning rate of the server's optimiser. Default: 1 for fedavgm, 0.05 for fedadam and "
        "fedyogi.",
        gt=0,
    )
    momentum: float = setting(
        0.9, "The server's momentum in fedavgm, and β₁ in fedadam and fedyogi.", ge=0, lt=1
    )
    beta2: float = setting(
        0.99,
        "In fedadam and fedyogi, β₂: the decay rate of the mean of the squared changes.",
        ge=0,
        lt=1,
    )
    tau: float = setting(
        1e-3,
        "In fedadam and fedyogi, τ: a small number that is added to the step's divisor.",
        ge=1e-12,
    )


class FedOptSettings(OwnSettings):
    """The keys that the server optimisers add to an experiment."""

    server: ServerOptimizerOptions = setting(
        ServerOptimizerOptions.model_construct(),
        "The server's optimiser, in fedavgm, fedadam and fedyogi.",
    )


OptimizerState = dict[str, Array]
Optimizer = Callable[
    [ServerOptimizerOptions, Array, OptimizerState], tuple[Array, OptimizerState]
]  # the move, and the new state


def momentum(
    server: ServerOptimizerOptions, change: Array, state: OptimizerState
) -> tuple[Array, OptimizerState]:
    """FedAvgM's move."""
    velocity = server.momentum * state.get("velocity", 0) + change
    return (server.learning_rate or 1.0) * velocity, {"velocity": velocity}


def adaptive(
    server: ServerOptimizerOptions, change: Array, state: OptimizerState, yogi: bool
) -> tuple[Array, OptimizerState]:
    """FedAdam's move, or with `yogi` FedYogi's."""
    mean = server.momentum * state.get("mean", 0) + (1 - server.momentum) * change
    before, squared = state.get("square", server.tau**2), change * change
    towards = squared * np.sign(squared - before) if yogi else squared - before
    square = before + (1 - server.beta2) * towards
    move = (server.learning_rate or 0.05) * mean / (np.sqrt(square) + server.tau)
    return move, {"mean": mean, "square": square}


def step(optimizer: Optimizer, aggregator: Aggregator, model: Model, combined: Update) -> Model:
    """Moves the trainable weights by the optimiser, and takes the mean of the rest."""
    before, mean = model.weights[: aggregator.trainable], combined.weights[: aggregator.trainable]
    options = FedOptSettings.of(aggregator.settings).server
    move, state = optimizer(options, mean - before, model.state)
    weights = np.concatenate([before + move, combined.weights[aggregator.trainable :]])
    return Model(weights=weights, state=state)


_OPTIMIZERS: dict[str, Optimizer] = {
    "fedavgm": momentum,
    "fedadam": partial(adaptive, yogi=False),
    "fedyogi": partial(adaptive, yogi=True),
}
STRATEGIES = {
    name: Strategy(step=partial(step, optimizer), settings=FedOptSettings)
    for name, optimizer in _OPTIMIZERS.items()
}
