"""What goes into a strategy's call on a node, and what comes out of it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fedrig.errors import BadInput
from fedrig.protocols.arrays import Array, Floats
from fedrig.protocols.events.stream import Detail
from fedrig.protocols.messages.training import Update
from fedrig.protocols.wire.header import MAX_DIMENSIONS, can_carry


@dataclass(frozen=True)
class StepContext:
    """Which round and inner round a computation belongs to, which keys its random draws."""

    round: int
    inner: int
    log: Callable[[str, dict[str, Detail]], None]
    leave_out: Callable[[int], None]  # takes nanoseconds of CPU time off the meter


@dataclass(frozen=True)
class LocalTraining:
    """An edge's update, and the work behind it."""

    update: Update
    samples: int  # rows put through steps
    loss: float | None
    trained: Floats  # where the local steps ended
    kept: Floats | None  # if the strategy gave a model to `keep`
    reported: dict[str, float]

    @property
    def unsent(self) -> list[Floats]:
        """The edge's own model, unless it is the update."""
        own = self.trained if self.kept is None else self.kept
        return [] if own is self.update.weights else [own]


def as_arrays(values: Mapping[str, object], where: str) -> dict[str, Array]:
    """What a strategy keeps or sends. A number becomes an array, as it would be after a resume."""
    arrays = {}
    for name, value in values.items():
        with suppress(ValueError):  # a list of unlike arrays
            array = np.asarray(value)
            if isinstance(name, str) and can_carry(array):
                arrays[name] = array
        if name not in arrays:
            raise BadInput(
                f"In the strategy, {name!r} in {where} is a {type(value).__name__}. Give each "
                f"number, or array of up to {MAX_DIMENSIONS} axes, under a name of its own."
            )
    return arrays
