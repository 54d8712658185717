"""A node among the tiers: answers the requests that are for its own, and passes the rest on."""

from functools import cache, partial

from fedrig.datasets.tabular.encoding import Encoding
from fedrig.errors import BadInput, PeerError
from fedrig.node.engine.export import build_net
from fedrig.node.metering.host import HostMonitor
from fedrig.node.network.shaper import Shaper
from fedrig.node.runtime.context import NodeContext
from fedrig.node.serving.batcher import Batcher
from fedrig.node.serving.model import ServedModel
from fedrig.protocols.emulation.devices import device_of
from fedrig.protocols.emulation.links import UNSHAPED, LinkProfile, link_between
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.inference import (
    SENSOR,
    PredictRequest,
    PredictResponse,
    Serve,
    Serving,
)
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.names import role_of
from fedrig.protocols.wire.connection import Connection
from fedrig.protocols.wire.frames import encode

MOST_PASSED_ON = 4096  # requests that await an answer from above; more are refused


class TierServer:
    """The edge, fog or cloud of a response-time measurement."""

    def __init__(self, context: NodeContext) -> None:
        self._context, self._role = context, role_of(context.name)
        self._model: ServedModel | None = None
        self._upstream: Connection | None = None
        self._link = cache(self._link_between)
        self._askers: dict[int, Connection] = {}

    async def serve(self, order: Serve) -> Serving:
        """Gets ready for a trial. Only the first call builds the model and opens the links."""
        context, settings = self._context, self._context.settings_from(order.settings)
        if self._model is None:
            encoding = Encoding.model_validate_json(order.encoding)
            net = await context.worker(partial(build_net, settings, encoding))
            self._model = await context.worker(partial(ServedModel, net, encoding, order.weights))
            self._port = await context.listen(self)
            if above := order.upstream:
                address = context.address(above.host, above.port)
                try:
                    self._upstream = await context.network.dial(above.name, address, self)
                except OSError as error:
                    raise BadInput(
                        f"{context.name} cannot reach {above.name} at {address}: {error}. "
                        "Check that address, and that no firewall closes the port."
                    ) from None
        slowdown = device_of(settings, context.name).slowdown
        self._batcher = Batcher(self._model, context.worker, slowdown, order.queue_rows)
        self._shaper, self._jitter = Shaper(), keyed(settings.seed, "jitter", context.name)
        self._links = settings.links
        self._link.cache_clear()
        return Serving(
            host=context.options.advertise,
            port=self._port,
            memory_bytes=HostMonitor().memory_bytes(),
        )

    def _link_between(self, sender: str, receiver: str) -> LinkProfile:
        if SENSOR in (sender, receiver):
            return UNSHAPED
        return link_between(self._links, role_of(sender), role_of(receiver))

    def _send(self, connection: Connection, message: Message) -> None:
        frame, link = encode(message), self._link(self._context.name, connection.peer)
        delay = link.drawn_delay(self._jitter) if link.jitter else link.delay
        self._shaper.send(connection.peer, link, frame.size, delay, partial(connection.send, frame))

    def received(self, connection: Connection, message: Message, size: int) -> None:
        """Takes a request from below or a response from above, through the link's shaping."""
        if not isinstance(
            message, PredictResponse if connection is self._upstream else PredictRequest
        ):
            raise PeerError(f"it sent a {type(message).__name__}")
        link = self._link(connection.peer, self._context.name)
        self._shaper.receive(connection.peer, link, size, partial(self._take, connection, message))

    def _take(self, connection: Connection, message: Message) -> None:
        if isinstance(message, PredictResponse):
            if asker := self._askers.pop(message.id, None):
                self._send(asker, message)
        elif isinstance(message, PredictRequest):
            if message.tier == self._role:
                self._batcher.ask(message, partial(self._send, connection))
            elif self._upstream and self._upstream.is_open and len(self._askers) < MOST_PASSED_ON:
                self._askers[message.id] = connection
                self._send(self._upstream, message)
            else:
                self._send(connection, PredictResponse(id=message.id, refusal="busy"))

    def opened(self, connection: Connection) -> None:
        """Part of `Handler`."""

    def closed(self, connection: Connection, reason: str) -> None:
        """If the way up is lost, refuses the requests that were waiting on it."""
        while connection is self._upstream and self._askers:
            id, asker = self._askers.popitem()
            self._send(asker, PredictResponse(id=id, refusal="the way up is lost"))
