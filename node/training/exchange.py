"""One node's sending and waiting in one round, on both clocks."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import cast

import numpy as np

from fedrig.errors import BadInput
from fedrig.node.learning.learner import Learner
from fedrig.node.metering.meter import Meter
from fedrig.node.network.backlog import Backlog
from fedrig.node.network.neighbours import Neighbours
from fedrig.node.network.peers import Peers
from fedrig.node.network.waits import ModelledWaits, Wait, WaitOutcome, WallWaits
from fedrig.node.pipeline.chain import Undecodable
from fedrig.node.pipeline.coder import Deliveries, RoundCoder
from fedrig.node.runtime.context import NodeContext
from fedrig.node.strategies.running_sum import RunningSum
from fedrig.node.training import faults
from fedrig.node.training.validation import defect_of
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.devices import device_of
from fedrig.protocols.emulation.readings import AGGREGATION, EXCHANGE, INITIALISATION
from fedrig.protocols.emulation.units import BYTE, COMPRESS, DECOMPRESS, MESSAGE, MODEL_SUMMED, unit
from fedrig.protocols.events.node import MessageDiscarded, NodeEvent, PluginEvent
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
    backlog: Backlog = field(default_factory=Backlog)

    def new_meter(self) -> Meter:
        """One that starts now, on the clock that the settings choose."""
        work = self.learner.work if self.settings.is_clock_modelled else None
        return Meter(device_of(self.settings, self.context.name), self.context.cpu, work)

    def log(self, event: str, details: dict[str, Detail]) -> None:
        """What a strategy or topology calls to add a line to the run's events."""
        self.events.append(PluginEvent(name=event, details=details))


class RoundExchange:
    """The verbs of a `Node` that pass messages. `RoundContext` adds those that compute.

    Attributes:
        waits: Knows whom this node stopped waiting for.
        saw_fault: Whether anything that it waited for did not come, or was of no use.
    """

    def __init__(self, resources: NodeResources, neighbours: Neighbours, order: StartRound) -> None:
        self._resources, self._neighbours = resources, neighbours
        self._peers, self._learner = resources.peers, resources.learner
        self.name, self.settings, self.round = resources.peers.name, resources.settings, order.round
        self.meter, self._work = resources.new_meter(), resources.learner.work
        self.meter.clock = order.behind.get(self.name, 0.0)  # which an earlier round was charged
        self.attendance = neighbours.attendance(order)
        self._absent, self._seedings, self._order = self.attendance.absent, count(), order
        self._emit = resources.events.append
        kind = ModelledWaits if self.settings.is_clock_modelled else WallWaits
        self.waits = kind(self.settings, self._peers, self.meter, self._emit)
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
                seed_global_generators(self.random(f"global generators {next(self._seedings)}"))
            self._resources.context.cpu.claim()

    async def inject_faults(self, phase: str) -> None:
        """Stages the faults that the settings schedule for this node, round and phase."""
        for fault in [fault for fault in self._faults if fault.phase == phase]:
            self._faults.remove(fault)
            context = self._resources.context
            self._emit(faults.event_of(fault, self.settings))
            await faults.inject(fault, context, self._peers, self.meter, self.settings)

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
        def ready(copies: int, size: int) -> float:
            self._work.count(MESSAGE, copies)
            self._work.count(BYTE, copies * size)
            self.meter.enter(phase)
            return self.meter.clock

        self.meter.enter(phase)
        for receivers, message in deliveries:
            self._count_coding(COMPRESS, message)
            self._peers.send(receivers, topic, message, partial(ready, len(receivers)))
        self.meter.enter(EXCHANGE)

    def _count_coding(self, kind: str, message: Message) -> None:
        if isinstance(message, Coded):
            name = (
                self.settings.compress_down
                if isinstance(message.body, Model)
                else self.settings.compress
            )
            coded = sum(bool(each.stages) for each in (message, *message.parts))
            self._work.count(unit(kind, name), coded)

    def _count_receipt(self, size: int) -> None:
        self._work.count(MESSAGE)
        self._work.count(BYTE, size)
        self.meter.count(received=size)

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
        arrived = await self._bodies(Wait(senders=asked, topic=topic, patience=patience))
        return await self._opened(len(asked), arrived, topic, kind, since, None)

    async def gather_updates(self, edges: Iterable[str], topic: str) -> list[Update]:
        asked, box = in_order(edges), self._peers.arrived(topic)
        needed = self._awaited_of(len(asked))
        wait = Wait(senders=asked, topic=topic, most=needed if needed < len(asked) else None)
        if not self._learner.takes_the_mean:
            arrived = await self._bodies(wait)
            return list((await self._opened(needed, arrived, topic, Update, None, None)).values())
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
            arrived = await self._bodies(replace(wait, in_turn=add))
            found = await self._opened(needed, arrived, topic, Update, None, None)
        else:  # they are small, and unpacking is for the worker, which sums each as it opens it
            arrived = await self._bodies(wait)
            found = await self._opened(needed, arrived, topic, Update, None, running)
        self.meter.enter(AGGREGATION)
        self._work.count(MODEL_SUMMED, len(running.senders))
        self.meter.enter(EXCHANGE)
        return running.mean() + [
            each for edge, each in found.items() if edge not in running.senders
        ]

    def _awaited_of(self, asked: int) -> int:
        """Where a surplus is sampled, the aggregators divide the number that is waited for."""
        if (share := self._order.share_awaited) == 1:
            return asked
        fogs, is_chosen = self.attendance.fogs, self.attendance.is_chosen
        earlier = fogs[: fogs.index(self.name)] if self.name in fogs else []
        before = sum(
            is_chosen(e) for fog in earlier for e in self._neighbours.neighbours("edge", fog)
        )
        return min(asked, max(1, round(share * (before + asked)) - round(share * before)))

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
            decode = partial(self._decoded, sender, topic, since=since)
            if body is _SUMMED:
                sound[sender] = body
            elif found := self._decoded_if_sound(sender, body, kind, decode):
                if running and running.takes(sender, found):
                    running.add(sender, cast(Update, found))
                    found = _SUMMED
                sound[sender] = found
        return sound

    def _decoded_if_sound(
        self,
        sender: str,
        body: Message,
        kind: type[Message],
        decode: Callable[[Message], Message] | None,
    ) -> Message | None:
        """None, with an event that says why, for a message that has to be discarded."""
        try:
            body = decode(body) if decode else body
        except Undecodable as error:
            self._emit(MessageDiscarded(sender=sender, defect=error.defect, reason=str(error)))
            return None
        return body if self._is_sound(sender, body, kind) else None

    def _decoded(self, sender: str, topic: str, body: Message, since: Model | None) -> Message:
        if not self._coder or not isinstance(body, Coded):
            return body
        if body.parts and not self._learner.may_bundle(sender):
            raise Undecodable("a bundle of updates in place of one", "wrong kind")
        return self._coder.decode(sender, topic, body, since)

    async def _wait(self, wait: Wait) -> WaitOutcome:
        """Sends what is still to be sent, and then waits."""
        await self.send_encoded()
        if self.saw_fault:
            self._peers.signal(wait.senders, PeerFault(), self.meter.clock)
        self._is_handing_out = False
        await self.inject_faults("exchange")
        outcome = await self.waits.until_over(wait)
        self.meter.catch_up()
        for arrival in outcome.taken.values():
            self._count_receipt(arrival.size)
        return outcome

    async def _bodies(self, wait: Wait) -> dict[str, Message]:
        """What came in time from those of the senders that are present. The rest is discarded."""
        outcome = await self._wait(replace(wait, senders=self._linked(wait.senders)))
        self.meter.count(received=sum(each.size for each in outcome.left.values() if each))
        self._peers.discard(wait.topic, outcome.left)
        for arrival in outcome.taken.values():
            self._count_coding(DECOMPRESS, arrival.packet.body)
        return {sender: arrival.packet.body for sender, arrival in outcome.taken.items()}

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

    def _is_sound(self, sender: str, body: Message, kind: type[Message]) -> bool:
        if found := defect_of(body, kind, self._learner.net):
            self._emit(MessageDiscarded(sender=sender, defect=found[0], reason=found[1]))
        return not found
