"""DP-SGD: Abadi et al., "Deep Learning with Differential Privacy", with a patient as the unit.

Each step samples patients, finds each one's gradient over some of their rows, cuts it to a greatest
length, and adds Gaussian noise to the sum. All that follows, such as momentum or a strategy's
correction, sees only that noisy sum.

The noise is made outside the compiled loop, by a cipher. That is safer than XLA's own generator,
and five times as quick. A round's noise may not fit in memory, so a round may take several calls.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from math import nan
from typing import Any

import numpy as np
import tensorflow as tf

from fedrig.node.engine.compiling.dropout import quick_dropout
from fedrig.node.engine.compiling.function import Tensor
from fedrig.node.engine.compiling.ways import Way
from fedrig.node.engine.interface import Fit, FitOptions, LossTerm, TrainingNeeds
from fedrig.node.engine.model import NeuralNet, packed
from fedrig.node.engine.private.clipping import (
    PatientGradients,
    clipped_sum,
    noisy_sum,
    written_out,
)
from fedrig.node.engine.private.layers import layers_with_kernels, tapped
from fedrig.node.engine.private.sampling import ChunkLayout, PatientRows
from fedrig.node.engine.training.loop import LoopInputs, TrainingLoop, gradients_of
from fedrig.node.engine.training.optimiser import Tensors
from fedrig.protocols.arrays import Array, Floats, aligned_zeros, shard_capacity
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.privacy.noise import KeyStream

NOISE_AT_ONCE = 2**20  # numbers, for one call: 4 MB
MOST_STEPS_AT_ONCE = 256
GRADIENTS_AT_ONCE = 2**23  # numbers, where each patient's gradient is written out
INPUTS_AT_ONCE = 2**15  # numbers, for a convolution, whose patches should stay in the cache


@dataclass(frozen=True, kw_only=True)
class PrivateSteps:
    """The steps of one call of `fit_privately`.

    Attributes:
        expected_sample: What each noisy sum is divided by.
        stream: Gives the noise, and the seeds of sampling and of dropout.
    """

    count: int
    sampling_rate: float
    noise_multiplier: float
    expected_sample: float
    patients: PatientRows
    stream: KeyStream


class PrivateTrainer(TrainingLoop):
    """A loop whose steps are private. A patient has up to `depth` rows in each."""

    def __init__(
        self,
        net: NeuralNet,
        settings: Experiment,
        needs: TrainingNeeds,
        most_rows: int,
        most_readings: int,
        depth: int,
        term: LossTerm | None = None,
    ) -> None:
        has_own_loss = term is not None or "loss" in settings.files
        self._weighted = None if has_own_loss else layers_with_kernels(net.model)
        widest = 512 if self._weighted else GRADIENTS_AT_ONCE // net.trainable_size
        if net.way is not Way.XLA:
            widest = min(widest, max(8, INPUTS_AT_ONCE // (net.spec.size * depth)))
        most_patients = shard_capacity(most_rows)
        self._layout = ChunkLayout.of(
            most_patients if needs.full_batch else settings.batch_size,
            min(512, max(1, widest)),
            depth,
            min(MOST_STEPS_AT_ONCE, max(1, NOISE_AT_ONCE // net.trainable_size)),
            most_patients,
        )
        sets = (2 if settings.optimizer == "adam" else bool(settings.momentum)) + needs.correction
        self._first_state = np.zeros(1 + sets * net.trainable_size, np.float32)
        self._noise = aligned_zeros(
            (self._layout.most_steps, net.trainable_size), np.dtype(np.float32)
        )
        needs = replace(needs, anchor=needs.proximal)  # a later call starts from other weights
        super().__init__(net, settings, needs, most_rows, most_readings, term, net.private_way)

    def _trial_plan(self) -> list[Array]:
        starts, chunks = self._layout.blank()
        starts[1:], chunks[0, 0] = 1, 0 if self._ends is None else self._ends[0]
        return [starts, chunks, self._noise, np.ones(2, np.float32), self._first_state]

    def fit_privately(self, weights: Floats, steps: PrivateSteps, options: FitOptions) -> Fit:
        """As `Trainer.fit`. The loss is not a number, since it would have no noise."""
        random, state = steps.stream.generator(), self._first_state
        deviation = steps.noise_multiplier * self._settings.clip
        scales = np.array([deviation, 1 / steps.expected_sample], np.float32)
        options = options if options.anchor is not None else replace(options, anchor=weights)
        size = self._net.trainable_size
        for count, starts, chunks in self._layout.calls(
            steps.patients, steps.sampling_rate, steps.count, random
        ):
            if self._ends is not None:
                chunks = np.where(chunks < 0, chunks, self._ends[chunks])
            steps.stream.normal(count * size, self._noise.reshape(-1))
            plan = [starts, chunks, self._noise, scales, state]
            weights, state = self._loop(*self._arguments(weights, count, plan, random, options))
        gradient = state[-size:] if self._needs.correction else np.zeros(1, np.float32)
        return Fit(weights, steps.count, nan, gradient / np.float32(steps.count))

    def _steps(self, way: Way, *arguments: Tensor) -> Any:
        """The optimiser's state comes and goes as one vector, after the count of steps so far."""
        net, given = self._net, self._traced(*arguments)
        starts, chunks, noise, scales, flat_state = given.plan
        fixed = len(net.statistics) + len(net.counters)  # they have no noise, so must not change
        like, done = given.optimiser.first_state(), tf.cast(flat_state[0], tf.int32)
        vectors = tf.reshape(flat_state[1:], (-1, net.trainable_size))
        parts = [part for vector in tf.unstack(vectors) for part in net.trainable_pieces(vector)]

        def step(index: Tensor, weights: Tensors, seeds: Tensors, state: Any) -> Any:
            def of_chunk(rows: Tensor, seeds: Tensors) -> tuple[Tensors, Tensors]:
                rest, rows = (
                    [*given.rest[:fixed], *seeds],
                    tf.reshape(rows, (-1, self._layout.depth)),
                )
                # A patient's rows are filled up with their own first. Another's could reach their
                # gradient through a regulariser. A place with no patient counts for nothing at all.
                is_real, any_row = rows >= 0, net.spec.shape[0] - 1 if net.spec.is_window else 0
                filled = tf.where(is_real, rows, tf.maximum(rows[:, :1], any_row))
                batch = self._batch_of(given, tf.reshape(filled, [-1]))
                find = self._in_one_pass if self._weighted else self._patient_by_patient
                gradients, rest = find(way, given, weights, rest, batch, is_real)
                return clipped_sum(gradients, weights, is_real[:, 0], self._settings.clip), rest[
                    fixed:
                ]

            drawn = net.trainable_pieces(scales[0] * tf.gather(noise, index))
            drawn = [tf.cast(part, tf.float32) for part in drawn]
            sums, seeds = noisy_sum(way, starts, chunks, index, drawn, of_chunk, seeds)
            gradients = [
                tf.cast(each * scales[1], weight.dtype)
                for each, weight in zip(sums, weights, strict=True)
            ]
            weights, state = given.optimiser.step(weights, gradients, state, done + index + 1)
            return index + 1, weights, seeds, state

        start = 0, given.weights, given.rest[fixed:], tf.nest.pack_sequence_as(like, parts)
        _, weights, _, state = way.while_loop(lambda index, *_: index < given.steps, step, start)
        return (
            packed([*weights, *given.rest[: len(net.statistics)]]),
            packed([done + given.steps, *tf.nest.flatten(state)]),
        )

    def _in_one_pass(
        self,
        way: Way,
        given: LoopInputs,
        weights: Tensors,
        rest: Tensors,
        batch: tuple[Tensor, Tensor],
        is_real: Tensor,
    ) -> tuple[Sequence[PatientGradients], Tensors]:
        """See `layers.py`. A patient's loss is the mean over their rows."""
        shares = tf.cast(is_real, tf.float32)
        shares = tf.reshape(shares / tf.maximum(1.0, tf.reduce_sum(shares, 1, True)), [-1])
        with (
            tf.GradientTape() as tape,
            tapped(self._weighted or ()) as taps,
            nullcontext() if way is Way.GRAPH else quick_dropout(),
        ):
            tape.watch(weights)
            output, rest, _ = self._net.call(weights, rest, batch[0], True)
            loss = tf.reduce_sum(shares * self._losses(batch[1], output, shares > 0))
        slopes = iter(gradients_of(tape, loss, [each for tap in taps for each in tap.outputs]))
        found: dict[int, PatientGradients] = {}
        for tap in taps:
            found |= tap.gradients([next(slopes) for _ in tap.outputs], self._layout.width)
        return [found[id(variable)] for variable in self._net.trainable], rest

    def _patient_by_patient(
        self,
        way: Way,
        given: LoopInputs,
        weights: Tensors,
        rest: Tensors,
        batch: tuple[Tensor, Tensor],
        is_real: Tensor,
    ) -> tuple[Sequence[PatientGradients], Tensors]:
        """The model and the loss see one patient at a time, so nothing in them can mix two."""
        shape, seeds = (self._layout.width, self._layout.depth), len(self._net.generators)

        def of_patient(own: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensors, Tensors]:
            count = tf.maximum(1, tf.reduce_sum(tf.cast(own[2], tf.int32)))
            with tf.GradientTape() as tape:
                tape.watch(weights)
                loss, _, after = self._loss(given, weights, rest, own[:2], own[2], count)
            # Given a tensor from outside, `vectorized_map` would copy a placeholder, and XLA fail.
            moved_on = [tf.identity(each) for each in after[len(after) - seeds :]]
            return gradients_of(tape, loss, weights), moved_on

        by_patient = [tf.reshape(part, (*shape, *part.shape[1:])) for part in batch]
        plain = tf.autograph.experimental.do_not_convert(of_patient)
        gradients, after = tf.vectorized_map(plain, (*by_patient, is_real), warn=False)
        after = [tf.ensure_shape(each[0], [2]) for each in after]
        shaped = (
            tf.reshape(each, (shape[0], *weight.shape))
            for each, weight in zip(gradients, weights, strict=True)
        )
        return list(map(written_out, shaped)), [*rest[: len(rest) - seeds], *after]
