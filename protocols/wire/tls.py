"""The real network: TCP under TLS 1.3, with both ends certified by the run's authority."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import cast

from fedrig.protocols.wire.certificates import COORDINATOR, Credentials, name_in
from fedrig.protocols.wire.connection import Address, Connection, Handler, Listener
from fedrig.protocols.wire.enrolment import HANDSHAKE_SECONDS, EnrolmentProtocol

BACKLOG = 1024  # every node of a run may dial at once
DEAD_PATH_SECONDS = 30
DIAL_SECONDS = 20.0


def listening_socket(address: Address) -> socket.socket:
    """A TCP socket that listens on this address."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    bound = socket.create_server(address, family=family, backlog=BACKLOG)
    # asyncio turns Nagle's delay off only on sockets that say they are TCP.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, bound.detach())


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


class _HandshakeProtocol(asyncio.Protocol):
    """Hands a connection on once the handshake has shown who is at the other end."""

    def __init__(
        self, choose: Callable[[str | None], asyncio.BaseProtocol | None], between_nodes: bool
    ) -> None:
        self._choose, self._between_nodes = choose, between_nodes
        self.chosen: asyncio.BaseProtocol | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        certificate = transport.get_extra_info("ssl_object").getpeercert(binary_form=True)
        self.chosen = self._choose(name_in(certificate) if certificate else None)
        if self.chosen is None:
            cast(asyncio.Transport, transport).abort()
        else:
            with suppress(OSError):  # it has closed already
                _notice_a_dead_path(transport.get_extra_info("socket"), self._between_nodes)
            transport.set_protocol(self.chosen)
            self.chosen.connection_made(transport)


class TlsNetwork:
    """The `Network` of real runs.

    Only one that is given `answer_enrolment` lets in a client without a certificate.
    """

    def __init__(
        self, credentials: Credentials, answer_enrolment: Callable[[bytes], bytes] | None = None
    ) -> None:
        self._credentials = credentials
        self._answer_enrolment = answer_enrolment

    @cached_property
    def _client_context(self) -> ssl.SSLContext:
        return self._credentials.context(server=False)

    async def listen(self, address: Address | socket.socket, handler: Handler) -> Listener:
        """See `Network.listen`. It also takes a socket that is listening already."""
        context = self._credentials.context(server=True)
        if self._answer_enrolment:
            context.verify_mode = ssl.CERT_OPTIONAL

        def choose(peer: str | None) -> asyncio.BaseProtocol | None:
            if peer is not None:
                return Connection(peer, handler)
            return EnrolmentProtocol(self._answer_enrolment) if self._answer_enrolment else None

        listening = address if isinstance(address, socket.socket) else listening_socket(address)
        server = await asyncio.get_running_loop().create_server(
            lambda: _HandshakeProtocol(choose, not self._answer_enrolment),
            sock=listening,
            backlog=BACKLOG,
            ssl=context,
            ssl_handshake_timeout=HANDSHAKE_SECONDS,
        )
        return Listener(listening.getsockname()[1], server.close)

    async def dial(self, peer: str, address: Address, handler: Handler) -> Connection:
        """See `Network.dial`."""
        handshake = _HandshakeProtocol(
            lambda name: Connection(peer, handler) if name == peer else None, peer != COORDINATOR
        )
        async with asyncio.timeout(DIAL_SECONDS):
            await asyncio.get_running_loop().create_connection(
                lambda: handshake, *address, ssl=self._client_context
            )
        if not isinstance(handshake.chosen, Connection):
            raise ConnectionError(f"the node at {address} is not {peer}")
        return handshake.chosen
