"""Scoring many candidate models on validation rows, in one compiled call."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import Any

import numpy as np
import tensorflow as tf

from fedrig.node.engine.building.objectives import stock_losses, truth_of
from fedrig.node.engine.compiling.function import CompiledFunction, Tensor, padded, tensor
from fedrig.node.engine.compiling.ways import Way
from fedrig.node.engine.interface import SCORED_AT_ONCE, ModelSpec, Scores
from fedrig.node.engine.model import NeuralNet
from fedrig.protocols.arrays import FloatRows, capacity
from fedrig.protocols.messages.evaluation import EPSILON
from fedrig.protocols.messages.training import Examples

MOST_ROWS = 2048  # in one call


class ScoringProgram:
    """The compiled call behind a `Scorer`, for so many rows and candidates. Nodes can share it."""

    def __init__(self, net: NeuralNet, room: int, candidates: int) -> None:
        self._net, self.spec, self.room = net, net.spec, room
        self.at_once = max(1, min(candidates, SCORED_AT_ONCE // net.size))
        blank, ones = net.spec.blank(room), np.ones(net.spec.classes, np.float32)
        rows = blank.inputs(0, room), _wanted(net.spec, blank)
        warm_up = [padded(net.weights()[None], self.at_once), np.int32(1), *rows, ones, ones]
        with net.blaming():
            self.call = CompiledFunction(self._score_each, warm_up, net.way, has_loop=True)
        self.is_compiled = self.call.is_compiled

    def _sums(self, found: Tensor, wanted: Tensor, class_weights: Tensor, worth: Tensor) -> Tensor:
        """The rows got right, and the loss. Without classes, candidates differ in loss alone."""
        if self.spec.task != "classification":
            is_real = wanted[:, -1] > 0
            losses = stock_losses(self.spec)(wanted[:, :-1], found, is_real)
            return tf.stack([0.0, tf.reduce_sum(tf.where(is_real, losses, 0.0))])
        said = tf.one_hot(tf.argmax(found * class_weights, 1), self.spec.classes)
        loss = -tf.reduce_sum(wanted * tf.math.log(tf.maximum(found, EPSILON)))
        return tf.stack([tf.reduce_sum(said * wanted * worth), loss])

    def _score_each(
        self, way: Way, candidates: Tensor, count: Tensor, rows: Tensor, *truth: Tensor
    ) -> Tensor:
        def score_one(index: Tensor, sums: Tensor) -> Any:
            both = self._sums(self._net.outputs(tf.gather(candidates, index), rows), *truth)
            return index + 1, tf.tensor_scatter_nd_update(sums, [[index]], [both])

        start = 0, tf.zeros((self.at_once, 2))
        return way.while_loop(lambda index, _: index < count, score_one, start)[1]


def room_for(spec: ModelSpec, rows: int) -> int:
    """Padding costs as much as real rows here, so sizes are closer together than in training."""
    rounded = capacity(rows, 32) if rows <= 128 else 16 * ceil(rows / 16)
    return spec.at_once(min(MOST_ROWS, rounded))


def _wanted(spec: ModelSpec, examples: Examples) -> FloatRows:
    """One-hot classes. Or else the truth, and a column of ones that tells a row from padding."""
    if spec.task == "classification":
        return np.eye(spec.classes, dtype=np.float32)[examples.labels]
    return np.hstack([truth_of(spec, examples), np.ones((len(examples.labels), 1), np.float32)])


class Scorer:
    """Call it with candidates × weights, to get each candidate's scores on these examples.

    With `class_weights`, predictions follow the run's rule, and a row counts by its class's weight.
    Otherwise a search for the most rows right would favour a model that never finds a rare class.

    Attributes:
        room: How many of the examples are scored in one call.
        pieces: How many calls it takes to score them all.
    """

    def __init__(
        self, program: ScoringProgram, examples: Examples, class_weights: Sequence[float] = ()
    ) -> None:
        self._program, self._examples, self._rows = program, examples, len(examples.labels)
        spec, self.room, self._at_once = program.spec, program.room, program.at_once
        worth = weights = np.array(class_weights or np.ones(spec.classes), np.float32)
        if spec.task == "classification" and (of_rows := weights[examples.labels]).any():
            worth = weights / of_rows.mean()
        self.pieces = max(1, ceil(self._rows / self.room))
        self._by_class, self._wanted = [tensor(weights), tensor(worth)], _wanted(spec, examples)
        self._kept = [] if spec.is_window else list(self._cut())

    def _cut(self) -> Iterator[list[Tensor]]:
        """The examples, piece by piece. Padding is of no class."""
        for at in range(0, max(1, self._rows), self.room):
            parts = self._examples.inputs(at, at + self.room), self._wanted[at : at + self.room]
            yield [tensor(padded(part, self.room)) for part in parts]

    def __call__(self, candidates: FloatRows) -> Scores:
        candidates = np.asarray(candidates, np.float32)
        sums = np.zeros((len(candidates), 2))
        for at in range(0, len(candidates), self._at_once):
            some = candidates[at : at + self._at_once]
            held, count = tensor(padded(some, self._at_once)), np.int32(len(some))
            for piece in self._kept or self._cut():
                [found] = self._program.call(held, count, *piece, *self._by_class)
                sums[at : at + count] += found[:count]
        loss = np.nan_to_num(sums[:, 1] / max(1, self._rows), nan=np.inf)
        return Scores(correct=sums[:, 0], loss=loss, rows=self._rows)
