"""Waiting for other nodes' messages, and deciding which of them came in time.

With the measured clock, the wall clock decides: `WallWaits`. With the modelled clock, a node really
waits for every sender, however slow. Each message says when it left on its sender's modelled clock,
so the receiver can then work out which would have come in time, and in which order:
`ModelledWaits`. Nothing that it decides depends on this machine's speed, and no deadline is sat
out.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf

from fedrig.node.metering.meter import Meter
from fedrig.node.network.peers import Arrival, Peers
from fedrig.protocols.emulation.readings import EXCHANGE, WAITING
from fedrig.protocols.emulation.settings import TimeSettings
from fedrig.protocols.events.node import (
    ArrivalOrderUsed,
    DeadlineMissed,
    ModelledDeadlineMissed,
    NodeEvent,
)
from fedrig.protocols.messages.training import PeerFault


@dataclass(frozen=True, kw_only=True)
class Wait:
    """What a program waits for.

    Attributes:
        patience: For so many deadlines.
        most: The wait ends once so many messages are in.
        earlier: Messages from earlier rounds that are really here, but were not yet taken.
        in_turn: May be told of a sender whose message is here and will be taken, once the same is
            settled for all senders before it. So sums can be made during the wait, in node order.
    """

    senders: Sequence[str]
    topic: str
    patience: int = 1
    most: int | None = None
    earlier: Mapping[str, Arrival] = field(default_factory=dict)
    in_turn: Callable[[str], None] = lambda sender: None


@dataclass(frozen=True)
class WaitOutcome:
    """The messages that came in time, and the senders whose messages did not.

    With the modelled clock, most of the latter's are really here. Otherwise they are None.
    """

    taken: dict[str, Arrival]
    left: dict[str, Arrival | None]


class Waits(ABC):
    """One node's waits in one round.

    Attributes:
        missed: Whom it really stopped waiting for. They may still be in their programs.
        overdue: Whom it stopped waiting for on the modelled clock alone.
    """

    def __init__(
        self,
        settings: TimeSettings,
        peers: Peers,
        meter: Meter,
        emit: Callable[[NodeEvent], None],
    ) -> None:
        self._settings, self._peers, self._meter, self._emit = settings, peers, meter, emit
        self.missed: list[str] = []
        self.overdue: list[str] = []

    @abstractmethod
    async def until_over(self, wait: Wait) -> WaitOutcome:
        """Waits, and moves the modelled clock on to the wait's end."""

    def _all_answered(self, wait: Wait, in_turn: Callable[[str], None]) -> Callable[[], bool]:
        """A condition: each sender's message is here, or is known not to come."""
        peers, awaited = self._peers, deque(wait.senders)
        box = peers.arrived(wait.topic)

        def is_met() -> bool:
            while awaited and (awaited[0] in box or not peers.may_yet_send(awaited[0])):
                if (sender := awaited.popleft()) in box:
                    in_turn(sender)
            return not awaited

        return is_met

    def _dues(self, arrivals: Mapping[str, Arrival]) -> dict[str, float]:
        """When each message would be in, earliest first. They queue at this node's interface."""
        interfaces = self._peers.modelled.for_trial()
        dues = {
            sender: arrival.through(interfaces)
            for sender, arrival in sorted(arrivals.items(), key=lambda each: each[1].first_bit)
        }
        return {sender: dues[sender] for sender in sorted(arrivals, key=dues.__getitem__)}

    def _advance_over(self, taken: Mapping[str, Arrival], dues: Mapping[str, float]) -> None:
        """Moves the modelled clock on to when the last of these messages is in.

        The time that passes is exchange while this node's own sends are still leaving, then waiting
        until the sender had the message ready, and exchange again while it is on the link.
        """
        meter, interfaces = self._meter, self._peers.modelled
        for sender, arrival in sorted(taken.items(), key=lambda each: each[1].first_bit):
            arrival.through(interfaces)
            meter.advance(min(dues[sender], interfaces.sending_until), EXCHANGE)
            meter.advance(arrival.packet.sent, WAITING)
            meter.advance(dues[sender], EXCHANGE)

    def _give_up_on(self, late: Sequence[str], topic: str, seconds: float) -> None:
        self.missed += late
        self._emit(DeadlineMissed(missing=list(late), topic=topic, waited_seconds=seconds))


class WallWaits(Waits):
    """Deadlines and the order of messages go by the wall clock."""

    async def until_over(self, wait: Wait) -> WaitOutcome:
        peers, meter, box = self._peers, self._meter, self._peers.arrived(wait.topic)
        asked, told = set(wait.senders), set[str]()
        most = len(asked) if wait.most is None else min(wait.most, len(asked))

        def in_turn(sender: str) -> None:
            if most == len(asked) and sender not in told:
                told.add(sender)
                wait.in_turn(sender)

        all_answered = self._all_answered(wait, in_turn)

        def is_over() -> bool:
            return all_answered() or (len(box) >= most and len(asked.intersection(box)) >= most)

        meter.enter(WAITING)
        began, seconds = meter.clock, wait.patience * self._settings.deadline
        in_time = await peers.changed.until(is_over, seconds)
        for sender in filter(box.__contains__, wait.senders):  # those behind one that is late
            in_turn(sender)
        meter.enter(EXCHANGE)
        first = set([sender for sender in box if sender in asked][:most])
        taken = peers.take(wait.topic, filter(first.__contains__, wait.senders))
        self._advance_over(taken, self._dues(taken))
        left = [n for n in wait.senders if n not in taken and (n in box or peers.may_yet_send(n))]
        if not in_time:
            self._give_up_on(left, wait.topic, seconds)
            meter.advance(began + seconds, WAITING)
        elif left:
            self.missed += left
            self._emit(ArrivalOrderUsed())
        return WaitOutcome(taken, dict.fromkeys(left))


class ModelledWaits(Waits):
    """Deadlines and the order of messages go by the modelled clock."""

    async def until_over(self, wait: Wait) -> WaitOutcome:
        peers, meter = self._peers, self._meter
        meter.enter(WAITING)
        seconds = wait.patience * self._settings.deadline
        limit = meter.clock + seconds
        hanging = await self._really_wait(wait, limit)
        meter.enter(EXCHANGE)
        arrivals = {**wait.earlier, **peers.take(wait.topic, wait.senders)}
        dues = self._dues(arrivals)
        first = set([sender for sender, due in dues.items() if due <= limit][: wait.most])
        taken = {sender: arrival for sender, arrival in arrivals.items() if sender in first}
        left: dict[str, Arrival | None] = {n: arrivals[n] for n in arrivals if n not in first}
        self._advance_over(taken, dues)
        # A sender whose program ended without this message says so, and when.
        silent = {n: peers.ended_at(n) for n in wait.senders if n not in arrivals}
        if hanging:
            self._give_up_on(hanging, wait.topic, wait.patience * self._settings.wall_deadline)
        if len(taken) == wait.most:
            self.overdue += [*left, *(n for n, end in silent.items() if end > meter.clock)]
            return WaitOutcome(taken, left)
        if late := [*left, *(sender for sender, end in silent.items() if end > limit)]:
            self.overdue += late
            self._emit(
                ModelledDeadlineMissed(missing=late, topic=wait.topic, waited_seconds=seconds)
            )
        meter.advance(limit if late or hanging else max(silent.values(), default=-inf), WAITING)
        return WaitOutcome(taken, left)

    async def _really_wait(self, wait: Wait, limit: float) -> list[str]:
        """Until all senders have answered. Returns those that hang, as a rule none."""
        peers, box = self._peers, self._peers.arrived(wait.topic)
        takes_all = wait.most is None or wait.most >= len(wait.senders) + len(wait.earlier)

        def in_turn(sender: str) -> None:
            """Only a message that is in time even if it must queue behind all the others."""
            arrival = box[sender]
            start = max(arrival.last_bit, peers.modelled.receiving_until(arrival.link))
            queue = 2 * len(wait.senders) * arrival.size / arrival.link.receive_rate
            if takes_all and start + queue <= limit:
                wait.in_turn(sender)

        def awaited() -> list[str]:
            return [name for name in wait.senders if name not in box and peers.may_yet_send(name)]

        all_answered = self._all_answered(wait, in_turn)
        if await peers.changed.until(all_answered, wait.patience * self._settings.deadline):
            return []
        # A program may count on the deadline to end its wait for a peer that has nothing to send.
        peers.signal(awaited(), PeerFault(), self._meter.clock)
        await peers.changed.until(all_answered, wait.patience * self._settings.wall_deadline)
        return awaited()
