"""A node's side of a training run: it takes the coordinator's orders, in their proper order."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from fedrig.datasets.tabular.encoding import COMMON, TableSummary
from fedrig.datasets.tabular.table import Rows, Schema
from fedrig.errors import PeerError
from fedrig.node.engine import tf_setup
from fedrig.node.engine.export import export
from fedrig.node.metering.host import HostMonitor
from fedrig.node.network.neighbours import Neighbours
from fedrig.node.network.peers import Peers
from fedrig.node.runtime.context import NodeContext
from fedrig.node.training.learner import Learner
from fedrig.node.training.local_data import LocalData
from fedrig.node.training.round import NodeResources
from fedrig.node.training.runner import RoundRunner
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.events.node import NodeEvent
from fedrig.protocols.messages import control
from fedrig.protocols.messages.base import Message
from fedrig.protocols.topologies.base import Topology
from fedrig.protocols.topologies.registry import topology_of


@dataclass(frozen=True)
class _SetUp:
    """What a node has once it has been given the experiment and its rows."""

    settings: Experiment
    topology: Topology
    schema: Schema
    rows: dict[str, Rows]  # by use; emptied once they are encoded
    peers: Peers
    reads_counters: bool


class TrainingSession:
    """Carries out the training orders that `messages.control` lists.

    A node builds up in three steps. `Setup` gives it settings and rows, `Compile` a model and with
    it a `RoundRunner`, and `Roster` its neighbours. An order that needs a step which has not come
    yet is the coordinator's mistake.
    """

    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._local_data = None if context.options.data is None else LocalData(context.options)
        self._events: list[NodeEvent] = []  # until they go out with the next report
        self._set_up: _SetUp | None = None
        self._runner: RoundRunner | None = None
        self._neighbours: Neighbours | None = None

    async def answer(self, order: Message) -> Message:
        """Carries out one order."""
        set_up, runner = self._set_up, self._runner
        match order:
            case control.StartRound() if runner and self._neighbours:
                return await runner.play(order, self._neighbours)
            case control.Evaluate() if runner:
                return await runner.evaluate(order)
            case control.ScoreRows() if runner:
                return await self._context.worker(
                    partial(runner.resources.learner.score_rows, order)
                )
            case control.Describe() if self._local_data:
                settings = self._context.settings_from(order.settings)
                return await self._context.worker(partial(self._local_data.describe, settings))
            case control.Setup():
                return await self._take_setup(order)
            case control.Compile() if set_up:
                return await self._compile(order, set_up)
            case control.Roster() if set_up:
                self._neighbours = Neighbours(order, set_up.settings, self._context)
                set_up.peers.lost.difference_update(m.name for m in order.members if m.is_alive)
                return control.Linked(unreachable=await set_up.peers.dial(self._neighbours.to_dial))
            case control.MakeRows() | control.MakePooledRows() | control.AddRows() if runner:
                return await runner.augment(order)
            case control.SaveState() if runner:
                return control.StateSaved(arrays=runner.saved_state())
            case control.RestoreState() if runner:
                runner.restore(order.arrays)
                return control.StateRestored()
        raise PeerError(f"the coordinator sent a {type(order).__name__} out of turn")

    def lose(self, peer: str) -> None:
        """The coordinator says that another node is gone."""
        if self._set_up:
            self._set_up.peers.lose(peer)
        if self._runner:
            self._runner.release_peers()

    def close(self) -> None:
        """Ends the links to other nodes."""
        if self._set_up:
            self._set_up.peers.close()
        if self._runner:
            self._runner.close()

    def save_models(self, folder: Path) -> bool:
        """Writes the global and personalised models for the node's owner, if the run finished."""
        if not self._runner or self._runner.final_weights is None:
            return False
        resources = self._runner.resources
        encoding = resources.learner.encoding
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "encoding.json").write_text(encoding.as_json(), "utf-8")
        models = {
            "model": self._runner.final_weights,
            self._context.name: resources.learner.personal,
        }
        export(resources.settings, encoding, folder, models)
        return True

    async def _take_setup(self, order: control.Setup) -> control.SetupDone:
        context, local_data = self._context, self._local_data
        settings = context.settings_from(order.settings)
        topology, schema = topology_of(settings), Schema.model_validate_json(order.table)
        if local_data:
            schema, rows = await context.worker(
                partial(local_data.rows, settings, topology, schema, context.name)
            )
        else:
            rows = {use: Rows(**vars(raw)) for use, raw in order.rows.items()}
        peers = Peers(context.name, settings, context.network, self._events.append)
        self._set_up = _SetUp(settings, topology, schema, rows, peers, order.reads_counters)
        summary, classes = "", []
        if "train" in rows:
            least = COMMON if local_data else 1
            made = await context.worker(
                partial(TableSummary.of, schema, rows["train"].values, least)
            )
            summary = made.model_dump_json()
            counts = np.bincount(rows["train"].labels, minlength=len(schema.classes))
            classes = np.where(counts < least, 0, counts).tolist()
        return control.SetupDone(
            host=context.options.advertise,
            port=await context.listen(peers) if order.listen else 0,
            rows=len(rows.get("train", ())),
            test_rows=len(rows.get("test", ())),
            classes=classes,
            summary=summary,
        )

    async def _compile(self, order: control.Compile, set_up: _SetUp) -> control.Compiled:
        context, settings = self._context, set_up.settings
        wall, cpu = time.monotonic(), time.process_time()
        tf_setup.use_threads(settings.threads)
        learner = await context.worker(
            partial(
                Learner, context.name, settings, set_up.topology, set_up.schema, set_up.rows, order
            )
        )
        set_up.rows.clear()
        if self._local_data:
            learner.own_test_units = self._local_data.test_units
        resources = NodeResources(
            settings, set_up.peers, learner, context, HostMonitor(), self._events
        )
        self._runner = RoundRunner(resources, set_up.topology, set_up.reads_counters)
        learner.net.drop_model()
        tf_setup.settle_memory()
        return control.Compiled(
            weights=learner.net.size,
            compiled=learner.programs.is_compiled,
            libraries=tf_setup.libraries(),
            wall_seconds=time.monotonic() - wall,
            cpu_seconds=time.process_time() - cpu,
            memory_bytes=resources.host.memory_bytes(),
        )
