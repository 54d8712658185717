"""A GAN with differential privacy, after Xie et al., "Differentially Private Generative Adversarial
Network".

The real rows reach it in two ways, and both have noise. The discriminator takes DP-SGD steps. And
the correlations that the generator's second loss aims at are released once, by the Gaussian
mechanism. The generator itself sees only those two, so what it makes costs nothing more.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import tensorflow as tf

from fedrig.node.engine.compiling.function import Tensor, padded, tensor
from fedrig.node.engine.compiling.ways import Way
from fedrig.node.engine.gan import BATCH, BLUR, STEPS, Gan, layer_by_layer
from fedrig.node.engine.private.clipping import clipped_sum, noisy_sum, of_bias, of_kernel
from fedrig.node.engine.private.sampling import ChunkLayout, PatientRows
from fedrig.node.engine.training.optimiser import Tensors
from fedrig.protocols.arrays import FloatRows, Floats, Ints, shard_capacity
from fedrig.protocols.privacy.accountant import NoisySteps
from fedrig.protocols.privacy.noise import KeyStream

CLIP = 1.0
NOISE_AT_ONCE = 2**22  # numbers


class PrivateGan(Gan):
    """Compiled for a stand-in table of `rows` points, and for up to `patients` real ones."""

    RATE = 2e-3  # since every step costs privacy, it takes fewer and longer ones

    def __init__(self, blocks: Ints, classes: int, rows: int, patients: int) -> None:
        self._real_room = shard_capacity(patients)
        super().__init__(blocks, classes, rows)

    def _trial_arguments(self) -> list[Any]:
        size = sum(map(prod, self._shapes[1]))
        steps = min(STEPS, max(2, NOISE_AT_ONCE // size))
        self._layout = ChunkLayout.of(BATCH, 512, 1, steps, self._real_room)
        self._noise = np.zeros((steps, size), np.float32)
        real = np.zeros((self._real_room, self._width + self._classes), np.float32)
        return [real, *self._layout.blank(), self._noise, np.ones(2, np.float32)]

    def _discriminator_gradients(
        self, discriminator: Any, seen: Tensor, index: Tensor, further: Sequence[Tensor]
    ) -> Any:
        """Made points are clipped too, or they would outweigh the real ones."""
        real, starts, chunks, noise, scales = further

        def of_chunk(rows: Tensor, nothing: Any) -> tuple[Tensors, Any]:
            points = tf.gather(real, tf.maximum(rows, 0))
            return _clipped(discriminator, points, -1.0, rows >= 0), nothing

        drawn = self._layers(scales[0] * tf.gather(noise, index), 1)
        of_real, _ = noisy_sum(Way.XLA, starts, chunks, index, drawn, of_chunk)
        of_made = _clipped(discriminator, seen[BATCH:], 1.0, tf.ones(BATCH, tf.bool))
        return [a * scales[1] + b / BATCH for a, b in zip(of_real, of_made, strict=True)]

    def trained(
        self,
        stand_in: tuple[FloatRows, Ints],
        real: tuple[FloatRows, Ints],
        patients: int,
        moment_noise: float,
        steps: NoisySteps,
        stream: KeyStream,
    ) -> Floats:
        """The averaged generator. `real` has one point and class for each patient, of whom there
        are `patients` by the noisy count."""
        random, public, private = (
            stream.generator(),
            self._with_classes(*stand_in),
            self._with_classes(*real),
        )
        held = self._held(public, np.ones(len(public)))
        mean, scale = np.asarray(held[1])[:2]
        products = _noisy_products(
            (public - mean) * scale, (private - mean) * scale, patients, moment_noise, stream
        )
        held[1] = tensor(np.vstack([mean, scale, products], dtype=np.float32))
        blur = stream.generator().standard_normal((len(private), self.used), np.float32)
        private[:, : self.used] += BLUR * blur
        points, everyone = tensor(padded(private, self._real_room)), [np.arange(len(public))]
        scales = [steps.noise_multiplier * CLIP, 1 / (patients * steps.sampling_rate)]
        state, done = self._first_state(random), 0
        for count, starts, chunks in self._layout.calls(
            PatientRows.of(None, len(private)), steps.sampling_rate, steps.count, stream.generator()
        ):
            stream.normal(count * self._noise.shape[1], self._noise.reshape(-1))
            [state] = self._train(
                *self._arguments(state, held, done, everyone, random, count),
                *(points, starts, chunks, self._noise, np.array(scales, np.float32)),
            )
            done += count
        return state[: self._generator_size]


def _clipped(discriminator: Any, points: Tensor, sign: float, is_real: Tensor) -> Tensors:
    """The sum of each point's clipped gradient of softplus(sign × the discriminator's logit)."""
    with tf.GradientTape() as tape:
        tape.watch(discriminator)
        passed = layer_by_layer(discriminator, points)
        loss = tf.reduce_sum(tf.nn.softplus(sign * passed[-1][1]))
    slopes, gradients = tape.gradient(loss, [outputs for _, outputs in passed]), []
    for (inputs, _), slope in zip(passed, slopes, strict=True):
        gradients += [of_kernel(inputs[:, None], slope[:, None]), of_bias(slope[:, None])]
    return clipped_sum(gradients, discriminator, is_real, CLIP)


def _noisy_products(
    public: FloatRows, private: FloatRows, patients: int, noise_multiplier: float, stream: KeyStream
) -> FloatRows:
    """The mean product of every two coordinates of the real points, as far as noise lets it show.

    A point is cut to the length that is usual in the stand-in, so it adds at most that length
    squared to the matrix. Where a product differs from the stand-in's by no more than noise could
    explain, the stand-in's is kept.
    """
    longest = float(np.median(np.linalg.norm(public, axis=1)))

    def products(points: FloatRows) -> FloatRows:
        cut = points * (longest / np.linalg.norm(points, axis=1, keepdims=True).clip(longest))
        return np.asarray(cut.T.astype(float) @ cut)

    width, deviation = public.shape[1], noise_multiplier * longest**2
    noisy = products(private) + deviation * stream.normal(width**2).reshape(width, width)
    change = (noisy + noisy.T) / (2 * patients) - products(public) / len(public)
    spread = deviation / (patients * 2**0.5)
    kept = np.sign(change) * np.maximum(np.abs(change) - 2 * spread, 0)
    return np.asarray(public.T @ public / len(public) + kept, np.float32)
