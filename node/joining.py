"""A node's life on the real network: enrol with a join code, then serve the run."""

from fedrig.node.daemon import Daemon, Options, in_a_thread
from fedrig.protocols.wire.certificates import name_in
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import JoinCode, enrol
from fedrig.protocols.wire.tls import TlsNetwork


async def serve(coordinator: Address, code: JoinCode, name: str, options: Options) -> None:
    credentials = await enrol(coordinator, code, name)
    daemon = Daemon(
        name_in(credentials.certificate), TlsNetwork(credentials), options, in_a_thread()
    )
    await daemon.run(coordinator)
