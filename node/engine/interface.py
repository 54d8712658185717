"""What goes into and comes out of the engine. Importing this does not load TensorFlow."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedrig.protocols.arrays import Floats

SCORED_AT_ONCE = 2**24  # candidates × weights in one call of `score`: 64 MB


@dataclass(frozen=True)
class Fit:
    weights: Floats
    steps: int
    loss: float
    mean_gradient: Floats  # without `mu` and `correction`; only with Needs(correction=True)


@dataclass(frozen=True)
class Scores:
    """For each candidate, on this node's validation rows."""

    correct: NDArray[np.float64]
    loss: NDArray[np.float64]
    rows: int
