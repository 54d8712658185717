"""Event loops, and waiting with a deadline.

There are two loops: one spends less on each message, and the other's timers are finer.
"""

import asyncio
import select
import selectors
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

if sys.platform != "win32":
    import uvloop

    class _QuickLoop(uvloop.Loop):
        """uvloop, with a finer clock."""

        def time(self) -> float:  # uvloop's own counts milliseconds, and the meters read this
            return time.monotonic()


def quick_loop() -> asyncio.AbstractEventLoop:
    """uvloop, whose timers count whole milliseconds: too coarse to emulate a link."""
    return precise_loop() if sys.platform == "win32" else _QuickLoop()


def precise_loop() -> asyncio.AbstractEventLoop:
    """epoll rounds a wait up to whole milliseconds, which would add to every emulated delay."""

    class Selector(selectors.DefaultSelector):
        """Makes short waits with select, which counts microseconds."""

        def select(self, timeout: float | None = None) -> Any:
            if timeout and timeout < 0.1 and hasattr(self, "fileno"):
                select.select([self], [], [], timeout)
                timeout = 0
            return super().select(timeout)

    return asyncio.SelectorEventLoop(Selector())


class Waiters:
    """Wakes those who wait for a condition. Call `notify` whenever one may have come true."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[bool], Callable[[], object]] = {}

    def notify(self) -> None:
        """Looks at every waiter's condition again."""
        for waiter, condition in self._waiters.items():
            if not waiter.done() and condition():
                waiter.set_result(True)

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        """True once the condition holds, False when the time is up."""
        if condition():
            return True
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[bool] = loop.create_future()
        self._waiters[waiter] = condition
        timer = loop.call_later(
            seconds, lambda: None if waiter.done() else waiter.set_result(False)
        )
        try:
            return await waiter
        finally:
            timer.cancel()
            del self._waiters[waiter]


def in_own_loop[T](work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Runs in a thread, since a notebook has a loop already. Ctrl-C cancels it, and waits."""
    outcome: Future[T] = Future()
    cancel: Future[Callable[[], object]] = Future()

    async def main() -> T:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task
        cancel.set_result(partial(loop.call_soon_threadsafe, task.cancel))
        return await work()

    def run() -> None:
        try:
            with asyncio.Runner(loop_factory=quick_loop) as runner:
                found = runner.run(main())
            outcome.set_result(found)
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        outcome.exception()
    except KeyboardInterrupt:
        with suppress(RuntimeError):  # it has just ended
            cancel.result()()
        outcome.exception()
        raise
    finally:
        thread.join(5.0)
    return outcome.result()
