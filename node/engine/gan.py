"""A class-conditional GAN: Algorithm 1 of "Generative Federated Learning for Smart Prediction and
Recommendation Applications", with its non-saturating loss.

The paper gives no architecture. This one makes choices by Gumbel-softmax, blurs what the
discriminator sees, and samples from a running average of the generator. The generator has a second
loss, for missing the real rows' correlations. Noise is drawn by NumPy, into pools that each step
reads a window of, since XLA's own would take most of the time.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import ceil, prod
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fedrig.node.engine.compiling.function import CompiledFunction, Tensor, padded, tensor
from fedrig.node.engine.model import packed
from fedrig.node.engine.training.optimiser import adam
from fedrig.protocols.arrays import FloatRows, Floats, Ints, shard_capacity

NOISE, HIDDEN, BATCH = 32, 128, 128
BETAS = 0.5, 0.9
TEMPERATURE, BLUR, AVERAGING = 0.2, 0.15, 0.99
MATCHING = 5.0  # weight of the generator's second loss
STEPS = 250  # in one call, after which the generator is judged
POOL_ROWS = 4096
# Log-odds and Gumbel noise are bounded, so that one shift keeps every softmax within float32.
MOST_ODDS, MOST_GUMBEL, SHIFT = 8.0, 11.0, 20.0


def discriminator_loss(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    """−mean[log D(x) + log(1 − D(G(z)))]"""
    return tf.reduce_mean(tf.nn.softplus(-real_logits) + tf.nn.softplus(fake_logits))


def generator_loss(fake_logits: Tensor) -> Tensor:
    """−mean log D(G(z))"""
    return tf.reduce_mean(tf.nn.softplus(-fake_logits))


def layer_by_layer(layers: list[Tensor], flow: Tensor) -> list[tuple[Tensor, Tensor]]:
    """What goes into each layer of a network, and what comes out of it."""
    passed = []
    for index in range(0, len(layers), 2):
        inputs = tf.nn.leaky_relu(flow, 0.2) if index else flow
        passed.append((inputs, flow := inputs @ layers[index] + layers[index + 1]))
    return passed


def _through(layers: list[Tensor], flow: Tensor) -> Tensor:
    return layer_by_layer(layers, flow)[-1][1]


def _gradients(layers: Any, loss_of: Callable[[], Tensor]) -> Any:
    with tf.GradientTape() as tape:
        tape.watch(layers)
        loss = loss_of()
    return tape.gradient(loss, layers)


class Gan:
    """The generator and discriminator, compiled for `rows` points with these `blocks`."""

    RATE = 5e-4

    def __init__(self, blocks: Ints, classes: int, rows: int) -> None:
        self.used, self._classes = len(blocks), classes
        self.steps_taken = self.rows_drawn = 0  # in its latest training, and since
        self._width = width = 16 * ceil(len(blocks) / 16)  # so that similar edges share a program
        self._room = shard_capacity(rows)
        padding = np.full(width - len(blocks), -2)
        blocks = np.append(blocks, padding)
        self._is_choice = blocks >= 0
        self._kinds = np.array([blocks == -1, self._is_choice], np.float32)
        self._same_choice = (blocks[:, None] == blocks).astype(np.float32)
        sizes = (NOISE + classes, HIDDEN, HIDDEN, width), (width + classes, HIDDEN, HIDDEN, 1)
        self._shapes = [[s for a, b in pairwise(net) for s in ((a, b), (b,))] for net in sizes]
        self._generator_size = sum(map(prod, self._shapes[0]))
        random = np.random.default_rng(0)
        state = self._first_state(random)
        held = self._held(np.zeros((1, width + classes), np.float32), np.ones(1))
        arguments = self._arguments(state, held, 0, [np.zeros(1, int)], random, 2)
        self._train = CompiledFunction(self._steps, [*arguments, *self._trial_arguments()])
        self._generate = CompiledFunction(
            self._odds, [state[: self._generator_size], self._seeds(0, random)]
        )
        self.is_compiled = self._train.is_compiled

    def _trial_arguments(self) -> list[Any]:
        """The further ones that `_discriminator_gradients` is given, to compile with."""
        return []

    def _first_state(self, random: np.random.Generator) -> Floats:
        """The generator's average, both networks, and Adam's two moments for each."""
        nets = [
            np.concatenate(
                [random.uniform(-1, 1, prod(s)) * (len(s) - 1) / s[0] ** 0.5 for s in net]
            )
            for net in self._shapes
        ]
        moments = np.zeros(2 * sum(map(len, nets)))
        return np.concatenate([nets[0], *nets, moments], dtype=np.float32)

    def _held(self, table: FloatRows, weights: NDArray[np.float64]) -> list[Tensor]:
        """The real points, and their means, scales and correlations, as batches are drawn."""
        mean = np.average(table, 0, weights)
        centred = (table - mean).astype(np.float32)
        products = (centred.T * (weights / weights.sum()).astype(np.float32)) @ centred
        # A choice that few rows made would drown the rest in its noise.
        scale = 1 / np.maximum(np.sqrt(products.diagonal()), min(0.2, (40 / len(table)) ** 0.5))
        target = np.vstack([mean, scale, products * scale * scale[:, None]], dtype=np.float32)
        return [tensor(padded(table, self._room)), tensor(target)]

    def _gumbel(self, rows: int, random: np.random.Generator) -> FloatRows:
        drawn = -np.log(random.standard_exponential((rows, self._width), np.float32) + 1e-30)
        return np.asarray(drawn.clip(-3, MOST_GUMBEL), np.float32)

    def _seeds(self, label: Any, random: np.random.Generator) -> FloatRows:
        wanted = np.eye(self._classes, dtype=np.float32)[np.broadcast_to(label, POOL_ROWS)]
        return np.hstack([random.standard_normal((POOL_ROWS, NOISE), np.float32), wanted])

    def _arguments(
        self,
        state: Floats,
        held: list[Tensor],
        done: int,
        members: list[NDArray[np.intp]],
        random: np.random.Generator,
        steps: int = STEPS,
    ) -> list[Any]:
        # Classes are drawn equally often, so that a rare one is learnt as well as a common one.
        turns = random.integers(len(members), size=(STEPS, BATCH))
        sizes = np.array([len(rows) for rows in members])
        drawn = np.concatenate(members)[
            (sizes.cumsum() - sizes)[turns] + random.integers(sizes[turns])
        ]
        windows = random.integers(POOL_ROWS - 2 * BATCH, size=(STEPS, 4))
        normal = random.standard_normal((POOL_ROWS, max(NOISE, self._width)), np.float32)
        plan, counts = (
            np.hstack([windows, drawn]).astype(np.int32),
            np.array([done, steps], np.int32),
        )
        noise = normal, self._gumbel(POOL_ROWS, random)
        return [state, *held, plan, counts, *noise, self._kinds, self._same_choice]

    def _layers(self, vector: Tensor, net: int) -> list[Tensor]:
        parts = tf.split(vector, [prod(shape) for shape in self._shapes[net]])
        return [tf.reshape(*pair) for pair in zip(parts, self._shapes[net], strict=True)]

    def _odds(self, generator: Tensor, seeds: Tensor) -> Tensor:
        return _through(self._layers(generator, 0), seeds)

    def _steps(
        self,
        state: Tensor,
        held: Tensor,
        target: Tensor,
        plan: Tensor,
        counts: Tensor,
        normal: Tensor,
        gumbel: Tensor,
        kinds: Tensor,
        same_choice: Tensor,
        *further: Tensor,
    ) -> Tensor:
        nets, width = (0, 0, 1, 0, 0, 1, 1), self._width
        vectors = tf.split(state, [sum(map(prod, self._shapes[net])) for net in nets])
        is_score, is_choice = kinds[0], kinds[1]

        def step(
            index: Tensor, average: Any, generator: Any, discriminator: Any, *moments: Any
        ) -> Any:
            planned, count = tf.gather(plan, index), counts[0] + index + 1
            real, wanted = tf.split(tf.gather(held, planned[4:]), [width, self._classes], 1)

            def window(pool: Tensor, which: int, columns: int) -> list[Tensor]:
                # With tf.slice, XLA would take the plan for a constant, and compile every call.
                rows = tf.gather(pool, planned[which] + tf.range(2 * BATCH))
                return list(tf.split(rows[:, :columns], 2))

            def made(seeds: Tensor, chance: Tensor) -> Tensor:
                raw = _through(generator, tf.concat([seeds, wanted], 1))
                odds = (MOST_ODDS * tf.tanh(raw / MOST_ODDS) + chance) / TEMPERATURE - SHIFT
                soft = tf.exp(odds - tf.math.log(tf.exp(odds) @ same_choice))
                return is_score * raw + is_choice * soft

            def as_seen(points: Tensor, blur: Tensor, times: int = 1) -> Tensor:
                seen = points + BLUR * (is_score + is_choice) * blur
                return tf.concat([seen, tf.tile(wanted, [times, 1])], 1)

            def moved(layers: Any, gradients: Any, moments: Any) -> Any:
                moves, moments, size = adam(gradients, moments, count, self.RATE, BETAS)
                return [w - size * move for w, move in zip(layers, moves, strict=True)], moments

            seeds, chances = window(normal, 0, NOISE), window(gumbel, 1, width)
            both = tf.concat([real, made(seeds[0], chances[0])], 0)
            blur = tf.concat(window(normal, 2, width), 0)
            gradients = self._discriminator_gradients(
                discriminator, as_seen(both, blur, 2), index, further
            )
            new_discriminator, discriminator_moments = moved(discriminator, gradients, moments[2:])
            blur_again = window(normal, 3, width)[0]

            def loss_of_generator() -> Tensor:
                points = made(seeds[1], chances[1])
                scaled = (tf.concat([points, wanted], 1) - target[0]) * target[1]
                # The product of two halves' errors is the squared error, less a batch's own noise.
                one, other = (
                    tf.matmul(half, half, transpose_a=True) * (2 / BATCH) - target[2:]
                    for half in tf.split(scaled, 2)
                )
                mismatch = tf.reduce_sum(one * other) / width
                return (
                    generator_loss(_through(new_discriminator, as_seen(points, blur_again)))
                    + MATCHING * mismatch
                )

            new_generator, generator_moments = moved(
                generator, _gradients(generator, loss_of_generator), moments[:2]
            )
            average = [
                a + (1 - AVERAGING) * (w - a) for a, w in zip(average, new_generator, strict=True)
            ]
            return (
                index + 1,
                average,
                new_generator,
                new_discriminator,
                *generator_moments,
                *discriminator_moments,
            )

        start = 0, *(self._layers(vector, net) for vector, net in zip(vectors, nets, strict=True))
        after = tf.while_loop(lambda index, *_: index < counts[1], step, start)[1:]
        return packed([layer for part in after for layer in part])

    def _discriminator_gradients(
        self, discriminator: Any, seen: Tensor, index: Tensor, further: Sequence[Tensor]
    ) -> Any:
        """In one step. `seen` has a batch of real points, and then as many made ones."""
        return _gradients(
            discriminator, lambda: discriminator_loss(*tf.split(_through(discriminator, seen), 2))
        )

    def _with_classes(self, points: FloatRows, labels: Ints) -> FloatRows:
        table = np.zeros((len(points), self._width + self._classes), np.float32)
        table[:, : self.used], table[np.arange(len(points)), self._width + labels] = points, 1
        return table

    def generators(self, points: FloatRows, labels: Ints, random: np.random.Generator) -> Any:
        """Trains without end, and yields the averaged generator after every `STEPS` steps."""
        table, self.rows_drawn = self._with_classes(points, labels), 0
        members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        held, state, done = (
            self._held(table, 1 / np.bincount(labels)[labels]),
            self._first_state(random),
            0,
        )
        while True:
            [state] = self._train(*self._arguments(state, held, done, members, random))
            done += STEPS
            self.steps_taken = done
            yield state[: self._generator_size]

    def sample(
        self, generator: Floats, label: int, count: int, random: np.random.Generator
    ) -> FloatRows:
        """At least `count` points of one class. Each choice is won by its highest coordinate."""
        held, parts = tensor(generator), []
        self.rows_drawn += POOL_ROWS * ceil(count / POOL_ROWS)
        for _ in range(ceil(count / POOL_ROWS)):
            [raw] = self._generate(held, self._seeds(label, random))
            odds = MOST_ODDS * np.tanh(raw / MOST_ODDS) + self._gumbel(POOL_ROWS, random)
            parts.append(np.where(self._is_choice, odds, raw)[:, : self.used])
        return np.concatenate(parts)
