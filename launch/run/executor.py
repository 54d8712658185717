"""One run, from its settings to a finished folder."""

import asyncio
import shlex
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from fedrig.coordinator.coordinator import Coordinator, ProgressListener
from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.results.files import write_json
from fedrig.coordinator.results.folder import RunFolder
from fedrig.coordinator.results.summary import Result
from fedrig.coordinator.rounds import checkpoint
from fedrig.coordinator.rounds.checkpoint import Checkpoint
from fedrig.coordinator.setup.schema import SchemaAgreement
from fedrig.errors import BadInput, RunFailed
from fedrig.launch.cluster.cluster import Cluster
from fedrig.launch.forkserver.call import offload
from fedrig.launch.run import planning
from fedrig.launch.terminal.output import shown_path
from fedrig.node.metering.host import cores
from fedrig.protocols.aio import in_own_loop
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import OWN_DATA, Experiment
from fedrig.protocols.topologies.names import with_role
from fedrig.protocols.topologies.registry import topology_of

MODELS_WORTH_A_CORE = 12  # to save, since each process must first build the model


@dataclass
class RunExecutor:
    """`plan` is None while it is open whether joining edges bring their own rows."""

    settings: Experiment
    plan: Plan | None
    folder: RunFolder
    listener: ProgressListener
    began: float = field(default_factory=time.monotonic)
    start: Checkpoint | None = None
    is_resumed: bool = False
    _coordinator: Coordinator | None = None

    def on(self, cluster: Cluster) -> Result:
        """Runs, and writes `result.json` however it ends."""
        try:
            return in_own_loop(partial(self._run, cluster))
        finally:
            self.folder.close()

    async def _run(self, cluster: Cluster) -> Result:
        try:
            try:
                with (
                    plugins.blaming(plugins.own_code(self.settings).values()),
                ):
                    await self._with_nodes(cluster)
                await self._export()
                result = self._conclude("finished")
            except OSError as error:
                raise RunFailed(f"The run stopped: {error.strerror or error}.") from error
        except (BadInput, RunFailed, asyncio.CancelledError) as error:
            is_cancelled, coordinator = isinstance(error, asyncio.CancelledError), self._coordinator
            has_begun = coordinator and (
                coordinator.recorder.totals.rounds
                or (coordinator.ready_at and not isinstance(error, BadInput))
            )
            if has_begun:
                with suppress(OSError):
                    found = self._conclude(
                        "interrupted" if is_cancelled else "failed", str(error) or None
                    )
                    error.result = found  # type: ignore[union-attr]
                if not isinstance(error, BadInput):
                    self.listener.tell(
                        f"To go on: fedrig resume {shlex.quote(shown_path(self.folder.path))}"
                    )
            elif not self.is_resumed and not (
                isinstance(error, RunFailed) and self.folder.has_logs
            ):
                self.folder.discard()
            raise
        (self.folder.path / checkpoint.FILE).unlink(missing_ok=True)
        return result

    async def _with_nodes(self, cluster: Cluster) -> None:
        settings, code = self.settings, plugins.own_code(self.settings)
        names = topology_of(settings).names(settings.edges or 0, settings.fogs)
        nodes = NodeConnections(
            names, code, by_hand=with_role("edge", names)[: cluster.placement.wait]
        )
        tables = SchemaAgreement(
            nodes, settings, False if self.plan else settings.data == OWN_DATA or None
        )
        nodes.vet = tables.vet
        async with cluster.nodes(nodes, code, self.listener, self.folder.keep_log, settings):
            if self.plan is None:
                self.plan = planning.plan_for(
                    settings, tables.table() or planning.table_for(settings)
                )
                for note in self.plan.notes:
                    self.listener.tell(f"Note: {note}")
                if not self.is_resumed:
                    self.folder.describe(self.plan.settings)
            self._coordinator = Coordinator(
                self.plan, self.folder, nodes, self.listener, self.start
            )
            await self._coordinator.run()

    async def _export(self) -> None:
        self.listener.stage("Saving the models")
        assert self.plan and self._coordinator and self._coordinator.round_loop
        round_loop = self._coordinator.round_loop
        models = {"model": round_loop.weights} | {
            e: s.personal_weights for e, s in round_loop.scored.items()
        }
        run = self.plan.settings, self._coordinator.handshake.encoding, self.folder.path
        export = partial(offload, "node.engine.export:export", *run)
        named, parts = list(models.items()), min(cores(), 1 + len(models) // MODELS_WORTH_A_CORE)
        shares = [dict(named[at::parts]) for at in range(parts)]
        await asyncio.gather(*(asyncio.to_thread(export, share) for share in shares))

    def _conclude(self, status: str, error: str | None = None) -> Result:
        coordinator = self._coordinator
        assert coordinator
        result = coordinator.result(status)
        result.update(error=error, folder=str(self.folder.path), resumed=self.is_resumed)
        result["seconds"]["total"] = time.monotonic() - self.began
        result["seconds"]["startup"] = coordinator.ready_at and coordinator.ready_at - self.began
        write_json(self.folder.path / "result.json", result)
        return result
