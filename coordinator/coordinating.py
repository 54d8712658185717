"""One run from the coordinator's side, from nodes that have joined to the last barrier."""

import time
from typing import Protocol

from fedrig.coordinator.augmentation import augment
from fedrig.coordinator.bench import Bench
from fedrig.coordinator.checkpoint import Checkpoint
from fedrig.coordinator.folder import RunFolder
from fedrig.coordinator.ledger import Ledger, Row
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.records import write_whole
from fedrig.coordinator.result import Result, result_of
from fedrig.coordinator.roll import Listener, Roll
from fedrig.coordinator.startup import STEP_SECONDS, Startup
from fedrig.protocols import control
from fedrig.protocols.errors import BadInput
from fedrig.protocols.rounds import role_of


class Onlooker(Listener, Protocol):
    """`stage` says what is happening now, and `tell` something that should stay on the screen."""

    def round(self, row: Row) -> None: ...


class Coordinator:
    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        roll: Roll,
        onlooker: Onlooker,
        start: Checkpoint | None = None,
    ) -> None:
        self._plan, self._folder, self._roll, self._onlooker = plan, folder, roll, onlooker
        self._start, self._vet_first = start, roll.vet
        self.ledger = Ledger(plan, folder, start)
        self.startup = Startup(plan, roll, onlooker.stage)
        self.bench: Bench | None = None
        self.ready_at: float | None = None
        self._augments: dict[str, control.Augment] = {}

    async def run(self) -> None:
        plan, roll, startup, start = self._plan, self._roll, self.startup, self._start
        for event in roll.backlog:
            self.ledger.log(*event)
        roll.log = self.ledger.log
        await startup.run()
        if start:
            self._check(start)
            await startup.ask(
                {n: control.Saved(arrays=a) for n, a in start.nodes.items()}, control.Saved
            )
            self.ledger.log("resumed", {})
        else:
            self.ledger.enter_startup(startup.prepared)
        nodes = [(n, role_of(n), roll.hellos[n].host, roll.hellos[n].pid) for n in plan.names]
        self._folder.replace("nodes.csv", ("name", "role", "host", "pid"), nodes)
        write_whole(
            self._folder.path / "encoding.json", startup.encoding.model_dump_json(indent=2) + "\n"
        )
        self.ready_at = time.monotonic()
        if plan.settings.augment != "none":
            self._augments = await augment(startup, None if start else self.ledger)
        self.bench = Bench(startup, self.ledger, self._onlooker.round, start)
        roll.vet = self._bring_back
        await self.bench.run()
        roll.has_finished = True

    def _check(self, start: Checkpoint) -> None:
        for edge, rows in start.rows.items():
            if (now := self.startup.summarised[edge].rows) != rows:
                raise BadInput(
                    f"{edge} had {rows:,} training rows, and now has {now:,}. Each machine must "
                    "come back with the same table, under the same --name."
                )

    async def _bring_back(self, name: str, hello: control.Hello) -> str | None:
        """While rounds go on, a returning node is set up again, and given what it last saved."""
        roll, startup = self._roll, self.startup
        assert self.bench
        if self._vet_first and (refusal := await self._vet_first(name, hello)):
            return refusal
        summarised = await roll.ask_guest(
            name, startup.setup_for(name), control.Summarised, STEP_SECONDS
        )
        if summarised.rows != startup.summarised[name].rows:
            return f"its table is not the one that {name} had"
        await roll.ask_guest(name, startup.prepare_for(name), control.Prepared, STEP_SECONDS)
        if order := self._augments.get(name):
            await roll.ask_guest(name, order, control.Augmented, STEP_SECONDS)
        saved = control.Saved(arrays=self.bench.arrays_for(name))
        await roll.ask_guest(name, saved, control.Saved, STEP_SECONDS)
        startup.summarised[name] = summarised
        return None

    def result(self, status: str) -> Result:
        return result_of(status, self.startup, self.bench, self.ledger.totals)
