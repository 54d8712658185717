"""A node's CPU time, whether it has a process to itself or shares one."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class CpuClock:
    """The CPU time of a node that is alone in its process: all that the process uses."""

    def nanoseconds(self) -> int:
        """The time so far. Only differences mean anything."""
        return time.process_time_ns()

    def claim(self) -> None:
        """Says that from now on the event loop is working for this node."""

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Inside, the process's other threads are working for this node."""
        yield


class LoopTime:
    """Divides the CPU time of an event loop's thread among the nodes that take turns on it."""

    def __init__(self) -> None:
        self._owner: SharedCpuClock | None = None
        self._since = time.thread_time_ns()

    def switch_to(self, owner: SharedCpuClock) -> None:
        """Charges the time since the last switch to the node that had the loop until now."""
        now = time.thread_time_ns()
        if self._owner:
            self._owner.used += now - self._since
        self._owner, self._since = owner, now


class SharedCpuClock(CpuClock):
    """The CPU time of one of several nodes in a process.

    The event loop's time goes to whichever node claimed it last. A node claims it whenever one of
    its sockets is served, and whenever its program goes on after a wait. The other threads, which
    are the worker and TensorFlow's own, work for one node at a time.
    """

    def __init__(self, loop_time: LoopTime) -> None:
        self._loop_time, self.used = loop_time, 0

    def nanoseconds(self) -> int:
        self.claim()
        return self.used

    def claim(self) -> None:
        self._loop_time.switch_to(self)

    @contextmanager
    def computing(self) -> Iterator[None]:
        before = time.process_time_ns() - time.thread_time_ns()
        try:
            yield
        finally:
            self.used += max(0, time.process_time_ns() - time.thread_time_ns() - before)
            self.claim()
