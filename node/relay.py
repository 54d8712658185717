"""A node among the tiers: answers the questions that are for its own, and passes the rest on."""

from functools import partial

from fedrig.datasets.encoding import Encoding
from fedrig.node.meters import Machine
from fedrig.node.post import Post
from fedrig.node.serving import Answerer, Server, net_with
from fedrig.node.shaping import Shaper
from fedrig.protocols import links
from fedrig.protocols.devices import device_of
from fedrig.protocols.errors import BadInput, PeerError
from fedrig.protocols.questions import SENSOR, Answer, Question, Serve, Serving
from fedrig.protocols.randomness import keyed
from fedrig.protocols.rounds import role_of
from fedrig.protocols.wire.connection import Connection
from fedrig.protocols.wire.frames import encode
from fedrig.protocols.wire.message import Message

MOST_PASSED_ON = 4096  # questions that await an answer from above; more are refused


class Relay:
    def __init__(self, post: Post) -> None:
        self._post, self._role = post, role_of(post.name)
        self._answerer: Answerer | None = None
        self._upstream: Connection | None = None
        self._askers: dict[int, Connection] = {}

    async def serve(self, order: Serve) -> Serving:
        post, settings = self._post, self._post.settings_from(order.settings)
        if self._answerer is None:
            encoding = Encoding.model_validate_json(order.encoding)
            net = await post.worker(partial(net_with, settings, encoding))
            self._answerer = await post.worker(partial(Answerer, net, encoding, order.weights))
            self._port = await post.listen(self)
            if above := order.upstream:
                address = post.address(above.host, above.port)
                try:
                    self._upstream = await post.network.dial(above.name, address, self)
                except OSError as error:
                    raise BadInput(
                        f"{post.name} cannot reach {above.name} at {address}: {error}. Check that "
                        "address, and that no firewall closes the port."
                    ) from None
        slowdown = device_of(settings, post.name).slowdown
        self._server = Server(self._answerer, post.worker, slowdown, order.queue_rows)
        self._shaper, self._jitter = Shaper(), keyed(settings.seed, "jitter", post.name)
        self._paths = {
            role: (
                links.path(settings.links, self._role, role),
                links.path(settings.links, role, self._role),
            )
            for role in ("edge", "fog", "cloud")
            if role != self._role
        }
        return Serving(
            host=post.options.advertise, port=self._port, memory_bytes=Machine().memory_bytes()
        )

    def _send(self, connection: Connection, message: Message) -> None:
        frame = encode(message)
        if (
            connection.peer != SENSOR
            and (path := self._paths[role_of(connection.peer)][0]).is_shaped
        ):
            write = partial(connection.send, frame)
            self._shaper.send(
                connection.peer, path, frame.size, path.drawn_delay(self._jitter), write
            )
        else:
            connection.send(frame)

    def received(self, connection: Connection, message: Message, size: int) -> None:
        if not isinstance(message, Answer if connection is self._upstream else Question):
            raise PeerError(f"it sent a {type(message).__name__}")
        if (
            connection.peer != SENSOR
            and (path := self._paths[role_of(connection.peer)][1]).is_shaped
        ):
            self._shaper.receive(
                connection.peer, path, size, partial(self._take, connection, message)
            )
        else:
            self._take(connection, message)

    def _take(self, connection: Connection, message: Message) -> None:
        if isinstance(message, Answer):
            if asker := self._askers.pop(message.id, None):
                self._send(asker, message)
        elif isinstance(message, Question):
            if message.tier == self._role:
                self._server.ask(message, partial(self._send, connection))
            elif self._upstream and self._upstream.is_open and len(self._askers) < MOST_PASSED_ON:
                self._askers[message.id] = connection
                self._send(self._upstream, message)
            else:
                self._send(connection, Answer(id=message.id, refusal="busy"))

    def opened(self, connection: Connection) -> None:
        pass

    def closed(self, connection: Connection, reason: str) -> None:
        while connection is self._upstream and self._askers:
            id, asker = self._askers.popitem()
            self._send(asker, Answer(id=id, refusal="the way up is lost"))
