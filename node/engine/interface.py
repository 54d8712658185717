"""What goes into and comes out of the engine. Importing this does not load TensorFlow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.tabular.encoding import MAX_DEVIATIONS, Encoding
from fedrig.protocols.arrays import Array, Floats, capacity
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
    anchor: bool = False  # `fit` takes `anchor`
    layers: bool = False  # `fit` takes `layers`
    correction: bool = False  # `fit` takes `correction`, and returns the mean gradient
    full_batch: bool = False  # a round is one SGD step on all of an edge's rows


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """How one call of `fit` departs from plain training.

    Each step follows `gradient + mu * (w - anchor) + correction`.
    """

    mu: float = 0.0
    anchor: Floats | None = None  # by default, the weights that it starts from
    correction: Floats | None = None
    rate: float | None = None  # in place of the settings'
    decay: float = 1.0  # scales the settings' rate
    trained: NDArray[np.bool_] | None = None  # by variable; the others stay as they are
    values: Mapping[str, Array] = field(default_factory=dict)  # for the `LossTerm`

    def needing(self, needs: TrainingNeeds) -> TrainingNeeds:
        """These needs, and those of the options."""
        return TrainingNeeds(
            proximal=needs.proximal or bool(self.mu),
            anchor=needs.anchor or self.anchor is not None,
            layers=needs.layers or self.trained is not None,
            correction=needs.correction or self.correction is not None,
            full_batch=needs.full_batch,
        )


@dataclass(frozen=True, kw_only=True)
class Batch:
    """One training step, as a strategy's `loss_term` sees it. All are tensors, for `keras.ops`.

    Attributes:
        weights: The model that is being trained, as one vector.
        variables: The same by path, each in its own shape.
        outputs: What it gives for the batch's examples.
        labels: What it should give. Classes have the shape of `outputs`.
        values: What `fit` was given as `values`.
        predict: Gives the outputs of another vector of weights, for the same examples.
    """

    weights: Any
    variables: Mapping[str, Any]
    outputs: Any
    labels: Any
    values: Mapping[str, Any]
    predict: Callable[[Any], Any]


@dataclass(frozen=True)
class LossTerm:
    """A strategy's addition to the loss, with the name and shape of each value that it reads."""

    function: Callable[[Batch], Any]
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
