"""Counting a node's work, and pricing it by unit costs: the time of the modelled clock."""

from collections.abc import Mapping
from math import isfinite, log

from fedrig.protocols.emulation.units import unit


class WorkCounter:
    """Adds up what one node's work costs, in whole nanoseconds, so that order changes no sum.

    Attributes:
        costs: Seconds by unit. It is empty where the clock is measured, and nothing is counted.
    """

    def __init__(self) -> None:
        self.costs: Mapping[str, float] = {}
        self._nanoseconds = 0

    def count(self, name: str, times: float = 1) -> None:
        """So many units of work have been done."""
        self._nanoseconds += round(1e9 * times * self.costs.get(name, 0.0))

    def count_sized(self, kind: str, size: int, times: float = 1) -> None:
        """The same for a unit with a size. One that nobody foresaw goes by the nearest size."""
        if unit(kind, size) in self.costs:
            self.count(unit(kind, size), times)
            return
        parts = (name.rpartition("_") for name in self.costs)
        known = [int(end) for start, _, end in parts if start == kind and end.isdecimal()]
        if known := [each for each in known if each]:
            nearest = min(known, key=lambda each: (abs(log(each / size)), each))
            self.count(unit(kind, nearest), times * size / nearest)

    def charge(self, seconds: float) -> None:
        """For the user's own code: it has worked for so many CPU seconds of the host."""
        if not (isfinite(seconds) and 0 <= seconds <= 1e9):
            raise ValueError(f"charge takes seconds from 0 up, and not {seconds}")
        self._nanoseconds += round(1e9 * seconds)

    def take_seconds(self) -> float:
        """The cost of all that was counted since the last call."""
        taken, self._nanoseconds = self._nanoseconds, 0
        return taken / 1e9
