"""Each model's way of running, and that it takes the steps that plain Keras does."""

import keras
import numpy as np
import pytest
from nets import by_plain_keras, made, own

from fedrig.launch.run import loading
from fedrig.node.engine.compiling.ways import Way
from fedrig.node.engine.interface import ModelSpec
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.predictor import Predictor
from fedrig.node.engine.scorer import Scorer, ScoringProgram
from fedrig.protocols.messages.training import Examples

WIDEN = "layers.Dense(96), layers.Reshape((12, 8))"
END = "layers.Flatten(), layers.Dense(1, 'sigmoid')"


@pytest.mark.parametrize(
    ("layers", "way"),
    [
        ("layers.Conv1D(2, 3)", Way.XLA),
        ("layers.Conv1D(16, 3, activation='relu'), layers.MaxPooling1D()", Way.GRAPH),
        ("layers.Conv1D(16, 5, groups=2)", Way.GRAPH),
        ("layers.Conv1D(16, 3), layers.GRU(3)", Way.XLA_STEPS),
    ],
)
def test_every_way_trains_predicts_and_scores_as_plain_keras_does(layers, way):
    net, trainer, features, labels = made(model=own(WIDEN, layers, END))
    examples, random = Examples(features=features, labels=labels), np.random.default_rng(1)
    batches = trainer.batches(random)
    fit = trainer.fit(net.weights(), batches, random)
    found = Predictor(net, 64).outputs(fit.weights, examples)[:, 1]
    loss = Scorer(ScoringProgram(net, 64, 1), examples)(fit.weights[None]).loss[0]
    assert net.way is way and trainer.is_compiled
    for layer in net.model.layers:
        vars(layer).pop("convolution_op", None)  # Keras' own again
    plain = by_plain_keras(net, "sgd", batches, features, labels)
    np.testing.assert_allclose(fit.weights, plain, atol=2e-5)
    expected = keras.ops.convert_to_numpy(net.model(features))[:, 0]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert loss == pytest.approx(-np.log(np.abs(1 - labels - expected)).mean(), abs=1e-5)


def test_onednn_is_given_no_batch_of_one_and_the_steps_are_those_of_one_row():
    layers = "layers.Conv1D(16, 3, activity_regularizer='l2'), layers.BatchNormalization()"
    net, trainer, features, labels = made(rows=4, model=own(WIDEN, layers, END), batch_size=1)
    batches = trainer.batches(random := np.random.default_rng(1))
    fit = trainer.fit(net.weights(), batches, random)
    functions = trainer._loop._graph.graph.as_graph_def(add_shapes=True).library.function
    shapes = [
        node.attr["_output_shapes"].list.shape[0]
        for function in functions
        for node in function.node_def
        if node.op == "Conv2D"
    ]
    assert {shape.dim[0].size for shape in shapes} == {2}
    plain = by_plain_keras(net, "sgd", batches, features, labels)
    np.testing.assert_allclose(fit.weights, plain, atol=2e-5)


@pytest.mark.parametrize(
    ("layers", "way"),
    [
        ("layers.LSTM(3)", Way.XLA),
        ("layers.Dense(3), layers.BatchNormalization(), layers.MaxPooling1D()", Way.XLA),
        ("layers.Conv1DTranspose(16, 3)", Way.GRAPH),
        ("layers.DepthwiseConv1D(5, depth_multiplier=8), layers.GRU(3)", Way.GRAPH),
        ("layers.Reshape((3, 4, 8)), layers.ConvLSTM1D(2, 1)", Way.GRAPH),
    ],
)
def test_the_way_follows_the_operations(layers, way):
    settings = loading.load(None, {"model": own(WIDEN, layers, END)})
    assert NeuralNet(settings, ModelSpec((5,), 2)).way is way
