"""A model's layers and variables by name, and where each lies in its one vector of weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import NDArray

from fedrig.errors import BadInput, suggestion


@dataclass(frozen=True)
class WeightLayout:
    """Where each of a model's variables lies in its one vector of weights.

    Attributes:
        variables: Keras' path and shape of each, in the vector's order.
        statistics: How many of the last are not trainable, such as BatchNorm's running means.
    """

    variables: Sequence[tuple[str, tuple[int, ...]]]
    statistics: int = 0

    @cached_property
    def sizes(self) -> list[int]:
        """How many weights each variable has."""
        return [prod(shape) for _, shape in self.variables]

    @property
    def layers(self) -> list[str]:
        """The layers that have weights: the trainable ones in the model's order, then others."""
        return _layers_of(self.variables)

    @property
    def trainable_layers(self) -> list[str]:
        """Those that training changes, in the model's order."""
        return _layers_of(self.variables[: len(self.variables) - self.statistics])

    def view(self, weights: NDArray[np.float32], path: str) -> NDArray[np.float32]:
        """One variable, by its path in `variables`, in its own shape and on the same memory.

        `weights` is one model, or a stack of models whose leading axes are kept.
        """
        start = 0
        for (known, shape), size in zip(self.variables, self.sizes, strict=True):
            if known == path:
                return weights[..., start : start + size].reshape(*weights.shape[:-1], *shape)
            start += size
        hint = suggestion(path, (known for known, _ in self.variables), "Its variables are")
        raise BadInput(f'The model has no variable "{path}". {hint}')

    def matching(self, names: str | Iterable[str]) -> NDArray[np.bool_]:
        """For each variable, whether it belongs to one of these names.

        A name is any run of whole parts of a path. So "sequential/head/kernel" belongs to "head",
        to "sequential/head", to "sequential" and to "kernel".
        """
        found = np.zeros(len(self.variables), bool)
        for name in [names] if isinstance(names, str) else names:
            if not any(own := [f"/{name}/" in f"/{path}/" for path, _ in self.variables]):
                hint = suggestion(str(name), self.layers, "Its layers with weights are")
                raise BadInput(f'The model has no layer "{name}". {hint}')
            found |= own
        return found

    def mask(self, names: str | Iterable[str]) -> NDArray[np.bool_]:
        """For each weight of the vector, whether it is in one of these layers or variables."""
        return np.repeat(self.matching(names), self.sizes)


def _layers_of(variables: Iterable[tuple[str, object]]) -> list[str]:
    return list(dict.fromkeys(path.rpartition("/")[0] or path for path, _ in variables))
