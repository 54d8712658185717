"""Finding a run, and finding out at once what would keep this node out of it.

It takes a moment, whereas loading TensorFlow takes many seconds. So it comes first, and whoever
has mistyped an address or a code hears of it while they are still looking at the screen.
"""

import asyncio
import errno
import socket
import ssl
from collections.abc import Callable, Sequence

from fedrig.errors import BadInput
from fedrig.node.runtime.dialing import Retries
from fedrig.protocols.events.owner import PortsBlocked
from fedrig.protocols.events.stream import EventSink
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import JoinCode, Refused, WrongCode, ask_about_run
from fedrig.protocols.wire.notice import RunNotice

CONNECT_SECONDS = 4.0  # a firewall drops a connection without a word, and a slow network is quicker
MOST_PROBED = 8  # ports

# Gives the join code as it was typed. It is told what was wrong with the last one, if anything.
type CodeSource = Callable[[str | None], str]


def read_code(source: CodeSource, fault: str | None = None) -> JoinCode:
    """Asks until what it gets has the form of a join code."""
    while True:
        text = source(fault)
        try:
            return JoinCode.read(text)
        except BadInput as error:
            fault = str(error)


def check_resolves(address: Address) -> None:
    """Raises `BadInput` if the address has a name that this machine cannot look up."""
    try:
        socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
    except socket.gaierror, UnicodeError:
        raise BadInput(
            f'This machine cannot find "{address.host}". Check the spelling, or join by the IP '
            f"address that the coordinator shows, such as 192.168.1.20:{address.port}."
        ) from None


async def find_run(
    address: Address, codes: Sequence[JoinCode], retries: Retries
) -> tuple[JoinCode, RunNotice]:
    """Waits until a run answers. Raises `WrongCode` if none of the codes is that run's."""
    while True:
        try:
            await _connect(address)
            return await ask_about_run(address, codes)
        except OSError as error:
            if isinstance(error, ssl.SSLError) and not retries.has_answered:
                raise BadInput(
                    f"Something answers at {address}, but it is no fedrig run. Check the port: it "
                    "is the one after --listen, and not that of the live page."
                ) from None
            await retries.after(error)
        except WrongCode:
            raise
        except Refused as error:
            raise BadInput(str(error)) from None


async def warn_of_blocked_ports(host: str, ports: Sequence[int], emit: EventSink) -> None:
    """Nothing listens on these yet. Without a firewall, that is said at once."""

    async def is_blocked(port: int) -> bool:
        try:
            await _connect(Address(host, port))
        except OSError as error:
            return isinstance(error, TimeoutError) or error.errno == errno.EHOSTUNREACH
        return False

    found = await asyncio.gather(*map(is_blocked, ports[:MOST_PROBED]))
    if blocked := [port for port, is_so in zip(ports, found, strict=False) if is_so]:
        emit(PortsBlocked(host, blocked))


async def _connect(address: Address) -> None:
    async with asyncio.timeout(CONNECT_SECONDS):
        _, writer = await asyncio.open_connection(*address)
    writer.transport.abort()
