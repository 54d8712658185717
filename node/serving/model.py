"""A trained model that predicts from raw rows."""

from pathlib import Path

import numpy as np

from fedrig.datasets.tabular.encoding import Encoder, Encoding
from fedrig.node.engine.export import build_net
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.predictor import Predictor, piece_for
from fedrig.node.engine.xla.compile import tensor
from fedrig.protocols.arrays import DoubleRows, FloatRows, Floats, Ints
from fedrig.protocols.config.schema import Experiment

PIECES = (1, 16, 256)  # a lone request pays for no padding, and a crowd for few calls


def predict(settings: Experiment, encoding: Encoding, file: Path, inputs: FloatRows) -> FloatRows:
    """Rows × classes probabilities, from the model in a Keras file."""
    net = build_net(settings, encoding, file)
    return Predictor(net, piece_for(len(inputs))).probabilities(net.weights(), inputs)


class ServedModel:
    """Call it with raw rows, to get their class probabilities.

    With no `column_group`, each row is read as the group of columns that it has most of.
    """

    def __init__(
        self, net: NeuralNet, encoding: Encoding, weights: Floats, column_group: int | None = None
    ) -> None:
        self.columns, self._weights, self._column_group = (
            len(encoding.columns),
            tensor(weights),
            column_group,
        )
        self._encoder = Encoder(encoding, encoding.columns)
        names = [column.name for column in encoding.columns]
        self._members = np.array(
            [np.isin(names, group) for group in encoding.column_groups.values()], float
        )
        self._predictors = {piece: Predictor(net, piece) for piece in PIECES}

    def __call__(self, rows: DoubleRows) -> FloatRows:
        piece = next((piece for piece in PIECES if len(rows) <= 2 * piece), PIECES[-1])
        inputs = self._encoder(rows, self._column_groups_of(rows))
        return self._predictors[piece].probabilities(self._weights, inputs)

    def _column_groups_of(self, rows: DoubleRows) -> Ints:
        if self._column_group is not None or not len(self._members):
            return np.full(len(rows), self._column_group or 0, np.int32)
        filled = ~np.isnan(rows) @ self._members.T / self._members.sum(axis=1)
        return np.asarray(filled.argmax(axis=1), np.int32)
