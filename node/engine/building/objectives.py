"""What a model is trained towards: each task's last layer and loss, or the user's own loss."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.typing import NDArray

from fedrig.errors import BadInput
from fedrig.node.engine.compiling.function import Tensor
from fedrig.node.engine.interface import ModelSpec
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.training import Examples

# From a batch's truth, the model's output, and which examples are no padding: each one's loss.
Losses = Callable[[Tensor, Tensor, Tensor], Tensor]
_OF_ERRORS: dict[str, Callable[[Tensor], Tensor]] = {
    "auto": tf.square,
    "mae": tf.abs,
    "huber": lambda error: tf.where(tf.abs(error) < 1, error * error / 2, tf.abs(error) - 0.5),
}


def last_layer(spec: ModelSpec) -> Any:
    """That of a built-in model."""
    if spec.task != "classification":
        return layers.Dense(1)
    return (
        layers.Dense(1, "sigmoid") if spec.classes == 2 else layers.Dense(spec.classes, "softmax")
    )


def ending_needed(spec: ModelSpec) -> str:
    """The end of a message about a model whose last layer does not suit the task."""
    if spec.task != "classification":
        return f"for {spec.task}. End it in Dense(1), with no activation."
    ending = 'Dense(1, "sigmoid")' if spec.classes == 2 else 'Dense(n_classes, "softmax")'
    return f"for {spec.classes} classes. End it in {ending}."


def truth_of(spec: ModelSpec, examples: Examples) -> NDArray[Any]:
    """What a loss is given: class numbers, a column of scaled targets, or times and events."""
    if examples.targets is None:
        return examples.labels
    if spec.task == "survival":
        return np.column_stack([examples.targets, examples.labels]).astype(np.float32)
    mean, scale = spec.target_scaling
    return ((examples.targets[:, None] - mean) / scale).astype(np.float32)


def losses_for(settings: Experiment, spec: ModelSpec) -> Losses:
    """The loss that the run trains by."""
    return _users(settings) if plugins.split(settings.loss) else stock_losses(spec, settings.loss)


def stock_losses(spec: ModelSpec, name: str = "auto") -> Losses:
    """A built-in loss. By default, the task's own."""
    if spec.task == "regression":
        return lambda truth, output, _: _OF_ERRORS[name](tf.cast(output, tf.float32) - truth)[:, 0]
    return _cox if spec.task == "survival" else _cross_entropy


def as_keras_has_it(truth: Tensor, output: Tensor) -> Tensor:
    """Class numbers in the shape of the model's output."""
    if truth.dtype.is_floating:
        return truth
    if output.shape[1] == 1:
        return tf.cast(truth, output.dtype)[:, None]
    # The sparse losses check their labels with an assertion, which XLA would only warn about.
    return tf.one_hot(truth, output.shape[1], dtype=output.dtype)


def _cross_entropy(truth: Tensor, output: Tensor, is_real: Tensor) -> Tensor:
    wanted = as_keras_has_it(truth, output)
    if output.shape[1] == 1:
        return tf.cast(keras.ops.binary_crossentropy(wanted, output)[:, 0], tf.float32)
    return tf.cast(keras.ops.categorical_crossentropy(wanted, output), tf.float32)


def _cox(truth: Tensor, output: Tensor, is_real: Tensor) -> Tensor:
    """Minus the partial log-likelihood. Those at risk at an event are the batch's own patients.

    In order of falling time, they are a patient and all before, up to the last with an equal time.
    """
    risks, (times, events) = tf.cast(output[:, 0], tf.float32), tf.unstack(truth, axis=1)
    order = tf.argsort(-times, stable=True)
    falling = tf.gather(times, order)
    places = tf.range(truth.shape[0])
    is_last_of_time = tf.concat([falling[1:] < falling[:-1], [True]], 0)
    # Within a run of equal times, a place takes the sum at the run's last place.
    run = tf.cumsum(tf.cast(is_last_of_time, tf.int32), exclusive=True)
    last = tf.gather(tf.math.unsorted_segment_max(places, run, truth.shape[0]), run)
    top = tf.stop_gradient(tf.reduce_max(risks))
    hazards = tf.where(is_real, tf.exp(tf.maximum(risks - top, -80.0)), 1e-36)
    at_risk = tf.gather(tf.cumsum(tf.gather(hazards, order)), last)
    return events * tf.gather(tf.math.log(at_risk), tf.argsort(order)) - events * tf.math.log(
        hazards
    )


def _users(settings: Experiment) -> Losses:
    function: Any = plugins.load(settings, "loss")
    function = function.call if isinstance(function, keras.losses.Loss) else function
    form = (
        "Write: def loss(y_true, y_pred), which returns one loss for each example. y_true "
        "has the shape of y_pred, so classes are one-hot."
    )

    def losses(truth: Tensor, output: Tensor, is_real: Tensor) -> Tensor:
        try:
            with plugins.blaming(plugins.own_code(settings).values()):
                found = function(as_keras_has_it(truth, output), output)
        except (TypeError, ValueError) as error:
            if isinstance(error, BadInput):
                raise
            raise BadInput(f"The loss {settings.loss} failed: {error!s:.300}. {form}") from None
        size = output.shape[0]
        if not tf.is_tensor(found) or tuple(found.shape) not in ((size,), (size, 1)):
            gave = f"the shape {tuple(found.shape)}" if tf.is_tensor(found) else "no tensor"
            raise BadInput(f"For {size} examples, the loss {settings.loss} gave {gave}. {form}")
        return tf.cast(tf.reshape(found, [size]), tf.float32)

    return losses
