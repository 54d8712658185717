"""What goes into and comes out of the engine. Importing this does not load TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from fedrig.errors import BadInput, suggestion
from fedrig.protocols.arrays import Floats

SCORED_AT_ONCE = 2**24  # candidates × weights in one call of `score`: 64 MB


@dataclass(frozen=True)
class Fit:
    """The outcome of local training."""

    weights: Floats
    steps: int
    loss: float
    mean_gradient: Floats  # without `mu` and `correction`; only with Needs(correction=True)


@dataclass(frozen=True)
class Scores:
    """How well each of several candidate models does on this node's validation rows."""

    correct: NDArray[np.float64]  # rows got right; with class weights, a rare class's count more
    loss: NDArray[np.float64]
    rows: int


@dataclass(frozen=True, kw_only=True)
class TrainingNeeds:
    """What is compiled into the training loop, beyond plain steps on mini-batches."""

    proximal: bool = False  # `fit` takes `mu`
    correction: bool = False  # `fit` takes `correction`, and returns the mean gradient
    full_batch: bool = False  # a round is one SGD step on all of an edge's rows


@dataclass(frozen=True)
class WeightLayout:
    """Where each of a model's variables lies in its one vector of weights."""

    variables: Sequence[tuple[str, tuple[int, ...]]]  # Keras' path and shape, in the vector's order

    def view(self, weights: NDArray[np.float32], path: str) -> NDArray[np.float32]:
        """One variable, by its path in `variables`, in its own shape and on the same memory.

        `weights` is one model, or a stack of models whose leading axes are kept.
        """
        start = 0
        for known, shape in self.variables:
            if known == path:
                return weights[..., start : start + prod(shape)].reshape(
                    *weights.shape[:-1], *shape
                )
            start += prod(shape)
        hint = suggestion(path, (known for known, _ in self.variables), "Its variables are")
        raise BadInput(f'The model has no variable "{path}". {hint}')
