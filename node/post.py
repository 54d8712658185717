"""Where a node stands: its name, network and worker thread, and what its owner decided."""

import asyncio
import os
import queue
import select
import selectors
import threading
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from fedrig.protocols import experiment
from fedrig.protocols.errors import BadInput, PeerError
from fedrig.protocols.settings import Experiment
from fedrig.protocols.wire.connection import Address, Handler, Listener, Network

T = TypeVar("T")


class Worker(Protocol):
    def __call__(self, work: Callable[[], T], /) -> Awaitable[T]: ...


class WorkerThread:
    """One thread for all computing. Unlike an executor's, it holds up no exit."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._work: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]
        self._work = queue.SimpleQueue()
        threading.Thread(target=self._run, daemon=True).start()

    def __call__(self, work: Callable[[], T], /) -> asyncio.Future[T]:
        self._work.put((work, outcome := self._loop.create_future()))
        return outcome

    def close(self) -> None:
        self._work.put(None)

    def _run(self) -> None:
        while task := self._work.get():
            try:
                found, error = task[0](), None
            except Exception as raised:
                found, error = None, raised
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(_settle, task[1], found, error)
            del task, found  # or a model would be kept until the next piece of work


def _settle(outcome: asyncio.Future[Any], found: object, error: Exception | None) -> None:
    if not outcome.done():
        outcome.set_exception(error) if error else outcome.set_result(found)


def precise_loop() -> asyncio.AbstractEventLoop:
    """epoll rounds a wait up to whole milliseconds, which would add to every emulated delay."""

    class Selector(selectors.DefaultSelector):
        def select(self, timeout: float | None = None) -> Any:
            if timeout and timeout < 0.1 and hasattr(self, "fileno"):
                select.select([self], [], [], timeout)
                timeout = 0
            return super().select(timeout)

    return asyncio.SelectorEventLoop(Selector())


@dataclass(frozen=True)
class Options:
    """What a node's owner decides. The coordinator never names a path or an interface."""

    code: dict[str, Path] = field(default_factory=dict)
    bind: str = "127.0.0.1"
    advertise: str = "127.0.0.1"  # empty means wherever the dialer finds the coordinator
    ports: tuple[int, int] = (0, 0)
    host: str | None = None  # what to call this machine, if not its own name
    data: Mapping[str, Any] | None = None  # a `datasets.reading.Request`, for a node's own rows
    out: Path | None = None  # where to save its models
    say: Callable[[str], None] = lambda text: None


@dataclass
class Post:
    name: str
    network: Network
    options: Options
    worker: Worker
    coordinator: Address
    _listeners: list[Listener] = field(default_factory=list)

    def settings_from(self, text: str) -> Experiment:
        """The coordinator's settings, with this node's own copies of the user's code."""
        given = Experiment.model_validate_json(text)
        if not set(named := experiment.own_code(given)) <= set(self.options.code):
            raise PeerError("the coordinator named code that this node was not started with")
        return experiment.with_code(given, {key: self.options.code[key] for key in named})

    def address(self, host: str, port: int) -> Address:
        return Address(host or self.coordinator.host, port)

    async def listen(self, handler: Handler) -> int:
        (first, last), bind = self.options.ports, self.options.bind
        for port in range(first, last + 1):
            try:
                self._listeners.append(await self.network.listen(Address(bind, port), handler))
                return self._listeners[-1].port
            except OSError as error:
                reason = os.strerror(error.errno or 0)
        ports = f", on any port from {first} to {last}" if last else ""
        raise BadInput(f"{self.name} cannot listen on {bind}{ports}: {reason}. Give it more ports.")

    def close(self) -> None:
        while self._listeners:
            self._listeners.pop().close()
