"""The patients' sensors: they send real rows on a seeded schedule, timed from when each was due.

No request waits for the answer to the one before, so a slow server cannot slow the test down and
thereby hide its own queue. While no request is under way, every queue and link is empty and nothing
can happen. That time is skipped, so that a window a minute from each patient is measured in
seconds.
"""

import asyncio
from collections import defaultdict
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedrig.errors import PeerError
from fedrig.node.network.shaper import Shaper
from fedrig.node.runtime.context import NodeContext
from fedrig.node.serving.tier import dial_upstream
from fedrig.protocols.aio import Waiters
from fedrig.protocols.arrays import DoubleRows, Doubles
from fedrig.protocols.emulation.links import sensor_link
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.inference import (
    SENT_LATE,
    TIMES,
    LoadTest,
    LoadTestResult,
    PredictRequest,
    PredictResponse,
)
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.names import role_of
from fedrig.protocols.wire.connection import Connection
from fedrig.protocols.wire.frames import encode

WARM_UP = 50  # requests that go first, and are reported apart
WARM_UP_RATES = 50.0, 200.0  # the least and the most, in requests a second
LONGEST_PAUSE = 0.005  # seconds, of those that are skipped
MOST_CONNECTIONS = 256  # beyond it, patients of one edge share a socket, but not its shaping
SILENT_SECONDS = 150.0  # above the longest emulated round trip


def schedule(
    count: int, rate: float, patients: int, is_periodic: bool, random: np.random.Generator
) -> tuple[Doubles, NDArray[np.int64]]:
    """When each request is due, in seconds, and whose it is.

    Periodic patients each start at a random point in their period.
    """
    if not is_periodic:
        return random.exponential(1 / rate, count).cumsum(), random.integers(patients, size=count)
    phases, (cycles, places) = random.random(patients), np.divmod(np.arange(count), patients)
    whose = phases.argsort()[places]
    return (cycles + phases[whose]) * patients / rate, whose


class LoadGenerator:
    """The sensor node's part in a response-time measurement."""

    def __init__(self, context: NodeContext) -> None:
        self._context, self._watch = context, Waiters()
        self._connections: dict[str, list[Connection]] = defaultdict(list)  # by peer
        self._now = asyncio.get_running_loop().time
        self._first_id = self._request_bytes = self._response_bytes = self._open = 0
        self._is_cut_off = False

    async def run(self, order: LoadTest) -> LoadTestResult:
        """Sends the warm-up requests and then the measured ones, and returns their times."""
        settings, entries = self._context.settings_from(order.settings), order.entries
        each = max(1, min(order.patients, MOST_CONNECTIONS) // len(entries))
        for entry in entries:
            while len(own := self._connections[entry.name]) < each:
                own.append(await dial_upstream(self._context, entry, self))
        self._ways = [self._connections[e.name][at] for at in range(each) for e in entries]
        role = role_of(entries[0].name)
        self._up, self._down = (sensor_link(settings.links, role, up) for up in (True, False))
        self._shapers: dict[int, Shaper] = defaultdict(Shaper)  # by patient
        self._jitter = keyed(settings.seed, "jitter", self._context.name)

        in_turn = np.arange(max(WARM_UP, len(self._ways)))
        rate = min(max(order.rate, WARM_UP_RATES[0]), WARM_UP_RATES[1])
        warm_up = await self._ask(order, in_turn / rate, in_turn % order.patients)
        random = keyed(settings.seed, "arrivals")
        dues, whose = schedule(
            order.requests, order.rate, order.patients, order.is_periodic, random
        )
        times = await self._ask(order, dues, whose)
        return LoadTestResult(
            times=times,
            warm_up=warm_up,
            request_bytes=self._request_bytes,
            response_bytes=self._response_bytes,
            seconds=self._now() - self._start - dues[0],
        )

    async def _ask(self, order: LoadTest, dues: Doubles, whose: NDArray[np.int64]) -> DoubleRows:
        rows = len(order.rows)
        self._first_id = -(-self._first_id // rows) * rows  # so that every test sends the same rows
        self._times, self._due = np.full((len(dues), len(TIMES)), np.nan), np.zeros(len(dues))
        self._whose, self._open, self._start = whose.tolist(), 0, self._now() + 0.01
        for index, (due, patient) in enumerate(zip(dues.tolist(), self._whose, strict=True)):
            if (
                pause := self._start + due - self._now()
            ) > LONGEST_PAUSE and await self._watch.until(
                lambda: not self._open, pause - LONGEST_PAUSE
            ):
                self._start = min(self._start, self._now() + LONGEST_PAUSE - due)
            self._due[index] = self._start + due
            await asyncio.sleep(max(0.0, self._due[index] - self._now()))
            self._times[index, SENT_LATE] = max(0.0, self._now() - self._due[index])
            request = PredictRequest(
                id=self._first_id + index,
                tier=order.tier,
                rows=order.rows[index % rows][None],
                patient=patient,
            )
            self._send(request)
        while self._open and not self._is_cut_off and await self._next_answer():
            pass
        self._first_id += len(dues)
        return self._times

    async def _next_answer(self) -> bool:
        left = self._open
        return await self._watch.until(
            lambda: self._open < left or self._is_cut_off, SILENT_SECONDS
        )

    def _send(self, request: PredictRequest) -> None:
        frame, delay = encode(request), self._up.drawn_delay(self._jitter)
        write = partial(self._ways[request.patient % len(self._ways)].send, frame)
        self._request_bytes, self._open = frame.size, self._open + 1
        self._shapers[request.patient].send("", self._up, frame.size, delay, write)

    def received(self, connection: Connection, message: Message, size: int) -> None:
        """Passes a response through its patient's link."""
        if not isinstance(message, PredictResponse):
            raise PeerError(f"it sent a {type(message).__name__}")
        if 0 <= (index := message.id - self._first_id) < len(self._times):
            take = partial(self._take, index, message, size)
            self._shapers[self._whose[index]].receive("", self._down, size, take)

    def _take(self, index: int, answer: PredictResponse, size: int) -> None:
        if not answer.refusal:
            spent = answer.queue_seconds, answer.compute_seconds, answer.hops, answer.joules
            self._times[index, :SENT_LATE] = self._now() - self._due[index], *spent
            self._response_bytes = size
        self._open -= 1
        self._watch.notify()

    def opened(self, connection: Connection) -> None:
        """Part of `Handler`."""

    def closed(self, connection: Connection, reason: str) -> None:
        """Ends the wait for responses that cannot come now."""
        self._is_cut_off = True
        self._watch.notify()
