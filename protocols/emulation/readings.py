"""A node's meter readings: a table with a row for each phase and a column for each quantity."""

from typing import NamedTuple

import numpy as np

from fedrig.protocols.arrays import DoubleRows

PHASES = ("initialisation", "augmentation", "training", "exchange", "waiting", "aggregation")
INITIALISATION, AUGMENTATION, TRAINING, EXCHANGE, WAITING, AGGREGATION = range(len(PHASES))


class Reading(NamedTuple):
    """One row of the table, or the sum of its rows, with the quantities by name."""

    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    modelled_seconds: float = 0.0
    bytes_sent: float = 0.0
    bytes_received: float = 0.0
    compute_joules: float = 0.0
    radio_joules: float = 0.0
    idle_joules: float = 0.0

    @property
    def joules(self) -> float:
        """All modelled energy."""
        return self.compute_joules + self.radio_joules + self.idle_joules

    @property
    def bytes_both_ways(self) -> int:
        """Bytes sent and received."""
        return int(self.bytes_sent + self.bytes_received)


READINGS = Reading._fields
WALL, CPU, MODELLED, SENT, RECEIVED, COMPUTE, RADIO, IDLE = range(len(READINGS))
SHAPE = len(PHASES), len(READINGS)


def total(*tables: DoubleRows) -> Reading:
    """The sum over all phases of all these tables."""
    return Reading(*sum(tables, np.zeros(SHAPE)).sum(axis=0).tolist())
