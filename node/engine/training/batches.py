"""Which rows go into which training step, and how much room a compiled loop needs for that."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray

from fedrig.node.engine.interface import TrainingNeeds
from fedrig.protocols.arrays import capacity, shard_capacity
from fedrig.protocols.config.schema import Experiment


@dataclass(frozen=True)
class Batches:
    """Which rows go into each training step of a round."""

    rows: NDArray[np.int32]  # steps × batch size, as positions in the shard
    real: NDArray[np.int32]  # how many of each batch count

    @classmethod
    def drawn(cls, rows: int, size: int, epochs: int, random: np.random.Generator) -> Batches:
        """A short last batch is filled with the shard's own rows, which then count for nothing.

        Rows of zeros would corrupt BatchNorm's statistics.
        """
        per_epoch = ceil(rows / size)
        filled, order = (
            np.empty((epochs, per_epoch * size), np.int32),
            np.arange(rows, dtype=np.int32),
        )
        for epoch in filled:  # one at a time, since many epochs of a large shard take much room
            epoch[:] = np.resize(random.permutation(order), len(epoch))
        real = np.minimum(size, rows - size * np.arange(per_epoch, dtype=np.int32))
        return cls(filled.reshape(-1, size), np.tile(real, epochs))


def batch_for(settings: Experiment, needs: TrainingNeeds, most_rows: int) -> int:
    """How many rows a step is compiled for."""
    whole = capacity(most_rows, 32)
    return whole if needs.full_batch else min(settings.batch_size, whole)


def steps_room(settings: Experiment, needs: TrainingNeeds, most_rows: int, least: int = 0) -> int:
    """How many steps a loop is compiled for: a round's, fine-tuning's, and at least `least`."""
    per_epoch = ceil(shard_capacity(most_rows) / batch_for(settings, needs, most_rows))
    usual = per_epoch if needs.full_batch else settings.local_steps or settings.epochs * per_epoch
    return capacity(max(usual, settings.finetune_epochs * per_epoch, least), 64)


def steps_at(effort: float, planned: int) -> int:
    """How many of the planned steps an edge takes with this effort, which is from 0 to 1."""
    return min(planned, max(1, ceil(round(planned * effort, 9))))
