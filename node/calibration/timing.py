"""Timing a short piece of work, so that a busy machine disturbs the result little."""

import time
from collections.abc import Callable
from statistics import median

ENOUGH_SECONDS = 0.03  # of CPU time, for one figure
FEWEST_TRIES, MOST_TRIES = 3, 200


def cpu_seconds(work: Callable[[], object]) -> float:
    """The median CPU time of the work, in all of the process's threads, after one call to warm
    up."""
    work()
    times: list[float] = []
    while len(times) < FEWEST_TRIES or (sum(times) < ENOUGH_SECONDS and len(times) < MOST_TRIES):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return median(times)


def call_and_item(work: Callable[[int], object], most: int) -> tuple[float, float]:
    """For work on so many items, such as steps: the cost of the call itself, and of each item."""
    one = cpu_seconds(lambda: work(1))
    if most < 2:
        return 0.0, one
    many = min(most, max(5, round(ENOUGH_SECONDS / max(one, 1e-6))))
    all_of_them = cpu_seconds(lambda: work(many))
    # If noise made the longer call look the quicker one, its whole time goes to its items.
    each = (all_of_them - one) / (many - 1) if all_of_them > one else all_of_them / many
    return max(0.0, one - each), each
