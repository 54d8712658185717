"""A trained model that predicts from raw rows."""

from pathlib import Path

import numpy as np

from fedrig.datasets.tabular.encoding import Encoder, Encoding
from fedrig.node.engine.export import build_net
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.predictor import Predictor, piece_for
from fedrig.node.engine.xla.compile import tensor
from fedrig.protocols.arrays import DoubleRows, FloatRows, Floats
from fedrig.protocols.config.schema import Experiment

PIECES = (1, 16, 256)  # a lone request pays for no padding, and a crowd for few calls


def predict(settings: Experiment, encoding: Encoding, file: Path, inputs: FloatRows) -> FloatRows:
    """Rows × classes probabilities, from the model in a Keras file."""
    net = build_net(settings, encoding, file)
    return Predictor(net, piece_for(len(inputs))).probabilities(net.weights(), inputs)


class ServedModel:
    """Call it with raw rows, to get their class probabilities."""

    def __init__(
        self, net: NeuralNet, encoding: Encoding, weights: Floats, column_group: int = 0
    ) -> None:
        self.columns, self._weights, self._column_group = (
            len(encoding.columns),
            tensor(weights),
            column_group,
        )
        self._encoder = Encoder(encoding, encoding.columns)
        self._predictors = {piece: Predictor(net, piece) for piece in PIECES}

    def __call__(self, rows: DoubleRows) -> FloatRows:
        piece = next((piece for piece in PIECES if len(rows) <= 2 * piece), PIECES[-1])
        inputs = self._encoder(rows, np.full(len(rows), self._column_group, np.int32))
        return self._predictors[piece].probabilities(self._weights, inputs)
