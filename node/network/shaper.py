"""Holding frames back as an emulated link would. Delays are timers, so they never block."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from fedrig.protocols.emulation.links import Interfaces, LinkProfile

_APART = 1e-6  # timers that are due together may fire in any order, and a link keeps its order


class Shaper:
    """Delays one node's sending and receiving. On a link that is not shaped, nothing is delayed."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._interfaces = Interfaces()
        self._due: dict[tuple[str, str], float] = defaultdict(float)  # by peer and direction

    def send(
        self, peer: str, link: LinkProfile, size: int, delay: float, write: Callable[[], None]
    ) -> None:
        """Calls `write` when the frame's last bit would reach the peer."""
        if link.is_shaped:
            start = self._interfaces.send(link, self._loop.time(), size)
            self._at(start + size / link.send_rate + delay, (peer, "out"), write)
        else:
            write()

    def receive(self, peer: str, link: LinkProfile, size: int, deliver: Callable[[], None]) -> None:
        """Calls `deliver` when this node's own interface would have taken the frame in."""
        if link.is_shaped:
            now = self._loop.time()
            due = self._interfaces.receive(link, now - size / link.send_rate, now, size)
            self._at(due, (peer, "in"), deliver)
        else:
            deliver()

    def _at(self, when: float, way: tuple[str, str], action: Callable[[], None]) -> None:
        self._due[way] = max(when, self._due[way] + _APART)
        self._loop.call_at(self._due[way], action)
