"""One open connection to a known peer, and the network that makes such connections."""

import asyncio
import logging
import socket
import sys
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol, cast

from fedrig.errors import BadInput, PeerError
from fedrig.protocols.messages.base import Message
from fedrig.protocols.wire.frames import Decoder, Frame, encode

log = logging.getLogger(__name__)
SPARE_FILES = 64  # that a process needs beside its connections, for its own files and pipes


class Address(NamedTuple):
    """A host and a port."""

    host: str
    port: int

    @classmethod
    def read(cls, text: str) -> Address:
        """From HOST:PORT as a user typed it."""
        host, _, port = text.strip().rpartition(":")
        if not port.isdecimal() or int(port) > 65535:
            raise BadInput(f'"{text}" is not an address. Write HOST:PORT, such as 127.0.0.1:7400.')
        return cls(host.strip("[]") or "127.0.0.1", int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Handler(Protocol):
    """The owner of connections. Raising `PeerError` from `received` drops that peer."""

    def opened(self, connection: Connection) -> None:
        """The connection is ready to send on."""

    def received(self, connection: Connection, message: Message, size: int) -> None:
        """A whole message has come, in a frame of so many bytes."""

    def closed(self, connection: Connection, reason: str) -> None:
        """The connection has ended. This is called once."""


class Listener(NamedTuple):
    """An open port, and the way to close it."""

    port: int
    close: Callable[[], None]


class Network(Protocol):
    """Mutual TLS in a run, and memory in tests."""

    async def listen(self, address: Address, handler: Handler) -> Listener:
        """Gives the handler every connection that a certified peer opens to this address."""

    async def dial(self, peer: str, address: Address, handler: Handler) -> Connection:
        """Connects to the peer of this name. Raises `OSError` if it is not there."""

    def freeze(self, is_frozen: bool) -> None:
        """A staged fault: stops all reading and writing on its connections, or resumes it."""


class Connection(asyncio.BufferedProtocol):
    """An open connection to a known peer, which carries whole messages.

    The methods after `abort` are those that asyncio calls on a protocol.
    """

    def __init__(self, peer: str, handler: Handler) -> None:
        self.peer = peer
        self.is_open = False
        self.heard = False  # set by any arriving byte, and cleared by whoever watches for silence
        self.drained: Callable[[], None] | None = None
        self._handler = handler
        self._decoder = Decoder()
        self._queue: deque[memoryview] = deque()
        self._paused = False
        self._closing = False

    def send(self, message: Message | Frame) -> None:
        """Queues a message, and returns at once."""
        if self.is_open:
            self._queue += (message if isinstance(message, Frame) else encode(message)).pieces
            self._pump()

    @property
    def backlog(self) -> int:
        """Pieces that wait because the peer does not read."""
        return len(self._queue) + self._paused

    @property
    def is_acknowledged(self) -> bool:
        """Whether the other machine is known to acknowledge what is sent, as it does while the
        process there is only paused. Linux tells: `tcp_info` counts unanswered resends and probes.
        """
        raw = self._transport.get_extra_info("socket") if self.is_open else None
        if raw is None or sys.platform != "linux":
            return False
        _, _, resends, probes = raw.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 4)
        return bool(max(resends, probes) <= 1)

    def close(self) -> None:
        """Ends the connection once all that is queued has been sent."""
        self._closing = True
        self._pump()

    def abort(self, reason: str) -> None:
        """Ends the connection now."""
        if self.is_open:
            self._transport.abort()
            self._ended(reason)

    def _pump(self) -> None:
        while self._queue and not self._paused and not self._transport.is_closing():
            self._transport.write(self._queue.popleft())
        if not self.backlog:
            if self.drained:
                self.drained()
            if self._closing and self.is_open:
                self._transport.close()

    def _ended(self, reason: str) -> None:
        if self.is_open:
            log.debug("The connection to %s ended: %s", self.peer, reason)
            self.is_open = False
            self._queue.clear()
            self._paused = False
            self._handler.closed(self, reason)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.is_open = True
        self._handler.opened(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._ended("its connection closed")

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._decoder.buffer()

    def buffer_updated(self, nbytes: int) -> None:
        self.heard = True
        try:
            for message, size in self._decoder.advance(nbytes) if self.is_open else ():
                if self.is_open:
                    self._handler.received(self, message, size)
        except PeerError as error:
            self.abort(str(error))

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self._pump()
