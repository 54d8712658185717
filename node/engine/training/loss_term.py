"""Tracing a strategy's own term of the loss into a training step."""

from collections.abc import Mapping

import tensorflow as tf

from fedrig.errors import BadInput
from fedrig.node.engine.building.objectives import as_keras_has_it
from fedrig.node.engine.compiling.function import Tensor
from fedrig.node.engine.interface import Batch, LossTerm
from fedrig.node.engine.model import NeuralNet, packed


def added_loss(
    term: LossTerm,
    net: NeuralNet,
    variables: list[Tensor],
    inputs: Tensor,
    output: Tensor,
    labels: Tensor,
    values: Mapping[str, Tensor],
    is_real: Tensor,
) -> Tensor:
    """The term's one number, or the mean of its numbers for the examples that are no padding."""
    paths, size = [path for path, _ in net.layout.variables], output.shape[0]
    batch = Batch(
        weights=packed(variables),
        variables=dict(zip(paths, variables, strict=True)),
        outputs=output,
        labels=as_keras_has_it(labels, output),
        values=values,
        predict=lambda weights: net.raw_outputs(weights, inputs),
    )
    found = term.function(batch)
    shape = tuple(found.shape) if tf.is_tensor(found) else None
    if shape not in ((), (size,), (size, 1)):
        gave = "no tensor" if shape is None else f"the shape {shape}"
        raise BadInput(
            f"The strategy's loss_term gave {gave}. Return one number, or one for each of the "
            f"batch's {size} examples, made with keras.ops."
        )
    each = tf.where(is_real, tf.reshape(tf.cast(found, tf.float32), [-1]), 0.0)
    return tf.reduce_sum(each) / tf.reduce_sum(tf.cast(is_real, tf.float32))
