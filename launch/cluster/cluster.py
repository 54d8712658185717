"""The machines of a run or a study, and starting nodes on them.

Launchers differ only in how they start one fork server on each machine.
"""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from fedrig.coordinator.audience.lobby import Lobby
from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.errors import BadInput, RunFailed
from fedrig.launch.cluster import slurm, ssh
from fedrig.launch.cluster.addresses import (
    EVERYWHERE,
    LOOPBACK,
    cannot_listen,
    from_elsewhere,
    from_here,
)
from fedrig.launch.cluster.join_codes import RunSeries
from fedrig.launch.cluster.placement import Placement, packed, port_range, spread
from fedrig.launch.forkserver.client import CLOSE_SECONDS, ForkServerClient, Job, local_forkserver
from fedrig.launch.forkserver.limits import check_open_file_limit, raise_open_file_limit
from fedrig.node.metering.host import cores
from fedrig.protocols.config.frozen import FrozenFile
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.links import any_shaped
from fedrig.protocols.events.run import JoinCodeIssued, NodesAwaited
from fedrig.protocols.events.stream import EventSink
from fedrig.protocols.topologies.names import role_of
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import JOINING_AT_ONCE, Registrar
from fedrig.protocols.wire.tls import TlsNetwork, listening_socket

PORTS_AFTER = 200  # with --listen, the cloud and the fogs take the ports that follow it


@dataclass(frozen=True)
class Machine:
    """A machine that nodes can be started on."""

    process: ForkServerClient | None  # None for this machine's own
    coordinator: Address  # as it is reached from there
    options: dict[str, Any] = field(default_factory=dict)  # for `NodeOptions`
    wishes: Sequence[str] = ()  # the nodes that the hosts file puts there

    @property
    def cores(self) -> int:
        """How many its nodes may use."""
        return self.process.cores if self.process else cores()

    def start_nodes(self, **arguments: object) -> Job:
        """Starts a process of nodes there. On this machine it has the launcher's working folder."""
        arguments |= {"coordinator": self.coordinator, "options": self.options}
        if self.process is None:
            return local_forkserver().start("nodes", **arguments, cwd=os.getcwd())
        return self.process.start("nodes", **arguments)


class Cluster:
    """The machines of a run or a study, from logging in until they are let go. A context manager.

    It keeps one listening socket for all its runs, since an SSH tunnel leads to one port.
    """

    def __init__(self, placement: Placement) -> None:
        self.placement, self._closing = placement, ExitStack()
        self._machines: list[Machine] = []

    def __enter__(self) -> Self:
        with self._closing as closing:
            self._open()
            self._closing = closing.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def _open(self) -> None:
        raise_open_file_limit()
        placement = self.placement
        wanted = Address(LOOPBACK if placement.slurm is None else EVERYWHERE, 0)
        wanted = Address.read(placement.listen) if placement.listen else wanted
        try:
            self._socket = self._closing.enter_context(listening_socket(wanted))
        except OSError as error:
            raise BadInput(f"{cannot_listen(wanted, error)} Choose another --listen.") from None
        self.address = Address(wanted.host, port := self._socket.getsockname()[1])
        starters: list[Callable[[], Machine]] = []
        if hosts := placement.hosts:

            def over_ssh(index: int) -> Machine:
                host = hosts.host[index]
                process, tunnel = ssh.start(hosts, host, port)
                ports = port_range(host.ports) if host.ports else (0, 0)
                bind = "::" if ":" in host.dialed else EVERYWHERE
                options = {"bind": bind, "advertise": host.dialed, "ports": ports, "host": host.ssh}
                return Machine(process, Address(LOOPBACK, tunnel), options, host.nodes)

            starters = [partial(over_ssh, index) for index in range(len(hosts.host))]
        elif placement.slurm is not None:

            def through_slurm(name: str, command: list[str]) -> Machine:
                process = slurm.start(name, command)
                options = {"bind": EVERYWHERE, "advertise": process.hostname, "host": name}
                return Machine(process, Address(socket.gethostname(), port), options)

            steps = self._closing.enter_context(slurm.allocation(placement.slurm))
            starters = [partial(through_slurm, *step) for step in steps]
        elif placement.listen:
            ports = (port + 1, min(65535, port + PORTS_AFTER)) if wanted.port else (0, 0)
            options = {"bind": wanted.host, "advertise": "", "ports": ports}
            self._machines = [Machine(None, from_here(self.address), options)]
        else:
            self._machines = [Machine(None, self.address)]
        self._start_all(starters)

    def _start_all(self, starters: Sequence[Callable[[], Machine]]) -> None:
        pool, troubles = ThreadPoolExecutor(ssh.LOGINS_AT_ONCE if self.placement.hosts else 32), []
        try:
            for starting in [pool.submit(start) for start in starters]:
                try:
                    self._machines.append(machine := starting.result())
                except RunFailed as error:
                    troubles.append(str(error))
                else:
                    assert machine.process
                    self._closing.callback(machine.process.close)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if troubles:
            raise RunFailed("\n".join(troubles))

    @asynccontextmanager
    async def running(
        self,
        nodes: NodeConnections,
        code: Mapping[str, FrozenFile],
        emit: EventSink,
        keep_log: Callable[[str, str], None] = lambda name, text: None,
        run: Experiment | None = None,
        lobby: Lobby | None = None,
    ) -> AsyncIterator[None]:
        """Inside, every node has joined. Afterwards, none that we started is left.

        `run` is the experiment, if the nodes are to train. `keep_log` gets what each one printed.
        """
        members = nodes.membership
        processes = self._processes(
            [name for name in members.names if name not in members.by_hand], run
        )
        joining = sum(min(len(names), JOINING_AT_ONCE) for names, _ in processes)
        check_open_file_limit(len(members.names), joining + len(members.by_hand))
        registrar = self._invite(nodes, emit) if self.placement.listen else Registrar()
        answer = partial(registrar.answer, assign=nodes.assign, notice=nodes.admission.notice)
        network = TlsNetwork(registrar.authority.credentials, answer)
        listener = await network.listen(self._socket.dup(), nodes)
        jobs: dict[str, Job] = {}
        faults = run.faults if run else []
        kills = sorted((fault for fault in faults if fault.do == "kill"), key=lambda f: f.round)
        arguments = {
            "join_code": registrar.code.spelled(),
            "keeps_time": run is None or any_shaped(run.links),
            "code": {key: file.model_dump_json() for key, file in code.items()},
        }

        async def supervise(names: list[str], machine: Machine) -> None:
            """Starts a process, reports its end, and starts it again if a staged fault says so.

            A staged fault ends no process that is shared: its edge comes back by itself.
            """
            first, is_shared = names[0], len(names) > 1
            pauses = (kill.seconds for kill in kills if kill.node == first and not is_shared)
            while True:
                jobs[first] = machine.start_nodes(names=names, **arguments)
                ended = await asyncio.wrap_future(jobs[first].ended)
                with suppress(OSError):
                    keep_log(f"{first}-and-others" if is_shared else first, ended.log)
                for name in names:
                    nodes.drop(name, str(ended))
                if not (pause := next(pauses, None)) or await nodes.changed.until(
                    lambda: nodes.is_over, pause
                ):
                    return

        supervising = [asyncio.create_task(supervise(*each)) for each in processes]
        watching, finished = asyncio.create_task(nodes.keep_watch()), False
        try:
            emit(NodesAwaited(len(members.names), len(members.by_hand)))
            if lobby:
                await lobby.wait()
            await nodes.wait_for_everyone()
            yield
            finished = True
        finally:
            watching.cancel()
            listener.close()
            await nodes.dismiss(finished)
            for job in jobs.values():
                job.kill()
            await asyncio.wait(supervising, timeout=CLOSE_SECONDS if nodes.hellos else 0)

    def _processes(
        self, names: list[str], run: Experiment | None
    ) -> list[tuple[list[str], Machine]]:
        """The nodes of each process to start, and its machine."""
        placed, threads = (
            spread(names, [m.wishes for m in self._machines]),
            run.threads if run else 1,
        )
        return [
            (together, machine)
            for here, machine in zip(placed, self._machines, strict=True)
            for together in packed(here, self.placement.processes, max(1, machine.cores // threads))
        ]

    def _invite(self, nodes: NodeConnections, emit: EventSink) -> Registrar:
        """Shows how to join by hand, and completes the notice that such nodes are given."""
        series, port, members = RunSeries(self.address.port), self.address.port, nodes.membership
        self._closing.callback(series.end_run)
        notice = nodes.admission.notice
        registrar, notice.next_codes = series.next_run()
        notice.has_lobby = members.has_lobby
        if self._machines[0].options["ports"][0]:
            listeners = sum(role_of(name) != "edge" for name in members.names)
            notice.ports = [each for each in range(port + 1, port + 1 + listeners) if each < 65536]
        shown = list(map(str, from_elsewhere(self.address)))
        emit(
            JoinCodeIssued(
                shown, [port, *notice.ports], registrar.code.spelled(), members.has_lobby
            )
        )
        return registrar
