"""One node's sending and waiting in one round, on both clocks."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import cast

import numpy as np

from fedrig.errors import BadInput
from fedrig.node.learning.learner import Learner
from fedrig.node.metering.meter import Meter
from fedrig.node.network.neighbours import Neighbours
from fedrig.node.network.peers import Arrival, Peers
from fedrig.node.pipeline.chain import Undecodable
from fedrig.node.pipeline.coder import Deliveries, RoundCoder
from fedrig.node.runtime.context import NodeContext
from fedrig.node.strategies.running_sum import RunningSum
from fedrig.node.training import faults
from fedrig.node.training.validation import defect_of
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.devices import device_of
from fedrig.protocols.emulation.readings import (
    AGGREGATION,
    EXCHANGE,
    INITIALISATION,
    WAITING,
)
from fedrig.protocols.events.node import (
    DeadlineMissed,
    FaultInjected,
    MessageDiscarded,
    NodeEvent,
    PluginEvent,
)
from fedrig.protocols.events.stream import Detail
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.control import StartRound
from fedrig.protocols.messages.training import Coded, Model, PeerFault, Update
from fedrig.protocols.rng import keyed, seed_global_generators
from fedrig.protocols.topologies.base import Missing
from fedrig.protocols.topologies.names import CLOUD, in_order

_SUMMED = Message()  # in the mailbox, in place of an update that has been added up


@dataclass(frozen=True)
class NodeResources:
    """The parts of a node that last from round to round."""

    settings: Experiment
    peers: Peers
    learner: Learner
    context: NodeContext
    events: list[NodeEvent]  # until they go out with the next report

    def log(self, event: str, details: dict[str, Detail]) -> None:
        """What a strategy or topology calls to add a line to the run's events."""
        self.events.append(PluginEvent(name=event, details=details))


class RoundExchange:
    """The verbs of a `Node` that pass messages. `RoundContext` adds those that compute.

    Attributes:
        missed: Whom this node stopped waiting for at a deadline.
        saw_fault: Whether anything that it waited for did not come, or was of no use.
    """

    def __init__(self, resources: NodeResources, neighbours: Neighbours, order: StartRound) -> None:
        self._resources, self._neighbours = resources, neighbours
        self._peers, self._learner = resources.peers, resources.learner
        self.name, self.settings, self.round = resources.peers.name, resources.settings, order.round
        self.meter = Meter(device_of(self.settings, self.name), resources.context.cpu)
        self.attendance = neighbours.attendance(order)
        self._absent, self._waits = self.attendance.absent, count()
        self._emit = resources.events.append
        self.missed: list[str] = []
        self.saw_fault = False
        self._faults = [
            f for f in self.settings.faults if (f.node, f.round) == (self.name, self.round)
        ]
        self._is_handing_out = (self.name, self.round) == (CLOUD, 1)  # until it first waits
        programs, memory = self._learner.programs, self._learner.link_memory
        self._coder = None
        if programs.pipeline.is_needed:
            keeps_copies = not programs.samples_edges
            self._coder = RoundCoder(programs.pipeline, memory, self.name, self.round, keeps_copies)
        self._to_encode: list[tuple[int, str, partial[Deliveries]]] = []  # phase, topic, work

    def random(self, purpose: str) -> np.random.Generator:
        return keyed(self.settings.seed, purpose, self.name, self.round)

    async def seed_global_generators(self) -> None:
        """For a user's program, at its start and after each wait, in which others may have drawn.

        No other node's strategy is computing then, and none starts before the program next waits.
        """
        if "topology" in self.settings.files:
            async with self._resources.context.process.idle():
                seed_global_generators(self.random(f"global generators {next(self._waits)}"))
            self._resources.context.cpu.claim()

    async def inject_faults(self, phase: str) -> None:
        """Stages the faults that the settings schedule for this node, round and phase."""
        for fault in [fault for fault in self._faults if fault.phase == phase]:
            self._faults.remove(fault)
            self._emit(FaultInjected(do=fault.do, phase=phase, for_seconds=fault.seconds))
            await faults.inject(fault, self._resources.context, self._peers, self.meter)

    def _present(self, names: Iterable[str]) -> list[str]:
        return [n for n in names if n not in self._absent] if self._absent else list(names)

    def _linked(self, names: Iterable[str]) -> list[str]:
        """Those of the names that are present. Having no link to one is the program's mistake."""
        present = self._present(names)
        if strangers := [n for n in present if n not in self._neighbours.linked(self.name)]:
            raise BadInput(
                f"The topology has no link between {self.name} and {min(strangers)}, "
                "yet its program uses one. Add the pair to its `links`."
            )
        return present

    def send(
        self,
        to: str | Iterable[str],
        topic: str,
        message: Message,
        *,
        since: Model | None = None,
        lossless: bool = False,
    ) -> None:
        phase = INITIALISATION if self._is_handing_out else EXCHANGE
        receivers = self._linked([to] if isinstance(to, str) else to)
        if not self._coder:
            self._deliver(phase, topic, [(receivers, message)])
        elif receivers:
            work = partial(self._coder.encode, receivers, topic, message, since, lossless)
            self._to_encode.append((phase, topic, work))

    async def send_encoded(self) -> None:
        """Sends what had to wait for the pipeline. That runs in the worker, unlike `send`.

        It is called before the program next waits or computes, and when it has ended.
        """
        while self._to_encode:
            phase, topic, work = self._to_encode.pop(0)
            self.meter.enter(phase)
            self._deliver(phase, topic, await self._in_worker(work, topic))

    def _deliver(self, phase: int, topic: str, deliveries: Deliveries) -> None:
        self.meter.enter(phase)
        for receivers, message in deliveries:
            self._peers.send(receivers, topic, message, self.meter.clock)
        self.meter.enter(EXCHANGE)

    async def _in_worker[T](self, work: partial[T], *size: Hashable) -> T:
        cost_key = self._learner.cost_key(work.func.__name__, *size)
        found = await self._resources.context.worker(work, cost_key)
        await self.seed_global_generators()
        return found

    async def gather[M: Message](
        self,
        senders: Iterable[str],
        topic: str,
        kind: type[M],
        patience: int = 1,
        *,
        since: Model | None = None,
    ) -> dict[str, M]:
        asked = in_order(senders)
        arrived = await self._wait(asked, topic, patience, lambda sender: None)
        return await self._opened(len(asked), arrived, topic, kind, since, None)

    async def gather_updates(self, edges: Iterable[str], topic: str) -> list[Update]:
        if not self._learner.takes_the_mean:
            return list((await self.gather(edges, topic, Update)).values())
        asked, box = in_order(edges), self._peers.arrived(topic)
        running = RunningSum({edge: self._neighbours.shares.get(edge, 0.0) for edge in asked})

        def add(sender: str) -> None:
            packet = box[sender].packet
            with suppress(Undecodable), self.meter.ahead_of_time(AGGREGATION):
                body = self._decoded(sender, topic, packet.body, None)
                if running.takes(sender, body) and not defect_of(body, Update, self._learner.net):
                    running.add(sender, cast(Update, body))
                    summed = packet.model_copy(update={"body": _SUMMED})
                    box[sender] = replace(box[sender], packet=summed)

        if self._learner.programs.pipeline.up.is_empty:
            arrived = await self._wait(asked, topic, 1, add)
            found = await self._opened(len(asked), arrived, topic, Update, None, None)
        else:  # they are small, and unpacking is for the worker, which sums each as it opens it
            arrived = await self._wait(asked, topic, 1, lambda sender: None)
            found = await self._opened(len(asked), arrived, topic, Update, None, running)
        return running.mean() + [
            each for edge, each in found.items() if edge not in running.senders
        ]

    async def _opened[M: Message](
        self,
        asked: int,
        arrived: Mapping[str, Message],
        topic: str,
        kind: type[M],
        since: Model | None,
        running: RunningSum | None,
    ) -> dict[str, M]:
        """The sound messages, decoded. One that `running` has taken is there only by its name."""
        work = partial(self._open, arrived, topic, kind, since, running)
        sound = await self._in_worker(work, topic, len(arrived)) if self._coder else work()
        self.saw_fault |= len(sound) < asked
        await self.seed_global_generators()
        return cast(dict[str, M], sound)

    def _open(
        self,
        arrived: Mapping[str, Message],
        topic: str,
        kind: type[Message],
        since: Model | None,
        running: RunningSum | None,
    ) -> dict[str, Message]:
        sound = {}
        for sender, body in arrived.items():
            try:
                body = self._decoded(sender, topic, body, since)
            except Undecodable as error:
                self._emit(MessageDiscarded(sender=sender, defect=error.defect, reason=str(error)))
                continue
            if body is _SUMMED or self._is_sound(sender, body, kind):
                if running and running.takes(sender, body):
                    running.add(sender, cast(Update, body))
                    body = _SUMMED
                sound[sender] = body
        return sound

    def _decoded(self, sender: str, topic: str, body: Message, since: Model | None) -> Message:
        if not self._coder or not isinstance(body, Coded):
            return body
        if body.parts and not self._learner.may_bundle(sender):
            raise Undecodable("a bundle of updates in place of one", "wrong kind")
        return self._coder.decode(sender, topic, body, since)

    async def _wait(
        self, asked: list[str], topic: str, patience: int, in_turn: Callable[[str], None]
    ) -> dict[str, Message]:
        """What came in time. `in_turn` is told of each once no earlier sender's is awaited."""
        await self.send_encoded()
        peers, meter, expected = self._peers, self.meter, self._linked(asked)
        box, awaited = peers.arrived(topic), deque(expected)

        def all_answered() -> bool:
            while awaited and (awaited[0] in box or not peers.may_yet_send(awaited[0])):
                if (sender := awaited.popleft()) in box:
                    in_turn(sender)
            return not awaited

        if self.saw_fault:
            peers.send(expected, "peer fault", PeerFault(), meter.clock)
        self._is_handing_out = False
        await self.inject_faults("exchange")
        meter.enter(WAITING)
        began, seconds = meter.clock, patience * self.settings.deadline
        in_time = await peers.changed.until(all_answered, seconds)
        for sender in filter(box.__contains__, awaited):  # those behind one that is late
            in_turn(sender)
        meter.enter(EXCHANGE)
        arrivals = peers.take(topic, expected)
        self._advance_to(arrivals.values())
        if not in_time:
            late = [name for name in expected if name not in arrivals and peers.may_yet_send(name)]
            self.missed += late
            self._emit(DeadlineMissed(missing=late, topic=topic, waited_seconds=seconds))
            meter.advance(began + seconds, WAITING)
        meter.catch_up()
        return {sender: arrival.packet.body for sender, arrival in arrivals.items()}

    async def receive[M: Message](
        self,
        sender: str,
        topic: str,
        kind: type[M],
        patience: int = 1,
        *,
        since: Model | None = None,
    ) -> M:
        if found := await self.gather([sender], topic, kind, patience, since=since):
            return found[sender]
        raise Missing(f'no "{topic}" came from {sender}')

    def _advance_to(self, arrivals: Iterable[Arrival]) -> None:
        """Moves the modelled clock on to when the last of these messages would be in.

        They are taken in the order of the modelled clock, whatever the real one was. The time that
        passes is exchange while this node's own sends are still leaving, then waiting until the
        sender had the message ready, and exchange again while it is on the link.
        """
        meter, interfaces = self.meter, self._peers.modelled
        for arrival in sorted(arrivals, key=lambda arrival: arrival.packet.first_bit):
            packet = arrival.packet
            last_bit = packet.first_bit + packet.upload_seconds
            due = interfaces.receive(arrival.link, packet.first_bit, last_bit, arrival.size)
            meter.advance(min(due, interfaces.sending_until), EXCHANGE)
            meter.advance(packet.sent, WAITING)
            meter.advance(due, EXCHANGE)

    def _is_sound(self, sender: str, body: Message, kind: type[Message]) -> bool:
        if found := defect_of(body, kind, self._learner.net):
            self._emit(MessageDiscarded(sender=sender, defect=found[0], reason=found[1]))
        return not found
