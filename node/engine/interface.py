"""What goes into and comes out of the engine. Importing this does not load TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.tabular.encoding import MAX_DEVIATIONS, Encoding
from fedrig.errors import BadInput, suggestion
from fedrig.protocols.arrays import Floats, capacity
from fedrig.protocols.messages.training import Examples

SCORED_AT_ONCE = 2**24  # candidates × weights in one call of `score`: 64 MB


@dataclass(frozen=True)
class ModelSpec:
    """What a model takes and gives. It is all that the engine knows of the task and the data.

    Attributes:
        shape: Of one example.
        classes: How many numbers it gives for one. That is 1 for regression and survival.
        groups: How many of a row's last inputs say which group of columns it has.
        is_window: Whether examples are cut from a series, `shape[0]` readings at a time.
        scaling: For arrays, each channel's mean and deviation. Other inputs come scaled.
        furthest: Where such a scaled number is cut off.
    """

    shape: tuple[int, ...]
    classes: int
    groups: int = 0
    task: str = "classification"
    is_window: bool = False
    is_bytes: bool = False
    scaling: Sequence[tuple[float, float]] = ()
    furthest: float = MAX_DEVIATIONS
    target_scaling: tuple[float, float] = (0.0, 1.0)

    @classmethod
    def of(cls, encoding: Encoding) -> Self:
        """That of a run's model."""
        form, columns = encoding.form, encoding.columns
        return cls(
            encoding.input_shape,
            len(encoding.classes) or 1,
            len(encoding.column_groups),
            form.task,
            bool(form.windows),
            form.is_bytes,
            [encoding.scaling_of(column) for column in columns] if form.shape else (),
            encoding.furthest,
            encoding.target_scaling,
        )

    @property
    def size(self) -> int:
        """How many numbers one example has."""
        return prod(self.shape)

    @property
    def dtype(self) -> np.dtype[np.uint8] | np.dtype[np.float32]:
        """What they are held as."""
        return np.dtype(np.uint8) if self.is_bytes else np.dtype(np.float32)

    def at_once(self, most: int) -> int:
        """How many examples to put through a model together. Its layers take far more room.

        Unless it is `most`, it is a power of two.
        """
        return most if len(self.shape) == 1 else min(most, max(4, 2**17 // capacity(self.size, 1)))

    def blank(self, count: int) -> Examples:
        """Examples of zeros, to compile with."""
        length, labels = self.shape[0] if self.is_window else 1, np.zeros(count, np.int32)
        rows = length if self.is_window else count
        return Examples(
            features=np.zeros((rows, self.size // length), self.dtype),
            labels=labels,
            targets=None if self.task == "classification" else np.zeros(count),
            ends=labels + (length - 1) if self.is_window else None,
            length=length,
        )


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

    correct: NDArray[np.float64]  # rows got right, a rare class's weighing more; 0 without classes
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
