"""The compiled forward pass."""

import numpy as np

from fedrig.errors import BadInput
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.xla.compile import CompiledFunction, padded, tensor
from fedrig.protocols.arrays import FloatRows, Floats, capacity

MOST_ROWS = 4096  # in one call


def piece_for(rows: int) -> int:
    """How many rows to compile a predictor for, given how many it will be asked about."""
    return min(MOST_ROWS, capacity(rows, 64))


class Predictor:
    """Gives class probabilities for any weights, `piece` rows to a compiled call."""

    def __init__(self, net: NeuralNet, piece: int) -> None:
        self._piece, self._classes = piece, net.classes
        # Far-out rows show whether the outputs are probabilities by design or by luck.
        shape = max(piece, 64), net.features
        probe = np.random.default_rng(0).standard_normal(shape, np.float32) * np.float32(30)
        weights = net.weights()
        with net.blaming():
            self._forward = CompiledFunction(net.probabilities, [weights, probe[:piece]])
        self.is_compiled = self._forward.is_compiled
        found = self.probabilities(weights, probe[:64])
        found = found[np.isfinite(found).all(axis=1)]
        if (found < 0).any() or not np.allclose(found.sum(axis=1), 1, atol=0.02):
            raise BadInput(net.wrong_ending("does not give probabilities"))

    def probabilities(self, weights: Floats, features: FloatRows) -> FloatRows:
        """Rows × classes."""
        held = tensor(weights) if len(features) > self._piece else weights
        found = np.empty((len(features), self._classes), np.float32)
        for at in range(0, len(features), self._piece):
            rows = features[at : at + self._piece]
            [answer] = self._forward(held, padded(rows, self._piece))
            found[at : at + len(rows)] = answer[: len(rows)]
        return found
