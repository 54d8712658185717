"""The coordinator's connections to the nodes: sending orders, and waiting for the answers.

This is the I/O around the state machine in `states.py`. Whatever a connection does is turned into
one of its triggers, and whatever it decides into events and messages.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from fedrig.coordinator.membership.admission import Admission
from fedrig.coordinator.membership.states import ACTIVE, Membership
from fedrig.errors import BadInput, PeerError, RunFailed
from fedrig.protocols.aio import Waiters
from fedrig.protocols.config.frozen import FrozenFile
from fedrig.protocols.events.run import (
    NodeJoined,
    NodeLeft,
    NodeLost,
    NodePrinted,
    NodeRejoined,
)
from fedrig.protocols.events.stream import EventSink
from fedrig.protocols.messages import control
from fedrig.protocols.messages.base import Message
from fedrig.protocols.wire import heartbeat
from fedrig.protocols.wire.connection import Connection
from fedrig.protocols.wire.enrolment import TICKET_MARK, NoFreePlace
from fedrig.protocols.wire.frames import encode

JOIN_SECONDS = 600.0  # TensorFlow's first import on a slow disk, and a thousand forks
BY_HAND_SECONDS = 12 * 3600.0
STEP_SECONDS = 3600.0  # for a node that is alive, to compile or to score a large model
BEATS_A_SECOND = 100  # to idle nodes, about
_MOST_UNREAD = 8  # a node answers only when asked, so more than a few means that it is broken


@dataclass
class _Session:
    """One connection from a node. A node that comes back gets a new one."""

    connection: Connection
    hello: control.Hello | None = None
    admission: asyncio.Task[None] | None = None  # while its checks are running


class NodeConnections:
    """Talks to the nodes of one run, and keeps their `Membership` true.

    With a `quorum`, the start needs only the cloud and that share of the edges.

    Attributes:
        hellos: How each node introduced itself when it was last admitted.
        changed: Wakes whoever waits, whenever an answer comes or a node's state changes.
    """

    def __init__(
        self,
        membership: Membership,
        admission: Admission,
        emit: EventSink,
        quorum: float | None = None,
    ) -> None:
        self._quorum = quorum
        self.membership, self.admission, self._emit = membership, admission, emit
        self.hellos: dict[str, control.Hello] = {}
        self.changed = Waiters()
        self.is_over = False
        self._sessions: dict[str, _Session] = {}
        self._unread: dict[str, deque[Message]] = {}  # only for those that have any
        self._bad_input: str | None = None
        self._owing: set[str] = set()  # an answer
        self._newly_lost: list[str] = []  # until the others are told

    # The start and the end

    def assign(self, request: str) -> str:
        """The name for an enrolling node's certificate."""
        wanted, _, ticket = request.partition(TICKET_MARK)
        if name := self.membership.enrol(wanted, asyncio.get_running_loop().time(), ticket):
            return name
        raise NoFreePlace(f"This run has no free place for {wanted or 'another node'}.")

    async def wait_for_everyone(self) -> None:
        """Returns when every node is admitted or lost. Raises `RunFailed` if too many are lost."""
        members = self.membership
        seconds = BY_HAND_SECONDS if members.by_hand else JOIN_SECONDS

        def all_are_in() -> bool:
            if len(self.hellos) + len(members.lost) < len(members.names):  # quick, and usually so
                return False
            return len(self.hellos.keys() | members.lost.keys()) == len(members.names) and all(
                holds() for holds in self.admission.conditions
            )

        if not await self.until(lambda: self._too_many_lost() or all_are_in(), seconds):
            absent = [name for name in members.names if members.status(name) is not ACTIVE]
            what = f"{', '.join(absent[:10])} did not join" if absent else "The sites did not agree"
            raise RunFailed(f"{what} within {seconds:g} s.")
        self.need_enough("before the start")
        members.start()

    async def keep_watch(self) -> None:
        """Exchanges heartbeats until it is cancelled, and so drops the nodes that freeze.

        Thousands of nodes would keep a core busy with heartbeats alone. So with many, a packed edge
        gets one only after a silence: a short one while it owes an answer, and otherwise a long
        one. Other nodes send their own in every second, and expect the same.

        A packed edge is also given longer to answer. Its heartbeat waits behind the messages of all
        the others in its process, which in the last round are a model for each.
        """
        when_idle = len(self.membership.names) // BEATS_A_SECOND

        def is_packed(connection: Connection) -> bool:
            session = self._sessions.get(connection.peer)
            return bool(session and session.hello and session.hello.is_packed)

        def beats_to_skip(connection: Connection) -> int:
            if not is_packed(connection):
                return 0
            return min(when_idle, 3) if connection.peer in self._owing else when_idle

        await heartbeat.exchange_heartbeats(
            lambda: [session.connection for session in self._sessions.values()],
            heartbeat.SILENT_BEATS,
            beats_to_skip=beats_to_skip,
            beats_to_spare=lambda connection: when_idle if is_packed(connection) else 0,
        )

    async def dismiss(self, finished: bool) -> None:
        """Tells every node that the run is over, and gives them a moment to hang up."""
        self.is_over = True
        self.changed.notify()
        for session in list(self._sessions.values()):
            if session.admission:
                session.admission.cancel()
            session.connection.send(control.Stop(finished=finished))
        await self.changed.until(lambda: not self._sessions, heartbeat.BEAT_SECONDS)
        for session in list(self._sessions.values()):
            session.connection.abort("the run is over")

    # Orders and answers

    def send(self, names: Iterable[str], message: Message) -> None:
        """Queues one message for several nodes. It is encoded once."""
        frame = encode(message)
        for name in names:
            if session := self._sessions.get(name):
                session.connection.send(frame)

    def order(self, names: Collection[str], message: Message) -> None:
        """As `send`, for a message that they must answer."""
        self._owing.update(names)
        self.send(names, message)

    def one_of_each_process(self, names: Iterable[str]) -> list[str]:
        """The first of these nodes in each process."""
        first: dict[str, str] = {}
        for name in names:
            first.setdefault(self.hellos[name].process, name)
        return list(first.values())

    def answered(self, names: Container[str]) -> list[str]:
        """Those of these nodes that are not lost, and have an answer to take."""
        return [name for name in self._unread if name in names and name not in self.membership.lost]

    def all_answered(self, names: Iterable[str]) -> Callable[[], bool]:
        """The condition that each of these nodes has an answer to take, or is lost.

        It is looked at after every answer, so it goes through the nodes only once.
        """
        left, lost = list(names), self.membership.lost

        def holds() -> bool:
            while left and (left[-1] in self._unread or left[-1] in lost):
                left.pop()
            return not left

        return holds

    def take[M: Message](self, name: str, kind: type[M]) -> M | None:
        """The node's next answer, if it has come. One of another kind drops the node."""
        if name not in self._unread:
            return None
        answer = self._unread[name].popleft()
        if not self._unread[name]:
            del self._unread[name]
        if isinstance(answer, kind):
            return answer
        self.drop(name, f"it sent {type(answer).__name__} in place of {kind.__name__}")
        return None

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        """As `Waiters.until`, but an error in the user's code, on any node, raises `BadInput`."""
        in_time = await self.changed.until(lambda: self._bad_input or condition(), seconds)
        if self._bad_input:
            raise BadInput(self._bad_input)
        return in_time

    async def ask[M: Message](
        self, names: Sequence[str], order: Message, kind: type[M]
    ) -> dict[str, M]:
        """Gives nodes one order, and returns the answers of those that are not lost over it."""
        self.order(names, order)
        await self.until(self.all_answered(names), STEP_SECONDS)
        return self._take_all(names, kind)

    async def ask_each[M: Message](
        self, orders: Mapping[str, Message], kind: type[M]
    ) -> dict[str, M]:
        """As `ask`, with an order of its own for each node."""
        await self.until(await self._order_each(orders.items()), STEP_SECONDS)
        return self._take_all(orders, kind)

    async def _order_each(self, orders: Iterable[tuple[str, Message]]) -> Callable[[], bool]:
        names = []
        for name, order in orders:
            self.order([name], order)
            names.append(name)
            if len(names) % 256 == 0:  # for heartbeats
                await asyncio.sleep(0)
        return self.all_answered(names)

    async def require[M: Message](
        self,
        orders: Mapping[str, Message],
        kind: type[M],
        when: str = "before the start",
        extra_seconds: float = 0.0,
    ) -> dict[str, M]:
        """Gives each node its own order. Raises `RunFailed` as soon as too many nodes are lost."""
        all_answered = await self._order_each(orders.items())
        await self.until(
            lambda: self._too_many_lost() or all_answered(), STEP_SECONDS + extra_seconds
        )
        self.need_enough(when)
        answers = self._take_all(orders, kind)
        self.need_enough(when)
        return answers

    async def ask_joining[M: Message](self, name: str, order: Message, kind: type[M]) -> M:
        """For an admission check, which is cancelled if the node goes or does not answer."""
        self.order([name], order)
        await self.changed.until(lambda: name in self._unread, STEP_SECONDS)
        if (answer := self.take(name, kind)) is None:
            self.drop(name, "it did not answer")
            raise asyncio.CancelledError
        return answer

    def _take_all[M: Message](self, names: Iterable[str], kind: type[M]) -> dict[str, M]:
        answers = {}
        for name in names:
            if name not in self.membership.lost:
                if answer := self.take(name, kind):
                    answers[name] = answer
                else:
                    self.drop(name, f"it did not answer within {STEP_SECONDS:g} s")
        return answers

    def _too_many_lost(self) -> bool:
        return self.membership.has_lost_too_many(self._quorum)

    def need_enough(self, when: str) -> None:
        """Raises `RunFailed` if too many nodes are lost for the run to start."""
        if self._too_many_lost():
            lost = list(self.membership.losses().items())[:5]
            raise RunFailed(" ".join(f"{name} was lost {when}: {reason}." for name, reason in lost))

    # Changes of membership

    def readmit(self) -> list[str]:
        """Between rounds: the nodes that have come back take part again."""
        vacant = set(self.membership.vacant)
        for name in (returned := self.membership.readmit()):
            hello = self._sessions[name].hello
            assert hello
            self.hellos[name] = hello
            if name in vacant:
                self._announce_arrival(name)
            else:
                self._emit(NodeRejoined(name, hello.host, hello.pid, hello.label))
        return returned

    def _announce_arrival(self, name: str) -> None:
        members, hello, count = self.membership, self.hellos[name], None
        if name in members.by_hand:
            present = len((self.hellos.keys() - members.lost.keys()) & members.by_hand)
            count = present, None if members.has_lobby else len(members.by_hand)
        self._emit(NodeJoined(name, hello.host, hello.pid, hello.has_data, count, hello.label))

    def drop(self, name: str, reason: str) -> None:
        """Ends the node's connection, if it has one, and tells everyone if it is newly lost."""
        if self.is_over:
            return
        if session := self._sessions.pop(name, None):
            if session.admission:
                session.admission.cancel()
            session.connection.abort(reason)
        members, label = self.membership, self.hellos[name].label if name in self.hellos else ""
        match members.drop(name, reason):
            case "left":
                self.hellos.pop(name, None)
                self._emit(NodeLeft(name, reason, label))
            case "lost":
                is_news = members.has_started or not self._too_many_lost()
                self._emit(NodeLost(name, reason, is_news, label))
                if not self._newly_lost:
                    asyncio.get_running_loop().call_soon(self._announce_losses)
                self._newly_lost.append(name)
        self.changed.notify()

    def _announce_losses(self) -> None:
        """In one message, since a process that dies may take thousands of edges with it."""
        members, names, self._newly_lost = self.membership, self._newly_lost, []
        listening = [name for name in members.alive() if name not in members.resting]
        self.send(listening, control.PeersLost(names=names))

    def is_connected(self, name: str) -> bool:
        """Whether a node is at the other end, admitted or not."""
        return name in self._sessions

    def turn_away(self, name: str, reason: str) -> None:
        """As `drop`, but the node is told why."""
        session = self._sessions.pop(name)  # so that it is closed, and not aborted
        session.connection.send(control.Stop(refusal=reason))
        session.connection.close()
        self.drop(name, reason)

    async def _admit(self, name: str, session: _Session, hello: control.Hello) -> None:
        members, refusal = self.membership, await self.admission.refusal(name, hello)
        session.admission = None
        if refusal:
            self.turn_away(name, refusal)
        elif members.admit(name) is ACTIVE:
            self.hellos[name] = hello
            self._announce_arrival(name)
        self.changed.notify()

    # What connections report: see `wire.connection.Handler`

    def opened(self, connection: Connection) -> None:
        """A node has connected with its certificate."""
        if self.is_over or not self.membership.connect(connection.peer):
            connection.abort("this name is not expected")
        else:
            self._sessions[connection.peer] = _Session(connection)
            self._unread.pop(connection.peer, None)

    def received(self, connection: Connection, message: Message, size: int) -> None:
        """Starts a node's admission, or keeps its answer until it is taken."""
        name = connection.peer
        session = self._sessions.get(name)
        if (
            isinstance(message, control.Heartbeat)
            or not session
            or session.connection is not connection
        ):
            return
        if isinstance(message, control.Hello) and not session.hello:
            session.hello = message
            session.admission = asyncio.create_task(self._admit(name, session, message))
        elif isinstance(message, control.Printed) and name not in self.membership.by_hand:
            self._emit(NodePrinted(name, message.text))
        elif isinstance(message, control.Failed):
            if message.bad_input and name not in self.membership.by_hand:
                self._bad_input = self._bad_input or message.reason
            else:
                self.drop(name, f"it failed with {message.reason}")
        elif not session.hello or len(self._unread.get(name, ())) >= _MOST_UNREAD:
            raise PeerError("it spoke out of turn")
        else:
            self._unread.setdefault(name, deque()).append(message)
            self._owing.discard(name)
        self.changed.notify()

    def closed(self, connection: Connection, reason: str) -> None:
        """A connection has ended, by either side's doing."""
        session = self._sessions.get(connection.peer)
        if session and session.connection is connection:
            self.drop(connection.peer, reason)
            self._sessions.pop(connection.peer, None)  # once the run is over, `drop` does nothing
            self.changed.notify()


def expect_nodes(
    names: Sequence[str],
    code: Mapping[str, FrozenFile],
    emit: EventSink,
    by_hand: Sequence[str] = (),
    quorum: float | None = None,
) -> NodeConnections:
    """Connections for a run of these nodes, none of which has joined yet."""
    return NodeConnections(Membership(names, by_hand), Admission(code), emit, quorum)
