"""Local training: all of a round's steps in one compiled loop.

SGD and Adam are written out here, with Keras' defaults, because its TensorFlow optimisers keep
their state in variables. A pure function needs no copying of weights into or out of the model.
"""

from contextlib import nullcontext
from math import ceil
from typing import Any

import numpy as np
import tensorflow as tf

from fedrig.node.engine.building.objectives import losses_for, truth_of
from fedrig.node.engine.compiling.dropout import quick_dropout
from fedrig.node.engine.compiling.function import CompiledFunction, Tensor, padded, tensor
from fedrig.node.engine.compiling.ways import Way
from fedrig.node.engine.interface import Fit, FitOptions, LossTerm, TrainingNeeds
from fedrig.node.engine.model import NeuralNet, packed
from fedrig.node.engine.training.batches import Batches, batch_for, steps_room
from fedrig.node.engine.training.loss_term import added_loss
from fedrig.protocols.arrays import Array, Floats, aligned_zeros, shard_capacity
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.training import Examples

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-7


_PLAIN = FitOptions()


class Trainer:
    """Takes a round's local steps in one compiled call.

    It compiles once, for up to `most_rows` examples, which if they are windows are cut from up to
    `most_readings` readings, and for `least_steps` if that is more than usual. Nothing that changes
    per round recompiles it. The edges of a process take turns with one trainer, each calling `hold`
    first.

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
        least_steps: int = 0,
        term: LossTerm | None = None,
    ) -> None:
        self._term = term
        self._net, self._needs, self._losses = net, needs, losses_for(settings, net.spec)
        self._readings_room = shard_capacity(max(most_readings, net.spec.shape[0]))
        self._is_adam = settings.optimizer == "adam"
        self._rate = np.float32(settings.learning_rate or 0)
        self._momentum, self._weight_decay = settings.momentum, settings.weight_decay
        self._room = shard_capacity(most_rows)
        self._batch = batch_for(settings, needs, most_rows)
        self._epochs = 1 if needs.full_batch else settings.epochs
        self._steps_given = None if needs.full_batch else settings.local_steps
        self._most_steps = steps_room(settings, needs, most_rows, least_steps)
        self._examples: Examples | None = None
        self.hold(net.spec.blank(1), list(net.first_counts))
        two = Batches(np.zeros((2, self._batch), np.int32), np.ones(2, np.int32))
        values = {name: np.zeros(shape, np.float32) for name, shape in term.shapes} if term else {}
        warm_up = self._arguments(
            net.weights(), two, np.random.default_rng(0), FitOptions(values=values)
        )
        with net.blaming():
            self._loop = CompiledFunction(self._steps, warm_up, net.way, has_loop=True)
        self.is_compiled = self._loop.is_compiled

    def hold(self, examples: Examples, counts: list[Array] | None = None) -> None:
        """Makes these the examples that `fit` trains on, and these the counts that it keeps."""
        if counts is not None:
            self.counts = counts
        if examples is not self._examples:
            self._examples, self._held = examples, list[Tensor]()
            self.rows, self._ends = len(examples.labels), examples.ends

    def _tensors(self) -> list[Tensor]:
        """The examples that are held, padded to the size that was compiled for."""
        if not self._held and (examples := self._examples):
            room = self._room if examples.ends is None else self._readings_room
            truth = truth_of(self._net.spec, examples)
            if examples.ends is not None:  # a window is then known by its last reading
                by_reading = np.zeros((room, *truth.shape[1:]), truth.dtype)
                by_reading[examples.ends], truth = truth, by_reading
            self._held = [tensor(padded(part, room)) for part in (examples.features, truth)]
        return self._held

    def batches(
        self,
        random: np.random.Generator,
        effort: float = 1.0,
        steps: int | None = None,
        epochs: int | None = None,
    ) -> Batches:
        """A round's batches, or so many steps or epochs. Of those, the part that `effort` says."""
        per_epoch = ceil(self.rows / self._batch)
        usual = self._steps_given or self._epochs * per_epoch
        planned = steps or (epochs * per_epoch if epochs else usual)
        full = Batches.drawn(self.rows, self._batch, ceil(planned / per_epoch), random)
        taken = min(planned, max(1, ceil(round(planned * effort, 9))))
        return Batches(full.rows[:taken], full.real[:taken])

    def fit(
        self,
        weights: Floats,
        batches: Batches,
        random: np.random.Generator,
        options: FitOptions = _PLAIN,
    ) -> Fit:
        """Takes a step on each batch. It must have been compiled for what the options need."""
        trained, loss, gradient, *counts = self._loop(
            *self._arguments(weights, batches, random, options)
        )
        self.counts[:] = counts
        return Fit(trained, len(batches.real), float(loss), gradient)

    def _arguments(
        self, weights: Floats, batches: Batches, random: np.random.Generator, options: FitOptions
    ) -> list[Any]:
        """Each argument costs time, so the small ones travel together."""
        net, needs = self._net, self._needs
        plan = aligned_zeros((self._most_steps, 1 + self._batch), np.dtype(np.int32))
        rows = batches.rows if self._ends is None else self._ends[batches.rows]
        plan[: len(rows), 0], plan[: len(rows), 1:] = batches.real, rows
        whole = [len(batches.real), *random.integers(2**31, size=len(net.generators))]
        if needs.layers:
            whole += list(net.layout.sizes if options.trained is None else options.trained)
        correction = options.correction
        if correction is None:
            correction = np.zeros(net.trainable_size if needs.correction else 0, np.float32)
        rate = self._rate * options.decay if options.rate is None else options.rate
        anchor = weights if options.anchor is None else options.anchor
        return [
            weights,
            *self._tensors(),
            plan,
            np.array(whole, np.int32),
            np.array([rate, options.mu], np.float32),
            correction,
            *([anchor] if needs.anchor else []),
            *(options.values[name] for name, _ in (self._term.shapes if self._term else ())),
            *self.counts,
        ]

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
        *others: Tensor,
    ) -> Any:
        net, needs = self._net, self._needs
        steps, rate, mu = whole[0], rates[0], rates[1]
        first, statistics = net.unpacked(vector)
        counts = list(others)  # once the anchor and the values have been taken from its front
        anchor = net.unpacked(counts.pop(0))[0] if needs.anchor else first
        values = {name: counts.pop(0) for name, _ in (self._term.shapes if self._term else ())}
        is_trained = tf.unstack(whole[1 + len(net.generators) :] > 0) if needs.layers else []
        seeds = [
            tf.cast(tf.stack([whole[1 + index], 0]), generator.dtype)
            for index, generator in enumerate(net.generators)
        ]
        corrections = net.trainable_pieces(correction) if needs.correction else []
        zeros = [tf.zeros_like(weight) for weight in first]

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
                inputs, before = tf.gather(features, taken), rest
                output, rest, penalties = net.call(weights, rest, inputs, True)
                is_real = tf.range(self._batch) < real
                losses = self._losses(tf.gather(truth, rows), output, is_real)
                loss_sum = tf.reduce_sum(tf.where(is_real, losses, 0.0))
                loss = loss_sum / tf.cast(real, tf.float32)
                loss += sum(tf.cast(tf.reduce_sum(penalty), tf.float32) for penalty in penalties)
                if self._term:
                    variables = [*weights, *before[: len(statistics)]]
                    labels = tf.gather(truth, rows)
                    loss += added_loss(
                        self._term, net, variables, inputs, output, labels, values, is_real
                    )
            found = tape.gradient(loss, weights, unconnected_gradients="zero")
            gradients = [tf.convert_to_tensor(gradient) for gradient in found]
            if needs.correction:
                gradient_sum = [s + g for s, g in zip(gradient_sum, gradients, strict=True)]
                gradients = [g + c for g, c in zip(gradients, corrections, strict=True)]
            if needs.proximal:
                drifts = zip(gradients, weights, anchor, strict=True)
                gradients = [g + tf.cast(mu, g.dtype) * (w - start) for g, w, start in drifts]
            size, unmoved = rate, weights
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
            if needs.layers:
                weights = _where(is_trained, weights, unmoved)
            return index + 1, weights, rest, moments, gradient_sum, total + loss_sum

        moments = [zeros, zeros] if self._is_adam else zeros if self._momentum else []
        rest = [*statistics, *counts, *seeds]
        start = (0, first, rest, moments, zeros if needs.correction else [], 0.0)
        _, weights, rest, _, gradient_sum, total = way.while_loop(
            lambda index, *_: index < steps, step, start
        )
        kept = len(statistics)
        if needs.layers:
            rest[:kept] = _where(is_trained[len(first) :], rest[:kept], statistics)
        return (
            packed([*weights, *rest[:kept]]),
            total / tf.cast(tf.reduce_sum(plan[:, 0]), tf.float32),
            packed(gradient_sum) / tf.cast(steps, tf.float32) if gradient_sum else tf.zeros(1),
            rest[kept : kept + len(counts)],
        )


def _where(conditions: list[Tensor], ones: list[Tensor], others: list[Tensor]) -> list[Tensor]:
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
