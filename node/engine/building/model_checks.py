"""Refusing a user's model that would train, but not as its author meant.

Every node builds the same model, so one node makes these checks for all.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import isclose
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fedrig.errors import BadInput
from fedrig.node.engine.compiling.ways import layers_in
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.predictor import probe
from fedrig.protocols.config.schema import Experiment

_LOSSES = (
    keras.losses.BinaryCrossentropy,
    keras.losses.CategoricalCrossentropy,
    keras.losses.SparseCategoricalCrossentropy,
)
_OPTIMIZERS = {"sgd": keras.optimizers.SGD, "adam": keras.optimizers.Adam}
_DRAW_FROM_KERAS = "Use keras.layers.Dropout, or a function of keras.random."


def check_model(net: NeuralNet, settings: Experiment) -> None:
    """Raises `BadInput`, with the cause and the remedy."""
    with net.blaming():
        faults = (
            check(net, settings)
            for check in (_own_training, _own_scaling, _own_randomness, _outputs)
        )
        fault = next(filter(None, faults), None)
    if fault:
        raise BadInput(f"The model {settings.model} {fault}")


def _own_training(net: NeuralNet, settings: Experiment) -> str | None:
    """fedrig takes the steps itself, so a compiled model must ask for just what fedrig will do."""
    model = net.model
    for method in ("train_step", "compute_loss"):
        if getattr(type(model), method) is not getattr(keras.Model, method):
            return (
                f"has its own {method}, which fedrig would not call. Put extra losses in add_loss."
            )
    if not model.compiled:
        return None
    is_usual = {"classification": _is_cross_entropy, "regression": _is_squared_error}
    if model.loss is not None and not (
        settings.loss == "auto" and is_usual.get(net.spec.task, lambda _: False)(model.loss)
    ):
        return (
            "is compiled with a loss other than the one that this run would train by. Leave "
            "compile() out, and give the loss with --loss FILE.py:FUNCTION."
        )
    if (optimizer := model.optimizer) is None:
        return None
    rate, name = float(optimizer.learning_rate), type(optimizer).__name__.lower()
    if name not in _OPTIMIZERS or not _is_like(optimizer, _OPTIMIZERS[name](rate), "learning_rate"):
        return (
            f"is compiled with {type(optimizer).__name__} in a form that fedrig lacks. Leave "
            "compile() out, and choose with --optimizer and --learning-rate."
        )
    if name != settings.optimizer or not isclose(rate, settings.learning_rate or 0, rel_tol=1e-6):
        return (
            f"is compiled with {name} at a rate of {rate:g}, and this run would use "
            f"{settings.optimizer} at {settings.learning_rate:g}. Add --optimizer {name} "
            f"--learning-rate {rate:g}, or leave compile() out."
        )
    return None


def _own_scaling(net: NeuralNet, settings: Experiment) -> str | None:
    """Many image models begin by dividing by 255, and fedrig has scaled the pixels already."""
    if settings.scaling == "none" or not net.spec.scaling:
        return None
    for layer in layers_in(net.model):
        if isinstance(layer, keras.layers.Rescaling) and 0 < np.max(layer.scale) < 0.01:
            return (
                "has a Rescaling layer, and its inputs are scaled already. Take that layer out, or "
                "add --set scaling=none."
            )
    return None


def _is_cross_entropy(loss: Any) -> bool:
    if isinstance(loss, _LOSSES):
        return _is_like(loss, type(loss)())
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", "")
    return any(name in (kind().name, kind.__name__) for kind in _LOSSES) or name == "crossentropy"


def _is_squared_error(loss: Any) -> bool:
    return isinstance(loss, keras.losses.MeanSquaredError) or loss in ("mse", "mean_squared_error")


def _is_like(given: Any, stock: Any, *but_for: str) -> bool:
    """Whether two Keras objects have the same options. A schedule is not like a fixed number."""
    ours, theirs = given.get_config(), stock.get_config()
    return all(
        type(ours.get(key)) is type(value) if key in ("name", *but_for) else ours.get(key) == value
        for key, value in theirs.items()
    )


def _own_randomness(net: NeuralNet, settings: Experiment) -> str | None:
    """A training step is traced, to see where its random numbers would come from."""
    rest = [tf.convert_to_tensor(v) for v in net.statistics + net.counters + net.generators]
    trainable = [tf.convert_to_tensor(variable) for variable in net.trainable]
    step = tf.function(lambda rows: net.call(trainable, rest, rows, True)[0], autograph=False)
    np.random.seed(0)
    graph = step.get_concrete_function(
        tf.TensorSpec((2, net.spec.size), net.spec.dtype)
    ).graph.as_graph_def()
    if np.random.random() != np.random.RandomState(0).random():
        return (
            "draws from NumPy while it is called, which gives the same numbers at every step. "
            + _DRAW_FROM_KERAS
        )
    nodes = [*graph.node, *(node for part in graph.library.function for node in part.node_def)]
    if any(node.op.startswith(("Random", "Multinomial", "TruncatedNormal")) for node in nodes):
        return (
            "draws from tf.random or tf.nn.dropout, which the run's seed does not reach. "
            + _DRAW_FROM_KERAS
        )
    return None


def _outputs(net: NeuralNet, settings: Experiment) -> str | None:
    """The model is called on rows like the scaled ones that it will get."""
    rows = probe(net.spec, 16, 2)
    with _watching_embeddings() as looked_up:
        found = net.outputs(tf.constant(net.weights()), tf.constant(rows)).numpy()
    if any(((codes < 0) | (codes % 1 != 0)).any() for codes in looked_up):
        return (
            "has an Embedding, which needs whole-number codes. Its inputs are scaled numbers, and "
            "a 0 or 1 for each category, so a Dense layer does the same job."
        )
    if net.spec.task != "classification":
        # The target is scaled to a mean of 0, so half of its values are below that.
        last = getattr(getattr(net.model.layers[-1], "activation", None), "__name__", "linear")
        if last in ("sigmoid", "softmax", "relu", "tanh") and net.spec.task == "regression":
            return (
                f"ends in {last}, which cannot reach all of the scaled target. End it in Dense(1)."
            )
    elif net.spec.classes == 2 and np.allclose(found[:, 1], 1):
        return (
            'gives 1 for every row, as a softmax over one unit does. End it in Dense(1, "sigmoid").'
        )
    return None


@contextmanager
def _watching_embeddings() -> Iterator[list[Any]]:
    """Gathers what any Embedding is asked to look up, and has it look up zeros in their place."""
    stock, looked_up = keras.layers.Embedding.call, []

    def call(layer: Any, inputs: Any, *others: Any, **keywords: Any) -> Any:
        looked_up.append(np.asarray(inputs))
        return stock(layer, tf.zeros_like(inputs), *others, **keywords)

    keras.layers.Embedding.call = call
    try:
        yield looked_up
    finally:
        keras.layers.Embedding.call = stock
