"""Small real models with made-up rows, and plain Keras to compare them with."""

import keras
import numpy as np
from shell import write

from fedrig.launch.run import loading
from fedrig.node.engine.interface import ModelSpec
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.training.trainer import Trainer
from fedrig.node.strategies.base import Needs
from fedrig.protocols.messages.training import Examples

HEAD = "import keras\nimport tensorflow as tf\nfrom keras import layers\n"


def made(rows=40, classes=2, needs=None, **given):
    defaults = {"hidden": [4], "optimizer": "sgd", "learning_rate": 0.05, "batch_size": 16}
    settings = loading.load(None, defaults | given)
    random = np.random.default_rng(0)
    features = random.normal(size=(rows, 5)).astype(np.float32)
    labels = random.integers(classes, size=rows).astype(np.int32)
    net = NeuralNet(settings, ModelSpec((5,), classes))
    trainer = Trainer(net, settings, needs or Needs(), rows)
    trainer.hold(Examples(features=features, labels=labels))
    return net, trainer, features, labels


def own(*layers, before=""):
    stack = ", ".join(["keras.Input((n,))", *layers])
    write("m.py", f"{HEAD}{before}\ndef build(n, classes):\n    return keras.Sequential([{stack}])")
    return "m.py:build"


def by_plain_keras(net, optimizer, batches, features, labels, rate=0.05, **more):
    loss = "binary_crossentropy" if net.spec.classes == 2 else "sparse_categorical_crossentropy"
    rule = {"sgd": keras.optimizers.SGD, "adam": keras.optimizers.Adam}[optimizer]
    net.model.compile(rule(rate, **more), loss, run_eagerly=True)
    for rows, real in zip(batches.rows, batches.real, strict=True):
        net.model.train_on_batch(features[rows[:real]], labels[rows[:real]])
    return net.weights()
