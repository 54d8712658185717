"""A node's life on the real network: enrol with a join code, serve the run, and come back."""

import asyncio
import socket
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from fedrig.errors import BadInput, RunFailed
from fedrig.node.runtime.context import NodeContext, NodeOptions
from fedrig.node.runtime.daemon import Daemon
from fedrig.node.runtime.dialing import Retries, Visit
from fedrig.node.runtime.process import NodeProcess, PackedProcess
from fedrig.node.training.faults import NodeKilled
from fedrig.protocols.events.owner import (
    CoordinatorLost,
    JoinedRun,
)
from fedrig.protocols.messages.control import Stop
from fedrig.protocols.wire.certificates import name_in
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import (
    TICKET_MARK,
    JoinCode,
    NoFreePlace,
    OtherRun,
    Refused,
    enrol,
)
from fedrig.protocols.wire.tls import TlsNetwork


async def run_node(
    coordinator: Address,
    code: JoinCode,
    name: str,
    options: NodeOptions,
    visit: Visit | None = None,
    retry_seconds: float = 60.0,
    packed: PackedProcess | None = None,
) -> Stop:
    """Serves one run. For `retry_seconds` seconds at a time, it tries to reach the coordinator.

    On a `visit`, it raises `OtherRun` if another run has taken this one's address.
    """
    has_joined, by_hand = False, visit is not None
    ticket = TICKET_MARK + visit.ticket if visit and visit.ticket else ""
    place_seconds = visit.place_seconds if visit else 0.0
    retries = Retries(coordinator, retry_seconds, options.emit, by_hand, place_seconds)
    while True:
        process = packed or NodeProcess()
        try:
            async with process.dialing(coordinator):
                credentials = await enrol(coordinator, code, name + ticket)
        except (OSError, NoFreePlace) as error:
            # Having been cut off, a node may be back before its place is known to be free.
            if isinstance(error, NoFreePlace) and not (has_joined or place_seconds):
                raise BadInput(str(error)) from None
            try:
                await retries.after(error)
            except RunFailed:
                if packed and has_joined:  # the others in its process may be well
                    return Stop()
                raise
            continue
        except Refused as error:
            if by_hand and isinstance(error, OtherRun):
                raise
            raise (RunFailed if has_joined else BadInput)(str(error)) from None
        name, has_joined, cpu = name_in(credentials.certificate), True, process.cpu_clock()
        options.emit(JoinedRun(name, options.label))
        placed = _facing(coordinator, options) if by_hand else options
        network = TlsNetwork(credentials, before_io=cpu.claim, dialing=process.dialing)
        worker = partial(process.worker, cpu=cpu)
        daemon = Daemon(
            NodeContext(name, network, placed, worker, coordinator, process, cpu), by_hand
        )
        try:
            stop = await daemon.run()
        except (RunFailed, OSError) as error:
            stop = None
            options.emit(CoordinatorLost(name, str(error)))
        except NodeKilled as killed:
            if killed.restart_seconds is None:
                return Stop()
            stop = None
            await asyncio.sleep(killed.restart_seconds)
        finally:
            if not packed:
                process.worker.close()
        if daemon.failure and packed:  # it has told the coordinator, and the others go on
            return Stop()
        if daemon.failure:
            raise daemon.failure
        if stop:
            return stop
        retries = Retries(coordinator, retry_seconds, options.emit, True, place_seconds)


async def run_packed(
    coordinator: Address, code: JoinCode, names: Sequence[str], options: NodeOptions
) -> None:
    """Serves one run with several nodes in this process."""
    process = PackedProcess()
    await asyncio.gather(
        *(run_node(coordinator, code, name, options, packed=process) for name in names)
    )


def _facing(coordinator: Address, options: NodeOptions) -> NodeOptions:
    """Unless told otherwise, a node listens on the interface that leads to the coordinator."""
    family, kind, _, _, address = socket.getaddrinfo(*coordinator, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)  # sends nothing
        own = probe.getsockname()[0]
    return replace(options, bind=options.bind or own, advertise=options.advertise or own)
