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
    connections: Callable[[], Iterable[Connection]], most_missed: int, most_if_paused: int = 0
) -> NoReturn:
    """Sends a heartbeat on every connection each second, and aborts those that stay silent.

    Any arriving byte counts as a sign of life, so a peer is not dropped while a large model holds
    up its heartbeats. Silence is counted in our own beats and not in seconds, so that a pause of
    this process does not make every peer look frozen.

    A peer whose machine still acknowledges our beats may miss `most_if_paused`, if that is more.
    """
    frame, missed = encode(Heartbeat()), dict[Connection, int]()
    while True:
        await asyncio.sleep(BEAT_SECONDS)
        missed = {each: 0 if each.heard else missed.get(each, 0) + 1 for each in connections()}
        for connection, beats in missed.items():
            connection.heard = False
            if beats >= most_missed and not (beats < most_if_paused and connection.is_acknowledged):
                connection.abort(f"it was silent for {beats * BEAT_SECONDS:g} s")
            else:
                connection.send(frame)
