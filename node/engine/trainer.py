"""Local training: all of a round's steps in one compiled loop.

SGD and Adam are written out here, with Keras' defaults, because its TensorFlow optimisers keep
their state in variables. A pure function needs no copying of weights into or out of the model.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fedrig.node.engine.building.objectives import losses_for, truth_of
from fedrig.node.engine.compiling.dropout import quick_dropout
from fedrig.node.engine.compiling.function import CompiledFunction, Tensor, padded, tensor
from fedrig.node.engine.compiling.ways import Way
from fedrig.node.engine.interface import Fit, TrainingNeeds
from fedrig.node.engine.model import NeuralNet, packed
from fedrig.protocols.arrays import Array, Floats, aligned_zeros, capacity, shard_capacity
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.training import Examples

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-7


@dataclass(frozen=True)
class Batches:
    """Which rows go into each training step of a round."""

    rows: NDArray[np.int32]  # steps × batch size, as positions in the shard
    real: NDArray[np.int32]  # how many of each batch count

    @classmethod
    def drawn(cls, rows: int, size: int, epochs: int, random: np.random.Generator) -> Batches:
        """A short last batch is filled with the shard's own rows, which then count for nothing.

        Rows of zeros would corrupt BatchNorm's statistics.
        """
        per_epoch = ceil(rows / size)
        filled, order = (
            np.empty((epochs, per_epoch * size), np.int32),
            np.arange(rows, dtype=np.int32),
        )
        for epoch in filled:  # one at a time, since many epochs of a large shard take much room
            epoch[:] = np.resize(random.permutation(order), len(epoch))
        real = np.minimum(size, rows - size * np.arange(per_epoch, dtype=np.int32))
        return cls(filled.reshape(-1, size), np.tile(real, epochs))


def batch_for(settings: Experiment, needs: TrainingNeeds, most_rows: int) -> int:
    """How many rows a step is compiled for."""
    whole = capacity(most_rows, 32)
    return whole if needs.full_batch else min(settings.batch_size, whole)


class Trainer:
    """Takes a round's local steps in one compiled call.

    It compiles once, for up to `most_rows` examples, which if they are windows are cut from up to
    `most_readings` readings. Nothing that changes per round recompiles it. The edges of a process
    take turns with one trainer, each calling `hold` first.

    Attributes:
        counts: The model's integer weights on the edge whose turn it is. `fit` updates the list.
    """

    def __init__(
        self,
        net: NeuralNet,
        settings: Experiment,
        needs: TrainingNeeds,
        most_rows: int,
        most_readings: int = 0,
    ) -> None:
        self._net, self._needs, self._losses = net, needs, losses_for(settings, net.spec)
        self._readings_room = shard_capacity(max(most_readings, net.spec.shape[0]))
        self._is_adam = settings.optimizer == "adam"
        self._rate = np.float32(settings.learning_rate or 0)
        self._momentum, self._weight_decay = settings.momentum, settings.weight_decay
        self._room = shard_capacity(most_rows)
        self._batch = batch_for(settings, needs, most_rows)
        self._epochs = 1 if needs.full_batch else settings.epochs
        self._steps_given = None if needs.full_batch else settings.local_steps
        most_steps = self._steps_given or self._epochs * ceil(self._room / self._batch)
        self._most_steps = capacity(most_steps, 64)
        self._examples: Examples | None = None
        self.hold(net.spec.blank(1), list(net.first_counts))
        two = Batches(np.zeros((2, self._batch), np.int32), np.ones(2, np.int32))
        warm_up = self._arguments(net.weights(), two, np.random.default_rng(0), 0.0, None, 1.0)
        with net.blaming():
            self._loop = CompiledFunction(self._steps, warm_up, net.way, has_loop=True)
        self.is_compiled = self._loop.is_compiled

    def hold(self, examples: Examples, counts: list[Array] | None = None) -> None:
        """Makes these the examples that `fit` trains on, and these the counts that it keeps."""
        if counts is not None:
            self.counts = counts
        if examples is self._examples:
            return
        self._examples = examples
        self.rows, self._ends = len(examples.labels), examples.ends
        room = self._room if examples.ends is None else self._readings_room
        truth = truth_of(self._net.spec, examples)
        if examples.ends is not None:  # a window is then known by its last reading
            by_reading = np.zeros((room, *truth.shape[1:]), truth.dtype)
            by_reading[examples.ends], truth = truth, by_reading
        self._held = [tensor(padded(part, room)) for part in (examples.features, truth)]

    def batches(self, random: np.random.Generator, effort: float = 1.0) -> Batches:
        """A round's batches, or the first part of them that `effort` says."""
        per_epoch = ceil(self.rows / self._batch)
        planned = self._steps_given or self._epochs * per_epoch
        full = Batches.drawn(self.rows, self._batch, ceil(planned / per_epoch), random)
        steps = min(planned, max(1, ceil(round(planned * effort, 9))))
        return Batches(full.rows[:steps], full.real[:steps])

    def fit(
        self,
        weights: Floats,
        batches: Batches,
        random: np.random.Generator,
        mu: float = 0.0,
        correction: Floats | None = None,
        decay: float = 1.0,
    ) -> Fit:
        """Each step follows `gradient + mu * (w - weights) + correction`. `decay` scales it."""
        if (mu and not self._needs.proximal) or (
            correction is not None and not self._needs.correction
        ):
            raise ValueError("declare Needs(proximal=True) for mu, or Needs(correction=True)")
        trained, loss, gradient, *counts = self._loop(
            *self._arguments(weights, batches, random, mu, correction, decay)
        )
        self.counts[:] = counts
        return Fit(trained, len(batches.real), float(loss), gradient)

    def _arguments(
        self,
        weights: Floats,
        batches: Batches,
        random: np.random.Generator,
        mu: float,
        correction: Floats | None,
        decay: float,
    ) -> list[Any]:
        """Each argument costs time, so the small ones travel together."""
        plan = aligned_zeros((self._most_steps, 1 + self._batch), np.dtype(np.int32))
        rows = batches.rows if self._ends is None else self._ends[batches.rows]
        plan[: len(rows), 0], plan[: len(rows), 1:] = batches.real, rows
        seeds = random.integers(2**31, size=len(self._net.generators))
        whole = np.array([len(batches.real), *seeds], np.int32)
        if correction is None:
            size = self._net.trainable_size if self._needs.correction else 0
            correction = np.zeros(size, np.float32)
        rates = np.array([self._rate * decay, mu], np.float32)
        return [weights, *self._held, plan, whole, rates, correction, *self.counts]

    def _steps(
        self,
        way: Way,
        vector: Tensor,
        features: Tensor,
        truth: Tensor,
        plan: Tensor,
        whole: Tensor,
        rates: Tensor,
        correction: Tensor,
        *counts: Tensor,
    ) -> Any:
        net, needs = self._net, self._needs
        steps, rate, mu = whole[0], rates[0], rates[1]
        anchor, statistics = net.unpacked(vector)
        seeds = [
            tf.cast(tf.stack([whole[1 + index], 0]), generator.dtype)
            for index, generator in enumerate(net.generators)
        ]
        corrections = net.trainable_pieces(correction) if needs.correction else []
        zeros = [tf.zeros_like(weight) for weight in anchor]

        def step(
            index: Tensor, weights: Any, rest: Any, moments: Any, gradient_sum: Any, total: Tensor
        ) -> Any:
            # Not plan[index, 1:], which XLA compiles to the wrong columns.
            planned = tf.gather(plan, index)
            real, rows = planned[0], planned[1:]
            taken = (
                rows[:, None] + tf.range(1 - net.spec.shape[0], 1) if net.spec.is_window else rows
            )
            with tf.GradientTape() as tape, nullcontext() if way is Way.GRAPH else quick_dropout():
                tape.watch(weights)
                output, rest, penalties = net.call(weights, rest, tf.gather(features, taken), True)
                is_real = tf.range(self._batch) < real
                losses = self._losses(tf.gather(truth, rows), output, is_real)
                loss_sum = tf.reduce_sum(tf.where(is_real, losses, 0.0))
                loss = loss_sum / tf.cast(real, tf.float32)
                loss += sum(tf.cast(tf.reduce_sum(penalty), tf.float32) for penalty in penalties)
            found = tape.gradient(loss, weights, unconnected_gradients="zero")
            gradients = [tf.convert_to_tensor(gradient) for gradient in found]
            if needs.correction:
                gradient_sum = [s + g for s, g in zip(gradient_sum, gradients, strict=True)]
                gradients = [g + c for g, c in zip(gradients, corrections, strict=True)]
            if needs.proximal:
                drifts = zip(gradients, weights, anchor, strict=True)
                gradients = [g + tf.cast(mu, g.dtype) * (w - start) for g, w, start in drifts]
            size = rate
            if self._is_adam:
                gradients, moments, size = adam(gradients, moments, index + 1, rate, ADAM_BETAS)
            elif self._momentum:
                gradients = moments = [
                    self._momentum * v + g for v, g in zip(moments, gradients, strict=True)
                ]
            if self._weight_decay:  # apart from the gradient, as in Keras and AdamW
                weights = [w - tf.cast(rate * self._weight_decay, w.dtype) * w for w in weights]
            moves = zip(net.trainable, weights, gradients, strict=True)
            weights = [
                (variable.constraint or tf.identity)(weight - tf.cast(size, move.dtype) * move)
                for variable, weight, move in moves
            ]
            return index + 1, weights, rest, moments, gradient_sum, total + loss_sum

        moments = [zeros, zeros] if self._is_adam else zeros if self._momentum else []
        rest = [*statistics, *counts, *seeds]
        start = (0, anchor, rest, moments, zeros if needs.correction else [], 0.0)
        _, weights, rest, _, gradient_sum, total = way.while_loop(
            lambda index, *_: index < steps, step, start
        )
        kept = len(statistics)
        return (
            packed([*weights, *rest[:kept]]),
            total / tf.cast(tf.reduce_sum(plan[:, 0]), tf.float32),
            packed(gradient_sum) / tf.cast(steps, tf.float32) if gradient_sum else tf.zeros(1),
            rest[kept : kept + len(counts)],
        )


def adam(
    gradients: Any, moments: Any, step: Tensor, rate: Tensor, betas: tuple[float, float]
) -> tuple[Any, Any, Tensor]:
    """The directions to move against, the new moments, and this step's size."""
    (beta1, beta2), count = betas, tf.cast(step, tf.float32)
    means = [m + (g - m) * (1 - beta1) for m, g in zip(moments[0], gradients, strict=True)]
    squares = [v + (g * g - v) * (1 - beta2) for v, g in zip(moments[1], gradients, strict=True)]
    directions = [m / (tf.sqrt(v) + ADAM_EPSILON) for m, v in zip(means, squares, strict=True)]
    return directions, [means, squares], rate * tf.sqrt(1 - beta2**count) / (1 - beta1**count)
