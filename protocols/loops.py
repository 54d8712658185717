"""Two event loops: one spends less on each message, and the other's timers are finer."""

import asyncio
import select
import selectors
import sys
import time
from typing import Any

if sys.platform != "win32":
    import uvloop

    class _QuickLoop(uvloop.Loop):
        def time(self) -> float:  # uvloop's own counts milliseconds, and the meters read this
            return time.monotonic()


def quick_loop() -> asyncio.AbstractEventLoop:
    """uvloop, which can neither emulate a link nor stage a fault.

    Its timers count whole milliseconds, and it holds small writes until its next turn.
    """
    return precise_loop() if sys.platform == "win32" else _QuickLoop()


def precise_loop() -> asyncio.AbstractEventLoop:
    """epoll rounds a wait up to whole milliseconds, which would add to every emulated delay."""

    class Selector(selectors.DefaultSelector):
        def select(self, timeout: float | None = None) -> Any:
            if timeout and timeout < 0.1 and hasattr(self, "fileno"):
                select.select([self], [], [], timeout)
                timeout = 0
            return super().select(timeout)

    return asyncio.SelectorEventLoop(Selector())
