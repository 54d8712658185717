"""The loop of a run: start a round, wait it out, and hold the barrier after it.

The bench takes no part inside a round. At the barrier the nodes' meters are stopped, and it
carries weights only to have them scored and saved.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from math import ceil
from statistics import median

import numpy as np

from fedrig.coordinator.analysis.metrics import Evaluation
from fedrig.coordinator.results.recorder import Recorder, RoundRecord, Row
from fedrig.coordinator.rounds.checkpoint import Checkpoint
from fedrig.coordinator.setup.handshake import STEP_SECONDS, Handshake
from fedrig.errors import RunFailed
from fedrig.protocols.arrays import Array, Floats
from fedrig.protocols.emulation.readings import PHASES, READINGS
from fedrig.protocols.messages import control
from fedrig.protocols.messages.control import RoundReport
from fedrig.protocols.topologies.names import CLOUD, in_order, role_of, with_role
from fedrig.protocols.topologies.sampling import sample_size

CHECKPOINT_SECONDS = 2.0
CHECKPOINT_SHARE = 0.05  # of a run's time, at most: large models are saved less often


class RoundLoop:
    def __init__(
        self,
        handshake: Handshake,
        recorder: Recorder,
        on_round: Callable[[Row], None],
        start: Checkpoint | None,
    ) -> None:
        self._handshake, self._recorder, self._on_round = handshake, recorder, on_round
        self._plan, self._nodes, self._settings = (
            handshake.plan,
            handshake.nodes,
            handshake.plan.settings,
        )
        self._size = next(iter(handshake.prepared.values())).weights
        self._classes = len(handshake.encoding.classes)
        self._behind: set[str] = set()  # missed a deadline, and still busy with that round
        saved = start.nodes if start else ()
        self._current = set(with_role(self._plan.topology.holder, saved))  # not newcomers
        self._linked = self._nodes.alive()
        self._unlinked: set[str] = set()  # have not heard of the latest change
        self._now = asyncio.get_running_loop().time
        self.weights: Floats | None = None
        self.scored: dict[str, control.Evaluated] = {}
        self.evaluation: Evaluation | None = None
        self._round_seconds = [start.round_seconds] if start else []  # from start to start
        self._save_at = self._now() + CHECKPOINT_SECONDS

    @property
    def round_median(self) -> float | None:
        return median(self._round_seconds) if self._round_seconds else None

    def _last_saved(self) -> dict[str, dict[str, Array]]:
        """From the disk, since it is seldom needed and holds a model for each edge."""
        return last.nodes if (last := Checkpoint.read(self._recorder.folder.path)) else {}

    def arrays_for(self, name: str) -> dict[str, Array]:
        """What a returning node last saved. One that holds a share of the model gets the latest."""
        arrays, topology = self._last_saved().get(name, {}), self._plan.topology
        if role_of(name) == topology.holder and not topology.is_local and self.weights is not None:
            arrays["model/weights"] = self.weights
        return arrays

    async def _checkpoint(self, played: Iterable[str]) -> None:
        began, nodes, idle = self._now(), self._nodes, self._idle()
        nodes.tell(idle, control.SaveState())
        saved = await nodes.answers(idle, control.NodeState, STEP_SECONDS)
        if not set(played) <= set(saved):
            return  # some of this round's work went with a node, so the last checkpoint stands
        arrays = {name: answer.arrays for name, answer in saved.items()}
        if len(arrays) < len(self._plan.names):
            arrays = self._last_saved() | arrays
        checkpoint = Checkpoint(
            data_sha256=self._plan.table.sha256,
            rows={edge: self._handshake.summarised[edge].rows for edge in self._plan.edges},
            totals=self._recorder.totals.plain(),
            file_bytes=self._recorder.folder.file_bytes(),
            round_seconds=self.round_median or 0.0,
            nodes=arrays,
        )
        checkpoint.write(self._recorder.folder.path)
        self._save_at = self._now() + max(
            CHECKPOINT_SECONDS, (self._now() - began) / CHECKPOINT_SHARE
        )

    async def run(self) -> None:
        for round in range(self._recorder.totals.rounds + 1, self._settings.rounds + 1):
            self._recorder.round, began = round, self._now()
            await self._relink()
            started = self._now()
            done = await self._play(round)
            seconds = self._now() - started
            participants = self._check_quorum(done)
            spread = self._take_weights(done)
            await self._score(final=round == self._settings.rounds)
            played = RoundRecord(round, seconds, done, participants, self.evaluation, spread)
            self._on_round(self._recorder.enter_round(played, 32 * self._size))
            if self._now() >= self._save_at and round < self._settings.rounds:
                await self._checkpoint(done)
            self._round_seconds.append(self._now() - began)

    def _idle(self) -> list[str]:
        """The nodes that are alive and at the barrier, stragglers that have caught up included."""
        for name in self._nodes.alive(in_order(self._behind)):
            if late := self._done_by(name):
                self._behind.remove(name)
                self._recorder.enter_meters({name: late})
        return [name for name in self._nodes.alive() if name not in self._behind]

    def _done_by(self, name: str) -> RoundReport | None:
        done = self._nodes.take(name, RoundReport)
        if done is None:
            return None
        if done.meters.shape != (len(PHASES), len(READINGS)) or not np.isfinite(done.meters).all():
            self._nodes.drop(name, "its meter readings are malformed")
            return None
        self._recorder.log_events(name, done)
        return done

    async def _relink(self) -> None:
        """Tells the nodes of a change among them. Stragglers hear of it when they are back."""
        back = set(self._nodes.readmit())
        self._behind -= back
        self._current -= {name for name in back if role_of(name) != self._plan.topology.holder}
        alive, idle = self._nodes.alive(), self._idle()
        if back or alive != self._linked:
            self._linked, self._unlinked = alive, set(alive)
        if told := [name for name in idle if name in self._unlinked]:
            self._unlinked.difference_update(told)
            self._nodes.tell(told, self._handshake.roster())
            await self._nodes.answers(told, control.Linked, STEP_SECONDS)

    async def _play(self, round: int) -> dict[str, RoundReport]:
        nodes, settings = self._nodes, self._settings
        present = [name for name in nodes.alive() if name not in self._behind]
        absent = sorted(set(self._plan.names).difference(present))
        newcomers = [name for name in present if name not in self._current]
        nodes.tell(present, control.StartRound(round=round, absent=absent, newcomers=newcomers))
        done: dict[str, RoundReport] = {}
        awaited = set(present)

        def is_over() -> bool:
            for name in nodes.answered(awaited):
                awaited.discard(name)
                if answer := self._done_by(name):
                    done[name] = answer
                    missed.update(answer.missed)
            awaited.difference_update(nodes.lost)
            return awaited <= missed - {CLOUD}

        missed: set[str] = set()
        # Longer than any node waits, even through a new election for each fog.
        longest = settings.deadline * self._plan.topology.longest_round(settings) + STEP_SECONDS
        if not await nodes.until(is_over, longest):
            for name in awaited - missed:
                nodes.drop(name, f"it did not finish round {round} within {longest:g} s")
        self._behind |= awaited
        holder = self._plan.topology.holder
        self._current = {name for name in self._current if role_of(name) == holder} - set(done)
        self._current |= {name for name, answer in done.items() if answer.is_current}
        if (
            self._plan.topology.is_new_until_counted and CLOUD in done
        ):  # rows that did not arrive are sent again
            self._current &= {CLOUD, *(done[CLOUD].participants or ())}
        return {name: done[name] for name in in_order(done)}

    def _check_quorum(self, done: Mapping[str, RoundReport]) -> set[str]:
        plan, settings = self._plan, self._settings
        participants = {edge for answer in done.values() for edge in answer.participants or ()}
        if (
            CLOUD in done
            and (own := done[CLOUD].participants) is not None
            and plan.topology.holder == "cloud"
        ):
            participants = set(own)  # whatever a fog may have made, the cloud's model is the result
        if plan.topology.holder == "cloud" and CLOUD in self._nodes.lost:
            raise RunFailed(
                f"The cloud was lost in round {self._recorder.round}: {self._nodes.lost[CLOUD]}."
            )
        needed = ceil(round(settings.quorum * sample_size(settings.fraction, len(plan.edges)), 9))
        if len(participants) < needed:
            raise RunFailed(
                f"Round {self._recorder.round} had {len(participants)} of the {needed} updates "
                f"that it needs. {self._absences(done)}"
            )
        return participants

    def _absences(self, done: Mapping[str, RoundReport]) -> str:
        causes = dict(self._nodes.lost)
        for name in self._behind | {name for answer in done.values() for name in answer.missed}:
            causes.setdefault(name, "missed the deadline; raise --deadline")
        for event in (event for answer in done.values() for event in answer.events):
            if event.event == "discarded" and (reason := event.details.get("reason")) != "late":
                remedy = "; lower --learning-rate" if reason == "not finite" else ""
                causes.setdefault(str(event.details.get("sender")), f"weights {reason}{remedy}")
        if not causes and self._settings.fraction == 1:
            heard = {edge for answer in done.values() for edge in answer.participants or ()}
            causes = {
                edge: "nothing came from it" for edge in self._plan.edges if edge not in heard
            }
        by_cause: dict[str, list[str]] = {}
        for name in in_order(causes):
            by_cause.setdefault(causes[name], []).append(name)
        listed = "; ".join(f"{', '.join(names)} ({cause})" for cause, names in by_cause.items())
        return f"Missing: {listed}." if listed else "The topology must aggregate in every round."

    def _take_weights(self, done: Mapping[str, RoundReport]) -> float | None:
        """The global model is its holders' mean. Returns their RMS distance from it."""
        held = {}
        for name in with_role(self._plan.topology.holder, done):
            if (weights := done[name].weights) is not None and self._is_sound(name, weights):
                held[name] = weights
        if not held:
            raise RunFailed(f"No node held a model after round {self._recorder.round}.")
        if len(held) == 1:
            [self.weights] = held.values()
            return None
        by_rows = self._settings.weighting == "rows"
        sizes = {name: (by_rows and self._handshake.summarised[name].rows) or 1 for name in held}
        shares = {name: size / sum(sizes.values()) for name, size in sizes.items()}
        mean = np.zeros(self._size)
        for name, weights in held.items():
            mean += np.float64(shares[name]) * weights
        self.weights = mean.astype(np.float32)
        squares = [shares[name] * np.square(w - self.weights).sum() for name, w in held.items()]
        return float(np.sqrt(sum(squares)))

    def _is_sound(self, name: str, weights: Floats) -> bool:
        if len(weights) != self._size or not np.isfinite(weights).all():
            self._nodes.drop(name, "it reported weights that are misshapen or not finite")
        return name not in self._nodes.lost

    async def _score(self, final: bool) -> None:
        nodes, is_local = self._nodes, self._plan.topology.is_local
        if final:  # the result is on everybody's test rows, so stragglers are waited for
            stragglers = with_role("edge", self._behind)
            await nodes.until(lambda: nodes.have_all_answered(stragglers), STEP_SECONDS)
        edges = with_role("edge", self._idle())
        shared = None if is_local and not final else self.weights
        nodes.tell(edges, control.Evaluate(weights=shared, personal=final or is_local, final=final))
        scored = await nodes.answers(edges, control.Evaluated, STEP_SECONDS)
        for name, answer in scored.items():
            if not all(t.fits(self._classes) for t in (answer.shared, answer.personal) if t):
                nodes.drop(name, "its scores are malformed")
            if answer.personal_weights is not None:
                self._is_sound(name, answer.personal_weights)
        self.scored = {name: scored[name] for name in nodes.alive(scored)}
        if final and len(self.scored) < self._settings.quorum * len(edges):
            gone = "; ".join(f"{edge} ({nodes.lost[edge]})" for edge in edges if edge in nodes.lost)
            raise RunFailed(f"Too few edges are left to score the final model. Missing: {gone}.")
        judged = [s.personal or s.shared if is_local else s.shared for s in self.scored.values()]
        self.evaluation = Evaluation.merged(judged, self._classes)
