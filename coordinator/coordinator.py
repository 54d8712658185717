"""One run from the coordinator's side, from nodes that have joined to the end of the last round."""

import asyncio
import time

from fedrig.coordinator.audience.pace import Pace
from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.privacy.budget import PrivacyBudget
from fedrig.coordinator.results.files import as_csv, write_whole
from fedrig.coordinator.results.recorder import Recorder
from fedrig.coordinator.results.result import RunResult
from fedrig.coordinator.results.summary import Ending, summarise_run
from fedrig.coordinator.rounds.checkpoint import Checkpoint
from fedrig.coordinator.rounds.loop import RoundLoop
from fedrig.coordinator.setup.augmentation import augment, keep_rows, write_comparison
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.coordinator.setup.unit_costs import CostFile
from fedrig.datasets.tabular.encoding import Encoding
from fedrig.errors import BadInput
from fedrig.protocols.config.frozen import read_bytes
from fedrig.protocols.events.run import NodeReported, RunResumed
from fedrig.protocols.events.stream import EventSink
from fedrig.protocols.messages import control
from fedrig.protocols.topologies.names import role_of
from fedrig.protocols.wire.enrolment import JOINING_AT_ONCE


class Coordinator:
    """Sets the nodes up, runs the rounds, and sets up again any node that comes back.

    It is not the federated-learning server, which is the node called `cloud`.

    Attributes:
        loop: None until round 1 is about to start.
        ready_at: When the nodes were set up, by `time.monotonic`.
    """

    def __init__(
        self,
        plan: Plan,
        nodes: NodeConnections,
        recorder: Recorder,
        emit: EventSink,
        start: Checkpoint | None = None,
        budget: PrivacyBudget | None = None,
        shared_costs: CostFile | None = None,
        pace: Pace | None = None,
    ) -> None:
        self._pace = pace or Pace()
        self._plan, self._nodes, self._emit, self._start = plan, nodes, emit, start
        self._augment_orders: dict[str, control.Augment] = {}
        self.recorder, self.handshake = recorder, Handshake(plan, nodes, emit, budget, shared_costs)
        self.loop: RoundLoop | None = None
        self.ready_at: float | None = None
        self._rounds_began = asyncio.Event()
        self._returning = asyncio.Semaphore(JOINING_AT_ONCE)

    async def run(self) -> None:
        """Returns when the last round has been recorded."""
        self._nodes.admission.checks.append(self._set_up_again)
        if self._start:  # its weights go with that scaling, whichever edges are here now
            stored = self.recorder.folder.path / "encoding.json"
            self.handshake.encoding = Encoding.model_validate_json(
                read_bytes(stored, 2**30, "an encoding")
            )
        await self.handshake.run()
        if (costs := self.handshake.linker.costs) and costs != self._plan.settings.costs:
            self.recorder.folder.record_costs(costs, self.handshake.costs_of_model)
        if self._start:
            await self._restore(self._start)
        else:
            self.recorder.add_startup(self.handshake.compiled)
        self._describe_nodes()
        self.ready_at = time.monotonic()
        if self._plan.settings.augment != "none":
            await self._augment()
        self.loop = RoundLoop(self.handshake, self.recorder, self._start, self._pace)
        self._rounds_began.set()
        has_room = bool(self._nodes.membership.vacant)
        await self.loop.run()
        if has_room:  # latecomers may have come
            self._describe_nodes()

    def result(self, ending: Ending) -> RunResult:
        """What is known about the run so far."""
        return summarise_run(self.handshake, self.loop, self.recorder, ending)

    async def _restore(self, start: Checkpoint) -> None:
        for edge, rows in start.rows.items():
            if rows and (now := self.handshake.setups[edge].rows) not in (
                0,
                rows,
            ):  # 0 if it was lost
                raise BadInput(
                    f"{edge} had {rows:,} training rows, and now has {now:,}. Each machine must "
                    "come back with the same table, under the same --name."
                )
        orders = {name: control.RestoreState(arrays=arrays) for name, arrays in start.nodes.items()}
        await self._nodes.require(orders, control.StateRestored)
        self._emit(RunResumed())

    def _describe_nodes(self) -> None:
        folder, hellos = self.recorder.folder, self._nodes.hellos
        nodes = [
            {
                "name": name,
                "role": role_of(name),
                "host": hellos[name].host,
                "pid": hellos[name].pid,
            }
            for name in self._plan.names
            if name in hellos
        ]
        write_whole(folder.path / "nodes.csv", as_csv(nodes))
        write_whole(folder.path / "encoding.json", self.handshake.encoding.as_json())

    async def _augment(self) -> None:
        """A resumed run makes the same rows again, and their cost is in its totals already."""
        augmentation = await augment(self.handshake, self.recorder.folder.path)
        self._augment_orders = augmentation.orders
        if self._start:
            return
        reports = {name: answer.report for name, answer in augmentation.answers.items()}
        self.recorder.add_augmentation(reports)
        for name, report in reports.items():
            for event in report.events:
                self._emit(NodeReported(name, 0, event))
        write_comparison(self.handshake, augmentation, self.recorder.folder.path)

    async def _set_up_again(self, name: str, hello: control.Hello) -> str | None:
        """An admission check. While rounds go on, a returning node is taken through the set-up."""
        await self._rounds_began.wait()
        async with self._returning:
            return await self._set_up(name)

    async def _set_up(self, name: str) -> str | None:
        assert self.loop
        ask, handshake = self._nodes.ask_joining, self.handshake
        setup = await ask(name, handshake.setup_for(name), control.SetupDone)
        setup = handshake.as_known(name, setup)
        if handshake.setups[name].rows not in (0, setup.rows):
            return f"its table is not the one that {name} had"
        handshake.setups[name] = setup
        await ask(name, handshake.compile_for(name), control.Compiled)
        if order := self._augment_orders.get(name):
            answer = await ask(name, order, control.Augmented)
            self._augment_orders |= keep_rows(handshake, self.recorder.folder.path, {name: answer})
        await ask(
            name, control.RestoreState(arrays=self.loop.state_for(name)), control.StateRestored
        )
        return None
