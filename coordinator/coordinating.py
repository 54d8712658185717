"""One run from the coordinator's side, over whichever network it is given."""

import asyncio
import time
from typing import Protocol

from fedrig.coordinator.augmentation import augment
from fedrig.coordinator.bench import Bench
from fedrig.coordinator.folder import RunFolder, write_whole
from fedrig.coordinator.ledger import Ledger, Row
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.result import Result, result_of
from fedrig.coordinator.roll import Roll
from fedrig.coordinator.startup import Startup
from fedrig.protocols import experiment, plugins
from fedrig.protocols.rounds import role_of


class Onlooker(Protocol):
    def stage(self, text: str) -> None: ...
    def round(self, row: Row) -> None: ...


class Coordinator:
    """Give `roll` to a listening network, start the nodes, and await `run`."""

    def __init__(self, plan: Plan, folder: RunFolder, onlooker: Onlooker) -> None:
        self._plan, self._folder, self._onlooker = plan, folder, onlooker
        self.ledger = Ledger(plan, folder)
        code = {key: plugins.digest(f) for key, f in experiment.own_code(plan.settings).items()}
        self.roll = Roll(plan.names, code, self.ledger.log)
        self.startup = Startup(plan, self.roll, onlooker.stage)
        self.bench: Bench | None = None
        self.ready_at: float | None = None

    async def run(self) -> None:
        watching = asyncio.create_task(self.roll.keep_watch())
        try:
            await self.startup.run()
            hellos = self.roll.hellos
            nodes = [(n, role_of(n), hellos[n].host, hellos[n].pid) for n in self._plan.names]
            self._folder.append("nodes.csv", ("name", "role", "host", "pid"), nodes)
            self.ledger.enter_startup(self.startup.prepared)
            encoding = self.startup.encoding.model_dump_json(indent=2)
            write_whole(self._folder.path / "encoding.json", encoding + "\n")
            self.ready_at = time.monotonic()
            if self._plan.settings.augment != "none":
                await augment(self.startup, self.ledger)
            self.bench = Bench(self.startup, self.ledger, self._onlooker.round)
            await self.bench.run()
        finally:
            watching.cancel()
            await self.roll.dismiss()

    def result(self, status: str) -> Result:
        return result_of(status, self.startup, self.bench, self.ledger.totals)
