"""The roll of nodes: who is admitted, who is alive, and what each has answered."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from fedrig.protocols import control
from fedrig.protocols.errors import BadInput, PeerError
from fedrig.protocols.rounds import M
from fedrig.protocols.version import VERSION
from fedrig.protocols.waiting import Watch
from fedrig.protocols.wire.connection import Connection
from fedrig.protocols.wire.enrolment import Refused
from fedrig.protocols.wire.frames import encode
from fedrig.protocols.wire.message import Message

Log = Callable[[str, dict[str, control.Detail]], None]
_MOST_UNREAD = 8  # a node answers only when asked, so more than a few means that it is broken


class Roll:
    def __init__(self, names: Sequence[str], code: Mapping[str, str], log: Log) -> None:
        self.names, self._code, self._log = names, code, log
        self.hellos: dict[str, control.Hello] = {}
        self.lost: dict[str, str] = {}  # why
        self.watch = Watch()
        self._claimed: set[str] = set()
        self._connections: dict[str, Connection] = {}
        self._answers: dict[str, deque[Message]] = defaultdict(deque)
        self._bad_input: str | None = None
        self._is_over = False

    def assign(self, wanted: str) -> str:
        """The name that an enrolling node gets."""
        if wanted not in self.names or wanted in self._claimed:
            raise Refused(f'This run has no free place for a node called "{wanted}".')
        self._claimed.add(wanted)
        return wanted

    def alive(self, names: Iterable[str] | None = None) -> list[str]:
        return [name for name in (self.names if names is None else names) if name not in self.lost]

    def tell(self, names: Iterable[str], message: Message) -> None:
        frame = encode(message)
        for name in names:
            if connection := self._connections.get(name):
                connection.send(frame)

    def has_answered(self, name: str) -> bool:
        return bool(self._answers[name])

    def take(self, name: str, kind: type[M]) -> M | None:
        """The node's next answer, if it has come. One of another kind drops the node."""
        if not self._answers[name]:
            return None
        if isinstance(answer := self._answers[name].popleft(), kind):
            return answer
        self.drop(name, f"it sent {type(answer).__name__} in place of {kind.__name__}")
        return None

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        """As `Watch.until`, but a fault in the user's code, on any node, ends the wait."""
        in_time = await self.watch.until(lambda: self._bad_input or condition(), seconds)
        if self._bad_input:
            raise BadInput(self._bad_input)
        return in_time

    async def answers(self, names: Sequence[str], kind: type[M], seconds: float) -> dict[str, M]:
        """One answer from each node. A node that gives none in time is dropped."""
        await self.until(lambda: all(self._answers[n] or n in self.lost for n in names), seconds)
        found = {name: answer for name in names if (answer := self.take(name, kind))}
        for name in names:
            if name not in found:
                self.drop(name, f"it did not answer within {seconds:g} s")
        return found

    def drop(self, name: str, reason: str) -> None:
        if name in self.lost or self._is_over:
            return
        self.lost[name] = reason
        self._log("lost", {"node": name, "reason": reason})
        if connection := self._connections.pop(name, None):
            connection.abort(reason)
        self.tell(self.names, control.Lost(name=name))
        self.watch.changed()

    async def keep_watch(self) -> None:
        """Counts beats, not seconds, so that a pause of this process condemns nobody."""
        silent: dict[str, int] = defaultdict(int)
        while True:
            await asyncio.sleep(control.BEAT_SECONDS)
            self.tell(self.names, control.Beat())
            for name, connection in list(self._connections.items()):
                silent[name], connection.heard = 0 if connection.heard else silent[name] + 1, False
                if silent[name] >= control.SILENT_BEATS:
                    self.drop(name, f"it was silent for {silent[name] * control.BEAT_SECONDS:g} s")

    async def dismiss(self) -> None:
        self._is_over = True
        self.tell(self.names, control.Stop())
        await self.watch.until(lambda: not self._connections, control.BEAT_SECONDS)
        for connection in list(self._connections.values()):
            connection.abort("the run is over")

    def opened(self, connection: Connection) -> None:
        name = connection.peer
        if name in self._connections or name in self.lost or name not in self.names:
            connection.abort("this name is not expected")
        else:
            self._connections[name] = connection

    def received(self, connection: Connection, message: Message, size: int) -> None:
        name = connection.peer
        if isinstance(message, control.Beat):
            return
        if isinstance(message, control.Hello):
            self._admit(connection, message)
        elif isinstance(message, control.Failed) and message.bad_input:
            self._bad_input = self._bad_input or message.reason
        elif isinstance(message, control.Failed):
            self.drop(name, f"it failed with {message.reason}")
        elif name not in self.hellos or len(self._answers[name]) >= _MOST_UNREAD:
            raise PeerError("it spoke out of turn")
        else:
            self._answers[name].append(message)
        self.watch.changed()

    def _admit(self, connection: Connection, hello: control.Hello) -> None:
        name = connection.peer
        if hello.version != VERSION:
            self.drop(name, f"it has fedrig {hello.version}, and the coordinator has {VERSION}")
        elif hello.code != self._code:
            self.drop(name, "its copy of the experiment's code differs from the coordinator's")
        else:
            self.hellos[name] = hello
            self._log("joined", {"node": name, "host": hello.host, "pid": hello.pid})

    def closed(self, connection: Connection, reason: str) -> None:
        if self._connections.get(connection.peer) is connection:
            del self._connections[connection.peer]
            self.drop(connection.peer, reason)
            self.watch.changed()
