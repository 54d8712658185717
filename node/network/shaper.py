"""Holding frames back as an emulated link would. Delays are timers, so they never block."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from fedrig.protocols.emulation.links import Interfaces, LinkProfile

_APART = 1e-6  # timers that are due together may fire in any order, and a link keeps its order


class Shaper:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._interfaces = Interfaces()
        self._due: dict[tuple[str, bool], float] = defaultdict(float)

    def send(
        self, peer: str, path: LinkProfile, size: int, delay: float, write: Callable[[], None]
    ) -> None:
        """Calls `write` when the frame's last bit would reach the peer."""
        start = self._interfaces.send(path, self._loop.time(), size)
        self._at(start + size / path.send_rate + delay, (peer, True), write)

    def receive(self, peer: str, path: LinkProfile, size: int, deliver: Callable[[], None]) -> None:
        """Calls `deliver` when this node's own interface would have taken the frame in."""
        now = self._loop.time()
        due = self._interfaces.receive(path, now - size / path.send_rate, now, size)
        self._at(due, (peer, False), deliver)

    def _at(self, when: float, link: tuple[str, bool], action: Callable[[], None]) -> None:
        self._due[link] = max(when, self._due[link] + _APART)
        self._loop.call_at(self._due[link], action)
