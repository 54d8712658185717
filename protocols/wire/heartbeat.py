"""Heartbeats, by which each end of a control connection notices that the other has frozen."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NoReturn

from fedrig.protocols.messages.control import Heartbeat
from fedrig.protocols.wire.connection import Connection
from fedrig.protocols.wire.frames import encode

BEAT_SECONDS = 1.0
SILENT_BEATS = 10  # missed in a row before the coordinator takes a node to be frozen


async def exchange_heartbeats(
    connections: Callable[[], Iterable[Connection]],
    most_missed: int,
    most_if_paused: int = 0,
    beats_to_skip: Callable[[Connection], int] = lambda connection: 0,
    beats_to_spare: Callable[[Connection], int] = lambda connection: 0,
) -> NoReturn:
    """Sends a heartbeat on every connection each second, and aborts those that stay silent.

    Any arriving byte counts as a sign of life, so a peer is not dropped while a large model holds
    up its heartbeats. Silence is counted in our own beats and not in seconds, so that a pause of
    this process does not make every peer look frozen.

    A peer whose machine still acknowledges our beats may miss `most_if_paused`, if that is more.
    After each sign of life, a peer is left alone for `beats_to_skip`, and those are not missed.
    One that may be long in answering can miss `beats_to_spare` more.
    """
    frame, silences = encode(Heartbeat()), dict[Connection, tuple[int, int]]()
    while True:
        await asyncio.sleep(BEAT_SECONDS)
        before, silences = silences, {}
        for connection in list(connections()):
            skipped, missed = (0, -1) if connection.heard else before.get(connection, (0, 0))
            connection.heard = False
            if missed <= 0 and skipped < beats_to_skip(connection):
                silences[connection] = skipped + 1, -1
                continue
            silences[connection] = skipped, (missed := missed + 1)
            if missed >= most_missed + beats_to_spare(connection) and not (
                missed < most_if_paused and connection.is_acknowledged
            ):
                connection.abort(f"it was silent for {(skipped + missed) * BEAT_SECONDS:g} s")
            else:
                connection.send(frame)


async def answer_heartbeats(connections: Iterable[Connection]) -> NoReturn:
    """Each second, sends a heartbeat on those connections on which anything has come meanwhile."""
    frame = encode(Heartbeat())
    while True:
        await asyncio.sleep(BEAT_SECONDS)
        for connection in [each for each in connections if each.heard]:
            connection.heard = False
            connection.send(frame)
