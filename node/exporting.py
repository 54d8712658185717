"""Writing weights out as Keras files. The model is built afresh, so nothing received is loaded."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fedrig.datasets.encoding import Encoding
from fedrig.node.engine.neural_net import NeuralNet
from fedrig.protocols.settings import Experiment


def export(settings: Experiment, encoding: Encoding, files: Mapping[Path, Path]) -> None:
    """`files` maps each Keras file to write to the file of raw float32 weights to put in it."""
    net = NeuralNet(settings, encoding.width, len(encoding.classes), len(encoding.column_groups))
    for target, weights in files.items():
        net.save(np.fromfile(weights, np.float32), target)
