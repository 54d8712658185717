"""A trained model that predicts from raw rows."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedrig.datasets.requests import from_request
from fedrig.datasets.tabular.encoding import Encoder, Encoding
from fedrig.datasets.tabular.table import Rows
from fedrig.node.engine.compiling.function import tensor
from fedrig.node.engine.compiling.ways import Way
from fedrig.node.engine.examples import examples_of
from fedrig.node.engine.export import build_net
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.predictor import Predictor
from fedrig.protocols.arrays import Array, FloatRows, Floats, Ints, piece_for
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.training import Examples

PIECES = (1, 16, 256)  # a lone request pays for no padding, and a crowd for few calls


def predict(settings: Experiment, encoding: Encoding, file: Path, examples: Examples) -> FloatRows:
    """The outputs of the model in a Keras file."""
    net = build_net(settings, encoding, file)
    return Predictor(net, piece_for(len(examples.labels))).outputs(net.weights(), examples)


class ServedModel:
    """Call it with a request's raw rows, to get their probabilities, numbers or risks.

    With no `column_group`, each row is read as the group of columns that it has most of.
    """

    def __init__(
        self, net: NeuralNet, encoding: Encoding, weights: Floats, column_group: int | None = None
    ) -> None:
        self.encoding, self._weights, self._column_group = encoding, tensor(weights), column_group
        self._encoder = Encoder(encoding, encoding.columns)
        names = [column.name for column in encoding.columns]
        self._members = np.array(
            [np.isin(names, group) for group in encoding.column_groups.values()], float
        )
        self._predictors = {piece: Predictor(net, piece) for piece in PIECES}
        # XLA computes in the caller's thread, and a plain graph in one of TensorFlow's own.
        is_xla = net.way is not Way.GRAPH and all(p.is_compiled for p in self._predictors.values())
        self.cpu_time = time.thread_time if is_xla else time.process_time

    def __call__(self, flat: Array) -> FloatRows:
        piece = next((piece for piece in PIECES if len(flat) <= 2 * piece), PIECES[-1])
        rows = from_request(flat, self.encoding)
        if len(self._members):
            rows = replace(rows, column_group_ids=self._column_groups_of(rows))
        found = self._predictors[piece].outputs(self._weights, examples_of(self._encoder, rows))
        return self.encoding.in_own_unit(found).astype(np.float32, copy=False)

    def _column_groups_of(self, rows: Rows) -> Ints:
        """One for each row of `values`. A window's readings all go by its last."""
        if self._column_group is not None:
            return np.full(len(rows.values), self._column_group, np.int32)
        last = rows.values if rows.ends is None else rows.values[rows.ends]
        filled = ~np.isnan(last) @ self._members.T / self._members.sum(axis=1)
        return np.repeat(
            filled.argmax(axis=1).astype(np.int32), len(rows.values) // max(1, len(rows))
        )
