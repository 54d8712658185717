"""From a step's gradient to the next weights.

SGD and Adam are written out here, with Keras' defaults, because its TensorFlow optimisers keep
their state in variables. A pure function needs no copying of weights into or out of the model.
"""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from fedrig.node.engine.compiling.function import Tensor
from fedrig.node.engine.interface import TrainingNeeds
from fedrig.node.engine.model import NeuralNet
from fedrig.protocols.config.schema import Experiment

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-7
type Tensors = list[Tensor]  # one for each trainable variable


@dataclass(frozen=True, kw_only=True)
class Optimiser:
    """The rule of one call of `fit`, while its loop is traced. See `FitOptions`.

    Its state is a pair: the moments, and the sum of the gradients if a strategy needs their mean.
    """

    net: NeuralNet
    settings: Experiment
    needs: TrainingNeeds
    rate: Tensor
    mu: Tensor
    anchor: Tensors
    corrections: Tensors
    is_trained: Tensors

    def first_state(self) -> tuple[Any, Tensors]:
        """All zeros."""
        zeros, settings = [tf.zeros_like(weight) for weight in self.anchor], self.settings
        moments: Any = zeros if settings.momentum else []
        return (
            [zeros, zeros] if settings.optimizer == "adam" else moments,
            zeros if self.needs.correction else [],
        )

    def step(
        self, weights: Tensors, gradients: Tensors, state: tuple[Any, Tensors], number: Tensor
    ) -> tuple[Tensors, tuple[Any, Tensors]]:
        """The weights and the state after the step of this number, which counts from 1."""
        settings, needs, (moments, gradient_sum) = self.settings, self.needs, state
        if needs.correction:
            gradient_sum = [s + g for s, g in zip(gradient_sum, gradients, strict=True)]
            gradients = [g + c for g, c in zip(gradients, self.corrections, strict=True)]
        if needs.proximal:
            drifts = zip(gradients, weights, self.anchor, strict=True)
            gradients = [g + tf.cast(self.mu, g.dtype) * (w - start) for g, w, start in drifts]
        size, unmoved = self.rate, weights
        if settings.optimizer == "adam":
            gradients, moments, size = adam(gradients, moments, number, self.rate, ADAM_BETAS)
        elif settings.momentum:
            gradients = moments = [
                settings.momentum * v + g for v, g in zip(moments, gradients, strict=True)
            ]
        if decay := settings.weight_decay:  # apart from the gradient, as in Keras and AdamW
            weights = [w - tf.cast(self.rate * decay, w.dtype) * w for w in weights]
        moves = zip(self.net.trainable, weights, gradients, strict=True)
        weights = [
            (variable.constraint or tf.identity)(weight - tf.cast(size, move.dtype) * move)
            for variable, weight, move in moves
        ]
        if needs.layers:
            weights = where_each(self.is_trained, weights, unmoved)
        return weights, (moments, gradient_sum)


def where_each(conditions: Tensors, ones: Tensors, others: Tensors) -> Tensors:
    """For each place, the one tensor or the other."""
    return [tf.where(conditions[at], one, others[at]) for at, one in enumerate(ones)]


def adam(
    gradients: Any, moments: Any, step: Tensor, rate: Tensor, betas: tuple[float, float]
) -> tuple[Any, Any, Tensor]:
    """The directions to move against, the new moments, and this step's size."""
    (beta1, beta2), count = betas, tf.cast(step, tf.float32)
    means = [m + (g - m) * (1 - beta1) for m, g in zip(moments[0], gradients, strict=True)]
    squares = [v + (g * g - v) * (1 - beta2) for v, g in zip(moments[1], gradients, strict=True)]
    directions = [m / (tf.sqrt(v) + ADAM_EPSILON) for m, v in zip(means, squares, strict=True)]
    return directions, [means, squares], rate * tf.sqrt(1 - beta2**count) / (1 - beta1**count)
