"""The built-in models, all of stock Keras layers, and the loading of a user's own."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
from keras import layers

from fedrig.errors import BadInput
from fedrig.node.engine.building.objectives import last_layer
from fedrig.node.engine.interface import ModelSpec
from fedrig.node.engine.tf_setup import KERAS_DEFAULTS, set_keras_config
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.rng import keyed

KerasModel = Any
LONGEST_KERNEL, SHORTEST_HALVED = 9, 8  # in positions
BATCH_NORM_MOMENTUM = 0.9  # Keras' 0.99 would lag far behind, since a round has few steps
_LAYERS_BY_AXES = {
    1: (layers.Conv1D, layers.MaxPooling1D),
    2: (layers.Conv2D, layers.MaxPooling2D),
    3: (layers.Conv3D, layers.MaxPooling3D),
}


def build(settings: Experiment, spec: ModelSpec) -> KerasModel:
    """The run's model, with the same first weights wherever it is built."""
    keras.utils.set_random_seed(int(keyed(settings.seed, "weights").integers(2**31)))
    if plugins.split(settings.model):
        return _users(settings, spec)
    inputs = flow = keras.Input(spec.shape)
    widths, is_row = settings.hidden or [], len(spec.shape) == 1

    def normalised(flow: Any) -> Any:
        if not settings.batch_norm:
            return flow
        return layers.BatchNormalization(momentum=BATCH_NORM_MOMENTUM)(flow)

    if settings.model == "cnn":
        filters = widths[:1] if is_row else widths[:-1] or widths
        maps = (
            normalised(_along_inputs(inputs, filters[0], spec.groups))
            if is_row
            else _stacked(inputs, filters, normalised)
        )
        flow, widths = _pooled(inputs, maps, spec.groups, settings.pooling), widths[len(filters) :]
    elif settings.model in ("gru", "lstm") and is_row:
        flow = layers.Reshape((1, spec.size) if settings.one_step else (spec.size, 1))(flow)
    elif settings.model in ("gru", "lstm"):  # an image is read row by row
        flow = layers.Reshape((spec.shape[0], -1))(flow)
    elif not is_row:
        flow = layers.Flatten()(flow)
    for depth, width in enumerate(widths, 1):
        if settings.model in ("gru", "lstm"):
            recurrent = layers.GRU if settings.model == "gru" else layers.LSTM
            flow = recurrent(width, return_sequences=depth < len(widths))(flow)
        else:
            flow = layers.Dense(width, activation="relu")(flow)
        flow = normalised(flow)
        if settings.dropout:
            flow = layers.Dropout(settings.dropout)(flow)
    return keras.Model(inputs, last_layer(spec)(flow), name=settings.model)


def _along_inputs(inputs: Any, filters: int, groups: int) -> Any:
    """One convolution along a row's inputs, without those that name its group of columns."""
    line = layers.Reshape((inputs.shape[1], 1))(inputs)
    cropped = layers.Cropping1D((0, groups))(line) if groups else line
    return layers.Conv1D(filters, 3, padding="same", activation="relu")(cropped)


def _stacked(flow: Any, filters: Sequence[int], normalised: Callable[[Any], Any]) -> Any:
    """Convolutions along time, or over an image or a volume. Each is followed by a halving."""
    axes = len(flow.shape) - 2
    convolution, pooling = _LAYERS_BY_AXES[axes]
    for count in filters:
        size = 3 if axes > 1 else min(LONGEST_KERNEL, flow.shape[1])
        flow = normalised(convolution(count, size, padding="same", activation="relu")(flow))
        if min(flow.shape[1:-1]) >= SHORTEST_HALVED:
            flow = pooling(2)(flow)
    return layers.Reshape((-1, filters[-1]))(flow) if axes > 1 else flow


def _pooled(inputs: Any, maps: Any, groups: int, pooling: str | None) -> Any:
    """Positions × filters, flattened or else pooled as Σ u·f, with one u for each column group."""
    if pooling == "flatten":
        return layers.Flatten()(maps)
    if pooling == "mean":
        return layers.GlobalAveragePooling1D()(maps)
    line, positions = layers.Reshape((-1, 1))(inputs), maps.shape[1]
    tag = layers.Flatten()(layers.Cropping1D((line.shape[1] - max(1, groups), 0))(line))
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


def load(path: Path, settings: Experiment, spec: ModelSpec) -> KerasModel:
    """A saved model. A user's is built from their code, since it may have layers of their own.

    This runs in the user's own process, whose Keras settings are put back afterwards.
    """
    theirs = set_keras_config(KERAS_DEFAULTS)
    try:
        if not plugins.split(settings.model):
            return keras.saving.load_model(path)
        model = _users(settings, spec)
        if not model.built:
            model(keras.ops.zeros((1, *spec.shape)))
        model.load_weights(path)
        return model
    finally:
        set_keras_config(theirs)


def _users(settings: Experiment, spec: ModelSpec) -> KerasModel:
    function: Any = plugins.load(settings, "model")
    path, _, name = settings.model.rpartition(":")
    is_row = len(spec.shape) == 1
    first = "n_features: int" if is_row else "shape: tuple"
    shape = f"def {name}({first}, n_classes: int) -> keras.Model"
    if isinstance(function, keras.Model):
        raise BadInput(f'"{name}" in {path} is a model. Give a function that makes it: {shape}.')
    try:
        with plugins.blaming(plugins.own_code(settings).values()):
            model = function(spec.size if is_row else spec.shape, spec.classes)
    except TypeError as error:
        raise BadInput(f'"{name}" in {path} cannot be called ({error}). Write: {shape}.') from None
    if not isinstance(model, keras.Model):
        raise BadInput(f"{name}() in {path} returned {type(model).__name__}. Write: {shape}.")
    return model
