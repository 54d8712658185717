"""Timing a whole device: a training step of three fixed models, and its power where that is known.

The same steps on another machine say how much slower one is than the other. There are three,
because a small CPU falls further behind on convolutions than on a small dense model.
"""

import time

from fedrig.node.calibration.training import ROWS, step_costs
from fedrig.node.engine import tf_setup
from fedrig.node.engine.interface import ModelSpec, TrainingNeeds
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.training.trainer import Trainer
from fedrig.node.metering.rapl import Rapl
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.profiles import ModelKind
from fedrig.protocols.messages.control import DeviceMeasured

PASSES, IDLE_SECONDS = 3, 2.0
_COMMON = {"optimizer": "adam", "learning_rate": 0.001, "epochs": 16}
_MODELS: dict[ModelKind, tuple[dict[str, object], tuple[int, ...]]] = {
    "dense": ({"model": "mlp", "hidden": [128, 64]}, (64,)),
    "convolutional": ({"model": "cnn", "hidden": [32, 64, 64], "pooling": "mean"}, (128, 6)),
    "recurrent": ({"model": "gru", "hidden": [32]}, (64, 6)),
}


def measure_device() -> DeviceMeasured:
    """The models take turns, so that a slow spell of the machine falls on all of them."""
    tf_setup.use_threads(1)
    trainers, counters = {}, Rapl()
    for kind, (given, shape) in _MODELS.items():
        settings = Experiment.model_validate(_COMMON | given)
        net = NeuralNet(settings, ModelSpec(shape, classes=4))
        trainers[kind] = Trainer(net, settings, TrainingNeeds(), ROWS), net, settings.batch_size
    seconds, began, joules = dict.fromkeys(trainers, 0.0), time.monotonic(), counters.read()
    for kind in [*trainers] * PASSES:
        seconds[kind] += step_costs(*trainers[kind])[1] / PASSES
    if joules is None:
        return DeviceMeasured(step_seconds=seconds)
    after, ended = counters.read() or 0.0, time.monotonic()
    time.sleep(IDLE_SECONDS)
    return DeviceMeasured(
        step_seconds=seconds,
        busy_watts=(after - joules) / (ended - began),
        idle_watts=((counters.read() or 0.0) - after) / (time.monotonic() - ended),
    )
