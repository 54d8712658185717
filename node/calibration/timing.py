"""Timing a short piece of work as a round would meet it.

Two things would make a plain timing loop too low or too uncertain. In a round, each call comes
after a wait and after other work, so its code is no longer in the CPU's caches: a call that takes
0.2 ms in a loop can take 0.6 ms there. And a virtual machine's core changes speed from one tenth
of a second to the next, with the load on its neighbours. So the caches are flushed before each
call, and the figures that matter most are means over a longer time.
"""

import time
from collections.abc import Awaitable, Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

BRIEFLY, AT_LENGTH = 0.03, 0.5  # seconds of CPU time, for one figure
FEWEST_TRIES, MOST_TRIES = 3, 25
_CALL_SECONDS = 0.05  # for a call on many items, beside which its own cost is small


@cache
def _ballast() -> NDArray[np.uint8]:
    return np.ones(8 * 1024**2, np.uint8)  # more than a core's own caches


def _cool_down() -> None:
    """Leaves the core as a wait and other work would."""
    time.sleep(0.001)
    _ballast()[::64] += 1


def cpu_seconds(work: Callable[[], object], enough: float = BRIEFLY) -> float:
    """The work's mean CPU time in all of the process's threads, after one call to warm up."""
    work()
    times: list[float] = []
    while len(times) < FEWEST_TRIES or (sum(times) < enough and len(times) < MOST_TRIES):
        _cool_down()
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return _without_outlier(times)


async def awaited_cpu_seconds(work: Callable[[], Awaitable[object]], tries: int) -> float:
    """The same for work that needs the event loop, over so many calls, with none to warm up."""
    times = []
    for _ in range(tries):
        _cool_down()
        began = time.process_time()
        await work()
        times.append(time.process_time() - began)
    return _without_outlier(times)


def _without_outlier(times: list[float]) -> float:
    """The mean of all but the longest, which may hold a garbage collection."""
    return (sum(times) - max(times)) / (len(times) - 1)


def call_and_item(work: Callable[[int], object], most: int) -> tuple[float, float]:
    """For work on so many items, such as steps: the cost of the call itself, and of each item."""
    one = cpu_seconds(lambda: work(1))
    if most < 2:
        return 0.0, one
    few = min(most, 5)
    roughly = max(cpu_seconds(lambda: work(few), 0) - one, 0) / (few - 1)
    many = min(most, max(few, round(_CALL_SECONDS / max(roughly, 1e-6))))
    all_of_them = cpu_seconds(lambda: work(many), AT_LENGTH)
    # If noise made the longer call look the quicker one, its whole time goes to its items.
    each = (all_of_them - one) / (many - 1) if all_of_them > one else all_of_them / many
    return max(0.0, one - each), each
