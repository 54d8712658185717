"""Running a topology's program once a round, and what a node does between rounds.

How a round ends after a fault
------------------------------
A program waits for the messages that its peers' programs would send if all went well. A peer that
is lost is announced by the coordinator, which ends any wait for it. But a fault also makes nodes
that are *alive* send less than usual: an edge whose fog was lost has no model to train, and a
program that raises `Missing` sends nothing more. Whoever waits for those would sit out a whole
deadline, an hour by default. Two messages prevent that:

- `RoundEnded` says "my program for this round has ended, so expect nothing more from me". It ends
  every wait for its sender.
- `PeerFault` says "I have seen a fault in this round, and I am about to wait for you". Its
  receiver answers with `RoundEnded` as soon as its own program has ended, or at once if it has.

A node also sends `RoundEnded` unasked if it saw a fault itself, or hears of a lost node. Neither
message is on the meters, so the bytes that are counted are the algorithm's alone.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from fedrig.datasets.split import Indices
from fedrig.errors import BadInput
from fedrig.node.learning.outcomes import StepContext
from fedrig.node.metering.meter import Meter
from fedrig.node.metering.rapl import HostEnergy
from fedrig.node.network.neighbours import Neighbours
from fedrig.node.privacy.sealing import unsealed
from fedrig.node.training.exchange import NodeResources
from fedrig.node.training.masked import MaskedRound
from fedrig.node.training.round import RoundContext
from fedrig.node.training.state import pack_state, restore_state
from fedrig.protocols.arrays import Array
from fedrig.protocols.emulation.readings import AUGMENTATION, EXCHANGE, TRAINING, WAITING
from fedrig.protocols.events.node import MessageDiscarded, StateLost
from fedrig.protocols.events.owner import OwnRowsScored, RoundPlayed
from fedrig.protocols.messages import control
from fedrig.protocols.messages.training import Model, RoundEnded
from fedrig.protocols.topologies.base import Missing, State, Topology
from fedrig.protocols.topologies.names import CLOUD, role_of

SAMPLE_ROWS = 5000  # of those that an edge made, for the report's histograms
FLUSH_SECONDS = 5.0  # so that a round's sending is metered in that round, but holds up no barrier


class RoundRunner:
    """Holds a node's state from round to round, and reports on each.

    `own_test_units` is for a node with its own table: it says which test rows are one patient's.
    """

    def __init__(
        self,
        resources: NodeResources,
        topology: Topology,
        reads_counters: bool,
        own_test_units: Indices | None,
    ) -> None:
        self.resources, self._name = resources, resources.context.name
        self._learner, self._peers, self._worker = (
            resources.learner,
            resources.peers,
            resources.context.worker,
        )
        self._program = topology.program(role_of(self._name))
        self._is_holder = role_of(self._name) == topology.holder
        self._keeps_model = self._is_holder or self._name == CLOUD  # others are handed one anew
        self._energy = HostEnergy() if reads_counters else None
        self._is_edge = role_of(self._name) == "edge"
        self._may_rest = self._is_edge and topology.unsampled_edges_rest
        self._owes_round_ended: tuple[Iterable[str], float] | None = None  # to whom, as of when
        self._peers.on_peer_fault = self.release_peers
        first, self._learner.first_weights = self._learner.first_weights, None
        self._state = State(None if first is None else Model(weights=first))
        task = self._learner.task
        self._tally = task.tally if own_test_units is None else task.private_tally
        self._own_test_units, self._is_local, self._round = own_test_units, topology.is_local, 0

    async def play(self, order: control.StartRound, neighbours: Neighbours) -> control.RoundReport:
        """Runs this node's program for one round."""
        peers, settings = self._peers, self.resources.settings
        self._learner.link_memory.begin_round(
            neighbours.attendance(order).out_of_step, self._name, order.round > self._round + 1
        )
        self._owes_round_ended, self._round = None, order.round
        peers.begin(order.round, neighbours.dialed_by[self._name])
        if self._energy:
            self._energy.start()
        kind = MaskedRound if settings.secure_aggregation else RoundContext
        node, lost_before = kind(self.resources, neighbours, order), len(peers.lost)
        attendance = node.attendance
        self._learner.protection.begin_round(order.is_paid, node.is_chosen)
        if attendance.is_newcomer(self._name):
            self._drop_model()
        await peers.dial(neighbours.to_dial(self.resources.context, attendance.absent))
        ran_to_its_end = await self._run_program(node)
        await node.send_encoded()
        if node.is_last_round and self._is_edge:  # thousands could not all keep the final model
            self._drop_model()
        node.meter.enter(EXCHANGE)
        playing = (peer for peer in neighbours.linked(self._name) if peer not in attendance.resting)
        self._owes_round_ended = playing, node.meter.clock
        if node.saw_fault or len(peers.lost) > lost_before or peers.fault_round >= order.round:
            self.release_peers()
        await self._flush(node)
        held = self._state.held if self._is_holder else None
        self.resources.context.options.emit(RoundPlayed(order.round, settings.rounds))
        return self._report(
            order.round,
            node.meter,
            host_joules=self._energy.take_joules() if self._energy else None,
            is_up_to_date=held is not None if self._is_holder else ran_to_its_end,
            weights=held.weights if held else None,
            participants=node.participants,
            missed=node.waits.missed,
            overdue=node.waits.overdue,
            pending=self.resources.backlog.edges,
            trainings=node.trainings,
            row_bits=node.row_bits,
            train_loss=node.train_loss,
            reported=node.reported,
            local_weights=self._learner.personal.local if node.trainings else None,
            saw_fault=node.saw_fault,
        )

    def on_linked(self, costs: Mapping[str, float]) -> None:
        """An edge that may rest through the first rounds cannot wait for one to read counters."""
        self._learner.work.costs = costs
        if self._energy and self._may_rest and self._learner.programs.samples_edges:
            self._energy.start()

    def _drop_model(self) -> None:
        if not self._keeps_model:
            self._state = State(None, self._state.memory)

    def release_peers(self) -> None:
        """Sends `RoundEnded`, if this round's program has ended and it has not been sent yet."""
        if self._owes_round_ended:
            (linked, clock), self._owes_round_ended = self._owes_round_ended, None
            self._peers.signal(linked, RoundEnded(), clock)

    def _completed[O: control.Evaluate | control.Validate | control.Personalise](
        self, order: O
    ) -> O:
        """A site with its own data gets the global model without local layers, and adds its own."""
        if order.weights is None or self.resources.context.options.data is None:
            return order
        whole = self._learner.personal.with_own_layers(order.weights)
        return cast(O, order.model_copy(update={"weights": whole}))

    async def evaluate(self, order: control.Evaluate) -> control.Evaluated:
        """Scores the global model, and perhaps the personalised one, on this edge's test rows."""
        learner, order = self._learner, self._completed(order)
        found = await self._worker(
            partial(learner.scoring.evaluate, order), learner.cost_key("evaluate")
        )
        personal = learner.personal.weights
        final = {"model": order.weights, self._name: personal} if order.final else {}
        weights = {name: each for name, each in final.items() if each is not None}
        self.resources.context.options.emit(
            OwnRowsScored(order.round, found, weights, learner.protection.epsilon)
        )
        test, units = learner.examples["test"], self._own_test_units
        counts = {name: self._tally(outputs, test) for name, outputs in found.items()}
        details: dict[str, Any] = {"personal_weights": personal} if order.with_weights else {}
        if order.final and units is None:
            details["personal_rows"] = found.get("personalised")
        elif order.final and units is not None and any(counts.values()):
            judged = found.get("personalised" if self._is_local else "global", found["global"])
            details |= learner.task.clustering(judged, test, units)
        return control.Evaluated(
            shared=counts.get("global"), personal=counts.get("personalised"), **details
        )

    async def score_rows(self, order: control.ScoreRows) -> control.RowsScored:
        """See `control.ScoreRows`."""
        learner = self._learner
        cost_key = None if order.rows else learner.cost_key("score", order.key)
        return await self._worker(partial(learner.scoring.score_rows, order), cost_key)

    async def personalise(self, order: control.Personalise) -> control.Personalised:
        """Makes the personalised model from the final one. Fine-tuning is under the meter."""
        held, resources = self._state.held, self.resources
        final = self._completed(order).weights
        if final is None and held:
            final = self._learner.personal.with_own_layers(held.weights)
        if final is None:
            return control.Personalised(report=None)
        meter = resources.new_meter()
        meter.enter(TRAINING)
        self._learner.protection.begin_finetuning(order.is_paid)
        step = StepContext(order.round, 0, resources.log, meter.leave_out)
        if not await self._worker(partial(self._learner.personalise, final, step)):
            reason = "not finite after fine-tuning"
            resources.events.append(
                MessageDiscarded(sender=self._name, defect="not finite", reason=reason)
            )
        is_tuned = resources.settings.finetune_epochs
        return control.Personalised(report=self._report(order.round, meter) if is_tuned else None)

    async def score_and_forget(self) -> control.Forgotten:
        """See `control.ScoreAndForget`."""
        learner = self._learner
        await self._worker(partial(learner.scoring.score_and_forget), learner.cost_key("evaluate"))
        return control.Forgotten()

    async def validate(self, order: control.Validate) -> control.Validated:
        """Scores a model on this edge's validation rows."""
        learner, order = self._learner, self._completed(order)
        found = await self._worker(
            partial(learner.scoring.validate, order), learner.cost_key("validate")
        )
        if found is None:
            return control.Validated(counts=None)
        return control.Validated(counts=self._tally(found, learner.examples["validation"]))

    async def augment(self, order: control.Augment) -> control.Augmented:
        """Makes or takes synthetic rows, under the meter."""
        if isinstance(order, control.MakePooledRows):
            self.resources.context.policy.check_rows()
        meter = self.resources.new_meter()
        meter.enter(AUGMENTATION)
        made, event = await self._worker(partial(self._learner.augment, order))
        self.resources.events.append(event)
        report = self._report(0, meter)
        if isinstance(order, control.AddRows):
            return control.Augmented(report=report, made=None)
        if isinstance(order, control.MakeRows) and not self.resources.settings.privacy_unit:
            made = made.take(np.arange(0, len(made), 1 + len(made) // SAMPLE_ROWS))
        return control.Augmented(report=report, made=control.RawRows(**vars(made)))

    def saved_state(self, with_personal: bool) -> dict[str, Array]:
        """All that this node needs to go on from here, as named arrays."""
        is_saved = self._keeps_model or not self._is_edge
        state = self._state if is_saved else replace(self._state, held=None)
        return pack_state(state, self.resources, with_personal)

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """The inverse of `saved_state`."""
        if (opened := unsealed(self._name, arrays)) is None:
            self.resources.events.append(StateLost())
        self._state = restore_state(opened or {}, self._state, self.resources)

    def close(self) -> None:
        """Stops reading the host's energy counters."""
        if self._energy:
            self._energy.stop()

    async def _run_program(self, node: RoundContext) -> bool:
        """False if the program gave up for want of a message. The state is then as it was."""
        try:
            await node.inject_faults("start")
            await node.seed_global_generators()
            state = await self._program(node, self._state)
        except Missing:
            node.saw_fault = True
            return False
        if not isinstance(state, State):
            raise BadInput(f"The topology's program for {self._name} must return its state.")
        self._state = state
        return True

    async def _flush(self, node: RoundContext) -> None:
        """Waits for what the program sent to be on its way, and charges it to this round."""
        peers = self._peers
        node.meter.enter(WAITING)
        seconds = min(FLUSH_SECONDS, self.resources.settings.wall_deadline)
        await peers.flush(set(node.waits.missed), seconds)
        node.meter.enter(EXCHANGE)
        node.meter.advance(peers.modelled.sending_until, EXCHANGE)
        node.meter.count(sent=peers.sent_bytes)

    def _report(self, round: int, meter: Meter, **outcome: Any) -> control.RoundReport:
        events = self.resources.events
        report = control.RoundReport(
            round=round,
            meters=meter.readings(),
            clock=meter.clock,
            busy_seconds=meter.busy_seconds,
            memory_bytes=self.resources.context.process.host.memory_bytes(),
            events=list(events),
            **outcome,
        )
        events.clear()
        return report
