import contextlib

import numpy as np
import pytest
import tensorflow as tf
from nets import by_plain_keras, made, own

from fedrig import BadInput
from fedrig.launch.run import loading
from fedrig.node.engine.interface import FitOptions, ModelSpec
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.predictor import Predictor
from fedrig.node.engine.training.batches import Batches
from fedrig.node.strategies.base import Needs
from fedrig.protocols.messages.training import Examples


@pytest.mark.parametrize(
    ("model", "optimizer", "classes"),
    [
        ("logistic", "sgd", 2),
        ("mlp", "adam", 3),
        ("gru", "adam", 2),
        ("lstm", "sgd", 4),
        ("cnn", "sgd", 2),
    ],
)
def test_the_compiled_loop_takes_the_steps_that_plain_keras_takes(model, optimizer, classes):
    hidden = [] if model == "logistic" else [4]
    net, trainer, features, labels = made(
        model=model, optimizer=optimizer, classes=classes, hidden=hidden
    )
    random, first = np.random.default_rng(1), net.weights()
    batches = trainer.batches(random)  # 40 rows by 16 leaves a short last batch
    fit = trainer.fit(first, batches, random)
    assert trainer.is_compiled and fit.steps == 6 and np.abs(fit.weights - first).max() > 0.005
    plain = by_plain_keras(net, optimizer, batches, features, labels)
    np.testing.assert_allclose(fit.weights, plain, atol=2e-5)
    found = Predictor(net, 16).outputs(plain, Examples(features=features, labels=labels))
    expected = net.model(features).numpy()
    np.testing.assert_allclose(found[:, -expected.shape[1] :], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("optimizer", "more"),
    [("sgd", {"momentum": 0.9, "weight_decay": 0.3}), ("adam", {"weight_decay": 0.3})],
)
def test_so_it_does_with_momentum_decay_and_a_fixed_number_of_steps(optimizer, more):
    net, trainer, features, labels = made(optimizer=optimizer, local_steps=7, **more)
    random = np.random.default_rng(1)
    batches = trainer.batches(random)
    fit = trainer.fit(net.weights(), batches, random, FitOptions(decay=0.5))
    assert batches.real.tolist() == [16, 16, 8, 16, 16, 8, 16]
    plain = by_plain_keras(net, optimizer, batches, features, labels, 0.025, **more)
    np.testing.assert_allclose(fit.weights, plain, atol=2e-5)


def test_so_it_does_with_batchnorm_regularisers_constraints_and_frozen_layers():
    model = own(
        "layers.Dense(4, trainable=False)",
        "layers.Dense(4, kernel_regularizer='l2', kernel_constraint='unit_norm')",
        "layers.BatchNormalization(momentum=0.5)",
        "layers.Dense(2, 'softmax')",
    )
    net, trainer, features, labels = made(rows=32, model=model)
    random, first = np.random.default_rng(1), net.weights()
    batches = trainer.batches(random)
    fit = trainer.fit(first, batches, random)
    assert net.size - net.trainable_size == (5 * 4 + 4) + 2 * 4
    net.spec = ModelSpec((5,), 3)  # to have Keras use the loss for a softmax
    np.testing.assert_allclose(
        fit.weights, by_plain_keras(net, "sgd", batches, features, labels), atol=1e-5
    )


def test_each_row_counts_once_an_epoch_and_fillers_are_the_shards_own():
    batches = Batches.drawn(5, 4, 3, np.random.default_rng(0))
    assert batches.real.tolist() == [4, 1] * 3 and set(batches.rows.ravel()) == set(range(5))
    epochs = [tuple(rows[:5]) for rows in batches.rows.reshape(3, 8).tolist()]
    assert [sorted(epoch) for epoch in epochs] == [[0, 1, 2, 3, 4]] * 3 and len(set(epochs)) > 1


def test_dropout_follows_its_key_and_nothing_else():
    net, trainer, *_ = made(dropout=0.5)
    batches = trainer.batches(np.random.default_rng(0))
    one, two, other = (
        trainer.fit(net.weights(), batches, np.random.default_rng(k)) for k in (1, 1, 2)
    )
    assert one.weights.tobytes() == two.weights.tobytes() != other.weights.tobytes()


@pytest.mark.parametrize(
    "layer",
    [
        "layers.Dropout(0.3), layers.Flatten()",
        "layers.SpatialDropout1D(0.5), layers.Flatten()",
        pytest.param("layers.GRU(3, dropout=0.2, recurrent_dropout=0.4)", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_quick_dropout_trains_as_tensorflows_own_and_leaves_xla_no_generator(layer, monkeypatch):
    model = own("layers.Dense(15)", "layers.Reshape((3, 5))", layer, "layers.Dense(1, 'sigmoid')")

    def trained():
        net, trainer, *_ = made(model=model, batch_size=7)
        random = np.random.default_rng(0)
        graph = str(trainer._loop._graph.graph.as_graph_def())
        weights = trainer.fit(net.weights(), trainer.batches(random), random).weights
        return weights, trainer.is_compiled, "StatelessRandomUniform" in graph

    quick = trained()
    monkeypatch.setattr("fedrig.node.engine.training.trainer.quick_dropout", contextlib.nullcontext)
    stock = trained()
    np.testing.assert_allclose(quick[0], stock[0], atol=1e-6)
    assert (quick[1:], stock[1:]) == ((True, False), (True, True))


def test_the_proximal_term_and_the_correction_enter_every_step():
    import toy

    needs = Needs(proximal=True, correction=True)
    net, trainer, features, labels = made(model="logistic", hidden=[], needs=needs)
    first, correction = net.weights(), np.linspace(-1, 1, 6, dtype=np.float32)
    batches = trainer.batches(random := np.random.default_rng(0))
    fit = trainer.fit(first, batches, random, FitOptions(mu=3.0, correction=correction))
    weights, gradients = first.astype(float), []
    for rows, real in zip(batches.rows, batches.real, strict=True):
        gradients.append(toy.gradient(weights, features[rows[:real]], labels[rows[:real]]))
        weights = weights - 0.05 * (gradients[-1] + 3 * (weights - first) + correction)
    np.testing.assert_allclose(fit.weights, weights, atol=1e-6)
    np.testing.assert_allclose(fit.mean_gradient, np.mean(gradients, 0), atol=1e-6)


def test_a_model_that_xla_refuses_trains_uncompiled():
    texty = "layers.Lambda(lambda x: tf.strings.to_number(tf.strings.as_string(x)), (n,))"
    net, trainer, *_ = made(model=own(texty, "layers.Dropout(0.1)", "layers.Dense(1, 'sigmoid')"))
    random = np.random.default_rng(0)
    fit = trainer.fit(net.weights(), trainer.batches(random), random)
    assert not trainer.is_compiled and np.abs(fit.weights - net.weights()).max() > 0.005


def test_a_model_may_hold_tensors_and_variables_that_are_not_its_weights():
    before = "SCALE, SHIFT = tf.ones((40, 5)), tf.Variable(tf.zeros(5))"
    layer = "layers.Lambda(lambda x: x * tf.reduce_mean(SCALE, 0) + SHIFT, (n,))"
    found = []
    for layers in ([layer], []):
        net, trainer, *_ = made(model=own(*layers, "layers.Dense(1, 'sigmoid')", before=before))
        random = np.random.default_rng(0)
        found.append(trainer.fit(net.weights(), trainer.batches(random), random).weights)
        assert trainer.is_compiled
    np.testing.assert_allclose(*found, atol=1e-6)


def test_an_integer_weight_stays_on_its_node_and_keeps_counting():
    counter = """
class Counter(layers.Layer):
    def build(self, shape):
        self.calls = self.add_weight((), "zeros", "int32", trainable=False)
    def call(self, x, training=False):
        if training:
            self.calls.assign(self.calls + 1)
        return x
"""
    net, trainer, *_ = made(model=own("Counter()", "layers.Dense(1, 'sigmoid')", before=counter))
    for _ in range(2):
        trainer.fit(net.weights(), trainer.batches(random := np.random.default_rng(0)), random)
    assert net.size == 6 and trainer.counts == [12]


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("layers.Dense(1)", "does not give probabilities"),
        ("layers.Dense(2, 'sigmoid')", "does not give probabilities"),
        ("layers.Dense(3, 'softmax')", "wrong output shape for 2 classes"),
        ("layers.Dense(1, 'sigmod')", r"m.py, line 6: return keras.*\n.*sigmod"),
        ("layers.Flatten()", "no trainable weights"),
    ],
)
def test_a_model_that_cannot_work_is_explained(ending, message):
    with pytest.raises(BadInput, match=message):
        Predictor(NeuralNet(loading.load(None, {"model": own(ending)}), ModelSpec((5,), 2)), 64)


def test_a_large_aligned_array_is_shared_and_not_copied():
    from fedrig.node.engine.compiling.function import tensor
    from fedrig.protocols.arrays import aligned_empty

    large = aligned_empty((100_000,), np.dtype(np.float32))
    assert np.shares_memory(np.asarray(memoryview(tensor(large))), large)
    large[:] = np.arange(len(large))
    misaligned = np.asarray(memoryview(tensor(large[1:])))
    assert not np.shares_memory(misaligned, large) and np.array_equal(misaligned, large[1:])


def test_the_plain_engine_takes_no_shortcut_and_trains_the_same(monkeypatch):
    def trained():
        net, trainer, *_ = made(dropout=0.3)
        random = np.random.default_rng(0)
        return trainer.fit(net.weights(), trainer.batches(random), random).weights

    quick = trained()
    monkeypatch.setenv("FEDRIG_ENGINE", "plain")
    monkeypatch.setattr(
        tf.raw_ops, "StatefulPartitionedCall", lambda **_: pytest.fail("a shortcut")
    )
    monkeypatch.setattr(
        "fedrig.node.engine.compiling.dropout._kept", lambda *_: pytest.fail("a shortcut")
    )
    np.testing.assert_allclose(trained(), quick, atol=1e-6)
