"""Summing the patients' gradients, each cut to a greatest length.

The plain way is to find every patient's whole gradient, which takes as much room as a model for
each of them. A dense or convolutional layer allows better. Its gradient is a product of what went
into the layer and the gradient of what came out, and one pass over the batch gives both for every
patient. Lengths and the weighted sum then follow from those two, as in Goodfellow, "Efficient
Per-Example Gradient Computations".
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from fedrig.node.engine.compiling.function import Tensor
from fedrig.node.engine.compiling.ways import Way
from fedrig.node.engine.training.optimiser import Tensors


@dataclass(frozen=True)
class PatientGradients:
    """One variable's gradient for each patient, in whatever form is cheapest.

    Attributes:
        squares: Each patient's squared length.
        summed: Given a factor for each patient, the sum of their gradients times it.
    """

    squares: Tensor
    summed: Callable[[Tensor], Tensor]


def _scaled(factors: Tensor, each: Tensor) -> Tensor:
    """A factor of 0 gives 0 even for what is not finite, as a product would not."""
    factors = tf.reshape(factors, [-1] + [1] * (len(each.shape) - 1))
    return tf.where(factors > 0, factors * each, 0.0)


def written_out(gradients: Tensor) -> PatientGradients:
    """From patients × the variable's shape."""
    flat = tf.reshape(tf.cast(gradients, tf.float32), (gradients.shape[0], -1))
    return PatientGradients(
        tf.reduce_sum(tf.square(flat), 1), lambda factors: tf.reduce_sum(_scaled(factors, flat), 0)
    )


def of_kernel(inputs: Tensor, slopes: Tensor) -> PatientGradients:
    """Of a matrix that maps `inputs` to outputs whose gradients are `slopes`.

    Both are patients × places × numbers, where a place is one use of the matrix: a row of the
    patient's, or a position of a convolution in one.
    """
    (_, places, ins), outs = inputs.shape, slopes.shape[-1]
    if places > 1 and places * (ins + outs) > ins * outs:
        return written_out(tf.matmul(inputs, slopes, transpose_a=True))

    def products(each: Tensor) -> Tensor:
        if places == 1:
            return tf.reduce_sum(tf.square(each), 2, keepdims=True)
        return tf.matmul(each, each, transpose_b=True)

    def summed(factors: Tensor) -> Tensor:
        used = tf.reshape(tf.where(factors[:, None, None] > 0, inputs, 0.0), (-1, ins))
        return tf.matmul(used, tf.reshape(_scaled(factors, slopes), (-1, outs)), transpose_a=True)

    return PatientGradients(
        tf.abs(tf.reduce_sum(products(inputs) * products(slopes), (1, 2))), summed
    )


def of_bias(slopes: Tensor) -> PatientGradients:
    """Of what is added to those outputs."""
    return written_out(tf.reduce_sum(slopes, 1))


def clipped_sum(
    gradients: Sequence[PatientGradients], like: Tensors, is_real: Tensor, clip: float
) -> Tensors:
    """The sum over the real patients, in the shapes of `like`.

    A patient whose gradient is not finite adds nothing. It would otherwise spoil the model, and so
    show that they were there.
    """
    lengths = tf.sqrt(tf.add_n([each.squares for each in gradients]))
    factors = tf.where(is_real & tf.math.is_finite(lengths), clip / tf.maximum(lengths, clip), 0.0)
    return [
        tf.reshape(each.summed(factors), shaped.shape)
        for each, shaped in zip(gradients, like, strict=True)
    ]


def noisy_sum(
    way: Way,
    starts: Tensor,
    chunks: Tensor,
    index: Tensor,
    noise: Tensors,
    of_chunk: Callable[[Tensor, Any], tuple[Tensors, Any]],
    carried: Any = (),
) -> tuple[Tensors, Any]:
    """One step's clipped sums over all its chunks, added to its noise. See `sampling.py`.

    `of_chunk` takes a chunk's rows and what is `carried` from one to the next, and returns both.
    """

    def add(at: Tensor, totals: Tensors, carried: Any) -> Any:
        sums, carried = of_chunk(tf.gather(chunks, at), carried)
        return at + 1, [total + each for total, each in zip(totals, sums, strict=True)], carried

    first, end = tf.gather(starts, index), tf.gather(starts, index + 1)
    _, totals, carried = way.while_loop(lambda at, *_: at < end, add, (first, noise, carried))
    return totals, carried
