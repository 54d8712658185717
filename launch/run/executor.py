"""Executing one run: starting its nodes, coordinating them, and leaving its folder in order."""

import asyncio
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from fedrig.coordinator.audience.lobby import Lobby
from fedrig.coordinator.coordinator import Coordinator
from fedrig.coordinator.membership.connections import expect_nodes
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.privacy.levels import budget_for
from fedrig.coordinator.results.event_log import EventLog
from fedrig.coordinator.results.folder import RunFolder
from fedrig.coordinator.results.recorder import Recorder
from fedrig.coordinator.results.result import RESULT_FILE, RunResult, Status
from fedrig.coordinator.results.summary import Ending
from fedrig.coordinator.results.totals import Totals
from fedrig.coordinator.rounds.checkpoint import CHECKPOINT_FILE, Checkpoint
from fedrig.coordinator.setup.agreement import SchemaAgreement, SiteProfiles
from fedrig.coordinator.setup.unit_costs import CostFile
from fedrig.datasets.tabular.table import Table
from fedrig.errors import BadInput, RunFailed
from fedrig.launch.cluster.cluster import Cluster
from fedrig.launch.forkserver import calls
from fedrig.launch.forkserver.offload import offload
from fedrig.launch.inference.answers import write_test_files
from fedrig.launch.joining.lobby import lobby_rules
from fedrig.launch.run import planning
from fedrig.launch.run.warm_start import StartingPoint
from fedrig.launch.watch.audience import Audience
from fedrig.launch.watch.live_log import LiveLog
from fedrig.node.metering.host import cores
from fedrig.protocols.aio import in_own_loop
from fedrig.protocols.arrays import Floats
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import OWN_DATA, Experiment
from fedrig.protocols.events.run import Note, RunPlanned, RunResumable, RunStopped, SavingModels
from fedrig.protocols.events.stream import EventSink, EventStream
from fedrig.protocols.topologies.names import with_role
from fedrig.protocols.topologies.registry import topology_of

MODELS_WORTH_A_CORE = 12  # to save, since each process must first build the model


@dataclass(frozen=True)
class Resumption:
    """What a run that is being resumed had before."""

    checkpoint: Checkpoint | None  # None if it must start again from round 1
    data_sha256: str | None

    def check_table(self, plan: Plan) -> None:
        """Raises `BadInput` if the table is not the one that the run began with."""
        if self.data_sha256 not in (None, plan.table.sha256):
            raise BadInput(
                f"The table {plan.settings.data} has changed since the run began. Put the old one "
                "back, or say where it is with --data."
            )


def announce(plan: Plan, emit: EventSink) -> None:
    """Says what is about to run, and what the user should know of it."""
    table, fogs = plan.table, len(with_role("fog", plan.names))
    rows, noun = table.counts()["rows"], table.schema.form.noun
    emit(RunPlanned(table.name, table.simulated, rows, plan.settings, fogs, noun))
    for note in plan.notes:
        emit(Note(note))


class RunExecutor:
    """Takes a run from its new or reopened folder to `result.json`.

    `plan` is None while it is open whether the edges that join by hand bring their own rows.
    `began` is when the user asked for the run, by `time.monotonic`. `shared_costs` are a study's.
    """

    def __init__(
        self,
        settings: Experiment,
        plan: Plan | None,
        folder: RunFolder,
        sink: EventSink,
        began: float | None = None,
        resumption: Resumption | None = None,
        shared_costs: CostFile | None = None,
        audience: Audience | None = None,
    ) -> None:
        self._shared_costs, self._audience = shared_costs, audience or Audience()
        self._settings, self._plan, self._folder, self._resumption = (
            settings,
            plan,
            folder,
            resumption,
        )
        self._began = began or time.monotonic()
        self._start = resumption.checkpoint if resumption else None
        self._totals = self._start.totals if self._start else Totals()
        self._emit = EventStream(
            EventLog(folder, self._totals), LiveLog(folder, self._totals.rounds), sink
        )
        self._coordinator: Coordinator | None = None

    def run(self, cluster: Cluster) -> RunResult:
        """Runs to the end. If it cannot, a run that has begun still gets its `result.json`."""
        try:
            self._audience.attend(self._folder.path, self._emit)
            return in_own_loop(partial(self._run, cluster))
        finally:
            self._folder.close()

    async def _run(self, cluster: Cluster) -> RunResult:
        try:
            try:
                with plugins.blaming(plugins.own_code(self._settings).values()):
                    coordinator = await self._coordinate(cluster)
                await self._save_models(coordinator)
                result = self._write_result(coordinator, "finished")
            except OSError as error:
                raise RunFailed(f"The run stopped: {error.strerror or error}.") from error
        except (BadInput, RunFailed, asyncio.CancelledError) as error:
            self._end_early(error, cluster)
            raise
        # Only now, since until the models are saved a resumed run must have a round left to do.
        (self._folder.path / CHECKPOINT_FILE).unlink(missing_ok=True)
        if coordinator.loop and coordinator.loop.ending:
            with suppress(OSError):  # the run is whole without it
                coordinator.loop.ending.write(self._folder.path)
        return result

    async def _coordinate(self, cluster: Cluster) -> Coordinator:
        settings, placement = self._settings, cluster.placement
        code = plugins.own_code(settings)
        names = topology_of(settings).names(settings.edges or 0, settings.fogs)
        by_hand = with_role("edge", names)[: None if placement.has_lobby else placement.wait]
        nodes, lobby = expect_nodes(names, code, self._emit, by_hand, settings.quorum), None
        if self._start:
            nodes.membership.remember(self._start.owners)
        if placement.has_lobby:
            rules = lobby_rules(settings, placement, self._audience.page, bool(self._resumption))
            lobby = Lobby(nodes, rules, self._emit)
        has_data: bool | None = False
        if self._plan is None and planning.may_bring_rows(settings):
            has_data = True if settings.data == OWN_DATA else None
        before = SiteProfiles.in_folder(self._folder.path) if self._start else None
        if not before and (start := StartingPoint.of(settings)):
            before = start.profiles  # the same tables then, so that the test rows are the same
        agreement = SchemaAgreement(nodes, settings, has_data, self._emit, before)
        async with cluster.running(nodes, code, self._emit, self._folder.keep_log, settings, lobby):
            if lobby:
                size = {"edges": len(nodes.membership.by_hand)}
                self._settings = settings = settings.model_copy(update=size)
            budget = budget_for(settings, nodes, self._folder.path, has_begun=bool(self._start))
            plan = self._plan or self._plan_for(
                await agreement.table(budget) or planning.table_for(settings)
            )
            agreement.record(self._folder.path)
            recorder = Recorder(plan, self._folder, self._totals)
            self._coordinator = Coordinator(
                plan,
                nodes,
                recorder,
                self._emit,
                self._start,
                budget,
                self._shared_costs,
                self._audience.pace,
            )
            await self._coordinator.run()
        return self._coordinator

    def _plan_for(self, table: Table) -> Plan:
        """The plan that had to wait until the edges had joined."""
        plan = planning.plan_for(self._settings, table)
        announce(plan, self._emit)
        if self._resumption:
            self._resumption.check_table(plan)
        else:
            self._folder.record_inputs(plan.settings, plan.table.sha256)
        return plan

    async def _save_models(self, coordinator: Coordinator) -> None:
        self._emit(SavingModels())
        loop, handshake = coordinator.loop, coordinator.handshake
        assert loop
        personal = [
            (edge, answer.personal_weights) for edge, answer in loop.evaluator.by_edge.items()
        ]
        models = [("model", loop.weights), *personal]

        given_up = threading.Event()

        def save(some: Mapping[str, Floats | None]) -> None:
            settings, folder = handshake.plan.settings, self._folder.path
            offload(calls.export, settings, handshake.encoding, folder, some, until=given_up)

        parts = 1 + len(models) // MODELS_WORTH_A_CORE
        parts = min(parts, cores()) if parts > 1 else 1
        saving = asyncio.gather(
            *(asyncio.to_thread(save, dict(models[at::parts])) for at in range(parts))
        )
        try:
            if found := loop.evaluator.predictions:
                table = handshake.plan.table
                await asyncio.to_thread(
                    write_test_files,
                    self._folder.path,
                    handshake.encoding,
                    {"row": None, "edge": found.edges} | table.identified(found.rows),
                    table.rows.truth(found.rows),
                    found.outputs,
                    table.timeline.take(found.rows) if table.timeline else None,
                )
            await saving
        finally:
            given_up.set()
            saving.cancel()

    def _end_early(self, error: BaseException, cluster: Cluster) -> None:
        """Records a run that had begun. Otherwise removes its folder, unless that holds a clue."""
        coordinator, is_bad_input = self._coordinator, isinstance(error, BadInput)
        if coordinator and (self._totals.rounds or (coordinator.ready_at and not is_bad_input)):
            status: Status = (
                "interrupted" if isinstance(error, asyncio.CancelledError) else "failed"
            )
            options = None
            if not is_bad_input and not (isinstance(error, RunFailed) and error.would_recur):
                remedy = error.resume_options if isinstance(error, RunFailed) else ()
                options = [*cluster.placement.options, *self._audience.options, *remedy]
            with suppress(OSError):
                result = self._write_result(coordinator, status, str(error) or None, options)
                if isinstance(error, RunFailed):
                    error.result = result.plain()
            if isinstance(error, RunFailed) and self._totals.rounds < self._settings.rounds:
                self._emit(RunStopped(str(error)))
            if options is not None:
                self._emit(RunResumable(self._folder.path, tuple(options)))
        elif not self._resumption and not (isinstance(error, RunFailed) and self._folder.has_logs):
            self._folder.discard()

    def _write_result(
        self,
        coordinator: Coordinator,
        status: Status,
        error: str | None = None,
        resume_options: list[str] | None = None,
    ) -> RunResult:
        startup = coordinator.ready_at - self._began if coordinator.ready_at else None
        ending = Ending(
            status,
            error,
            time.monotonic() - self._began,
            startup,
            bool(self._resumption),
            resume_options,
        )
        result = coordinator.result(ending)
        result.write(self._folder.path / RESULT_FILE)
        return result
