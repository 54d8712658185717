"""`fedrig serve`: one node that keeps answering predictions, in fedrig's frames or mlsocket's."""

import asyncio
from collections.abc import Callable

from fedrig.node.serving import Answerer, Server
from fedrig.node.worker import WorkerThread
from fedrig.protocols.errors import PeerError
from fedrig.protocols.questions import Answer, Question, Welcome
from fedrig.protocols.wire import mlsocket
from fedrig.protocols.wire.connection import Address, Connection
from fedrig.protocols.wire.enrolment import Registrar
from fedrig.protocols.wire.message import DoubleRows, FloatRows, Message
from fedrig.protocols.wire.tls import TlsNetwork


class _Counter:
    def __init__(self, server: Server, welcome: Welcome) -> None:
        self._server, self._welcome = server, welcome

    def opened(self, connection: Connection) -> None:
        connection.send(self._welcome)

    def received(self, connection: Connection, message: Message, size: int) -> None:
        if not isinstance(message, Question) or connection.backlog > 4096:
            raise PeerError("it does not ask and then read the answer")
        self._server.ask(message, connection.send)

    def closed(self, connection: Connection, reason: str) -> None:
        pass


async def stand(
    answerer: Answerer,
    welcome: Welcome,
    address: Address,
    for_mlsocket: bool,
    announce: Callable[[Address, str | None], None],
) -> None:
    """Never returns. `announce` is given the address, and the join code if clients need one."""
    server = Server(answerer, WorkerThread())

    async def answer(rows: DoubleRows) -> FloatRows:
        reply: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        question = Question(id=0, tier="edge", rows=rows)
        server.ask(question, lambda found: None if reply.done() else reply.set_result(found))
        if (found := await reply).probabilities is None:
            raise mlsocket.Unanswerable(found.refusal)
        return found.probabilities

    if for_mlsocket:
        listening = await asyncio.start_server(mlsocket.Service(answer).talk, *address)
        announce(Address(address.host, listening.sockets[0].getsockname()[1]), None)
    else:
        registrar = Registrar()
        network = TlsNetwork(
            registrar.authority.credentials,
            lambda request: registrar.answer(request, lambda _: "client"),
        )
        listener = await network.listen(address, _Counter(server, welcome))
        announce(Address(address.host, listener.port), registrar.code.spelled())
    await asyncio.Event().wait()
