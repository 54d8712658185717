"""Local training: all of a round's steps in one compiled loop."""

from contextlib import nullcontext
from math import ceil
from typing import Any

import numpy as np
import tensorflow as tf

from fedrig.node.engine.compiling.dropout import quick_dropout
from fedrig.node.engine.compiling.function import Tensor
from fedrig.node.engine.compiling.ways import Way
from fedrig.node.engine.interface import Fit, FitOptions, LossTerm, TrainingNeeds
from fedrig.node.engine.model import NeuralNet, packed
from fedrig.node.engine.training.batches import Batches, batch_for, steps_at, steps_room
from fedrig.node.engine.training.loop import TrainingLoop, gradients_of
from fedrig.node.engine.training.optimiser import where_each
from fedrig.protocols.arrays import Array, Floats, aligned_zeros
from fedrig.protocols.config.schema import Experiment

_PLAIN = FitOptions()


class Trainer(TrainingLoop):
    """Takes a round's local steps in one compiled call.

    Attributes:
        most_steps: That it was compiled for: a round's, or `least_steps` if that is more.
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
        self._batch = batch_for(settings, needs, most_rows)
        self._epochs = 1 if needs.full_batch else settings.epochs
        self._steps_given = None if needs.full_batch else settings.local_steps
        self.most_steps = steps_room(settings, needs, most_rows, least_steps)
        super().__init__(net, settings, needs, most_rows, most_readings, term, net.way)

    def _trial_plan(self) -> list[Array]:
        return self._plan(Batches(np.zeros((2, self._batch), np.int32), np.ones(2, np.int32)))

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
        taken = steps_at(effort, planned)
        return Batches(full.rows[:taken], full.real[:taken])

    def fit(
        self,
        weights: Floats,
        batches: Batches,
        random: np.random.Generator,
        options: FitOptions = _PLAIN,
    ) -> Fit:
        """Takes a step on each batch, and updates `counts`.

        It must have been compiled for what the options need.
        """
        steps = len(batches.real)
        trained, loss, gradient, *counts = self._loop(
            *self._arguments(weights, steps, self._plan(batches), random, options)
        )
        self.counts[:] = counts
        return Fit(trained, steps, float(loss), gradient)

    def _plan(self, batches: Batches) -> list[Array]:
        """A row for each step: how many of its examples count, and which they are."""
        plan = aligned_zeros((self.most_steps, 1 + self._batch), np.dtype(np.int32))
        rows = batches.rows if self._ends is None else self._ends[batches.rows]
        plan[: len(rows), 0], plan[: len(rows), 1:] = batches.real, rows
        return [plan]

    def _steps(self, way: Way, *arguments: Tensor) -> Any:
        given, kept = self._traced(*arguments), len(self._net.statistics)
        optimiser, [plan] = given.optimiser, given.plan

        def step(index: Tensor, weights: Any, rest: Any, state: Any, total: Tensor) -> Any:
            # Not plan[index, 1:], which XLA compiles to the wrong columns.
            planned = tf.gather(plan, index)
            real, rows = planned[0], planned[1:]
            if way is Way.GRAPH and self._batch == 1:
                # oneDNN takes up to 60 times as long to convolve a batch of 1. The copy counts for
                # nothing in the loss, and leaves BatchNorm's mean and variance as they were.
                rows = tf.tile(rows, [2])
            with tf.GradientTape() as tape, nullcontext() if way is Way.GRAPH else quick_dropout():
                tape.watch(weights)
                batch, is_real = self._batch_of(given, rows), tf.range(rows.shape[0]) < real
                loss, loss_sum, rest = self._loss(given, weights, rest, batch, is_real, real)
            weights, state = optimiser.step(
                weights, gradients_of(tape, loss, weights), state, index + 1
            )
            return index + 1, weights, rest, state, total + loss_sum

        start = (0, given.weights, given.rest, optimiser.first_state(), 0.0)
        _, weights, rest, (_, gradient_sum), total = way.while_loop(
            lambda index, *_: index < given.steps, step, start
        )
        if self._needs.layers:
            rest[:kept] = where_each(optimiser.is_trained[len(weights) :], rest[:kept], given.rest)
        steps = tf.cast(given.steps, tf.float32)
        return (
            packed([*weights, *rest[:kept]]),
            total / tf.cast(tf.reduce_sum(plan[:, 0]), tf.float32),
            packed(gradient_sum) / steps if gradient_sum else tf.zeros(1),
            rest[kept : kept + len(self._net.first_counts)],
        )
