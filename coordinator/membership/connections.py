"""The roll of nodes: who is admitted, who is alive, and what each has answered."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from fedrig.errors import BadInput, PeerError, RunFailed
from fedrig.protocols.aio import Waiters
from fedrig.protocols.config import plugins
from fedrig.protocols.messages import control
from fedrig.protocols.messages.base import M, Message
from fedrig.protocols.version import build
from fedrig.protocols.wire.connection import Connection
from fedrig.protocols.wire.enrolment import HANDSHAKE_SECONDS, Refused
from fedrig.protocols.wire.frames import encode

Details = dict[str, control.Detail]
JOIN_SECONDS = 600.0  # TensorFlow's first import on a slow disk, and a thousand forks
BY_HAND_SECONDS = 12 * 3600.0
_MOST_UNREAD = 8  # a node answers only when asked, so more than a few means that it is broken


class JoinListener(Protocol):
    def stage(self, text: str) -> None: ...
    def tell(self, text: str) -> None: ...


class NodeConnections:
    """A node is expected, then a guest, then present. One that is lost may be a guest again.

    `vet` is awaited for each guest, and may ask it things. It returns a reason to turn it away.
    """

    def __init__(
        self, names: Sequence[str], code: Mapping[str, Path], by_hand: Sequence[str] = ()
    ) -> None:
        self.names, self.by_hand = names, by_hand
        self._code = {key: plugins.digest(file) for key, file in code.items()}
        self._files = code
        self.hellos: dict[str, control.Hello] = {}  # of those who are, or were, present
        self.lost: dict[str, str] = {}  # why
        self.returned: dict[str, control.Hello] = {}  # lost, but vetted and waiting for a barrier
        self.watch = Waiters()
        self.backlog: list[tuple[str, Details]] = []
        self.log: Callable[[str, Details], None] = lambda *event: self.backlog.append(event)
        self.vet: Callable[[str, control.Hello], Awaitable[str | None]] | None = None
        self.is_over = self.has_finished = self._is_assembled = False
        self._claimed: dict[str, float] = {}  # until when
        self._connections: dict[str, Connection] = {}
        self._answers: dict[str, deque[Message]] = {}  # of those who have any unread
        self._guests: dict[str, asyncio.Task[None]] = {}
        self._bad_input: str | None = None
        self._tell: Callable[[str], None] = lambda text: None

    def assign(self, wanted: str) -> str:
        """The name that an enrolling node gets: the one it wants, or else a free one by hand."""
        now = asyncio.get_running_loop().time()
        for name in [wanted] if wanted else self.by_hand:
            is_free = name not in self._connections and self._claimed.get(name, 0) <= now
            if name in self.names and is_free:
                self._claimed[name] = now + HANDSHAKE_SECONDS
                return name
        raise Refused(f"{Refused.NO_PLACE} {wanted or 'another node'}.")

    async def assemble(self, listener: JoinListener) -> None:
        """Waits until every node is present. One that we started must not be lost meanwhile."""
        self._tell = listener.tell
        listener.stage(
            "Waiting for the edges to join" if self.by_hand else f"Starting {len(self.names)} nodes"
        )
        seconds = BY_HAND_SECONDS if self.by_hand else JOIN_SECONDS
        if not await self.until(lambda: self.lost or len(self.hellos) == len(self.names), seconds):
            absent = [name for name in self.names if name not in self.hellos]
            raise RunFailed(f"{', '.join(absent[:10])} did not join within {seconds:g} s.")
        self.need_everyone()
        self._is_assembled = True

    def need_everyone(self) -> None:
        for name, reason in self.lost.items():
            raise RunFailed(f"{name} was lost before the start: {reason}.")

    def alive(self, names: Iterable[str] | None = None) -> list[str]:
        return [name for name in (self.names if names is None else names) if name not in self.lost]

    def tell(self, names: Iterable[str], message: Message) -> None:
        frame = encode(message)
        for name in names:
            if connection := self._connections.get(name):
                connection.send(frame)

    def answered(self, names: Iterable[str]) -> set[str]:
        """Those of them who are alive, and have an answer to take."""
        return (self._answers.keys() & names).difference(self.lost)

    def have_all_answered(self, names: Iterable[str]) -> bool:
        return not set(names).difference(self._answers, self.lost)

    def take(self, name: str, kind: type[M]) -> M | None:
        """The node's next answer, if it has come. One of another kind drops the node."""
        if name not in self._answers:
            return None
        answer = self._answers[name].popleft()
        if not self._answers[name]:
            del self._answers[name]
        if isinstance(answer, kind):
            return answer
        self.drop(name, f"it sent {type(answer).__name__} in place of {kind.__name__}")
        return None

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        """As `Waiters.until`, but a fault in the user's code, on any node, ends the wait."""
        in_time = await self.watch.until(lambda: self._bad_input or condition(), seconds)
        if self._bad_input:
            raise BadInput(self._bad_input)
        return in_time

    async def answers(self, names: Sequence[str], kind: type[M], seconds: float) -> dict[str, M]:
        """One answer from each node. A node that gives none in time is dropped."""
        await self.until(lambda: self.have_all_answered(names), seconds)
        found = {name: answer for name in self.alive(names) if (answer := self.take(name, kind))}
        for name in self.alive(names):
            if name not in found:
                self.drop(name, f"it did not answer within {seconds:g} s")
        return found

    async def ask_guest(self, name: str, order: Message, kind: type[M], seconds: float) -> M:
        """For `vet`, which is cancelled if the guest goes."""
        self.tell([name], order)
        await self.watch.until(lambda: name in self._answers, seconds)
        if (answer := self.take(name, kind)) is None:
            self.drop(name, "it did not answer")
            raise asyncio.CancelledError
        return answer

    def readmit(self) -> list[str]:
        """At a barrier: those who have come back take part again."""
        back, self.returned = self.returned, {}
        for name, hello in back.items():
            del self.lost[name]
            self._present(name, hello, "rejoined")
        return list(back)

    def drop(self, name: str, reason: str) -> None:
        if self.is_over:
            return
        if guest := self._guests.pop(name, None):
            guest.cancel()
        self.returned.pop(name, None)
        self._claimed.pop(name, None)
        if connection := self._connections.pop(name, None):
            connection.abort(reason)
        if name in self.by_hand and not self._is_assembled:  # its place is free for another
            self.hellos.pop(name, None)
            self._tell(f"{name} left: {reason}")
        elif name not in self.lost:
            self.lost[name] = reason
            self.log("lost", {"node": name, "reason": reason})
            if self._is_assembled:
                self._tell(f"Lost {name}: {reason}")
            self.tell(self.alive(), control.PeerLost(name=name))
        self.watch.changed()

    async def keep_watch(self) -> None:
        """Counts beats, not seconds, so that a pause of this process condemns nobody."""
        silent: dict[Connection, int] = {}
        while True:
            await asyncio.sleep(control.BEAT_SECONDS)
            self.tell(self.names, control.Heartbeat())
            silent = {c: 0 if c.heard else silent.get(c, 0) + 1 for c in self._connections.values()}
            for connection, beats in silent.items():
                connection.heard = False
                if beats >= control.SILENT_BEATS:
                    self.drop(
                        connection.peer, f"it was silent for {beats * control.BEAT_SECONDS:g} s"
                    )

    async def dismiss(self, next_code: str = "") -> None:
        self.is_over = True
        for guest in self._guests.values():
            guest.cancel()
        self.watch.changed()
        for name in self.names:
            code = next_code if name in self.by_hand else ""
            self.tell([name], control.Stop(finished=self.has_finished, next_code=code))
        await self.watch.until(lambda: not self._connections, control.BEAT_SECONDS)
        for connection in list(self._connections.values()):
            connection.abort("the run is over")

    def opened(self, connection: Connection) -> None:
        if self._claimed.pop(connection.peer, None) is None or self.is_over:
            connection.abort("this name is not expected")
        else:
            self._connections[connection.peer] = connection
            self._answers.pop(connection.peer, None)

    def received(self, connection: Connection, message: Message, size: int) -> None:
        name = connection.peer
        is_known = (
            name in self._guests
            or name in self.returned
            or (name in self.hellos) > (name in self.lost)
        )
        if isinstance(message, control.Heartbeat) or self._connections.get(name) is not connection:
            return
        if isinstance(message, control.Hello) and not is_known:
            self._guests[name] = asyncio.create_task(self._admit(connection, message))
        elif isinstance(message, control.Failed) and message.bad_input and name not in self.by_hand:
            self._bad_input = self._bad_input or message.reason
        elif isinstance(message, control.Failed):
            self.drop(name, f"it failed with {message.reason}")
        elif not is_known or len(self._answers.get(name, ())) >= _MOST_UNREAD:
            raise PeerError("it spoke out of turn")
        else:
            self._answers.setdefault(name, deque()).append(message)
        self.watch.changed()

    async def _admit(self, connection: Connection, hello: control.Hello) -> None:
        name, refusal = connection.peer, None
        differing = [key for key, digest in self._code.items() if hello.code.get(key) != digest]
        if hello.version != build():
            refusal = f"it has fedrig {hello.version}, and the coordinator has {build()}"
        elif differing:
            key, file = differing[0], self._files[differing[0]].name
            refusal = f"it needs the coordinator's very {file}, given as --{key} {file}:NAME"
        elif self.vet:
            refusal = await self.vet(name, hello)
        del self._guests[name]
        if refusal:
            del self._connections[name]
            connection.send(control.Stop(refusal=refusal))
            connection.close()
            self.drop(name, refusal)
        elif name in self.lost:
            self.returned[name] = hello
        else:
            self._present(name, hello, "joined")
        self.watch.changed()

    def _present(self, name: str, hello: control.Hello, event: str) -> None:
        self.hellos[name] = hello
        self.log(event, {"node": name, "host": hello.host, "pid": hello.pid})
        if name in self.by_hand or event == "rejoined":
            count = f" ({sum(n in self.hellos for n in self.by_hand)} of {len(self.by_hand)})"
            own = ", with its own data" * hello.has_data
            self._tell(f"{name} {event} from {hello.host!r:.60}{own}{count * (event == 'joined')}")

    def closed(self, connection: Connection, reason: str) -> None:
        if self._connections.get(connection.peer) is connection:
            del self._connections[connection.peer]
            self.drop(connection.peer, reason)
            self.watch.changed()
