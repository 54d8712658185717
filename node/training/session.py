"""A node's side of a training run: it takes the coordinator's orders, in their proper order."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedrig.datasets.tabular.encoding import COMMON, People, TableSummary
from fedrig.datasets.tabular.table import Rows, Schema
from fedrig.errors import PeerError
from fedrig.node.calibration.costs import Calibration
from fedrig.node.engine import tf_setup
from fedrig.node.learning.learner import Learner
from fedrig.node.learning.programs import Programs
from fedrig.node.network.neighbours import Neighbours
from fedrig.node.network.peers import Peers
from fedrig.node.privacy.account import PrivacyAccount
from fedrig.node.privacy.levels import protection_for
from fedrig.node.privacy.respondent import Respondent
from fedrig.node.runtime.context import NodeContext
from fedrig.node.training.exchange import NodeResources
from fedrig.node.training.local_data import LocalData, OwnRows, misfits
from fedrig.node.training.runner import RoundRunner
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.events.node import NodeEvent
from fedrig.protocols.events.owner import NodePrepared
from fedrig.protocols.events.run import Note
from fedrig.protocols.messages import control
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.privacy import Survey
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
    own: OwnRows | None  # on a node with its own table
    patients: People  # of the training rows


class TrainingSession:
    """Carries out the training orders that `messages.control` lists.

    A node builds up in three steps. `Setup` gives it settings and rows, `Compile` a model and with
    it a `RoundRunner`, and `OpenLinks` its neighbours. An order that needs a step which has not
    come yet is the coordinator's mistake. So is a step that comes twice: with other settings, it
    could turn training rows into test rows, or pay once for two GANs.
    """

    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._local_data = (
            None if context.options.data is None else LocalData(context.name, context.options)
        )
        self._events: list[NodeEvent] = []  # until they go out with the next report
        self._account = PrivacyAccount()
        self._respondent: Respondent | None = None  # under privacy, until the model is built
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
            case control.Validate() if runner:
                return await runner.validate(order)
            case control.ScoreRows() if runner:
                return await runner.score_rows(order)
            case control.Describe() if self._local_data and not self._local_data.is_read:
                return await self._describe(order, self._local_data)
            case Survey() if self._respondent:
                return await self._context.worker(partial(self._respondent.answer, order))
            case control.Setup() if not set_up:
                return await self._take_setup(order)
            case control.Compile() if set_up and not runner:
                return await self._compile(order, set_up)
            case control.MeasureCosts() if runner:
                resources = runner.resources
                calibration = Calibration(resources.learner, resources.settings, self._context)
                costs = await calibration.measure(order.units)
                return control.CostsMeasured(costs=costs)
            case control.OpenLinks() if set_up:
                return await self._open_links(order, set_up)
            case control.Personalise() if runner:
                return await runner.personalise(order)
            case control.ScoreAndForget() if runner:
                return await runner.score_and_forget()
            case control.MakeRows() | control.MakePooledRows() | control.AddRows() if runner:
                return await runner.augment(order)
            case control.SaveState() if runner:
                return control.StateSaved(arrays=runner.saved_state(order.with_personal))
            case control.RestoreState() if runner:
                runner.restore(order.arrays)
                return control.StateRestored()
        raise PeerError(f"the coordinator sent a {type(order).__name__} out of turn")

    def lose(self, names: Sequence[str]) -> None:
        """The coordinator says that other nodes are gone."""
        if self._set_up:
            known, process = self._set_up.peers.lost, self._context.process
            self._set_up.peers.lose(
                process.shared("lost", (known, tuple(names)), partial(known.union, names))
            )
        if self._runner:
            self._runner.release_peers()

    def close(self) -> None:
        """Ends the links to other nodes."""
        if self._set_up:
            self._set_up.peers.close()
        if self._runner:
            self._runner.close()

    async def _describe(self, order: control.Describe, data: LocalData) -> control.Described:
        settings = self._context.settings_from(order.settings)
        described = await self._context.worker(partial(data.describe, settings))
        if settings.privacy_unit:
            self._expect_surveys(settings, *data.training_rows())
        return described

    def _expect_surveys(
        self, settings: Experiment, schema: Schema, rows: Rows, patients: People
    ) -> None:
        name = self._context.name
        self._respondent = Respondent(name, settings, schema, rows, patients, self._account)

    async def _take_setup(self, order: control.Setup) -> control.SetupDone:
        context, local_data = self._context, self._local_data
        settings = context.settings_from(order.settings)
        topology, schema = context.process.shared(
            "schema",
            (order.settings, order.table),
            lambda: (topology_of(settings), Schema.model_validate_json(order.table)),
        )
        own, patients = None, None if order.patients is None else order.patients.astype(np.intp)
        if local_data:
            own = await context.worker(partial(local_data.rows, settings, topology, schema))
            schema, rows, patients = own.schema, own.by_use, own.patients
        else:
            rows = {use: Rows(**vars(raw)) for use, raw in order.rows.items()}
        peers = Peers(
            context.name,
            settings,
            context.network,
            self._events.append,
            context.policy.check_to_peer,
        )
        self._set_up = _SetUp(
            settings, topology, schema, rows, peers, order.reads_counters, own, patients
        )
        summary, classes = "", []
        if "train" in rows and settings.privacy_unit:
            self._expect_surveys(settings, schema, rows["train"], patients)
        elif "train" in rows:
            least = COMMON if own else 1
            summarise = partial(TableSummary.of, schema, rows["train"])
            made = own.summary if own else await context.worker(summarise)
            summary = made.model_dump_json()
            counts = rows["train"].class_counts(len(schema.classes))
            classes = np.where(counts < least, 0, counts).tolist()
        return control.SetupDone(
            host=context.options.advertise,
            port=await context.listen(peers) if order.listen else 0,
            rows=len(rows.get("train", ())),
            readings=rows["train"].readings if "train" in rows else 0,
            test_rows=len(rows.get("test", ())),
            validation_rows=len(rows.get("validation", ())),
            classes=classes,
            summary=summary,
        )

    async def _open_links(self, order: control.OpenLinks, set_up: _SetUp) -> control.Linked:
        def arranged() -> Neighbours:
            if order.roster is None:
                raise PeerError("the coordinator left out a roster that this process lacks")
            return Neighbours(order.roster, set_up.settings, set_up.topology)

        self._neighbours = self._context.process.shared("roster", order.number, arranged)
        set_up.peers.lose(self._neighbours.lost)
        if self._runner:
            self._runner.on_linked(self._neighbours.costs)
        to_dial = self._neighbours.to_dial(self._context)
        return control.Linked(unreachable=await set_up.peers.dial(to_dial))

    async def _compile(self, order: control.Compile, set_up: _SetUp) -> control.Compiled:
        context, settings = self._context, set_up.settings
        wall, cpu = time.monotonic(), context.cpu.nanoseconds()
        learner = await context.worker(partial(self._build_learner, order, set_up))
        set_up.rows.clear()
        self._respondent = None
        if "test" in learner.examples:
            self._tell_owner(learner, set_up)
        resources = NodeResources(settings, set_up.peers, learner, context, self._events)
        own_units = set_up.own.test_units if set_up.own else None
        self._runner = RoundRunner(resources, set_up.topology, set_up.reads_counters, own_units)
        pipeline = learner.programs.pipeline
        units = Calibration(learner, settings, context).units if settings.is_clock_modelled else []
        return control.Compiled(
            weights=learner.net.size,
            update_bits=pipeline.update_bits,
            local=[end for span in pipeline.shared.local for end in (span.start, span.stop)],
            compiled=learner.programs.is_compiled,
            libraries=tf_setup.libraries(),
            wall_seconds=time.monotonic() - wall,
            cpu_seconds=(context.cpu.nanoseconds() - cpu) / 1e9,
            memory_bytes=context.process.host.memory_bytes(),
            units=units,
        )

    def _build_learner(self, order: control.Compile, set_up: _SetUp) -> Learner:
        context, settings = self._context, set_up.settings
        programs = context.process.shared(
            "programs", order.encoding, partial(Programs, settings, order.encoding)
        )
        name, topology, schema = context.name, set_up.topology, set_up.schema
        protection = protection_for(
            name, settings, programs, order.privacy, set_up.patients, self._account
        )
        return Learner(name, settings, topology, schema, set_up.rows, order, programs, protection)

    def _tell_owner(self, learner: Learner, set_up: _SetUp) -> None:
        own, encoding = set_up.own, learner.encoding
        if own and set_up.settings.privacy_unit:
            for note in misfits(own.summary, encoding):
                self._context.options.emit(Note(note))
        self._context.options.emit(
            NodePrepared(
                self._context.name,
                set_up.settings,
                self._local_data.as_written_here(encoding) if self._local_data else encoding,
                len(learner.examples["train"].labels),
                learner.examples["test"],
                own,
            )
        )
