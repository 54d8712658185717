"""Whole runs in one process: the real daemon and coordinator, over memory, on a fake clock."""

import asyncio
import contextvars
import itertools
import selectors
from collections import defaultdict
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import toy

from fedrig import Run, RunFailed
from fedrig.coordinator.coordinator import Coordinator
from fedrig.coordinator.membership.connections import expect_nodes
from fedrig.coordinator.privacy.levels import budget_for
from fedrig.coordinator.results.event_log import EventLog
from fedrig.coordinator.results.folder import RunFolder
from fedrig.coordinator.results.recorder import Recorder
from fedrig.coordinator.results.summary import Ending
from fedrig.coordinator.results.totals import Totals
from fedrig.coordinator.setup.agreement import SchemaAgreement
from fedrig.launch.run import inheriting, planning
from fedrig.launch.watch.live_log import LiveLog
from fedrig.node.learning import programs
from fedrig.node.metering.cpu import CpuClock
from fedrig.node.runtime.context import NodeContext, NodeOptions
from fedrig.node.runtime.daemon import Daemon
from fedrig.node.runtime.process import NodeProcess, PackedProcess
from fedrig.node.training.round import RoundContext
from fedrig.protocols.config import plugins
from fedrig.protocols.events.run import RoundStarted
from fedrig.protocols.events.stream import EventStream
from fedrig.protocols.topologies.registry import topology_of
from fedrig.protocols.wire.connection import Address, Connection, Listener
from fedrig.protocols.wire.frames import Decoder

NODE = contextvars.ContextVar("the node whose task is running", default=None)


class FakeClockLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer instead of sleeping."""

    def __init__(self):
        self.now = 0.0
        loop = self

        class Jumping(selectors.SelectSelector):
            def select(self, timeout=None):
                assert timeout is not None, "everything waits, and nothing has a deadline"
                loop.now += timeout
                return []

        super().__init__(Jumping())

    def time(self):
        return self.now


def on_fake_clock(coroutine):
    with asyncio.Runner(loop_factory=FakeClockLoop) as runner:
        return runner.run(coroutine)


class Pipe(asyncio.Transport):
    """One end of a connection. Real frames pass through it."""

    def __init__(self, world, owner, protocol):
        super().__init__()
        self.world, self.owner, self.protocol = world, owner, protocol
        self.other, self.closing, self.due = None, False, 0.0

    def is_muted(self):
        return bool({self.owner, self.other.owner} & self.world.frozen)

    def write(self, data):
        self.world.written[self.owner, self.other.owner] += bytes(data)
        if not self.is_muted():
            self.later(self.other.feed, bytes(data))

    def later(self, action, *arguments):
        """In order on this link. With `World.disorder`, links overtake one another at random."""
        loop, disorder = asyncio.get_running_loop(), self.world.disorder
        if disorder is None:
            loop.call_soon(action, *arguments)
        else:
            self.due = max(self.due + 1e-6, loop.time() + disorder.uniform(0, 0.05))
            loop.call_at(self.due, action, *arguments)

    def feed(self, data):
        while data and not self.closing:
            room = self.protocol.get_buffer(-1)
            count = min(len(room), len(data))
            room[:count], data = data[:count], data[count:]
            self.protocol.buffer_updated(count)

    def is_closing(self):
        return self.closing

    def close(self):
        for end in (self,) if self.is_muted() else (self, self.other):
            self.later(end.lose)

    abort = close

    def lose(self):
        if not self.closing:
            self.closing = True
            self.protocol.connection_lost(None)


class World:
    """The network between the nodes, and what a test may look at or meddle with."""

    def __init__(self, disorder=None):
        self.disorder = None if disorder is None else np.random.default_rng(disorder)
        self.round, self.events, self.cost_keys = 0, [], []
        self.listeners, self.ports = {}, itertools.count(1)
        self.frozen = set()
        self.written = defaultdict(bytearray)
        self.tasks, self.pipes = {}, {}
        self.cpu_seconds = defaultdict(float)

    def use_cpu(self, seconds):
        """For a meddler: the node that it runs on computes for so long."""
        self.cpu_seconds[NODE.get()] += seconds


@dataclass
class FakeCpuClock(CpuClock):
    """A look at it takes 1 µs, whatever this machine's speed."""

    world: World
    name: str

    def nanoseconds(self):
        self.world.cpu_seconds[self.name] += 1e-6
        return round(1e9 * self.world.cpu_seconds[self.name])


class EqualCosts:
    """In place of measured unit costs, for those that the settings leave out."""

    def known(self, model, units):
        return {unit: 1e-9 if unit in ("byte", "shuffled_row") else 1e-5 for unit in units}

    def keep(self, model, costs):
        return costs


def free_but(**costs):
    """The setting `costs`, in which no other common unit of work takes any time."""
    units = "message byte strategy_call epoch shuffled_row fit_32 step_32 step_term model_summed"
    return dict.fromkeys([*units.split(), "private_step_32"], 0) | costs


def slowed(*slowdowns):
    """The setting `devices`: edges with these slow-downs that draw 1 W, and no other device."""
    edges = {
        f"edge-{at}": {"idle_watts": 0, "busy_watts": 1, "slowdown": slowdown}
        for at, slowdown in enumerate(slowdowns)
    }
    return edges | {"fog": "none", "cloud": "none"}


@dataclass
class MemoryNetwork:
    world: World
    name: str

    async def listen(self, address, handler):
        port = next(self.world.ports)
        self.world.listeners[port] = self.name, handler
        return Listener(port, lambda: self.world.listeners.pop(port))

    async def dial(self, peer, address, handler):
        if address.port not in self.world.listeners:
            raise ConnectionRefusedError("refused")
        listener, their_handler = self.world.listeners[address.port]
        assert listener == peer
        ours = Pipe(self.world, self.name, Connection(peer, handler))
        theirs = Pipe(self.world, peer, Connection(self.name, their_handler))
        ours.other, theirs.other = theirs, ours
        self.world.pipes[frozenset((self.name, peer))] = ours
        theirs.protocol.connection_made(theirs)
        ours.protocol.connection_made(ours)
        return ours.protocol


@dataclass
class Played:
    run: Run
    result: dict
    weights: object
    world: World
    error: str | None
    seconds: float  # on the fake clock
    personal: dict = field(default_factory=dict)

    def events(self, kind):
        return [event for event in self.run.events if event["event"] == kind]


def play(
    meddle=None, real=False, own_tables=None, disorder=None, packed=False, pace=None, **settings
):
    """Runs an experiment. Unless `real`, a NumPy model stands in for TensorFlow's.

    `meddle(world, name, work, round)` is awaited before each piece of a node's computing, where
    `work` is "train", "combine", "aggregate", "evaluate" and so on. `own_tables` gives each edge a
    file of its own, or the options to read one with, by name. `disorder` seeds random delays on
    every link. With `packed`, the edges are as if in one process.
    """
    is_wall = own_tables or ("deadline" in settings and meddle)  # which then sleeps for real
    given = inheriting.load(None, {"clock": "measured"} if is_wall else {}, settings)
    plan = None if own_tables else planning.plan_for(given, planning.table_for(given))
    given = plan.settings if plan else given
    folder = RunFolder.create(None, given, plan.table.sha256 if plan else None)
    engine = nullcontext() if real else mock.patch.multiple(programs, **toy.ENGINE)
    world = World(disorder)
    with engine, closing(folder):
        return on_fake_clock(
            _play(given, plan, folder, meddle, world, own_tables or {}, packed, pace)
        )


async def _play(settings, plan, folder, meddle, world, own_tables, packed, pace):
    def follow(event):
        world.events.append(event)
        if isinstance(event, RoundStarted):
            world.round = event.round

    code, totals = plugins.own_code(settings), Totals()
    emit = EventStream(EventLog(folder, totals), LiveLog(folder, 0), follow)
    names = topology_of(settings).names(settings.edges, settings.fogs)
    world.nodes = nodes = expect_nodes(names, code, emit, list(own_tables), settings.quorum)
    agreement = SchemaAgreement(nodes, settings, bool(own_tables), emit)
    listener = await MemoryNetwork(world, "coordinator").listen(None, nodes)

    shared = PackedProcess() if packed else None

    def start(name):
        process = shared if shared and name.startswith("edge") else NodeProcess()

        async def worker(work, cost_key=None):
            world.cost_keys.append((work.func.__name__, cost_key))
            if meddle:
                await meddle(world, name, work.func.__name__, world.round)
            return work()

        data = own_tables.get(name)
        data = {"data": data} if isinstance(data, str) else data
        options = NodeOptions(code=code, data=data)
        network, address = MemoryNetwork(world, nodes.assign(name)), Address("", listener.port)
        daemon = Daemon(
            NodeContext(name, network, options, worker, address, process, FakeCpuClock(world, name))
        )
        (own := contextvars.copy_context()).run(NODE.set, name)
        world.tasks[name] = asyncio.create_task(daemon.run(), context=own)

    world.start = start
    for name in names:
        start(name)
    error, watching = None, asyncio.create_task(nodes.keep_watch())
    try:
        await nodes.wait_for_everyone()
        budget = budget_for(settings, nodes, folder.path)
        plan = plan or planning.plan_for(settings, await agreement.table(budget))
        agreement.record(folder.path)
        recorder = Recorder(plan, folder, totals)
        coordinator = Coordinator(plan, nodes, recorder, emit, None, budget, EqualCosts(), pace)
        try:
            await coordinator.run()
        except RunFailed as failure:
            error = str(failure)
    finally:
        await nodes.dismiss(finished=not error)
        for task in (watching, *world.tasks.values()):
            task.cancel()
        await asyncio.gather(*world.tasks.values(), return_exceptions=True)
        if shared:
            shared.worker.close()
    loop, seconds = coordinator.loop, asyncio.get_running_loop().time()
    result = coordinator.result(Ending("failed" if error else "finished", error, seconds, 0.0))
    result.write(folder.path / "result.json")
    evaluated = loop.evaluator.by_edge if loop else {}
    personal = {name: answer.personal_weights for name, answer in evaluated.items()}
    return Played(
        Run(folder.path), result.plain(), loop and loop.weights, world, error, seconds, personal
    )


def when(name, work, round, action, seconds=None):
    """A meddler: at that moment the node is killed, frozen, or slowed by some seconds."""

    async def meddle(world, *moment):
        if moment != (name, work, round):
            return
        if action == "kill":
            world.tasks[name].cancel()
        if action == "freeze":
            world.frozen.add(name)
        await asyncio.sleep(seconds or 1e9)

    return meddle


def messages_in(stream):
    """What was written to a connection, with each packet opened."""
    decoder, found = Decoder(), []
    for at in range(0, len(stream), 999):
        piece = stream[at : at + 999]
        decoder.buffer()[: len(piece)] = piece
        found += [getattr(message, "body", message) for message, _ in decoder.advance(len(piece))]
    return found


def play_with_strikes(strikes, **settings):
    """As `play`, with `strikes` of the form {(node, phase, round): (action, seconds)}.

    A phase is one that a staged fault can name, or "evaluate" or "score_rows". Each strike happens
    at most once.
    Returns the run, and the strikes that happened.
    """
    pending, worlds = dict(strikes), []

    async def meddle(world, *moment):
        worlds[:] = [world]
        if moment in pending:
            action, seconds = pending.pop(moment)
            if action == "restart":
                asyncio.get_running_loop().call_later(seconds, restart, world, moment[0])
                action, seconds = "kill", None
            await when(*moment, action, seconds)(world, *moment)

    def restart(world, name):
        if not world.nodes.is_over:
            world.start(name)

    async def at_each_phase(node, phase):
        await meddle(worlds[0], node.name, phase, node.round)

    with mock.patch.object(RoundContext, "inject_faults", at_each_phase):
        return play(meddle, **settings), strikes.keys() - pending.keys()
