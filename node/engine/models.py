"""The built-in models, all of stock Keras layers, and the loading of a user's own."""

from typing import Any

import keras
from keras import layers

from fedrig.protocols import plugins
from fedrig.protocols.errors import BadInput
from fedrig.protocols.randomness import keyed
from fedrig.protocols.settings import Experiment

KerasModel = Any


def build(settings: Experiment, features: int, classes: int) -> KerasModel:
    """The run's model, with the same first weights wherever it is built."""
    keras.utils.set_random_seed(int(keyed(settings.seed, "weights").integers(2**31)))
    if own := plugins.split(settings.model):
        return _users(*own, features, classes)
    widths = settings.hidden or []
    stack = [keras.Input((features,))]
    if settings.model in ("gru", "lstm", "cnn"):
        stack.append(layers.Reshape((features, 1)))  # each input is one step or position
    for depth, width in enumerate(widths, 1):
        if settings.model == "cnn":
            stack.append(layers.Conv1D(width, 3, padding="same", activation="relu"))
        elif settings.model in ("gru", "lstm"):
            recurrent = layers.GRU if settings.model == "gru" else layers.LSTM
            stack.append(recurrent(width, return_sequences=depth < len(widths)))
        else:
            stack.append(layers.Dense(width, activation="relu"))
        if settings.dropout:
            stack.append(layers.Dropout(settings.dropout))
    if settings.model == "cnn":
        stack.append(layers.Flatten())
    return keras.Sequential([*stack, _head(classes)], name=settings.model)


def _head(classes: int) -> Any:
    return layers.Dense(1, "sigmoid") if classes == 2 else layers.Dense(classes, "softmax")


def _users(path: Any, name: str, features: int, classes: int) -> KerasModel:
    function: Any = plugins.load(path, name)
    shape = f"def {name}(n_features: int, n_classes: int) -> keras.Model"
    if isinstance(function, keras.Model):
        raise BadInput(f'"{name}" in {path} is a model. Give a function that makes it: {shape}.')
    try:
        with plugins.blaming([path]):
            model = function(features, classes)
    except TypeError as error:
        raise BadInput(f'"{name}" in {path} cannot be called ({error}). Write: {shape}.') from None
    if not isinstance(model, keras.Model):
        raise BadInput(f"{name}() in {path} returned {type(model).__name__}. Write: {shape}.")
    return model
