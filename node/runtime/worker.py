"""The one thread in which a process computes, so that its loop stays free for heartbeats."""

import asyncio
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Hashable
from contextvars import copy_context
from functools import partial
from typing import Any, Protocol

from fedrig.node.metering.cpu import CpuClock

_ALONE = CpuClock()
QUICK_SECONDS = 0.003  # of CPU. Handing over and back would add a third to that.
MOST_ON_LOOP = 30  # quick pieces in a row, since a program may ask for any number without waiting


class Worker(Protocol):
    """Runs work off the event loop, and gives its result."""

    def __call__[T](self, work: Callable[[], T], cost_key: Hashable = None, /) -> Awaitable[T]:
        """Give a `cost_key` only if all work with that key takes about as long."""


class WorkerThread:
    """A `Worker` on one daemon thread, which unlike an executor's holds up no exit.

    A small model's training step takes about a millisecond, and handing it to the thread and back
    adds a third to that. So work whose cost key was quick the last time is done on the loop, where
    it is too short to hold up a heartbeat.

    Attributes:
        busy: Held during each piece of work, so that those of several nodes never overlap.
    """

    def __init__(self) -> None:
        self._loop, self.busy = asyncio.get_running_loop(), asyncio.Lock()
        self._work: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]
        self._work = queue.SimpleQueue()
        self._quick: set[Hashable] = set()
        self._on_loop = 0
        threading.Thread(target=self._run, daemon=True).start()

    async def __call__[T](
        self, work: Callable[[], T], cost_key: Hashable = None, /, cpu: CpuClock = _ALONE
    ) -> T:
        async with self.busy:
            if self._on_loop == MOST_ON_LOOP:
                self._on_loop = 0
                await asyncio.sleep(0)
            cpu.claim()
            began = time.process_time()
            with cpu.computing():
                if cost_key in self._quick:
                    found, self._on_loop = work(), self._on_loop + 1
                else:
                    found = await self._in_thread(work)
            if cost_key is not None and time.process_time() - began < QUICK_SECONDS:
                self._quick.add(cost_key)
            else:
                self._quick.discard(cost_key)
            return found

    async def _in_thread[T](self, work: Callable[[], T]) -> T:
        outcome: asyncio.Future[T] = self._loop.create_future()
        self._work.put((partial(copy_context().run, work), outcome))
        try:
            return await asyncio.shield(outcome)
        except asyncio.CancelledError:  # its node is gone, but the thread is still busy for it
            await asyncio.wait([outcome])
            raise

    def close(self) -> None:
        """Lets the thread end after the work that it has."""
        self._work.put(None)

    def _run(self) -> None:
        while task := self._work.get():
            try:
                found, error = task[0](), None
            except Exception as raised:
                found, error = None, raised
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(_settle, task[1], found, error)
            del task, found  # or a model would be kept until the next piece of work


def _settle(outcome: asyncio.Future[Any], found: object, error: Exception | None) -> None:
    if error:
        outcome.set_exception(error)
    else:
        outcome.set_result(found)
