"""TensorFlow's dropout, with the same masks, in a form that XLA compiles well for a CPU.

XLA folds its random generator into whatever uses the numbers, and runs it again for each one. That
is six sevenths of an MLP's step. The generator is Philox-4x32-10, from Salmon et al., "Parallel
Random Numbers: As Easy as 1, 2, 3".
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any

import numpy as np
import tensorflow as tf

from fedrig.node.engine.compiling.function import Tensor
from fedrig.node.engine.tf_setup import uses_shortcuts

_STOCK = tf.nn.experimental.stateless_dropout
_MULTIPLIERS, _KEY_STEPS, _ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10
_FOUR_BITS = [[bool(number >> bit & 1) for bit in range(4)] for number in range(16)]


@contextmanager
def quick_dropout() -> Iterator[None]:
    """While a model is traced. Every Keras layer that drops anything goes through this one name."""
    tf.nn.experimental.stateless_dropout = _dropout if uses_shortcuts() else _STOCK
    try:
        yield
    finally:
        tf.nn.experimental.stateless_dropout = _STOCK


def _dropout(x: Tensor, *positional: Any, **given: Any) -> Tensor:
    """A call unlike Keras' own, or one for another type, is passed on."""
    x, rate, shape = tf.convert_to_tensor(x), given.get("rate"), given.get("noise_shape")
    is_usual = not positional and given.keys() == {"rate", "noise_shape", "seed"}
    if not (is_usual and x.dtype == tf.float32 and isinstance(rate, float) and 0 < rate < 1) or (
        isinstance(shape, list | tuple) and any(length is None for length in shape)
    ):
        return _STOCK(x, *positional, **given)
    shape, seed = tf.shape(x) if shape is None else shape, given["seed"]
    kept = tf.reshape(_kept(tf.reduce_prod(shape), rate, seed), shape)
    return tf.ensure_shape(tf.where(kept, x * (1 / (1 - rate)), 0.0), x.shape)


def _kept(count: Tensor, rate: float, seed: Tensor) -> Tensor:
    """Whether each of `count` uniform numbers, made of a word's top 23 bits, reaches the rate."""
    least = ceil(float(np.float32(rate)) * 2**23) << 9
    words = _philox(seed, tf.cast(tf.range((count + 3) // 4), tf.uint64))
    four = sum(tf.cast(tf.cast(w, tf.int64) >= least, tf.int32) * 2**i for i, w in enumerate(words))
    # A look-up is where XLA stops folding, so each counter's four words are made once.
    return tf.reshape(tf.gather(_FOUR_BITS, four), [-1])[:count]


def _philox(seed: Tensor, offsets: Tensor) -> list[Tensor]:
    """Four 32-bit words for each offset from the seed's counter."""
    xor = tf.bitwise.bitwise_xor
    mask, width, *multipliers = (tf.constant(n, tf.uint64) for n in (2**32 - 1, 32, *_MULTIPLIERS))

    def halves(value: Tensor) -> list[Tensor]:
        return [tf.bitwise.bitwise_and(value, mask), tf.bitwise.right_shift(value, width)]

    key, counter = tf.raw_ops.StatelessRandomGetKeyCounter(seed=seed)
    keys = [
        tf.unstack(halves(half + np.arange(_ROUNDS, dtype=np.uint64) * np.uint64(step))[0])
        for half, step in zip(halves(key), _KEY_STEPS, strict=True)
    ]
    words = halves(counter[0] + offsets) + halves(counter[1])
    for first_key, second_key in zip(*keys, strict=True):
        low_0, high_0 = halves(words[0] * multipliers[0])
        low_2, high_2 = halves(words[2] * multipliers[1])
        first, third = xor(xor(words[1], first_key), high_2), xor(xor(words[3], second_key), high_0)
        words = [first, low_2, third, low_0]
    return words
