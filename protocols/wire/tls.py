"""The real network: TCP under TLS 1.3, with both ends certified by the run's authority."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack, nullcontext, suppress
from functools import cached_property

from fedrig.protocols.wire.certificates import COORDINATOR, Credentials, name_in
from fedrig.protocols.wire.connection import Address, Connection, Handler, Listener
from fedrig.protocols.wire.enrolment import HANDSHAKE_SECONDS, EnrolmentProtocol
from fedrig.protocols.wire.transport import TlsTransport, shake_hands

BACKLOG = 1024  # every node of a run may dial at once
DEAD_PATH_SECONDS = 30
DIAL_SECONDS = 20.0


def listening_socket(address: Address) -> socket.socket:
    """A TCP socket that listens on this address."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    return socket.create_server(address, family=family, backlog=BACKLOG)


def _notice_a_dead_path(raw: socket.socket, between_nodes: bool) -> None:
    """Two nodes may be cut off from each other while the coordinator still hears both.

    The kernel's limit on unacknowledged data also fires when the other end is only paused with a
    full buffer. So a connection to the launcher, which Ctrl-Z may pause, relies on heartbeats.
    """
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 5}
    if between_nodes:
        options["TCP_USER_TIMEOUT"] = 1000 * DEAD_PATH_SECONDS
    for name, value in options.items():
        if hasattr(socket, name):
            raw.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


async def _connect(address: Address) -> socket.socket:
    """A TCP connection to the first of a host's addresses that takes one."""
    loop, failure = asyncio.get_running_loop(), OSError(f"{address.host} has no address")
    for family, kind, _, _, resolved in await loop.getaddrinfo(*address, type=socket.SOCK_STREAM):
        try:
            with ExitStack() as closing:
                raw = closing.enter_context(socket.socket(family, kind))
                raw.setblocking(False)
                await loop.sock_connect(raw, resolved)
                closing.pop_all()
                return raw
        except OSError as error:
            failure = error
    raise failure


def _peer_of(secure: ssl.SSLSocket) -> str | None:
    certificate = secure.getpeercert(binary_form=True)
    return name_in(certificate) if certificate else None


class TlsNetwork:
    """The `Network` of real runs: one node's credentials, and all its connections.

    Only one that is given `answer_enrolment` lets in a client without a certificate. `before_io`
    is called whenever the loop turns to one of the connections. `dialing` is held during each
    dial, so that the nodes of one process can take turns.
    """

    def __init__(
        self,
        credentials: Credentials,
        answer_enrolment: Callable[[bytes], bytes] | None = None,
        before_io: Callable[[], None] = lambda: None,
        dialing: Callable[[Address], AbstractAsyncContextManager[object]] = nullcontext,
    ) -> None:
        self._credentials, self._answer_enrolment = credentials, answer_enrolment
        self._before_io, self._dialing = before_io, dialing
        self._transports: set[TlsTransport] = set()
        self._is_frozen = False

    @cached_property
    def _client_context(self) -> ssl.SSLContext:
        return self._credentials.context(server=False)

    async def listen(self, address: Address | socket.socket, handler: Handler) -> Listener:
        """See `Network.listen`. It also takes a socket that is listening already."""
        context, loop = self._credentials.context(server=True), asyncio.get_running_loop()
        if self._answer_enrolment:
            context.verify_mode = ssl.CERT_OPTIONAL
        listening = address if isinstance(address, socket.socket) else listening_socket(address)
        listening.setblocking(False)
        greeting: set[asyncio.Task[None]] = set()

        async def greet(raw: socket.socket) -> None:
            with suppress(OSError):  # a stranger, or a peer that has gone
                async with asyncio.timeout(HANDSHAKE_SECONDS):
                    secure = await shake_hands(raw, context, server=True)
                if (peer := _peer_of(secure)) is not None:
                    self._open(secure, Connection(peer, handler), not self._answer_enrolment)
                elif self._answer_enrolment:
                    self._open(secure, EnrolmentProtocol(self._answer_enrolment), False)

        def accept() -> None:
            try:
                for _ in range(BACKLOG):
                    greeting.add(task := loop.create_task(greet(listening.accept()[0])))
                    task.add_done_callback(greeting.discard)
            except BlockingIOError, ConnectionAbortedError:
                pass
            except OSError:  # out of files: trying again at once would spin
                loop.remove_reader(listening.fileno())
                loop.call_later(1, watch)

        def watch() -> None:
            if listening.fileno() >= 0:
                loop.add_reader(listening.fileno(), accept)

        def close() -> None:
            loop.remove_reader(listening.fileno())
            listening.close()
            for task in greeting:
                task.cancel()

        watch()
        return Listener(listening.getsockname()[1], close)

    async def dial(self, peer: str, address: Address, handler: Handler) -> Connection:
        """See `Network.dial`."""
        async with self._dialing(address), asyncio.timeout(DIAL_SECONDS):
            secure = await shake_hands(await _connect(address), self._client_context, server=False)
        if _peer_of(secure) != peer:
            secure.close()
            raise ConnectionError(f"the node at {address} is not {peer}")
        self._open(secure, connection := Connection(peer, handler), peer != COORDINATOR)
        return connection

    def freeze(self, is_frozen: bool) -> None:
        """See `Network.freeze`."""
        self._is_frozen = is_frozen
        for transport in self._transports:
            transport.freeze(is_frozen)

    def _open(
        self, secure: ssl.SSLSocket, protocol: asyncio.BufferedProtocol, between_nodes: bool
    ) -> None:
        with suppress(OSError):  # it has closed already
            _notice_a_dead_path(secure, between_nodes)
        transport = TlsTransport(secure, protocol, self._before_io, self._transports.discard)
        self._transports.add(transport)
        if self._is_frozen:
            transport.freeze(True)
        protocol.connection_made(transport)
