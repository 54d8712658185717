"""What the nodes in one process have in common.

Usually that is one node. Where a host has many edges, they are *packed*: several share a process,
and with it an event loop, a worker thread, the compiled programs, and whatever is worked out from
the settings or the roster alone. Nothing that is shared depends on an edge, so packing changes no
result. Each edge keeps its own name, certificate, sockets, link shaping, meters and state.
"""

import asyncio
import secrets
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import cached_property
from typing import Any, cast

from fedrig.node.metering.cpu import CpuClock, LoopTime, SharedCpuClock
from fedrig.node.metering.host import HostMonitor
from fedrig.node.runtime.worker import WorkerThread
from fedrig.protocols.wire.connection import Address, Connection
from fedrig.protocols.wire.enrolment import JOINING_AT_ONCE
from fedrig.protocols.wire.heartbeat import answer_heartbeats, exchange_heartbeats

# Long, because a launcher that was paused with Ctrl-Z may go on. A dead one closes the connection.
ORPHAN_BEATS = 900
SILENT_BEATS_BY_HAND = 30  # such a node may be behind a network that drops without a word


class NodeProcess:
    """A process that has one node.

    Attributes:
        id: By which the coordinator knows which nodes are together.
    """

    is_packed = False

    def __init__(self) -> None:
        self.id, self.host = secrets.token_hex(8), HostMonitor()
        self._shared: dict[str, tuple[Hashable, Any]] = {}

    @cached_property
    def worker(self) -> WorkerThread:
        """The one thread in which its nodes compute."""
        return WorkerThread()

    def shared[T](self, what: str, source: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives, which is only called if `source` differs from last time's."""
        if what not in self._shared or self._shared[what][0] != source:
            self._shared[what] = source, make()
        return cast(T, self._shared[what][1])

    def dialing(self, address: Address) -> AbstractAsyncContextManager[object]:
        """To be held while a node here opens a connection."""
        return nullcontext()

    def idle(self) -> AbstractAsyncContextManager[object]:
        """Inside, no other node's work is under way."""
        return nullcontext()

    def cpu_clock(self) -> CpuClock:
        """One for a new node."""
        return CpuClock()

    async def keep_in_touch(self, coordinator: Connection, by_hand: bool) -> None:
        """Sends a node's heartbeats, until it is cancelled."""
        most_missed = SILENT_BEATS_BY_HAND if by_hand else ORPHAN_BEATS
        await exchange_heartbeats(lambda: [coordinator], most_missed, ORPHAN_BEATS)


class PackedProcess(NodeProcess):
    """A process that several edges share."""

    is_packed = True

    def __init__(self) -> None:
        super().__init__()
        self._loop_time, self._to_coordinator = LoopTime(), set[Connection]()
        self._beating = asyncio.create_task(answer_heartbeats(self._to_coordinator))
        self._dials = asyncio.Semaphore(JOINING_AT_ONCE)
        self._dials_to = defaultdict[Address, asyncio.Semaphore](
            lambda: asyncio.Semaphore(JOINING_AT_ONCE // 2)
        )
        self._timeouts = Counter[Address]()

    @asynccontextmanager
    async def dialing(self, address: Address) -> AsyncIterator[None]:
        """Edges take turns.

        An address that does not answer can hold only half of the places. Once one dial to it has
        timed out, so do all that were queueing for it.
        """
        timeouts_before = self._timeouts[address]
        async with self._dials_to[address], self._dials:
            if self._timeouts[address] > timeouts_before:
                raise TimeoutError
            try:
                yield
            except TimeoutError:
                self._timeouts[address] += 1
                raise

    def idle(self) -> AbstractAsyncContextManager[object]:
        return self.worker.busy

    def cpu_clock(self) -> CpuClock:
        return SharedCpuClock(self._loop_time)

    async def keep_in_touch(self, coordinator: Connection, by_hand: bool) -> None:
        """Thousands of edges cannot each send a heartbeat every second, so these only answer."""
        self._to_coordinator.add(coordinator)
        try:
            await asyncio.Future()
        finally:
            self._to_coordinator.discard(coordinator)
