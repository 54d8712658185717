"""A node's two clocks, and its seconds, bytes and joules in each phase of a round.

The modelled clock is that of one device per node. It advances by the node's busy time times the
device's slow-down, and jumps to the modelled arrival of a message that it waited for. Busy time is
the cost of the work that was counted, or with `clock = "measured"` the CPU time.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from fedrig.node.metering.cpu import CpuClock
from fedrig.node.metering.work import WorkCounter
from fedrig.protocols.arrays import DoubleRows
from fedrig.protocols.emulation.profiles import Device
from fedrig.protocols.emulation.readings import (
    COMPUTE,
    CPU,
    EXCHANGE,
    IDLE,
    MODELLED,
    PHASES,
    RADIO,
    READINGS,
    RECEIVED,
    SENT,
    WAITING,
    WALL,
)


class Meter:
    """One node's meter for one round. It runs from its making until `readings`.

    The node is always in one phase, and time outside any other is exchange. Without `work`, the
    modelled clock goes by CPU time.
    """

    def __init__(self, device: Device, cpu: CpuClock, work: WorkCounter | None = None) -> None:
        self._device, self._cpu_time, self._work = device, cpu.nanoseconds, work
        if work:
            work.take_seconds()  # of anything that was done between rounds
        self._busy = [0.0] * len(PHASES)  # the device's seconds
        self._table = [[0.0] * len(READINGS) for _ in PHASES]
        self._phase = EXCHANGE
        self._wall_time = asyncio.get_running_loop().time
        self._wall, self._cpu = self._wall_time(), self._cpu_time()
        self.clock = self._postponed = 0.0

    def enter(self, phase: int) -> None:
        """Books what has passed to the phase that now ends."""
        wall, cpu = self._wall_time(), self._cpu_time()
        passed, busy = wall - self._wall, max(0, cpu - self._cpu) / 1e9
        self._wall, self._cpu = wall, cpu
        if self._phase == WAITING:  # the CPU time of a waiting node goes into its sockets
            self._table[WAITING][WALL] += max(0.0, passed - busy)
            self._phase, passed = EXCHANGE, min(passed, busy)
        self._table[self._phase][WALL] += passed
        self._table[self._phase][CPU] += busy
        busy = (self._work.take_seconds() if self._work else busy) * self._device.slowdown
        self._busy[self._phase] += busy
        self.advance(self.clock + busy, self._phase)
        self._phase = phase

    @property
    def busy_seconds(self) -> float:
        """So far, in the host's seconds."""
        return sum(self._busy) / self._device.slowdown

    def leave_out(self, nanoseconds: int) -> None:
        """For CPU time in this phase that went into compiling, which is on no round's meter."""
        self._cpu += nanoseconds

    def advance(self, until: float, phase: int) -> None:
        """Moves the modelled clock on, never back, and charges the time to a phase."""
        if until > self.clock:
            self._table[phase][MODELLED] += until - self.clock
            self.clock = until

    @contextmanager
    def ahead_of_time(self, phase: int) -> Iterator[None]:
        """For work that is done during a wait, but that the modelled clock has after the wait.

        It is booked now, and the clock moves on by it at the next `catch_up`. So the modelled time
        does not depend on the order in which messages really came.
        """
        waiting = self._phase
        self.enter(phase)
        before = self.clock
        try:
            yield
        finally:
            self.enter(waiting)
            self._postponed, self.clock = self._postponed + self.clock - before, before

    def catch_up(self) -> None:
        """Moves the modelled clock on by the work that was done ahead of time."""
        self.clock, self._postponed = self.clock + self._postponed, 0.0

    def count(self, sent: int = 0, received: int = 0) -> None:
        """Adds bytes."""
        self._table[EXCHANGE][SENT] += sent
        self._table[EXCHANGE][RECEIVED] += received

    def readings(self) -> DoubleRows:
        """Phases × readings."""
        self.enter(EXCHANGE)
        table, device = np.array(self._table), self._device
        busy = np.array(self._busy)
        table[:, COMPUTE] = busy * device.busy_watts
        table[:, IDLE] = (table[:, MODELLED] - busy).clip(0) * device.idle_watts
        table[:, RADIO] = 8e-9 * (
            table[:, SENT] * device.send_nj_per_bit + table[:, RECEIVED] * device.receive_nj_per_bit
        )
        return table
