"""Where a node stands: its name, network and worker thread, and what its owner decided."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedrig.errors import BadInput, PeerError
from fedrig.node.runtime.worker import Worker
from fedrig.node.settings import AllSettings
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.wire.connection import Address, Handler, Listener, Network


@dataclass(frozen=True)
class NodeOptions:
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
class NodeContext:
    name: str
    network: Network
    options: NodeOptions
    worker: Worker
    coordinator: Address
    _listeners: list[Listener] = field(default_factory=list)

    def settings_from(self, text: str) -> Experiment:
        """The coordinator's settings, with this node's own copies of the user's code."""
        given = AllSettings.model_validate_json(text)
        if not set(named := plugins.own_code(given)) <= set(self.options.code):
            raise PeerError("the coordinator named code that this node was not started with")
        return plugins.with_code(given, {key: self.options.code[key] for key in named})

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
