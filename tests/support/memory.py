"""Whole runs in one process: the real daemon and coordinator, over memory, on a fake clock."""

import asyncio
import itertools
import selectors
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, field
from unittest import mock

import toy

from fedrig import Run, RunFailed
from fedrig.coordinator.coordinator import Coordinator
from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.coordinator.results.folder import RunFolder
from fedrig.launch.run import loading, planning
from fedrig.node.runtime.context import NodeContext, NodeOptions
from fedrig.node.runtime.daemon import Daemon
from fedrig.protocols.config import plugins
from fedrig.protocols.wire.connection import Address, Connection, Listener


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
        self.other, self.closing = None, False

    def is_muted(self):
        return bool({self.owner, self.other.owner} & self.world.frozen)

    def write(self, data):
        self.world.written[self.owner, self.other.owner] += bytes(data)
        if not self.is_muted():
            asyncio.get_running_loop().call_soon(self.other.feed, bytes(data))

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
            asyncio.get_running_loop().call_soon(end.lose)

    abort = close

    def lose(self):
        if not self.closing:
            self.closing = True
            self.protocol.connection_lost(None)


class World:
    def __init__(self):

        self.listeners, self.ports = {}, itertools.count(1)
        self.frozen = set()
        self.written = defaultdict(bytearray)
        self.tasks, self.pipes = {}, {}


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


class Quiet:
    def stage(self, text):
        pass

    tell = round = stage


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


def play(meddle=None, real=False, **settings):
    """Runs an experiment. Unless `real`, a NumPy model stands in for TensorFlow's.

    `meddle(world, name, work, round)` is awaited before each piece of a node's computing, where
    `work` is "train", "combine", "aggregate" and so on.
    """
    given = loading.load(None, settings)
    plan = planning.plan_for(given, planning.table_for(given))
    folder = RunFolder.create(None, plan.settings)
    with (
        nullcontext() if real else mock.patch.multiple("fedrig.node.training.learner", **toy.ENGINE)
    ):
        try:
            return on_fake_clock(_play(plan, folder, meddle))
        finally:
            folder.close()


async def _play(plan, folder, meddle):
    world, code = World(), plugins.own_code(plan.settings)
    roll = NodeConnections(plan.names, code)
    listener = await MemoryNetwork(world, "coordinator").listen(None, roll)
    coordinator = Coordinator(plan, folder, roll, Quiet())

    def start(name):
        async def worker(work, size=None):
            if meddle:
                await meddle(world, name, work.func.__name__, coordinator.recorder.round)
            return work()

        network, address = MemoryNetwork(world, roll.assign(name)), Address("", listener.port)
        daemon = Daemon(NodeContext(name, network, NodeOptions(code=code), worker, address))
        world.tasks[name] = asyncio.create_task(daemon.run())

    world.start = start
    for name in plan.names:
        start(name)
    error, watching = None, asyncio.create_task(roll.keep_watch())
    try:
        await roll.assemble(Quiet())
        await coordinator.run()
    except RunFailed as failure:
        error = str(failure)
    finally:
        await roll.dismiss()
        for task in (watching, *world.tasks.values()):
            task.cancel()
        await asyncio.gather(*world.tasks.values(), return_exceptions=True)
    bench = coordinator.round_loop
    return Played(
        Run(folder.path),
        coordinator.result("failed" if error else "finished"),
        bench and bench.weights,
        world,
        error,
        asyncio.get_running_loop().time(),
        {name: scored.personal_weights for name, scored in bench.scored.items()} if bench else {},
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
