"""The round loop: start a round, wait for its end, then evaluate, record and checkpoint.

The coordinator takes no part inside a round. The gap between two rounds is called the barrier.
There the nodes' meters are stopped, so nothing that the coordinator does is charged to them.
"""

import asyncio
from collections.abc import Mapping
from itertools import islice
from statistics import median

from fedrig.coordinator.audience.commentary import Commentary
from fedrig.coordinator.audience.pace import PACED, Pace
from fedrig.coordinator.membership.connections import STEP_SECONDS
from fedrig.coordinator.membership.states import ACTIVE, STRAGGLING
from fedrig.coordinator.results.recorder import Recorder, RoundRecord
from fedrig.coordinator.rounds.checkpoint import Checkpoint, Checkpointer
from fedrig.coordinator.rounds.evaluation import Evaluator
from fedrig.coordinator.rounds.personal import PersonalModels
from fedrig.coordinator.rounds.quorum import Quorum
from fedrig.coordinator.rounds.sampler import Sampler
from fedrig.coordinator.rounds.schedule import EndedRound, Schedule
from fedrig.coordinator.rounds.validation import Validator
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.errors import BadInput
from fedrig.protocols.arrays import Array, Floats
from fedrig.protocols.events.run import NodeReported, Note, RoundFinished, RoundStarted
from fedrig.protocols.messages import control
from fedrig.protocols.messages.control import RoundReport
from fedrig.protocols.messages.masking import MASKING_STEPS
from fedrig.protocols.topologies.names import CLOUD, as_mask, in_order, with_role
from fedrig.protocols.topologies.sampling import may_rest, resting_edges


class RoundLoop:
    """Runs the rounds that are left, on nodes that are set up.

    Attributes:
        weights: The global model after the last finished round, or at the end the one that is kept.
        ending: After the last round, what more rounds would go on from. None if it stopped early.
    """

    def __init__(
        self, handshake: Handshake, recorder: Recorder, start: Checkpoint | None, pace: Pace
    ) -> None:
        self._handshake, self._recorder, self._emit = handshake, recorder, handshake.emit
        self._plan, self._nodes, self._members = (
            handshake.plan,
            handshake.nodes,
            handshake.nodes.membership,
        )
        self._holders = set(with_role(self._plan.topology.holder, self._plan.names))
        self._quorum = Quorum(self._plan, self._members, has_trained=start is not None)
        self._checkpointer = Checkpointer(handshake, recorder)
        self._now = asyncio.get_running_loop().time
        self._round_seconds: list[float] = []  # from one round's start to the next's
        self._late: list[tuple[str, RoundReport]] = []
        self.evaluator = Evaluator(handshake)
        self._commentary, self._pace = Commentary(handshake, self.evaluator, recorder.totals), pace
        self._sampler = Sampler(handshake, recorder.totals)
        self._schedule = Schedule(self._plan, recorder.totals, handshake.linker.all_links)
        # The edges that are not in this round, or not waited for. `_prepare` sets them.
        self._away, self._unavailable, self._unawaited = set[str](), set[str](), set[str]()
        self._personal = PersonalModels(handshake)
        best = start.best_weights if start else None
        self._validator = Validator(handshake, self.evaluator, recorder.totals, best)
        self.weights: Floats | None = None
        self.ending: Checkpoint | None = None
        if start:  # a node whose model is not in the checkpoint is a newcomer
            saved = {
                n: own["model/weights"] for n, own in start.nodes.items() if "model/weights" in own
            }
            self._members.end_round(dict.fromkeys(saved.keys() - start.totals.outdated, True), ())
            self.evaluator.remember_models(saved)
            updates = start.totals.updates
            if self._plan.topology.is_new_until_counted and updates.counted < updates.planned:
                start.totals.mark_irreproducible("rows that had come late were all sent again")
            self._round_seconds.append(start.round_seconds)

    @property
    def round_median(self) -> float | None:
        """The median length of a round with its barrier, in seconds."""
        return median(self._round_seconds) if self._round_seconds else None

    def state_for(self, name: str) -> dict[str, Array]:
        """What a returning node last saved."""
        return self._checkpointer.last_saved().get(name, {})

    async def run(self) -> None:
        """Returns after the last round. Raises `RunFailed` if one cannot be finished."""
        settings, last = self._plan.settings, self._plan.settings.rounds
        budget = self._handshake.budget
        if budget and budget.ledger.last_round > self._recorder.totals.rounds:
            self._recorder.totals.mark_irreproducible("rounds that were lost had spent privacy")
        for round in range(self._recorder.totals.rounds + 1, last + 1):
            began = self._now()
            self._emit(RoundStarted(round))
            await self._prepare(round)
            if budget and self._sampler.is_paid:
                budget.pay(round, self._sampler.chosen)
            self._commentary.round_starts(self._sampler.chosen, self._schedule.busy)
            started = self._now()
            ended = await self._run_round(round)
            seconds, reports = self._now() - started, ended.in_time
            played, self._late = reports | ended.overdue, [*self._late, *ended.overdue.items()]

            participants = self._quorum.check(round, reports, ended.overdue, self._sampler.expected)
            self._sampler.remember(played)
            if self._quorum.short_rounds:
                self._bring_fogs_into_step(played)
            self._recorder.totals.outdated = with_role("fog", self._members.newcomers())
            shared, spread = self.evaluator.global_model(round, reports, self._unavailable)
            self.evaluator.remember_models({name: each.weights for name, each in played.items()})
            self.weights = self._personal.with_local_layers(shared, played)
            is_spent = round < last and budget is not None and budget.is_spent()
            is_scored = round == last or is_spent or round % settings.evaluate_every == 0
            validation = await self._validator.validate(self.weights, round) if is_scored else None
            stops_early = is_spent or (is_scored and self._validator.should_stop(round))
            if is_last := round == last or stops_early:
                await self._wait_for_stragglers()
            else:
                await self._personal.release(played)
            self._take_late_reports()
            best = self._validator.best_weights
            is_final = is_last and (best is None or best is self.weights)
            finetuning = {}
            if is_last:
                final = self.weights if best is None else best
                finetuning = await self._personal.make(round, final, is_latest=is_final)
            if is_scored:
                await self.evaluator.evaluate(round, self.weights, final=is_final)
            evaluation = self.evaluator.overall if is_scored else None
            self._record(
                RoundRecord(
                    round,
                    seconds,
                    reports,
                    self._late,
                    participants,
                    evaluation,
                    validation,
                    spread,
                    next(iter(self._handshake.compiled.values())).update_bits,
                    self._sampler.planned,
                    self._sampler.sat_out,
                    finetuning,
                    max(budget.epsilons().values()) if budget else None,
                    ended.idle,
                ),
                is_last,
            )
            if self._checkpointer.is_due and not is_last:
                await self._checkpointer.save(played, self.round_median or 0.0, best)
            self._round_seconds.append(self._now() - began)
            if is_last:
                if not is_final and best is not None:
                    self.weights = best
                    await self.evaluator.evaluate(round, best, final=True)
                if not stops_early:
                    with_personal = await self._personal.prepare_for_more_rounds()
                    self.ending = await self._checkpointer.collect(
                        played, self.round_median or 0.0, best, with_personal
                    )
                return
            if await self._pace.wait(began) and PACED not in self._plan.notes:
                self._plan.notes.append(PACED)
                self._emit(Note(PACED))

    def _record(self, record: RoundRecord, is_last: bool) -> None:
        row, self._late = self._recorder.add_round(record), []
        metric = self._plan.headline_metric
        planned = self.evaluator.planned_rows
        self._emit(
            RoundFinished(row.round, metric, getattr(row, metric), row.loss, row.test_rows, planned)
        )
        if record.evaluation:
            self._commentary.round_scored(row, is_last)

    async def _prepare(self, round: int) -> None:
        """Readmits the nodes that have come back, and gives the roster to all that are to play."""
        plan, members, returned = self._plan, self._members, self._nodes.readmit()
        self._take_late_reports()
        if not plan.topology.is_local:
            await self._catch_up([name for name in returned if name in self._holders])
        sampled_from = None
        while True:
            busy = self._schedule.busy.difference(members.lost)
            if (idle := [e for e in members.idle_edges() if e not in busy]) != sampled_from:
                sampled_from = idle  # a loss changes the sample
                unavailable = self._schedule.unavailable(round, idle)
                present = [edge for edge in idle if edge not in unavailable]
                self._sampler.choose(round, present, len(busy - unavailable), len(unavailable))
                self._unavailable = unavailable - busy
            # An edge with a staged fault plays even if it has no part, so that the fault strikes.
            struck = {fault.node for fault in plan.settings.faults if fault.round == round}
            self._away, chosen = (busy | unavailable) - struck, self._sampler.chosen
            would_rest = may_rest(plan.settings, plan.topology, round)
            self._unawaited = set(with_role("edge", struck if would_rest else ())) - set(chosen)
            edges = [edge for edge in members.idle_edges() if edge not in self._away]
            members.resting = resting_edges(plan.settings, plan.topology, round, edges, chosen)
            if not await self._handshake.linker.update_links():
                return

    async def _catch_up(self, returned: list[str]) -> None:
        """A returning node that keeps a model of its own, as in a mesh, is given the latest.

        With the weights goes what belongs to them, such as the strategy's momentum, from a peer.
        """
        if not returned or self.weights is None:
            return
        peers = [
            n for n in self._members.having(ACTIVE) if n in self._holders and n not in returned
        ]
        saved = await self._nodes.ask(
            [*returned, *peers[:1]], control.SaveState(), control.StateSaved
        )
        of_peer = saved.pop(peers[0], None) if peers else None
        latest: dict[str, Array] = {"model/weights": self._handshake.as_edges_may_see(self.weights)}
        if of_peer:
            latest |= {
                k: v for k, v in of_peer.arrays.items() if k.startswith(("hints/", "state/"))
            }
        for name, own in saved.items():
            order = control.RestoreState(arrays=own.arrays | latest)
            await self._nodes.ask([name], order, control.StateRestored)

    def _bring_fogs_into_step(self, reports: Mapping[str, RoundReport]) -> None:
        """After a round that fell short, the fogs may hold a model that the cloud never got.

        They are handed the cloud's. If it happens again, a fog that cannot finish while others can
        is dropped, so that its edges move to those.
        """
        fogs = with_role("fog", reports)
        self._members.outdate(fogs)
        stuck = [fog for fog in fogs if not reports[fog].is_up_to_date]
        is_only_late = any(report.overdue for report in reports.values())
        if self._quorum.short_rounds > 1 and stuck != fogs and not is_only_late:
            for fog in stuck:
                self._nodes.drop(fog, "it is cut off from the other nodes")

    async def _run_round(self, round: int) -> EndedRound:
        """Starts a round, and returns the reports of the nodes that finished it, in node order."""
        members, topology, totals = self._members, self._plan.topology, self._recorder.totals
        names, present = members.names, [n for n in members.having(ACTIVE) if n not in self._away]
        absent = set(names).difference(present) if len(present) < len(names) else ()
        playing = [name for name in present if name not in members.resting]
        order = control.StartRound(
            round=round,
            chosen=as_mask(names, self._sampler.chosen),
            out_of_step=as_mask(names, totals.out_of_step),
            absent=as_mask(names, absent),
            newcomers=as_mask(names, members.newcomers()),
            is_paid=self._sampler.is_paid,
            share_awaited=self._sampler.share_awaited,
            elapsed=totals.elapsed,
            behind=self._schedule.behind(set(playing)),
        )
        self._start_round(playing, order)
        came, was_pending = await self._collect_reports(round, set(playing)), totals.pending
        ended = self._schedule.end_round({n: came[n] for n in in_order(came)}, self._unawaited)
        reports = ended.in_time
        if totals.pending and not topology.buffer:
            raise BadInput(
                "A topology that calls gather_earliest must say how many, as its `buffer`."
            )
        # An edge whose update has now been taken is about to report, and can then be chosen again.
        taken = set(was_pending).difference(totals.pending).intersection(members.having(STRAGGLING))
        await self._nodes.until(self._nodes.all_answered(taken), self._plan.settings.wall_deadline)
        if self._plan.settings.is_compressed:
            well = {name for name, report in reports.items() if not report.saw_fault}
            totals.out_of_step = [n for n in names if n not in well and n not in members.resting]
        up_to_date = {name: report.is_up_to_date for name, report in reports.items()}
        if topology.is_new_until_counted and CLOUD in reports:
            counted = {CLOUD, *(reports[CLOUD].participants or ())}
            up_to_date = {name: up_to_date[name] and name in counted for name in up_to_date}
        up_to_date |= {
            n: each.is_up_to_date for n, each in ended.overdue.items() if n in self._holders
        }
        members.end_round(up_to_date, self._holders)
        return ended

    def _start_round(self, playing: list[str], order: control.StartRound) -> None:
        """Edge-level privacy counts on the sample's being secret from the edges. So one that is in
        it is told that all are, and one that is not, that none is. Who straggles, and how long
        rounds took, would show past samples."""
        if self._plan.settings.privacy_unit != "edge":
            self._nodes.order(playing, order)
            return
        names, chosen = self._members.names, set(self._sampler.chosen)
        self._nodes.order([CLOUD] if CLOUD in playing else [], order)
        for shown in (self._plan.edges, []):
            told = [edge for edge in with_role("edge", playing) if (edge in chosen) == bool(shown)]
            nobody = dict.fromkeys(("newcomers", "absent"), as_mask(names, ()))
            hidden = {"chosen": as_mask(names, shown), "elapsed": 0.0, "behind": {}, **nobody}
            self._nodes.order(told, order.model_copy(update=hidden))

    async def _collect_reports(self, round: int, awaited: set[str]) -> dict[str, RoundReport]:
        """Waits until every node has reported, is lost, or has been given up on by a peer.

        The coordinator keeps no deadline of its own for the edges: the aggregators do, and name in
        their reports whom they stopped waiting for. Those nodes become stragglers. The cloud is
        waited for even so, because the round's result may be with it.
        """
        nodes, settings = self._nodes, self._plan.settings
        reports: dict[str, RoundReport] = {}
        missed: set[str] = set()
        lost, known_lost = self._members.lost, 0

        def is_over() -> bool:
            nonlocal known_lost
            for name in nodes.answered(awaited):
                awaited.discard(name)
                if report := self._take_report(name):
                    reports[name] = report
                    missed.update(report.missed)
            awaited.difference_update(islice(reversed(lost), len(lost) - known_lost))
            known_lost = len(lost)  # within a round it only grows
            return awaited <= missed and CLOUD not in awaited

        deadlines = self._plan.topology.longest_round(settings)
        deadlines *= MASKING_STEPS if settings.secure_aggregation else 1
        longest = settings.wall_deadline * deadlines + STEP_SECONDS
        if not await nodes.until(is_over, longest):
            for name in awaited - missed:
                nodes.drop(name, f"it did not finish round {round} within {longest:g} s")
        for name in awaited.difference(self._members.lost):
            self._members.miss_deadline(name)
        return reports

    def _take_report(self, name: str) -> RoundReport | None:
        report = self._nodes.take(name, RoundReport)
        if report is None:
            return None
        if not report.has_sound_meters:
            self._nodes.drop(name, "its meter readings are malformed")
            return None
        for event in report.events:
            self._emit(NodeReported(name, report.round, event))
        return report

    def _take_late_reports(self) -> None:
        """A straggler whose report has come is idle again. The round's line gets its costs."""
        for name in self._members.having(STRAGGLING):
            if report := self._take_report(name):
                self._members.catch_up(name)
                self._late.append((name, report))
                self._sampler.remember({name: report})

    async def _wait_for_stragglers(self) -> None:
        """One more deadline, for their costs and their personalised models."""
        stragglers, deadline = self._members.having(STRAGGLING), self._plan.settings.wall_deadline
        await self._nodes.until(self._nodes.all_answered(stragglers), deadline)
