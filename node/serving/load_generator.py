"""The sensor: sends real rows on a seeded schedule, and times each from when it was due.

It never waits for an answer before the next request, so a slow server cannot slow the test down
and thereby hide its own queue.
"""

import asyncio

import numpy as np

from fedrig.errors import PeerError
from fedrig.node.runtime.context import NodeContext
from fedrig.protocols.aio import Waiters
from fedrig.protocols.arrays import DoubleRows
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.inference import (
    TIMES,
    LoadTest,
    LoadTestResult,
    PredictRequest,
    PredictResponse,
)
from fedrig.protocols.rng import keyed
from fedrig.protocols.wire.connection import Connection
from fedrig.protocols.wire.frames import encode

WARM_UP = 50  # requests that go first, and are reported apart
WARM_UP_RATE = 200.0
LAST_ANSWER_SECONDS = 150.0  # above the longest emulated round trip


class LoadGenerator:
    """The sensor's part in a response-time measurement."""

    def __init__(self, context: NodeContext) -> None:
        self._context, self._watch = context, Waiters()
        self._connections: list[Connection] = []
        self._now = asyncio.get_running_loop().time
        self._first_id = self._request_bytes = self._response_bytes = 0

    async def run(self, order: LoadTest) -> LoadTestResult:
        """Sends the warm-up requests and then the measured ones, and returns their times."""
        address = self._context.address(order.edge.host, order.edge.port)
        while len(self._connections) < order.clients:
            self._connections.append(
                await self._context.network.dial(order.edge.name, address, self)
            )
        warm_up = await self._ask(order, max(WARM_UP, order.clients), min(order.rate, WARM_UP_RATE))
        times = await self._ask(order, order.requests, order.rate)
        answered = int(np.isfinite(times[:, 0]).sum())
        return LoadTestResult(
            times=times,
            warm_up=warm_up,
            compute_share_seconds=self._compute_seconds / max(1, answered),
            request_bytes=self._request_bytes,
            response_bytes=self._response_bytes,
            refused=order.requests - answered,
            seconds=self._now() - self._due[0],
        )

    async def _ask(self, order: LoadTest, count: int, rate: float) -> DoubleRows:
        self._times = np.full((count, len(TIMES)), np.nan)
        self._open, self._compute_seconds = count, 0.0
        gaps = keyed(order.seed, "arrivals").exponential(1 / rate, count)
        self._due = self._now() + 0.01 + gaps.cumsum()
        for index in range(count):
            await asyncio.sleep(max(0.0, self._due[index] - self._now()))
            row = order.rows[index % len(order.rows)][None]
            frame = encode(PredictRequest(id=self._first_id + index, tier=order.tier, rows=row))
            self._connections[index % order.clients].send(frame)
            self._request_bytes = frame.size
        await self._watch.until(
            lambda: not self._open or not all(c.is_open for c in self._connections),
            LAST_ANSWER_SECONDS,
        )
        self._first_id += count
        return self._times

    def received(self, connection: Connection, message: Message, size: int) -> None:
        """Times a response."""
        if not isinstance(message, PredictResponse):
            raise PeerError(f"it sent a {type(message).__name__}")
        if 0 <= (index := message.id - self._first_id) < len(self._times):
            if not message.refusal:
                response = self._now() - self._due[index]
                self._times[index] = response, message.queue_seconds, message.compute_seconds
                self._compute_seconds += message.compute_seconds / message.batch
                self._response_bytes = size
            self._open -= 1
            self._watch.notify()

    def opened(self, connection: Connection) -> None:
        """Part of `Handler`."""

    def closed(self, connection: Connection, reason: str) -> None:
        """Ends the wait for responses that cannot come now."""
        self._watch.notify()
