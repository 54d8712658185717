"""Training on windows, images, numbers and times, against steps that plain Keras takes."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from shell import write

from fedrig import BadInput
from fedrig.launch.run import loading
from fedrig.node.engine.building.model_checks import check_model
from fedrig.node.engine.interface import ModelSpec
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.predictor import Predictor
from fedrig.node.engine.scorer import Scorer, ScoringProgram
from fedrig.node.engine.training.trainer import Trainer
from fedrig.node.strategies.base import Needs
from fedrig.protocols.messages.training import Examples

RANDOM = np.random.default_rng(0)
ROWS, LABELS = RANDOM.normal(size=(22, 3)).astype(np.float32), np.arange(22, dtype=np.int32) % 2
TIMES = RANDOM.integers(6, size=22).astype(float)  # with many ties
BYTES = RANDOM.integers(256, size=(22, 8, 8, 2), dtype=np.uint8)
ENDS = np.resize(np.array([3, 4, 9, 21], np.int32), 22)
FOCAL = "import keras\nfocal = keras.losses.BinaryFocalCrossentropy()\n"


def cox(truth, risks):
    times, events, risks = truth[:, 0], truth[:, 1], risks[:, 0]
    at_risk = tf.where(times[None] >= times[:, None], risks[None], -np.inf)
    return events * (tf.reduce_logsumexp(at_risk, axis=1) - risks)


NUMBER = ModelSpec((3,), 1, task="regression", target_scaling=(2.0, 4.0))
TIMED = Examples(features=ROWS, labels=LABELS, targets=TIMES)
CASES = {  # the model's spec and settings, the examples; what Keras is given, and its loss
    "squared error": (
        NUMBER,
        {},
        TIMED,
        ROWS,
        (TIMES[:, None] - 2) / 4,
        keras.losses.mean_squared_error,
    ),
    "huber": (NUMBER, {"loss": "huber"}, TIMED, ROWS, (TIMES[:, None] - 2) / 4, keras.losses.huber),
    "cox": (
        ModelSpec((3,), 1, task="survival"),
        {},
        TIMED,
        ROWS,
        np.column_stack([TIMES, LABELS]),
        cox,
    ),
    "windows, and the user's loss": (
        ModelSpec((4, 3), 2, is_window=True),
        {"model": "cnn", "pooling": "mean", "loss": "own.py:focal"},
        Examples(features=ROWS, labels=ENDS % 2, ends=ENDS, length=4),
        np.array([ROWS[end - 3 : end + 1] for end in ENDS]),
        ENDS[:, None] % 2,
        keras.losses.binary_focal_crossentropy,
    ),
    "images": (
        ModelSpec((8, 8, 2), 2, is_bytes=True, scaling=[(100, 50), (0, 255)]),
        {"model": "cnn", "pooling": "flatten"},
        Examples(features=BYTES.reshape(22, -1), labels=LABELS),
        ((BYTES - [100, 0]) / [50, 255]).astype(np.float32),
        LABELS[:, None],
        keras.losses.binary_crossentropy,
    ),
}


def trainer_for(spec, **given):
    defaults = {"hidden": [3, 4], "optimizer": "sgd", "learning_rate": 0.2, "batch_size": 8}
    settings = loading.load(None, defaults | {"epochs": 1} | given)
    net = NeuralNet(settings, spec)
    return net, Trainer(net, settings, Needs(), 22, 22)


@pytest.mark.parametrize("case", CASES)
def test_the_loop_takes_plain_keras_steps(case):
    spec, given, examples, inputs, truth, loss = CASES[case]
    write("own.py", FOCAL)
    net, trainer = trainer_for(spec, **given)
    trainer.hold(examples)
    random, first, truth = np.random.default_rng(1), net.weights(), truth.astype(np.float32)
    batches = trainer.batches(random)  # 22 by 8 leaves a short last batch
    fit = trainer.fit(first, batches, random)
    for rows, real in zip(batches.rows, batches.real, strict=True):
        with tf.GradientTape() as tape:
            mean = tf.reduce_mean(loss(truth[rows[:real]], net.model(inputs[rows[:real]])))
        for variable, gradient in zip(
            net.trainable, tape.gradient(mean, net.trainable), strict=True
        ):
            variable.assign_sub(0.2 * gradient)
    assert trainer.is_compiled and np.abs(fit.weights - first).max() > 0.003
    np.testing.assert_allclose(fit.weights, net.weights(), atol=2e-5)
    expected = net.model(inputs)
    if "model" in given:
        found = Predictor(net, 8).outputs(fit.weights, examples)
        np.testing.assert_allclose(found[:, 1:], expected, atol=1e-5)
    elif not given:
        scores = Scorer(ScoringProgram(net, 64, 1), examples)(fit.weights[None])
        assert scores.loss[0] == pytest.approx(np.mean(loss(truth, expected)), 1e-4)


@pytest.mark.parametrize(
    ("body", "message"),
    [("keras.ops.mean(y_pred)", "one loss for each example"), ("y_true + nothing", "line 3")],
)
def test_a_faulty_loss_is_named(body, message):
    write("own.py", f"import keras\ndef loss(y_true, y_pred):\n    return {body}")
    with pytest.raises(BadInput, match=message):
        trainer_for(NUMBER, loss="own.py:loss")


@pytest.mark.parametrize(
    ("spec", "shape", "ending", "message"),
    [
        (NUMBER, "(shape,)", "1, 'sigmoid'", "cannot reach all of the scaled target"),
        (NUMBER, "(shape,)", "2", "for regression. End it in Dense.1."),
        (ModelSpec((4, 3), 2), "shape[::-1]", "1, 'sigmoid'", r"an example has the shape \(4, 3\)"),
    ],
)
def test_a_users_model_that_does_not_suit_the_task_or_the_shape_is_refused(
    spec, shape, ending, message
):
    stack = f"[keras.Input({shape}), keras.layers.Flatten(), keras.layers.Dense({ending})]"
    write("m.py", f"import keras\ndef build(shape, n):\n    return keras.Sequential({stack})")
    settings = loading.load(None, {"model": "m.py:build"})
    with pytest.raises(BadInput, match=message):
        check_model(NeuralNet(settings, spec), settings)


def test_a_model_that_scales_pixels_again_is_refused_unless_fedrig_does_not():
    stack = "[keras.Input(shape), L.Rescaling(1 / 255), L.Flatten(), L.Dense(1, 'sigmoid')]"
    write(
        "m.py",
        "import keras\nL = keras.layers\ndef build(shape, n):\n    return "
        f"keras.Sequential({stack})",
    )
    settings = loading.load(None, {"model": "m.py:build"})
    net = NeuralNet(settings, CASES["images"][0])
    with pytest.raises(BadInput, match="scaling=none"):
        check_model(net, settings)
    check_model(net, loading.changed(settings, {"scaling": "none"}))
