"""One node in one round: the verbs that topology programs call, each under the meter."""

import asyncio
from collections.abc import Iterable, Mapping
from functools import cached_property, partial

from fedrig.node.learning.outcomes import StepContext
from fedrig.node.network.neighbours import Neighbours
from fedrig.node.training.buffering import BufferingExchange
from fedrig.node.training.exchange import NodeResources
from fedrig.node.training.validation import with_odd_extras
from fedrig.protocols.emulation.readings import (
    AGGREGATION,
    EXCHANGE,
    PHASES,
    TRAINING,
)
from fedrig.protocols.emulation.units import STRATEGY_CALL
from fedrig.protocols.events.node import (
    LoadMeasured,
    MessageDiscarded,
    RoundTripsMeasured,
)
from fedrig.protocols.events.stream import Detail
from fedrig.protocols.messages.control import StartRound
from fedrig.protocols.messages.training import Examples, Model, Ping, Update
from fedrig.protocols.topologies.base import Missing
from fedrig.protocols.topologies.names import Role


class RoundContext(BufferingExchange):
    """The `Node` that a topology's program is given for one round.

    `protocols.topologies.base.Node` documents the verbs. This class also gathers what the node will
    report on the round: its meter, its training, and whose updates counted.
    """

    def __init__(self, resources: NodeResources, neighbours: Neighbours, order: StartRound) -> None:
        super().__init__(resources, neighbours, order)
        self.is_last_round = self.round == self.settings.rounds
        self.is_chosen = self.attendance.is_chosen(self.name)
        self.model_bits = 32 * self._learner.net.size
        self.update_bits = self._learner.programs.pipeline.update_bits
        self.row_bits = self.trainings = 0
        self.reported: dict[str, float] = {}
        self.train_loss: float | None = None
        self.participants: list[str] | None = None

    # Copies, since other nodes share the lists, and a program may change its own.

    @cached_property
    def edges(self) -> list[str]:
        return list(self.attendance.edges)

    @cached_property
    def fogs(self) -> list[str]:
        return list(self.attendance.fogs)

    @cached_property
    def chosen(self) -> list[str]:
        return list(self.attendance.chosen)

    @cached_property
    def newcomers(self) -> list[str]:
        return list(self.attendance.newcomers)

    def neighbours(self, role: Role, of: str | None = None) -> list[str]:
        return self._present(self._neighbours.neighbours(role, of or self.name))

    def share(self, *edges: str) -> float:
        return sum(map(self._neighbours.shares.__getitem__, edges))

    def log(self, event: str, **details: Detail) -> None:
        self._resources.log(event, details)

    def charge(self, seconds: float) -> None:
        self._work.charge(seconds)

    async def _metered[T](self, phase: int, work: partial[T], amount: float) -> T:
        await self.send_encoded()
        self.meter.enter(phase)
        try:
            await self.inject_faults(PHASES[phase])
            self._work.count(STRATEGY_CALL)
            return await self._in_worker(work, amount)
        finally:
            self.meter.enter(EXCHANGE)

    def _step(self, inner: int) -> StepContext:
        return StepContext(self.round, inner, self._resources.log, self.meter.leave_out)

    async def train(self, model: Model, inner: int = 0, effort: float = 1.0) -> Update:
        learner = self._learner
        if not learner.trained_on:
            raise Missing("no rows came to train on")
        if not learner.protection.may_train:
            raise Missing("no privacy was set aside for this edge in this round")
        share = sum(self._neighbours.shares.get(edge, 0.0) for edge in learner.trained_on)
        memory = dict(learner.memory)
        work = partial(learner.train, model, share, effort, self._step(inner))
        training = await self._metered(TRAINING, work, effort)
        self.trainings += 1
        self.row_bits += (
            8 * learner.net.spec.dtype.itemsize * learner.net.spec.size * training.samples
        )
        own = [Model(weights=each) for each in training.unsent]
        if not self._is_sound(self.name, training.update, Update) or not all(
            self._is_sound(self.name, each, Model) for each in own
        ):
            learner.memory = memory
            if learner.protection.always_sends:
                return training.update.model_copy(update={"weights": model.weights})
            raise Missing("training diverged")
        learner.personal.take(training.trained, training.kept)
        self.train_loss, self.reported = training.loss, training.reported
        return training.update

    def _addable(self, updates: list[Update]) -> list[Update]:
        odd = with_odd_extras(updates, self._learner.net)
        for at, reason in odd.items():
            sender = "+".join(updates[at].edges)
            self._emit(MessageDiscarded(sender=sender, defect="misshapen", reason=reason))
        return [update for at, update in enumerate(updates) if at not in odd]

    async def combine(self, updates: Iterable[Update], inner: int = 0) -> Update:
        given = self._addable(list(updates))
        work = partial(self._learner.combine, given, self._step(inner))
        return await self._metered(AGGREGATION, work, len(given))

    async def aggregate(self, model: Model, updates: Iterable[Update]) -> Model:
        counted = self._addable([update for update in updates if update.share])
        self.participants = [edge for update in counted for edge in update.edges]
        if not counted and not self._learner.protection.steps_without_updates:
            return model
        work = partial(self._learner.aggregate, model, counted, self._step(-1))
        made = await self._metered(AGGREGATION, work, len(counted))
        if not self._is_sound(self.name, made, Model):
            self.participants = []
            return model
        return made

    def examples(self) -> Examples:
        self._resources.context.policy.check_rows()
        return self._learner.examples["train"]

    def pool(self, examples: Mapping[str, Examples]) -> None:
        self._learner.pool(examples)

    async def round_trips(self, peers: Iterable[str]) -> dict[str, float]:
        now = asyncio.get_running_loop().time
        trips = {}
        for peer in self._linked(peers):
            began = now()
            self.send(peer, "ping", Ping())
            if await self.gather([peer], "pong", Ping):
                trips[peer] = now() - began
        self._emit(RoundTripsMeasured(round_trip_seconds=trips))
        return trips

    def load(self) -> float:
        load = self._resources.context.process.host.load()
        self._emit(LoadMeasured(load=load))
        return load
