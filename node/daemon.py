"""The daemon: does what the coordinator asks between rounds, and runs its role's program in them.

One asyncio loop owns every socket. Whatever computes runs in one worker thread, so that
heartbeats and parcels flow during training.
"""

import asyncio
import os
import socket
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from fedrig.datasets.encoding import Summary
from fedrig.datasets.table import DataError, Rows, Schema
from fedrig.node.engine import process
from fedrig.node.learner import Learner, Moment
from fedrig.node.meters import Machine, Meter
from fedrig.node.participant import Graph, Kit, Participant, Worker
from fedrig.node.peers import Peers
from fedrig.node.rapl import Rapl
from fedrig.protocols import control, experiment, plugins
from fedrig.protocols.devices import AUGMENTATION, EXCHANGE, WAITING, device_of
from fedrig.protocols.errors import BadInput, PeerError, RunFailed
from fedrig.protocols.messages import Finished, Model, Parcel
from fedrig.protocols.rounds import CLOUD, Missing, State, role_of
from fedrig.protocols.settings import Experiment
from fedrig.protocols.topologies import topology_of
from fedrig.protocols.version import VERSION
from fedrig.protocols.wire.certificates import COORDINATOR
from fedrig.protocols.wire.connection import Address, Connection, Listener, Network
from fedrig.protocols.wire.message import Message

T = TypeVar("T")
# Long, because a launcher that was paused with Ctrl-Z may go on. A dead one closes the connection.
ORPHAN_BEATS = 900
SAMPLE_ROWS = 5000  # of those that an edge made, for the report's histograms
FLUSH_SECONDS = 5.0  # so that a round's sending is metered in that round, but holds up no barrier


@dataclass(frozen=True)
class Options:
    """What a node's owner decides. The coordinator never names a path or an interface."""

    code: dict[str, Path] = field(default_factory=dict)
    bind: str = "127.0.0.1"
    advertise: str = "127.0.0.1"
    ports: tuple[int, int] = (0, 0)


def in_a_thread() -> Worker:
    pool = ThreadPoolExecutor(1)

    def worker(work: Callable[[], T], /) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(pool, work)

    return worker


class Daemon:
    def __init__(self, name: str, network: Network, options: Options, worker: Worker) -> None:
        self.name, self._network, self._options, self._worker = name, network, options, worker
        self._orders: asyncio.Queue[Message] = asyncio.Queue()
        self._ended: asyncio.Future[control.Stop] = asyncio.get_running_loop().create_future()
        self._events: list[control.Event] = []
        self._peers: Peers | None = None
        self._listener: Listener | None = None
        self._rapl: Rapl | None = None
        self._last: Participant | None = None  # of a round that is over, until peers were told

    async def run(self, coordinator: Address) -> control.Stop:
        """Serves one run. Raises `RunFailed` if the coordinator goes away without a word."""
        self._control = await self._network.dial(COORDINATOR, coordinator, self)
        tasks = [asyncio.create_task(self._obey()), asyncio.create_task(self._beat())]
        try:
            return await self._ended
        finally:
            for task in tasks:
                task.cancel()
            if self._listener:
                self._listener.close()
            if self._peers:
                self._peers.close()
            self._control.abort("the run is over")

    async def _beat(self) -> None:
        silent = 0
        while silent < ORPHAN_BEATS:
            await asyncio.sleep(control.BEAT_SECONDS)
            self._control.send(control.Beat())
            if self._rapl:
                self._rapl.read()
            silent, self._control.heard = 0 if self._control.heard else silent + 1, False
        self._control.abort("it has gone silent")

    def opened(self, connection: Connection) -> None:
        connection.send(
            control.Hello(
                version=VERSION,
                code={key: plugins.digest(path) for key, path in self._options.code.items()},
                host=socket.gethostname(),
                pid=os.getpid(),
                cores=process.cores(),
                cpu=process.cpu_model(),
            )
        )

    def received(self, connection: Connection, message: Message, size: int) -> None:
        if isinstance(message, control.Stop):
            if not self._ended.done():
                self._ended.set_result(message)
        elif isinstance(message, control.Lost):
            if self._peers:
                self._peers.lose(message.name)
                self._release_peers()
        elif not isinstance(message, control.Beat):
            self._orders.put_nowait(message)

    def closed(self, connection: Connection, reason: str) -> None:
        if not self._ended.done():
            self._ended.set_exception(RunFailed(f"Lost the coordinator: {reason}."))

    async def _obey(self) -> None:
        try:
            while True:
                with plugins.blaming(self._options.code.values()):
                    self._control.send(await self._answer(await self._orders.get()))
        except (BadInput, DataError) as error:
            self._control.send(control.Failed(reason=str(error), bad_input=True))
        except Exception as error:
            traceback.print_exc()
            reason = f"{type(error).__name__}: {error!s:.2000}"
            self._control.send(control.Failed(reason=reason, bad_input=False))

    async def _answer(self, order: Message) -> Message:
        match order:
            case control.Setup():
                return await self._set_up(order)
            case control.Prepare():
                return await self._prepare(order)
            case control.Roster():
                self._graph = Graph(order, self._settings, self.name)
                self._kit.peers.lost.difference_update(m.name for m in order.members if m.is_alive)
                return control.Linked(unreachable=await self._kit.peers.dial(self._graph.to_dial))
            case control.Augment():
                return await self._augment(order)
            case control.Go():
                return await self._play(order)
            case control.Score():
                return await self._worker(partial(self._score, order))
        raise PeerError(f"the coordinator sent a {type(order).__name__}")

    async def _set_up(self, setup: control.Setup) -> control.Summarised:
        given = Experiment.model_validate_json(setup.settings)
        if set(experiment.own_code(given)) != set(self._options.code):
            raise PeerError("the coordinator named code that this node was not started with")
        self._settings = experiment.with_code(given, self._options.code)
        self._topology = topology_of(self._settings)
        self._reads_counters = setup.reads_counters
        self._schema = Schema.model_validate_json(setup.table)
        self._rows = {use: Rows(p.values, p.labels, p.views) for use, p in setup.rows.items()}
        self._peers = Peers(self.name, self._settings, self._network, self._on_late)
        if setup.listen:
            self._listener = await self._listen(self._peers)
        summary, train = "", self._rows.get("train")
        if train is not None:
            made = await self._worker(partial(Summary.of, self._schema, train.values))
            summary = made.model_dump_json()
        return control.Summarised(
            host=self._options.advertise,
            port=self._listener.port if self._listener else 0,
            rows=len(train or ()),
            summary=summary,
        )

    async def _listen(self, peers: Peers) -> Listener:
        first, last = self._options.ports
        for port in range(first, last + 1):
            try:
                return await self._network.listen(Address(self._options.bind, port), peers)
            except OSError as error:
                reason = os.strerror(error.errno or 0)
        ports = f", on any port from {first} to {last}" if last else ""
        raise BadInput(f"{self.name} cannot listen on {self._options.bind}{ports}: {reason}.")

    async def _prepare(self, prepare: control.Prepare) -> control.Prepared:
        assert self._peers
        wall, cpu = time.monotonic(), time.process_time()
        process.use_threads(self._settings.threads)
        parts = self.name, self._settings, self._topology, self._schema, self._rows, prepare
        learner = await self._worker(partial(Learner, *parts))
        del self._rows
        self._kit = Kit(self._settings, self._peers, learner, self._worker, Machine(), self._events)
        self._is_holder = role_of(self.name) == self._topology.holder
        starts_with_model = self.name == CLOUD or self._topology.is_local
        self._state = State(Model(weights=learner.net.weights()) if starts_with_model else None)
        return control.Prepared(
            weights=learner.net.size,
            compiled=learner.is_compiled,
            libraries=process.libraries(),
            wall_seconds=time.monotonic() - wall,
            cpu_seconds=time.process_time() - cpu,
            memory_bytes=self._kit.machine.memory_bytes(),
        )

    async def _augment(self, order: control.Augment) -> control.Augmented:
        meter, events = Meter(device_of(self._settings, self.name)), []
        meter.enter(AUGMENTATION)
        moment = Moment(
            0, 0, lambda event, details: events.append(control.Event(event=event, details=details))
        )
        made = await self._worker(partial(self._kit.learner.augment, order, moment))
        done = control.Done(
            round=0,
            meters=meter.readings(),
            clock=meter.clock,
            memory_bytes=self._kit.machine.memory_bytes(),
            events=events,
        )
        if order.counts is None:
            made = made.take(np.arange(0, len(made), 1 + len(made) // SAMPLE_ROWS))
        return control.Augmented(
            done=done, made=None if order.given else control.RawRows(**vars(made))
        )

    async def _play(self, go: control.Go) -> control.Done:
        peers = self._kit.peers
        self._last = None
        peers.begin(go.round)
        if self._reads_counters and not self._rapl:
            self._rapl = Rapl()
        if self.name in go.newcomers and self.name != CLOUD and not self._is_holder:
            self._state = State(None, self._state.memory)
        node = Participant(self._kit, self._graph, go)
        losses = len(peers.lost)
        present = {p: a for p, a in self._graph.to_dial.items() if p not in peers.lost}
        await peers.dial(present)  # any that dropped since the last round
        is_current = True
        try:
            state = await getattr(self._topology, role_of(self.name))(node, self._state)
        except Missing:
            node.saw_fault, is_current = True, False
        else:
            if not isinstance(state, State):
                raise BadInput(f"The topology's program for {self.name} must return its state.")
            self._state = state
        self._last = node
        if node.saw_fault or len(peers.lost) > losses:
            self._release_peers()
        await self._flush(node)
        held = self._state.held if self._is_holder else None
        events, self._events[:] = list(self._events), []
        return control.Done(
            round=go.round,
            meters=node.meter.readings(),
            clock=node.meter.clock,
            memory_bytes=self._kit.machine.memory_bytes(),
            host_joules=self._rapl.read() if self._rapl else None,
            is_current=held is not None if self._is_holder else is_current,
            weights=held.weights if held else None,
            participants=node.participants,
            missed=node.missed,
            trainings=node.trainings,
            row_bits=node.row_bits,
            train_loss=node.train_loss,
            events=events,
        )

    async def _flush(self, node: Participant) -> None:
        peers = self._kit.peers
        prompt = [name for name in self._graph.linked[self.name] if name not in node.missed]
        node.meter.enter(WAITING)
        patience = min(FLUSH_SECONDS, self._settings.deadline)
        await peers.watch.until(lambda: not peers.is_sending(prompt), patience)
        node.meter.enter(EXCHANGE)
        node.meter.advance(peers.modelled.sending_until, EXCHANGE)
        node.meter.count(peers.sent_bytes, peers.received_bytes)

    def _release_peers(self) -> None:
        """After a fault a program may have sent less than its peers expect. They need not wait."""
        if self._last:
            linked = self._graph.linked[self.name]
            self._kit.peers.send(linked, "finished", Finished(), self._last.meter.clock)
            self._last = None

    def _score(self, score: control.Score) -> control.Scored:
        learner = self._kit.learner
        personal = learner.personal if score.personal else None
        return control.Scored(
            shared=learner.tally(score.weights),
            personal=learner.tally(personal),
            personal_weights=personal if score.final else None,
        )

    def _on_late(self, sender: str, parcel: Parcel) -> None:
        details: dict[str, control.Detail] = {"sender": sender, "reason": "late"}
        details |= {"topic": parcel.topic, "sent_in_round": parcel.round}
        self._events.append(control.Event(event="discarded", details=details))
