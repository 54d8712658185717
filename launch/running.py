"""One run, from its settings to a finished folder."""

import asyncio
import shlex
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fedrig.coordinator import checkpoint
from fedrig.coordinator.checkpoint import Checkpoint
from fedrig.coordinator.coordinating import Coordinator, Onlooker
from fedrig.coordinator.folder import RunFolder
from fedrig.coordinator.own_tables import OwnTables
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.records import write_json
from fedrig.coordinator.result import Result
from fedrig.coordinator.roll import Roll
from fedrig.coordinator.startup import Startup
from fedrig.launch import planning
from fedrig.launch.display import Bar, shown_path
from fedrig.launch.fleet import Fleet
from fedrig.launch.hosting import CLOSE_SECONDS
from fedrig.launch.offloading import offload
from fedrig.launch.places import Places
from fedrig.node.engine.process import cores
from fedrig.protocols import experiment, plugins
from fedrig.protocols.errors import BadInput, RunFailed
from fedrig.protocols.loops import quick_loop
from fedrig.protocols.rounds import with_role
from fedrig.protocols.settings import OWN_DATA, Experiment
from fedrig.protocols.topologies import topology_of

T = TypeVar("T")
MODELS_WORTH_A_CORE = 12  # to save, since each process must first build the model


def in_own_loop(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Runs in a thread, since a notebook has a loop already. Ctrl-C cancels it, and waits."""
    outcome: Future[T] = Future()
    cancel: Future[Callable[[], object]] = Future()

    async def main() -> T:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task
        cancel.set_result(partial(loop.call_soon_threadsafe, task.cancel))
        return await work()

    def run() -> None:
        try:
            with asyncio.Runner(loop_factory=quick_loop) as runner:
                found = runner.run(main())
            outcome.set_result(found)
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        outcome.exception()
    except KeyboardInterrupt:
        with suppress(RuntimeError):  # it has just ended
            cancel.result()()
        outcome.exception()
        raise
    finally:
        thread.join(CLOSE_SECONDS)
    return outcome.result()


@dataclass
class Conduct:
    """`plan` is None while it is open whether joining edges bring their own rows."""

    settings: Experiment
    plan: Plan | None
    folder: RunFolder
    onlooker: Onlooker
    began: float = field(default_factory=time.monotonic)
    start: Checkpoint | None = None
    is_resumed: bool = False
    _coordinator: Coordinator | None = None

    def on(self, fleet: Fleet) -> Result:
        """Runs, and writes `result.json` however it ends."""
        try:
            return in_own_loop(partial(self._run, fleet))
        finally:
            self.folder.close()

    async def _run(self, fleet: Fleet) -> Result:
        try:
            try:
                with (
                    planning.as_bad_input(),
                    plugins.blaming(experiment.own_code(self.settings).values()),
                ):
                    await self._with_nodes(fleet)
                await self._export()
                result = self._conclude("finished")
            except OSError as error:
                raise RunFailed(f"The run stopped: {error.strerror or error}.") from error
        except (BadInput, RunFailed, asyncio.CancelledError) as error:
            is_cancelled, coordinator = isinstance(error, asyncio.CancelledError), self._coordinator
            has_begun = coordinator and (
                coordinator.ledger.totals.rounds
                or (coordinator.ready_at and not isinstance(error, BadInput))
            )
            if has_begun:
                with suppress(OSError):
                    found = self._conclude(
                        "interrupted" if is_cancelled else "failed", str(error) or None
                    )
                    error.result = found  # type: ignore[union-attr]
                if not isinstance(error, BadInput):
                    self.onlooker.tell(
                        f"To go on: fedrig resume {shlex.quote(shown_path(self.folder.path))}"
                    )
            elif not self.is_resumed and not (
                isinstance(error, RunFailed) and self.folder.has_logs
            ):
                self.folder.discard()
            raise
        (self.folder.path / checkpoint.FILE).unlink(missing_ok=True)
        return result

    async def _with_nodes(self, fleet: Fleet) -> None:
        settings, code = self.settings, experiment.own_code(self.settings)
        names = topology_of(settings).names(settings.edges or 0, settings.fogs)
        roll = Roll(names, code, by_hand=with_role("edge", names)[: fleet.places.wait])
        tables = OwnTables(
            roll, settings, False if self.plan else settings.data == OWN_DATA or None
        )
        roll.vet = tables.vet
        async with fleet.nodes(roll, code, self.onlooker, self.folder.keep_log, settings):
            if self.plan is None:
                self.plan = planning.plan_for(
                    settings, tables.table() or planning.table_for(settings)
                )
                for note in self.plan.notes:
                    self.onlooker.tell(f"Note: {note}")
                if not self.is_resumed:
                    self.folder.describe(self.plan.settings)
            self._coordinator = Coordinator(self.plan, self.folder, roll, self.onlooker, self.start)
            await self._coordinator.run()

    async def _export(self) -> None:
        self.onlooker.stage("Saving the models")
        assert self.plan and self._coordinator and self._coordinator.bench
        bench = self._coordinator.bench
        models = {"model": bench.weights} | {e: s.personal_weights for e, s in bench.scored.items()}
        run = self.plan.settings, self._coordinator.startup.encoding, self.folder.path
        export = partial(offload, "node.exporting:export", *run)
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


def check_hosts(hosts: str, file: str | None, overrides: Mapping[str, Any]) -> list[str]:
    """Starts the experiment's nodes and opens their links, but deals no rows and trains nothing."""
    places = Places.chosen(hosts)
    settings = experiment.load(Path(file) if file else None, overrides)
    plan, code = (
        planning.plan_for(settings, planning.table_for(settings)),
        experiment.own_code(settings),
    )
    roll, bar = Roll(plan.names, code), Bar(1, shown=True)

    async def link() -> int:
        async with fleet.nodes(roll, code, bar):
            return await Startup(plan, roll, bar.stage).try_links()

    with bar.progress, Fleet(places) as fleet:
        links = in_own_loop(link)
    hellos = [roll.hellos[name] for name in plan.names]
    lines = [
        f"{host}: login and version are good; {hello.cores} core(s) for "
        + ", ".join(name for name in plan.names if roll.hellos[name].host == host)
        for host, hello in {hello.host: hello for hello in hellos}.items()
    ]
    if len({hello.cpu for hello in hellos}) > 1:
        lines.append("The hosts' CPUs differ, so the bits will depend on where each node runs.")
    return [*lines, f"All {links} links of this {Path(settings.topology).name} work."]
