"""A node among the tiers: answers the requests that are for its own, and passes the rest on."""

import hashlib
from dataclasses import dataclass, replace
from functools import cache, partial

from fedrig.datasets.tabular.encoding import Encoding
from fedrig.errors import BadInput, PeerError
from fedrig.node.engine.export import build_net
from fedrig.node.network.shaper import Shaper
from fedrig.node.runtime.context import NodeContext
from fedrig.node.serving.batcher import Batcher
from fedrig.node.serving.emulated import EmulatedBatcher
from fedrig.node.serving.model import ServedModel
from fedrig.protocols.emulation.devices import device_of
from fedrig.protocols.emulation.links import LinkProfile, link_between, sensor_link
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.inference import (
    SENSOR,
    PredictRequest,
    PredictResponse,
    RealModel,
    Serve,
    Serving,
    Upstream,
)
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.names import role_of
from fedrig.protocols.wire.connection import Connection, Handler
from fedrig.protocols.wire.frames import encode

MOST_PASSED_ON = 4096  # requests that await an answer from above; more are refused


@dataclass(frozen=True)
class _Asked:
    """A request on this node: where it came from, and what has been spent on it here."""

    request: PredictRequest
    connection: Connection
    joules: float
    queue_seconds: float = 0.0
    compute_seconds: float = 0.0


async def dial_upstream(context: NodeContext, above: Upstream, handler: Handler) -> Connection:
    """Opens a link for requests, or raises `BadInput`."""
    address = context.address(above.host, above.port)
    try:
        return await context.network.dial(above.name, address, handler)
    except OSError as error:
        raise BadInput(
            f"{context.name} cannot reach {above.name} at {address}: {error}. "
            "Check that address, and that no firewall closes the port."
        ) from None


class TierServer:
    """An edge, a fog or the cloud of a response-time measurement."""

    def __init__(self, context: NodeContext) -> None:
        self._context, self._role, self._port = context, role_of(context.name), 0
        self._models: dict[bytes, ServedModel] = {}
        self._upstream: Connection | None = None
        self._link = cache(self._link_between)
        self._passed_on: dict[int, _Asked] = {}

    async def serve(self, order: Serve) -> Serving:
        """Gets ready for a load test. Only the first call opens the links."""
        context, settings = self._context, self._context.settings_from(order.settings)
        if not self._port:
            self._port = await context.listen(self)
            if order.upstream:
                self._upstream = await dial_upstream(context, order.upstream, self)
        self._device = device = device_of(settings, context.name)
        self._batcher: Batcher | EmulatedBatcher
        if isinstance(order.model, RealModel):
            model = await context.worker(partial(self._built, order.model))
            self._batcher = Batcher(model, context.worker, device.slowdown, order.queue_rows)
        else:
            self._batcher = EmulatedBatcher(order.model, device, order.queue_rows)
        self._shaper, self._jitter = Shaper(), keyed(settings.seed, "jitter", context.name)
        self._links, self._confidence = settings.links, order.confidence
        self._link.cache_clear()
        self._passed_on.clear()
        return Serving(
            host=context.options.advertise,
            port=self._port,
            memory_bytes=context.process.host.memory_bytes(),
        )

    def _built(self, model: RealModel) -> ServedModel:
        key = hashlib.sha256(model.settings.encode() + model.weights.tobytes()).digest()
        if key not in self._models:
            encoding = Encoding.model_validate_json(model.encoding)
            net = build_net(self._context.settings_from(model.settings), encoding)
            self._models[key] = ServedModel(net, encoding, model.weights)
        return self._models[key]

    def _link_between(self, sender: str, receiver: str) -> LinkProfile:
        if SENSOR in (sender, receiver):
            return sensor_link(self._links, self._role, is_rising=sender == SENSOR)
        return link_between(self._links, role_of(sender), role_of(receiver))

    def _send(self, connection: Connection, message: Message, request: PredictRequest) -> None:
        frame, link = encode(message), self._link(self._context.name, connection.peer)
        delay, write = link.drawn_delay(self._jitter), partial(connection.send, frame)
        self._shaper.send(_link_name(connection, request), link, frame.size, delay, write)

    def received(self, connection: Connection, message: Message, size: int) -> None:
        """Takes a request from below or a response from above, through the link's shaping."""
        link = self._link(connection.peer, self._context.name)
        joules = 8e-9 * size * self._device.receive_nj_per_bit
        if isinstance(message, PredictResponse) and connection is self._upstream:
            self._shaper.receive(connection.peer, link, size, partial(self._relay, message, size))
        elif isinstance(message, PredictRequest) and connection is not self._upstream:
            take = partial(self._take, _Asked(message, connection, joules), size)
            self._shaper.receive(_link_name(connection, message), link, size, take)
        else:
            raise PeerError(f"it sent a {type(message).__name__}")

    def _take(self, asked: _Asked, size: int) -> None:
        route = asked.request.tier
        if route == "tiered":
            is_for_here = not self._upstream or not self._batcher.is_busy
        else:
            is_for_here = route == self._role
        if is_for_here:
            self._batcher.ask(asked.request, partial(self._on_answer, asked, size))
        else:
            self._pass_on(asked, size)

    def _on_answer(self, asked: _Asked, size: int, answer: PredictResponse) -> None:
        computing = self._device.busy_watts * answer.compute_seconds / answer.batch
        asked = replace(asked, joules=asked.joules + computing)
        found = answer.probabilities
        may_be_unsure = asked.request.tier == "tiered" and self._role == "edge"
        if may_be_unsure and found is not None and found.max() < self._confidence:
            queue, compute = answer.queue_seconds, answer.compute_seconds
            self._pass_on(replace(asked, queue_seconds=queue, compute_seconds=compute), size)
        else:
            self._reply(asked, answer, answer.hops)

    def _pass_on(self, asked: _Asked, size: int) -> None:
        request, upstream = asked.request, self._upstream
        if upstream and upstream.is_open and len(self._passed_on) < MOST_PASSED_ON:
            joules = asked.joules + 8e-9 * size * self._device.send_nj_per_bit
            self._passed_on[request.id] = replace(asked, joules=joules)
            self._send(upstream, request, request)
        else:
            self._reply(asked, PredictResponse(id=request.id, refusal="busy"), 1)

    def _relay(self, answer: PredictResponse, size: int) -> None:
        if asked := self._passed_on.pop(answer.id, None):
            joules = asked.joules + 8e-9 * size * self._device.receive_nj_per_bit
            self._reply(replace(asked, joules=joules), answer, answer.hops + 1)

    def _reply(self, asked: _Asked, answer: PredictResponse, hops: int) -> None:
        """Sends an answer down, with what this node has spent on it added."""
        joules = asked.joules + answer.joules
        if nanojoules := self._device.send_nj_per_bit:
            joules += 8e-9 * encode(answer).size * nanojoules
        sums = {
            "hops": hops,
            "joules": joules,
            "queue_seconds": asked.queue_seconds + answer.queue_seconds,
            "compute_seconds": asked.compute_seconds + answer.compute_seconds,
        }
        self._send(asked.connection, answer.model_copy(update=sums), asked.request)

    def opened(self, connection: Connection) -> None:
        """Part of `Handler`."""

    def closed(self, connection: Connection, reason: str) -> None:
        """If the way up is lost, refuses the requests that were waiting on it."""
        while connection is self._upstream and self._passed_on:
            id, asked = self._passed_on.popitem()
            self._reply(asked, PredictResponse(id=id, refusal="the way up is lost"), 1)


def _link_name(connection: Connection, request: PredictRequest) -> str:
    """A link keeps its messages in order, and each patient has one of their own."""
    return f"{SENSOR} {request.patient}" if connection.peer == SENSOR else connection.peer
