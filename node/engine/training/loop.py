"""What plain and private training share: the examples, the arguments and the loss of a loop."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from fedrig.node.engine.building.objectives import losses_for, truth_of
from fedrig.node.engine.compiling.function import CompiledFunction, Tensor, padded, tensor
from fedrig.node.engine.compiling.ways import Way
from fedrig.node.engine.interface import FitOptions, LossTerm, TrainingNeeds
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.training.loss_term import added_loss
from fedrig.node.engine.training.optimiser import Optimiser, Tensors
from fedrig.protocols.arrays import Array, Floats, shard_capacity
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.training import Examples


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


class TrainingLoop(ABC):
    """A compiled loop of training steps, and the examples that it is holding.

    It compiles once, for up to `most_rows` examples, which if they are windows are cut from up to
    `most_readings` readings. Nothing that changes per round recompiles it. The edges of a process
    take turns with one loop, each calling `hold` first.

    Attributes:
        readings_room: How many readings it was compiled for.
        counts: The model's integer weights on the edge whose turn it is.
    """

    def __init__(
        self,
        net: NeuralNet,
        settings: Experiment,
        needs: TrainingNeeds,
        most_rows: int,
        most_readings: int,
        term: LossTerm | None,
        way: Way,
    ) -> None:
        self._term = term
        self._net, self._needs, self._losses = net, needs, losses_for(settings, net.spec)
        self.readings_room = shard_capacity(max(most_readings, net.spec.shape[0]))
        self._settings, self._rate = settings, np.float32(settings.learning_rate or 0)
        self._room = shard_capacity(most_rows)
        self._examples: Examples | None = None
        self.hold(net.spec.blank(1), list(net.first_counts))
        values = {name: np.zeros(shape, np.float32) for name, shape in term.shapes} if term else {}
        random, options = np.random.default_rng(0), FitOptions(values=values)
        warm_up = self._arguments(net.weights(), 2, self._trial_plan(), random, options)
        with net.blaming():
            self._loop = CompiledFunction(self._steps, warm_up, way, has_loop=True)
        self.is_compiled = self._loop.is_compiled

    @abstractmethod
    def _trial_plan(self) -> list[Array]:
        """The arrays that say what each step does, for two steps to compile with."""

    @abstractmethod
    def _steps(self, way: Way, *arguments: Tensor) -> Any:
        """The function that is compiled. `_traced` takes its arguments apart."""

    def hold(self, examples: Examples, counts: list[Array] | None = None) -> None:
        """Makes these the examples that it trains on, and these the counts that it keeps."""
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


def gradients_of(tape: Any, loss: Tensor, tensors: Tensors) -> Tensors:
    """As dense tensors, and zeros for one that the loss does not depend on."""
    found = tape.gradient(loss, tensors, unconnected_gradients="zero")
    return [tf.convert_to_tensor(gradient) for gradient in found]
