"""Waiting for a condition, always with a deadline."""

import asyncio
from collections.abc import Callable


class Watch:
    """Wakes those who wait for a condition. Call `changed` whenever one may have come true."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[bool], Callable[[], object]] = {}

    def changed(self) -> None:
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
