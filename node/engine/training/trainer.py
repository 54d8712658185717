"""Local training: all of a round's steps in one compiled loop."""

from contextlib import nullcontext
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from fedrig.node.engine.building.objectives import losses_for, truth_of
from fedrig.node.engine.compiling.dropout import quick_dropout
from fedrig.node.engine.compiling.function import CompiledFunction, Tensor, padded, tensor
from fedrig.node.engine.compiling.ways import Way
from fedrig.node.engine.interface import Fit, FitOptions, LossTerm, TrainingNeeds
from fedrig.node.engine.model import NeuralNet, packed
from fedrig.node.engine.training.batches import Batches, batch_for, steps_at, steps_room
from fedrig.node.engine.training.loss_term import added_loss
from fedrig.node.engine.training.optimiser import Optimiser, Tensors, where_each
from fedrig.protocols.arrays import Array, Floats, aligned_zeros, shard_capacity
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.training import Examples

_PLAIN = FitOptions()


class LoopInputs(NamedTuple):
    """The tensors that a training loop starts from."""

    steps: Tensor
    weights: Tensors  # the trainable ones
    rest: Tensors  # statistics, then counters, then dropout's generators
    features: Tensor
    truth: Tensor
    values: dict[str, Tensor]  # for the strategy's term of the loss
    optimiser: Optimiser
    plan: Tensors


class Trainer:
    """Takes a round's local steps in one compiled call.

    It compiles once, for up to `most_rows` examples, which if they are windows are cut from up to
    `most_readings` readings, and for `least_steps` if that is more than usual. Nothing that changes
    per round recompiles it. The edges of a process take turns with one trainer, each calling `hold`
    first.

    Attributes:
        most_steps, readings_room: That it was compiled for.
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
        self.readings_room = shard_capacity(max(most_readings, net.spec.shape[0]))
        self._settings, self._rate = settings, np.float32(settings.learning_rate or 0)
        self._room = shard_capacity(most_rows)
        self._batch = batch_for(settings, needs, most_rows)
        self._epochs = 1 if needs.full_batch else settings.epochs
        self._steps_given = None if needs.full_batch else settings.local_steps
        self.most_steps = steps_room(settings, needs, most_rows, least_steps)
        self._examples: Examples | None = None
        self.hold(net.spec.blank(1), list(net.first_counts))
        values = {name: np.zeros(shape, np.float32) for name, shape in term.shapes} if term else {}
        random, options = np.random.default_rng(0), FitOptions(values=values)
        warm_up = self._arguments(net.weights(), 2, self._trial_plan(), random, options)
        with net.blaming():
            self._loop = CompiledFunction(self._steps, warm_up, self._way, has_loop=True)
        self.is_compiled = self._loop.is_compiled

    @property
    def _way(self) -> Way:
        return self._net.way

    def _trial_plan(self) -> list[Array]:
        """Of two steps, to compile with."""
        return self._plan(Batches(np.zeros((2, self._batch), np.int32), np.ones(2, np.int32)))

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
            room = self._room if examples.ends is None else self.readings_room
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
        taken = steps_at(effort, planned)
        return Batches(full.rows[:taken], full.real[:taken])

    def fit(
        self,
        weights: Floats,
        batches: Batches,
        random: np.random.Generator,
        options: FitOptions = _PLAIN,
    ) -> Fit:
        """Takes a step on each batch. It must have been compiled for what the options need."""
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

    def _arguments(
        self,
        weights: Floats,
        steps: int,
        plan: list[Array],
        random: np.random.Generator,
        options: FitOptions,
    ) -> list[Any]:
        """Each argument costs time, so the small ones travel together."""
        net, needs = self._net, self._needs
        whole = [steps, *random.integers(2**31, size=len(net.generators))]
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
            np.array(whole, np.int32),
            np.array([rate, options.mu], np.float32),
            correction,
            *([anchor] if needs.anchor else []),
            *(options.values[name] for name, _ in (self._term.shapes if self._term else ())),
            *self.counts,
            *plan,
        ]

    def _traced(
        self,
        vector: Tensor,
        features: Tensor,
        truth: Tensor,
        whole: Tensor,
        rates: Tensor,
        correction: Tensor,
        *others: Tensor,
    ) -> LoopInputs:
        """What `_arguments` gives, taken apart again inside the loop's function."""
        net, needs, left = self._net, self._needs, list(others)
        first, statistics = net.unpacked(vector)
        anchor = net.unpacked(left.pop(0))[0] if needs.anchor else first
        values = {name: left.pop(0) for name, _ in (self._term.shapes if self._term else ())}
        counts = [left.pop(0) for _ in net.first_counts]
        seeds = [
            tf.cast(tf.stack([whole[1 + index], 0]), generator.dtype)
            for index, generator in enumerate(net.generators)
        ]
        optimiser = Optimiser(
            net=net,
            settings=self._settings,
            needs=needs,
            rate=rates[0],
            mu=rates[1],
            anchor=anchor,
            corrections=net.trainable_pieces(correction) if needs.correction else [],
            is_trained=tf.unstack(whole[1 + len(net.generators) :] > 0) if needs.layers else [],
        )
        rest = [*statistics, *counts, *seeds]
        return LoopInputs(whole[0], first, rest, features, truth, values, optimiser, left)

    def _batch_of(self, given: LoopInputs, rows: Tensor) -> tuple[Tensor, Tensor]:
        """These examples' inputs and truth. A window is cut only now."""
        spec = self._net.spec
        taken = rows[:, None] + tf.range(1 - spec.shape[0], 1) if spec.is_window else rows
        return tf.gather(given.features, taken), tf.gather(given.truth, rows)

    def _loss(
        self,
        given: LoopInputs,
        weights: Tensors,
        rest: Tensors,
        batch: tuple[Tensor, Tensor],
        is_real: Tensor,
        count: Tensor,
    ) -> tuple[Tensor, Tensor, Tensors]:
        """What is lowered on a batch of which `count` examples are real, the sum of their own
        losses, and `rest` as the model left it."""
        net, (inputs, truth) = self._net, batch
        output, after, penalties = net.call(weights, rest, inputs, True)
        loss_sum = tf.reduce_sum(tf.where(is_real, self._losses(truth, output, is_real), 0.0))
        loss = loss_sum / tf.cast(count, tf.float32)
        loss += sum(tf.cast(tf.reduce_sum(penalty), tf.float32) for penalty in penalties)
        if self._term:
            variables = [*weights, *rest[: len(net.statistics)]]
            loss += added_loss(
                self._term, net, variables, inputs, output, truth, given.values, is_real
            )
        return loss, loss_sum, after

    def _steps(self, way: Way, *arguments: Tensor) -> Any:
        given, kept = self._traced(*arguments), len(self._net.statistics)
        optimiser, [plan] = given.optimiser, given.plan

        def step(index: Tensor, weights: Any, rest: Any, state: Any, total: Tensor) -> Any:
            # Not plan[index, 1:], which XLA compiles to the wrong columns.
            planned = tf.gather(plan, index)
            real, rows = planned[0], planned[1:]
            with tf.GradientTape() as tape, nullcontext() if way is Way.GRAPH else quick_dropout():
                tape.watch(weights)
                batch, is_real = self._batch_of(given, rows), tf.range(self._batch) < real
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


def gradients_of(tape: Any, loss: Tensor, tensors: Tensors) -> Tensors:
    """As dense tensors, and zeros for one that the loss does not depend on."""
    found = tape.gradient(loss, tensors, unconnected_gradients="zero")
    return [tf.convert_to_tensor(gradient) for gradient in found]
