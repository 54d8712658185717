"""The cost of passing a message, timed over a TLS connection from a node to itself on loopback."""

import asyncio

import numpy as np

from fedrig.node.calibration.timing import awaited_cpu_seconds
from fedrig.node.runtime.context import NodeContext
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.training import Model, Packet
from fedrig.protocols.wire.connection import Address, Connection

LOOPBACK = "127.0.0.1"
LARGE_WEIGHTS = 2**18  # a megabyte
LONGEST_SECONDS = 60.0


class _Inbox:
    """Takes whatever arrives at either end."""

    def __init__(self) -> None:
        self.messages: asyncio.Queue[Message] = asyncio.Queue()

    def opened(self, connection: Connection) -> None:
        """Part of `Handler`."""

    def closed(self, connection: Connection, reason: str) -> None:
        """Likewise."""

    def received(self, connection: Connection, message: Message, size: int) -> None:
        """Likewise."""
        self.messages.put_nowait(message)


async def message_costs(context: NodeContext) -> tuple[float, float]:
    """Of a message and of each byte in it, for one end: the mean of sending and receiving."""
    inbox = _Inbox()
    listener = await context.network.listen(Address(LOOPBACK, 0), inbox)

    async def seconds_for(size: int, tries: int) -> float:
        weights = np.ones(size, np.float32)

        async def pass_one() -> None:
            connection.send(Packet(round=0, topic="trial", body=Model(weights=weights), sent=0.0))
            await inbox.messages.get()
            np.isfinite(weights).all()  # as every receiver checks

        return await awaited_cpu_seconds(pass_one, tries) / 2

    try:
        async with asyncio.timeout(LONGEST_SECONDS):
            connection = await context.network.dial(
                context.name, Address(LOOPBACK, listener.port), inbox
            )
            try:
                small, large = await seconds_for(1, 21), await seconds_for(LARGE_WEIGHTS, 9)
            finally:
                connection.abort("measured")
    finally:
        listener.close()
    return small, max(0.0, large - small) / (4 * LARGE_WEIGHTS)
