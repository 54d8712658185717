from dataclasses import replace
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from nets import HEAD, own
from shell import write

from fedrig.launch.run import loading
from fedrig.node.engine.interface import FitOptions, ModelSpec, TrainingNeeds
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.private import clipping
from fedrig.node.engine.private import trainer as private
from fedrig.node.engine.private.sampling import ChunkLayout, PatientRows
from fedrig.protocols.messages.training import Examples
from fedrig.protocols.privacy.noise import KeyStream

ROWS, CLIP = 30, 0.4
SHARED_LAYER = """
def build(n, classes):
    twice, rows = layers.Dense(n, "tanh"), keras.Input((n,))
    return keras.Model(rows, layers.Dense(1, "sigmoid")(layers.Add()([twice(twice(rows)), rows])))
"""
MODELS = {
    "dense": ["layers.Dense(6, 'relu', use_bias=False)", "layers.Dense(9, 'tanh')"],
    "convolutions": [
        "layers.Reshape((4, 3, 1))",
        "layers.Conv2D(3, (3, 2), strides=(2, 1), padding='same', activation='tanh')",
        "layers.Reshape((6, 3))",
        "layers.Conv1D(20, 2, padding='causal', dilation_rate=2)",
        "layers.Flatten()",
    ],
    "normalised": ["layers.Dense(6, kernel_regularizer='l2')", "layers.LayerNormalization()"],
    "mixing": ["layers.Dense(4)", "layers.Lambda(lambda x: x + tf.reduce_mean(x * x, 0))"],
    "recurrent": ["layers.Reshape((4, 3))", "layers.GRU(3)"],
}


def prepared(model, patients=None, **given):
    """A trainer, its rows, and one step of all patients, with no noise, at a learning rate of 1."""
    given = {"model": model, "optimizer": "sgd", "learning_rate": 1, "clip": CLIP} | given
    settings = loading.load(None, {"batch_size": 4} | given)
    net, random = NeuralNet(settings, ModelSpec((12,), 2)), np.random.default_rng(0)
    sizes = random.choice([0.05, 3], (ROWS, 1))
    examples = Examples(
        features=(sizes * random.normal(size=(ROWS, 12))).astype(np.float32),
        labels=random.integers(2, size=ROWS).astype(np.int32),
    )
    depth = 1 if patients is None else 8
    trainer = private.PrivateTrainer(net, settings, TrainingNeeds(), ROWS, 0, depth)
    trainer.hold(examples)
    steps = private.PrivateSteps(
        count=1,
        sampling_rate=1,
        noise_multiplier=0,
        expected_sample=10,
        patients=PatientRows.of(patients, ROWS),
        stream=KeyStream(bytes(32)),
    )
    return net, trainer, examples, steps


def stack(name):
    if name == "shared":
        return write("m.py", HEAD + SHARED_LAYER) + ":build"
    return own(*MODELS[name], "layers.Dense(1, 'sigmoid')")


def by_plain_loop(net, examples, patients, clip):
    total, lengths = 0, []
    for patient in np.unique(patients):
        rows = patients == patient
        with tf.GradientTape() as tape:
            output = net.model(examples.features[rows])
            loss = keras.losses.binary_crossentropy(examples.labels[rows, None], output)
            loss = tf.reduce_mean(loss) + sum(net.model.losses)
        gradients = tape.gradient(loss, net.model.trainable_variables)
        flat = np.concatenate([each.numpy().ravel() for each in gradients])
        lengths.append(np.linalg.norm(flat))
        total = total + flat * clip / max(clip, lengths[-1])
    return total, np.array(lengths)


def check_clipping(name, patients=None, clip=1.0):
    model, each = stack(name), np.arange(ROWS) if patients is None else patients
    net, trainer, examples, steps = prepared(model, patients, clip=clip)
    moved = net.weights() - trainer.fit_privately(net.weights(), steps, FitOptions()).weights
    expected, lengths = by_plain_loop(net, examples, each, clip)
    np.testing.assert_allclose(moved, expected / 10, atol=2e-5)
    return lengths


def check_noise():
    net, trainer, _, steps = prepared("mlp", hidden=[64, 64])
    quiet = trainer.fit_privately(net.weights(), steps, FitOptions()).weights
    noisy = trainer.fit_privately(net.weights(), replace(steps, noise_multiplier=3), FitOptions())
    assert np.std(noisy.weights - quiet) == pytest.approx(3 * CLIP / 10, rel=0.04)


IN_FIVES = np.random.default_rng(1).permutation(np.arange(ROWS) // 5 + (np.arange(ROWS) == 4))


@pytest.mark.parametrize(
    ("name", "patients", "clip"),
    [
        ("dense", None, 1),
        ("shared", IN_FIVES, 3),
        ("convolutions", IN_FIVES, 1),
        ("mixing", None, 1),
        pytest.param("normalised", None, 1, marks=pytest.mark.slow),
        pytest.param("recurrent", IN_FIVES, 0.55, marks=pytest.mark.slow),
    ],
)
def test_clipped_gradients_equal_a_plain_loops(name, patients, clip):
    lengths = check_clipping(name, patients, clip)
    assert lengths.min() < clip < lengths.max()  # some are cut, and some are not


def test_no_patients_row_reaches_anothers_gradient_through_the_padding():
    model = own("layers.Dense(4, activity_regularizer='l2')", "layers.Dense(1, 'sigmoid')")
    net, trainer, examples, steps = prepared(model, np.arange(ROWS) // 2)
    before = trainer.fit_privately(net.weights(), steps, FitOptions()).weights
    features = np.vstack([np.full((1, 12), 50, np.float32), examples.features[1:]])
    trainer.hold(examples.model_copy(update={"features": features}))
    after = trainer.fit_privately(net.weights(), steps, FitOptions()).weights
    assert 0 < np.linalg.norm(after - before) <= 2 * CLIP / 10


def test_the_noise_has_the_stated_spread():
    check_noise()


def test_the_checks_catch_no_clipping_and_noise_that_is_divided_twice():
    def unclipped(gradients, like, is_real, clip):
        return clipping.clipped_sum(gradients, like, is_real, 1e6)

    def divided(way, starts, chunks, index, noise, *others):
        return clipping.noisy_sum(way, starts, chunks, index, [n / 10 for n in noise], *others)

    with mock.patch.object(private, "clipped_sum", unclipped), pytest.raises(AssertionError):
        check_clipping("dense")
    with mock.patch.object(private, "noisy_sum", divided), pytest.raises(AssertionError):
        check_noise()


def test_a_round_in_several_calls_equals_one_and_a_patient_who_is_not_finite_adds_nothing():
    found = []
    for at_once in (256, 2):
        with mock.patch.object(private, "MOST_STEPS_AT_ONCE", at_once):
            net, trainer, examples, steps = prepared("mlp", hidden=[4], optimizer="adam")
        if at_once == 2:
            spoilt = np.vstack([examples.features, np.full((1, 12), np.nan, np.float32)])
            trainer.hold(Examples(features=spoilt, labels=np.resize(examples.labels, ROWS + 1)))
            steps = replace(steps, patients=PatientRows.of(None, ROWS + 1))
        options = FitOptions(rate=0.01)
        found.append(trainer.fit_privately(net.weights(), replace(steps, count=5), options).weights)
    np.testing.assert_allclose(*found, atol=1e-6)
    assert np.abs(found[0] - net.weights()).max() > 0.04


def test_each_patient_is_in_each_step_by_a_toss_of_their_own_and_none_is_cut_to_fit():
    patients, random = PatientRows.of(np.arange(400) // 10, 400), np.random.default_rng(0)
    layout, is_in, rows = ChunkLayout(width=3, depth=4, most_steps=50, most_chunks=14), [], []
    for count, starts, chunks in layout.calls(patients, 0.25, 4000, random):
        for step in range(count):
            taken = chunks[starts[step] : starts[step + 1]].reshape(-1, 4)
            taken = taken[taken[:, 0] >= 0]
            assert (taken // 10 == taken[:, :1] // 10).all()
            is_in.append(np.bincount(taken[:, 0] // 10, minlength=40))
            rows += taken.ravel().tolist()
    is_in = np.array(is_in)
    assert is_in.shape == (4000, 40) and is_in.max() == 1
    assert is_in.mean(axis=0) == pytest.approx(np.full(40, 0.25), abs=0.03)
    assert is_in.sum(axis=1).var() == pytest.approx(40 * 0.25 * 0.75, rel=0.1)
    assert np.bincount(np.array(rows) % 10) / len(rows) == pytest.approx([0.1] * 10, abs=0.005)


def test_statistics_that_training_changes_are_found_and_frozen_ones_are_not():
    def changed(layer):
        settings = loading.load(None, {"model": own(layer, "layers.Dense(1, 'sigmoid')")})
        return NeuralNet(settings, ModelSpec((3,), 2)).changed_by_training()

    assert "moving_mean" in changed("layers.BatchNormalization()")[0]
    assert changed("layers.BatchNormalization(trainable=False)") == []
