"""A node's side of a run: setting up, playing its role's program each round, and the barrier."""

import time
from dataclasses import replace
from functools import partial

import numpy as np

from fedrig.datasets.tabular.encoding import COMMON, TableSummary
from fedrig.datasets.tabular.table import Rows, Schema
from fedrig.errors import BadInput, PeerError
from fedrig.node.engine import tf_setup
from fedrig.node.engine.export import export
from fedrig.node.metering.host import HostMonitor
from fedrig.node.metering.meter import Meter
from fedrig.node.metering.rapl import Rapl
from fedrig.node.network.neighbours import Neighbours
from fedrig.node.network.peers import Peers
from fedrig.node.runtime.context import NodeContext
from fedrig.node.training.learner import Learner, StepContext
from fedrig.node.training.local_data import LocalData
from fedrig.node.training.round import NodeResources, RoundContext
from fedrig.node.training.state import pack_state, restore_state
from fedrig.protocols.arrays import Floats
from fedrig.protocols.emulation.devices import device_of
from fedrig.protocols.emulation.readings import AUGMENTATION, EXCHANGE, WAITING
from fedrig.protocols.messages import control
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.training import Model, Packet, RoundEnded
from fedrig.protocols.topologies.base import Missing, State
from fedrig.protocols.topologies.names import CLOUD, role_of
from fedrig.protocols.topologies.registry import topology_of

SAMPLE_ROWS = 5000  # of those that an edge made, for the report's histograms
FLUSH_SECONDS = 5.0  # so that a round's sending is metered in that round, but holds up no barrier


class TrainingSession:
    def __init__(self, context: NodeContext) -> None:
        self.name, self._context, self._worker = context.name, context, context.worker
        self._own = None if context.options.data is None else LocalData(context.options)
        self._events: list[control.Event] = []
        self._peers: Peers | None = None
        self._rapl: Rapl | None = None
        self._reported_joules = 0.0
        self._last: RoundContext | None = None  # of a round that is over, until peers were told
        self._final: Floats | None = None
        self._state = State()

    async def answer(self, order: Message) -> Message:
        match order:
            case control.Describe() if self._own:
                settings = self._context.settings_from(order.settings)
                return await self._worker(partial(self._own.describe, settings))
            case control.Setup():
                return await self._set_up(order)
            case control.Compile():
                return await self._prepare(order)
            case control.Roster() if self._peers:
                self._graph = Neighbours(order, self._settings, self._context)
                self._peers.lost.difference_update(m.name for m in order.members if m.is_alive)
                return control.Linked(unreachable=await self._peers.dial(self._graph.to_dial))
            case control.Augment():
                return await self._augment(order)
            case control.StartRound():
                return await self._play(order)
            case control.Evaluate():
                size = self._resources.learner.cost_key("score")
                return await self._worker(partial(self._score, order), size)
            case control.SaveState():
                keeps_model = self._is_holder or self.name == CLOUD
                state = self._state if keeps_model else replace(self._state, held=None)
                return control.NodeState(arrays=pack_state(state, self._resources.learner))
            case control.NodeState():
                self._state = restore_state(order.arrays, self._state, self._resources.learner)
                return control.NodeState(arrays={})
        raise PeerError(f"the coordinator sent a {type(order).__name__} out of turn")

    def lose(self, peer: str) -> None:
        if self._peers:
            self._peers.lose(peer)
            self._release_peers()

    def read_counters(self) -> float | None:
        return self._rapl.read() if self._rapl else None

    def _new_joules(self) -> float | None:
        if (joules := self.read_counters()) is None:
            return None
        new, self._reported_joules = joules - self._reported_joules, joules
        return new

    def close(self) -> None:
        if self._peers:
            self._peers.close()

    def save_models(self) -> bool:
        """For the node's owner, once the run is over."""
        if self._final is None or not (out := self._context.options.out):
            return False
        learner = self._resources.learner
        out.mkdir(parents=True, exist_ok=True)
        (out / "encoding.json").write_text(learner.encoding.model_dump_json(indent=2), "utf-8")
        models = {"model": self._final, self.name: learner.personal}
        export(self._settings, learner.encoding, out, models)
        return True

    async def _set_up(self, setup: control.Setup) -> control.SetupDone:
        self._settings = settings = self._context.settings_from(setup.settings)
        self._topology = topology_of(settings)
        self._is_holder = role_of(self.name) == self._topology.holder
        self._reads_counters = setup.reads_counters
        self._schema = Schema.model_validate_json(setup.table)
        if self._own:
            work = partial(self._own.rows, settings, self._topology, self._schema, self.name)
            self._schema, self._rows = await self._worker(work)
        else:
            self._rows = {
                use: Rows(p.values, p.labels, p.column_group_ids) for use, p in setup.rows.items()
            }
        self._peers = Peers(self.name, settings, self._context.network, self._on_late)
        self._peers.on_troubled = self._release_peers
        summary, train = "", self._rows.get("train")
        if train is not None:
            least = COMMON if self._own else 1
            made = await self._worker(partial(TableSummary.of, self._schema, train.values, least))
            summary = made.model_dump_json()
        return control.SetupDone(
            host=self._context.options.advertise,
            port=await self._context.listen(self._peers) if setup.listen else 0,
            rows=len(train or ()),
            summary=summary,
        )

    async def _prepare(self, prepare: control.Compile) -> control.Compiled:
        assert self._peers
        wall, cpu = time.monotonic(), time.process_time()
        tf_setup.use_threads(self._settings.threads)
        parts = self.name, self._settings, self._topology, self._schema, self._rows, prepare
        learner = await self._worker(partial(Learner, *parts))
        del self._rows
        self._resources = NodeResources(
            self._settings, self._peers, learner, self._context, HostMonitor(), self._events
        )
        starts_with_model = self.name == CLOUD or self._topology.is_local
        self._state = State(Model(weights=learner.net.weights()) if starts_with_model else None)
        learner.net.drop_model()
        tf_setup.settle_memory()
        return control.Compiled(
            weights=learner.net.size,
            compiled=learner.is_compiled,
            libraries=tf_setup.libraries(),
            wall_seconds=time.monotonic() - wall,
            cpu_seconds=time.process_time() - cpu,
            memory_bytes=self._resources.machine.memory_bytes(),
        )

    async def _augment(self, order: control.Augment) -> control.Augmented:
        if self._own and order.counts is not None:
            raise PeerError("the coordinator asked for rows")
        meter = Meter(device_of(self._settings, self.name))
        meter.enter(AUGMENTATION)
        step = StepContext(0, 0, self._resources.log)
        made = await self._worker(partial(self._resources.learner.augment, order, step))
        done = control.RoundReport(
            round=0,
            meters=meter.readings(),
            clock=meter.clock,
            memory_bytes=self._resources.machine.memory_bytes(),
            events=self._taken_events(),
        )
        if self._own or order.given:
            return control.Augmented(done=done, made=None)
        if order.counts is None:
            made = made.take(np.arange(0, len(made), 1 + len(made) // SAMPLE_ROWS))
        return control.Augmented(done=done, made=control.RawRows(**vars(made)))

    async def _play(self, go: control.StartRound) -> control.RoundReport:
        peers, graph = self._resources.peers, self._graph
        self._last = None
        peers.begin(go.round, graph.dialed_by)
        if self._reads_counters and not self._rapl:
            self._rapl = Rapl()
        if self.name in go.newcomers and self.name != CLOUD and not self._is_holder:
            self._state = State(None, self._state.memory)
        node, losses, is_current = RoundContext(self._resources, graph, go), len(peers.lost), True
        await peers.dial({p: a for p, a in graph.to_dial.items() if p not in go.absent})
        try:
            await node.inject_faults("start")
            state = await getattr(self._topology, role_of(self.name))(node, self._state)
        except Missing:
            node.saw_fault, is_current = True, False
        else:
            if not isinstance(state, State):
                raise BadInput(f"The topology's program for {self.name} must return its state.")
            self._state = state
        self._last = node
        if node.saw_fault or len(peers.lost) > losses or peers.troubled_round >= go.round:
            self._release_peers()
        await self._flush(node)
        held = self._state.held if self._is_holder else None
        self._context.options.say(f"Round {go.round} of {self._settings.rounds}")
        return control.RoundReport(
            round=go.round,
            meters=node.meter.readings(),
            clock=node.meter.clock,
            memory_bytes=self._resources.machine.memory_bytes(),
            host_joules=self._new_joules(),
            is_current=held is not None if self._is_holder else is_current,
            weights=held.weights if held else None,
            participants=node.participants,
            missed=node.missed,
            trainings=node.trainings,
            row_bits=node.row_bits,
            train_loss=node.train_loss,
            events=self._taken_events(),
        )

    def _taken_events(self) -> list[control.Event]:
        events, self._events[:] = list(self._events), []
        return events

    async def _flush(self, node: RoundContext) -> None:
        peers = self._resources.peers
        prompt = [name for name in self._graph.linked if name not in node.missed]
        node.meter.enter(WAITING)
        patience = min(FLUSH_SECONDS, self._settings.deadline)
        await peers.watch.until(lambda: not peers.is_sending(prompt), patience)
        node.meter.enter(EXCHANGE)
        node.meter.advance(peers.modelled.sending_until, EXCHANGE)
        node.meter.count(peers.sent_bytes, peers.received_bytes)

    def _release_peers(self) -> None:
        """After a fault a program may have sent less than its peers expect. They need not wait."""
        if self._last:
            linked = self._graph.linked
            self._resources.peers.send(linked, "finished", RoundEnded(), self._last.meter.clock)
            self._last = None

    def _score(self, score: control.Evaluate) -> control.Evaluated:
        learner = self._resources.learner
        personal = learner.personal if score.personal else None
        if score.final:
            self._final = score.weights
        return control.Evaluated(
            shared=learner.tally(score.weights),
            personal=learner.tally(personal),
            personal_weights=personal if score.final else None,
        )

    def _on_late(self, sender: str, packet: Packet) -> None:
        details: dict[str, control.Detail] = {"sender": sender, "reason": "late"}
        details |= {"topic": packet.topic, "sent_in_round": packet.round}
        self._events.append(control.Event(event="discarded", details=details))
