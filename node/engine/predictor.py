"""The compiled forward pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrig.errors import BadInput
from fedrig.node.engine.compiling.function import CompiledFunction, padded, tensor
from fedrig.node.engine.compiling.ways import Way
from fedrig.node.engine.interface import ModelSpec
from fedrig.node.engine.model import NeuralNet
from fedrig.protocols.arrays import FloatRows, Floats
from fedrig.protocols.messages.training import Examples


def probe(spec: ModelSpec, count: int, deviation: float) -> NDArray[Any]:
    """Random inputs, to see what a model makes of them."""
    random = np.random.default_rng(0)
    if spec.is_bytes:
        return random.integers(256, size=(count, spec.size), dtype=np.uint8)
    return random.standard_normal((count, spec.size), np.float32) * np.float32(deviation)


class Predictor:
    """Gives the model's outputs for any weights, up to `piece` examples to a compiled call."""

    def __init__(self, net: NeuralNet, piece: int) -> None:
        spec = net.spec
        if net.way is not Way.XLA:  # oneDNN takes 30 to 200 times as long to convolve a batch of 1
            piece = max(2, piece)
        self._piece, self._width = spec.at_once(piece), spec.classes
        # Far-out rows show whether the outputs are probabilities by design or by luck.
        count, weights = spec.at_once(64), net.weights()
        rows = probe(spec, max(self._piece, count), 30)
        with net.blaming():
            self._forward = CompiledFunction(net.outputs, [weights, rows[: self._piece]], net.way)
        self.is_compiled = self._forward.is_compiled
        if spec.task == "classification":
            found = self.outputs(
                weights, Examples(features=rows[:count], labels=np.zeros(count, np.int32))
            )
            found = found[np.isfinite(found).all(axis=1)]
            if (found < 0).any() or not np.allclose(found.sum(axis=1), 1, atol=0.02):
                raise BadInput(net.wrong_ending("does not give probabilities"))

    def outputs(self, weights: Floats, examples: Examples) -> FloatRows:
        """Examples × classes probabilities, or one column of scaled numbers or of risks."""
        count = len(examples.labels)
        held = tensor(weights) if count > self._piece else weights
        found = np.empty((count, self._width), np.float32)
        for at in range(0, count, self._piece):
            rows = examples.inputs(at, at + self._piece)
            [answer] = self._forward(held, padded(rows, self._piece))
            found[at : at + len(rows)] = answer[: len(rows)]
        return found
