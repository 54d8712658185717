"""A node's name, network and worker thread, and the options that its owner gave it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from fedrig.errors import BadInput, PeerError
from fedrig.node.metering.cpu import CpuClock
from fedrig.node.privacy.policy import ExportPolicy
from fedrig.node.runtime.process import NodeProcess
from fedrig.node.runtime.worker import Worker
from fedrig.node.settings import AllSettings
from fedrig.protocols.config import plugins
from fedrig.protocols.config.frozen import FrozenFile
from fedrig.protocols.config.schema import CODE_KEYS, Experiment
from fedrig.protocols.events.stream import EventSink
from fedrig.protocols.privacy.own_data import COUNTED_WORK_LEAKS
from fedrig.protocols.privacy.settings import PrivacySettings
from fedrig.protocols.wire.connection import Address, Handler, Listener, Network


@dataclass(frozen=True)
class NodeOptions:
    """What a node's owner decides. The coordinator never names a path or an interface."""

    code: Mapping[str, FrozenFile] = field(default_factory=dict)  # by the setting that names each
    bind: str = "127.0.0.1"
    advertise: str = "127.0.0.1"  # empty means wherever the dialer finds the coordinator
    ports: tuple[int, int] = (0, 0)
    host: str | None = None  # what to call this machine, if not its own name
    label: str = ""  # what to show it as, such as a student's name
    data: Mapping[str, Any] | None = None  # the fields of `ReadOptions`, for a node's own table
    demands: PrivacySettings | None = None  # the least that a run must give
    emit: EventSink = lambda event: None  # for what its owner should see


@dataclass
class NodeContext:
    """What every part of a node shares: its name, network, options, worker and clock."""

    name: str
    network: Network
    options: NodeOptions
    worker: Worker
    coordinator: Address
    process: NodeProcess = field(default_factory=NodeProcess)
    cpu: CpuClock = field(default_factory=CpuClock)
    _listeners: list[Listener] = field(default_factory=list)

    @cached_property
    def policy(self) -> ExportPolicy:
        """What may leave this node."""
        return ExportPolicy(self.name, self.options.data is not None)

    def settings_from(self, text: str) -> Experiment:
        """The coordinator's settings, with this node's own copies of the user's code."""
        settings = self.process.shared("settings", text, partial(self._read_settings, text))
        if (demands := self.options.demands) and (shortfall := settings.falls_short_of(demands)):
            raise BadInput(f"This node demands {shortfall}.")
        if self.options.data is not None:  # whatever the coordinator says
            settings = settings.model_copy(update={"secret_noise": True})
            if settings.privacy_unit and settings.is_clock_modelled:
                raise BadInput(COUNTED_WORK_LEAKS)
        self.policy.apply(settings)
        return settings

    def _read_settings(self, text: str) -> Experiment:
        settings = AllSettings.model_validate_json(text)
        named = [key for key in CODE_KEYS if plugins.split(getattr(settings, key))]
        if not self.options.code.keys() >= set(named):
            raise PeerError("the coordinator named code that this node was not started with")
        return settings.with_files({key: self.options.code[key] for key in named})

    def address(self, host: str, port: int) -> Address:
        """Where to dial a peer. One that names no host is on the coordinator's."""
        return Address(host or self.coordinator.host, port)

    async def listen(self, handler: Handler) -> int:
        """Listens on the first free port that the owner allows, and returns it."""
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
        """Stops listening."""
        while self._listeners:
            self._listeners.pop().close()
