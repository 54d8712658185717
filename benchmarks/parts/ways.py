"""Each way of running a model, on many kinds of model: python benchmarks/parts/ways.py [WORD...]

It prints the CPU milliseconds of an SGD step on 32 examples, with the way that fedrig chooses in
bold. That should be the quickest, or close to it.
"""

import sys
import time
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).absolute().parents[1]))  # for measuring.py
from measuring import heading, row

from fedrig.node.engine import tf_setup

tf_setup.import_tensorflow()
tf_setup.use_threads(1)

import keras  # noqa: E402
from keras import layers  # noqa: E402

from fedrig.launch.run import loading  # noqa: E402
from fedrig.node.engine.building import architectures  # noqa: E402
from fedrig.node.engine.compiling.ways import Way  # noqa: E402
from fedrig.node.engine.interface import ModelSpec, TrainingNeeds  # noqa: E402
from fedrig.node.engine.model import NeuralNet  # noqa: E402
from fedrig.node.engine.training.trainer import Trainer  # noqa: E402
from fedrig.protocols.messages.training import Examples  # noqa: E402

ROW, WINDOW, IMAGE, VOLUME = (20,), (128, 9), (28, 28, 1), (16, 16, 16, 1)
EXAMPLES, CLASSES = 128, 10


def attention(flow):
    return layers.LayerNormalization()(flow + layers.MultiHeadAttention(4, 8)(flow, flow))


def codes(flow):
    return keras.ops.cast(keras.ops.abs(flow) * 1000, "int32") % 20_000


def models():
    """By name: the shape of an example, and the layers before the last."""
    one, two, dense = layers.Conv1D, layers.Conv2D, layers.Dense
    relu, line = {"activation": "relu"}, layers.Reshape((-1, 1))
    halve, norm = layers.MaxPooling2D, layers.BatchNormalization
    return {
        "MLP 200-200": (IMAGE, [layers.Flatten(), dense(200, **relu), dense(200, **relu)]),
        "Dense, BatchNorm, pooling": (WINDOW, [dense(32), norm(), layers.MaxPooling1D()]),
        "Embedding": (ROW, [codes, layers.Embedding(20_000, 32)]),
        "Attention": (WINDOW, [dense(32), attention]),
        "LSTM 32": (WINDOW, [layers.LSTM(32)]),
        "LSTM 32, 2,000 steps": ((2000, 3), [layers.LSTM(32)]),
        "Conv1D 8 along a row": (ROW, [line, one(8, 3, **relu)]),
        "Conv1D 32-32 along a row": (ROW, [line, one(32, 3, **relu), one(32, 3, **relu)]),
        "Conv1D 32-64": (WINDOW, [one(32, 9, **relu), layers.MaxPooling1D(), one(64, 9, **relu)]),
        "Conv1D, dilated": (WINDOW, [one(32, 3, **relu), one(32, 3, dilation_rate=4)]),
        "Conv1D, attention": (WINDOW, [one(32, 5, 2), attention]),
        "Conv1D, LSTM": (WINDOW, [one(32, 9, **relu), layers.MaxPooling1D(), layers.LSTM(32)]),
        "ConvLSTM1D": (WINDOW, [layers.Reshape((4, 32, 9)), layers.ConvLSTM1D(16, 3)]),
        "Conv2D 32-64": (IMAGE, [two(32, 5, **relu), halve(), two(64, 5, **relu), halve()]),
        "Conv2D, BatchNorm": (IMAGE, [two(16, 3), norm(), layers.ReLU(), halve(), two(32, 3)]),
        "Conv2D, depthwise": (IMAGE, [two(32, 3), layers.DepthwiseConv2D(3, 2, **relu)]),
        "Conv2D, grouped": (IMAGE, [two(32, 3), two(32, 3, 2, groups=4)]),
        "Conv2D, transposed": (IMAGE, [two(16, 3, 2, **relu), layers.Conv2DTranspose(16, 3, 2)]),
        "Conv3D 8-16": (VOLUME, [layers.Conv3D(8, 3), layers.MaxPooling3D(), layers.Conv3D(16, 3)]),
    }


def net_of(settings, shape, stack):
    inputs = flow = keras.Input(shape)
    for layer in (*stack, layers.Flatten(), layers.Dense(CLASSES, "softmax")):
        flow = layer(flow)
    architectures.build = lambda settings, spec: keras.Model(inputs, flow)
    return NeuralNet(settings, ModelSpec(shape, CLASSES))


def step_milliseconds(net, settings):
    random, trainer = np.random.default_rng(0), Trainer(net, settings, TrainingNeeds(), EXAMPLES)
    features = random.standard_normal((EXAMPLES, net.spec.size), np.float32)
    labels = random.integers(CLASSES, size=EXAMPLES, dtype=np.int32)
    trainer.hold(Examples(features=features, labels=labels))
    weights, batches, seconds = net.weights(), trainer.batches(random), []
    for _ in range(3):
        began = time.process_time()
        trainer.fit(weights, batches, random)
        seconds.append(time.process_time() - began)
    return 1000 * np.median(seconds) / len(batches.real)


if __name__ == "__main__":
    settings = loading.load(None, {"optimizer": "sgd", "learning_rate": 0.001, "epochs": 1})
    heading("Model", "XLA loop", "XLA steps", "Plain graph")
    for name, (shape, stack) in models().items():
        if all(word in name for word in sys.argv[1:]):
            net, cells = net_of(settings, shape, stack), []
            chosen = net.way
            for net.way in Way:
                cell = f"{step_milliseconds(net, settings):.3g}"
                cells.append(f"**{cell}**" if net.way is chosen else cell)
            row(name, *cells)
