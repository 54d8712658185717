"""One run from the coordinator's side, from nodes that have joined to the last barrier."""

import time
from typing import Protocol

from fedrig.coordinator.membership.connections import JoinListener, NodeConnections
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.results.files import write_whole
from fedrig.coordinator.results.folder import RunFolder
from fedrig.coordinator.results.recorder import Recorder, Row
from fedrig.coordinator.results.summary import Result, result_of
from fedrig.coordinator.rounds.checkpoint import Checkpoint
from fedrig.coordinator.rounds.loop import RoundLoop
from fedrig.coordinator.setup.augmentation import augment
from fedrig.coordinator.setup.handshake import STEP_SECONDS, Handshake
from fedrig.errors import BadInput
from fedrig.protocols.messages import control
from fedrig.protocols.topologies.names import role_of


class ProgressListener(JoinListener, Protocol):
    """`stage` says what is happening now, and `tell` something that should stay on the screen."""

    def round(self, row: Row) -> None: ...


class Coordinator:
    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        nodes: NodeConnections,
        listener: ProgressListener,
        start: Checkpoint | None = None,
    ) -> None:
        self._plan, self._folder, self._nodes, self._listener = plan, folder, nodes, listener
        self._start, self._vet_first = start, nodes.vet
        self.recorder = Recorder(plan, folder, start)
        self.handshake = Handshake(plan, nodes, listener.stage)
        self.round_loop: RoundLoop | None = None
        self.ready_at: float | None = None
        self._augments: dict[str, control.Augment] = {}

    async def run(self) -> None:
        plan, nodes, handshake, start = self._plan, self._nodes, self.handshake, self._start
        for event in nodes.backlog:
            self.recorder.log(*event)
        nodes.log = self.recorder.log
        await handshake.run()
        if start:
            self._check(start)
            await handshake.ask(
                {n: control.NodeState(arrays=a) for n, a in start.nodes.items()}, control.NodeState
            )
            self.recorder.log("resumed", {})
        else:
            self.recorder.enter_startup(handshake.prepared)
        table = [(n, role_of(n), nodes.hellos[n].host, nodes.hellos[n].pid) for n in plan.names]
        self._folder.replace("nodes.csv", ("name", "role", "host", "pid"), table)
        write_whole(
            self._folder.path / "encoding.json", handshake.encoding.model_dump_json(indent=2) + "\n"
        )
        self.ready_at = time.monotonic()
        if plan.settings.augment != "none":
            self._augments = await augment(handshake, None if start else self.recorder)
        self.round_loop = RoundLoop(handshake, self.recorder, self._listener.round, start)
        nodes.vet = self._bring_back
        await self.round_loop.run()
        nodes.has_finished = True

    def _check(self, start: Checkpoint) -> None:
        for edge, rows in start.rows.items():
            if (now := self.handshake.summarised[edge].rows) != rows:
                raise BadInput(
                    f"{edge} had {rows:,} training rows, and now has {now:,}. Each machine must "
                    "come back with the same table, under the same --name."
                )

    async def _bring_back(self, name: str, hello: control.Hello) -> str | None:
        """While rounds go on, a returning node is set up again, and given what it last saved."""
        nodes, handshake = self._nodes, self.handshake
        assert self.round_loop
        if self._vet_first and (refusal := await self._vet_first(name, hello)):
            return refusal
        summarised = await nodes.ask_guest(
            name, handshake.setup_for(name), control.SetupDone, STEP_SECONDS
        )
        if summarised.rows != handshake.summarised[name].rows:
            return f"its table is not the one that {name} had"
        await nodes.ask_guest(name, handshake.prepare_for(name), control.Compiled, STEP_SECONDS)
        if order := self._augments.get(name):
            await nodes.ask_guest(name, order, control.Augmented, STEP_SECONDS)
        saved = control.NodeState(arrays=self.round_loop.arrays_for(name))
        await nodes.ask_guest(name, saved, control.NodeState, STEP_SECONDS)
        handshake.summarised[name] = summarised
        return None

    def result(self, status: str) -> Result:
        return result_of(status, self.handshake, self.round_loop, self.recorder.totals)
