"""The built-in models, all of stock Keras layers, and the loading of a user's own."""

from pathlib import Path
from typing import Any

import keras
from keras import layers

from fedrig.errors import BadInput
from fedrig.node.engine.tf_setup import KERAS_DEFAULTS, set_keras_config
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.rng import keyed

KerasModel = Any


def build(settings: Experiment, features: int, classes: int, groups: int) -> KerasModel:
    """The run's model, with the same first weights wherever it is built.

    The last `groups` of the inputs say which group of columns a row has.
    """
    keras.utils.set_random_seed(int(keyed(settings.seed, "weights").integers(2**31)))
    if plugins.split(settings.model):
        return _users(settings, features, classes)
    inputs = flow = keras.Input((features,))
    widths = settings.hidden or []
    if settings.model == "cnn":
        flow, widths = _convolved(inputs, widths[0], groups, settings.pooling), widths[1:]
    elif settings.model in ("gru", "lstm"):
        flow = layers.Reshape((1, features) if settings.one_step else (features, 1))(flow)
    for depth, width in enumerate(widths, 1):
        if settings.model in ("gru", "lstm"):
            recurrent = layers.GRU if settings.model == "gru" else layers.LSTM
            flow = recurrent(width, return_sequences=depth < len(widths))(flow)
        else:
            flow = layers.Dense(width, activation="relu")(flow)
        if settings.dropout:
            flow = layers.Dropout(settings.dropout)(flow)
    return keras.Model(inputs, _head(classes)(flow), name=settings.model)


def _convolved(inputs: Any, filters: int, groups: int, pooling: str | None) -> Any:
    """A convolution along the inputs, flattened or else pooled as Σ u·f, with one u per group."""
    positions = inputs.shape[1] - groups
    line = layers.Reshape((inputs.shape[1], 1))(inputs)
    cropped = layers.Cropping1D((0, groups))(line) if groups else line
    maps = layers.Conv1D(filters, 3, padding="same", activation="relu")(cropped)
    if pooling == "flatten":
        return layers.Flatten()(maps)
    tag = layers.Flatten()(layers.Cropping1D((inputs.shape[1] - max(1, groups), 0))(line))
    if not groups:
        tag = layers.Rescaling(0.0, 1.0)(tag)  # a constant 1, for the only group
    if pooling == "learned":
        weights = layers.Dense(positions, "softmax", False, "zeros")
    else:
        equal = keras.initializers.Constant(1 / positions)
        weights = layers.Dense(
            positions, None, False, equal, trainable=False, name="position_weights"
        )
    return layers.Dot(axes=1)([weights(tag), maps])


def load(path: Path, settings: Experiment, features: int, classes: int) -> KerasModel:
    """A saved model. A user's is built from their code, since it may have layers of their own.

    This runs in the user's own process, whose Keras settings are put back afterwards.
    """
    theirs = set_keras_config(KERAS_DEFAULTS)
    try:
        if not plugins.split(settings.model):
            return keras.saving.load_model(path)
        model = _users(settings, features, classes)
        if not model.built:
            model(keras.ops.zeros((1, features)))
        model.load_weights(path)
        return model
    finally:
        set_keras_config(theirs)


def _head(classes: int) -> Any:
    return layers.Dense(1, "sigmoid") if classes == 2 else layers.Dense(classes, "softmax")


def _users(settings: Experiment, features: int, classes: int) -> KerasModel:
    function: Any = plugins.load(settings, "model")
    path, _, name = settings.model.rpartition(":")
    shape = f"def {name}(n_features: int, n_classes: int) -> keras.Model"
    if isinstance(function, keras.Model):
        raise BadInput(f'"{name}" in {path} is a model. Give a function that makes it: {shape}.')
    try:
        with plugins.blaming(plugins.own_code(settings).values()):
            model = function(features, classes)
    except TypeError as error:
        raise BadInput(f'"{name}" in {path} cannot be called ({error}). Write: {shape}.') from None
    if not isinstance(model, keras.Model):
        raise BadInput(f"{name}() in {path} returned {type(model).__name__}. Write: {shape}.")
    return model
