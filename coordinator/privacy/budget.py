"""A run's privacy budget: planning how it is spent, and paying for each round before it starts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.privacy.ledger import Ledger
from fedrig.coordinator.privacy.surveyor import Surveyor
from fedrig.errors import BadInput
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.privacy import PrivacyPlan, Survey, Surveyed
from fedrig.protocols.privacy.accountant import Spending
from fedrig.protocols.privacy.surveys import names_in
from fedrig.protocols.topologies.names import in_order, with_role


@lru_cache(maxsize=4096)
def _after(spent: Spending, steps: int) -> Spending:
    return spent.with_steps(steps)


_epsilon = lru_cache(maxsize=4096)(Spending.epsilon)


class PrivacyBudget(ABC):
    """What both kinds of privacy have in common. They differ in whose accounts there are.

    `has_begun` says that the run is resumed from a checkpoint, and so must have books already.

    Attributes:
        sat_out: For each edge that was left out of a round for want of budget, the first such.
    """

    def __init__(
        self, settings: Experiment, nodes: NodeConnections, folder: Path, has_begun: bool
    ) -> None:
        if any(hello.has_data for hello in nodes.hellos.values()):
            settings = settings.model_copy(update={"secret_noise": True})
        self.settings, self._nodes, self.ledger = settings, nodes, Ledger(folder, has_begun)
        self._edges, self._plans = (
            with_role("edge", nodes.membership.names),
            self.ledger.stored.plans,
        )
        self.sat_out: dict[str, int] = {}
        self.surveyor = Surveyor(settings, self.ledger.stored.findings, self._noisy_answers)

    @abstractmethod
    def account_of(self, name: str) -> str:
        """The account that a node's releases are charged to."""

    @abstractmethod
    def size_of(self, edge: str) -> int:
        """What stands for an edge's number of training rows."""

    @abstractmethod
    def class_counts(self, classes: Sequence[str], edge: str) -> list[int]:
        """And for its rows in each class."""

    @abstractmethod
    def _new_plans(self, plan: Plan, rows_to_make: Mapping[str, int]) -> dict[str, PrivacyPlan]:
        """By account."""

    @abstractmethod
    def sample(self, round: int, present: list[str]) -> tuple[list[str], int]:
        """The edges that train in a round, and how many updates it should then have."""

    @abstractmethod
    def pay(self, round: int, chosen: Sequence[str]) -> None:
        """Books a round for these edges."""

    @abstractmethod
    def is_spent(self) -> bool:
        """Whether no further round can be paid for."""

    def pay_for_finetuning(self, round: int, edges: Iterable[str]) -> set[str]:
        """Books it for the edges that can afford it, and returns those."""
        return set(edges)

    async def _noisy_answers(self, order: Survey) -> dict[str, Surveyed]:
        self.ledger.save()
        nodes = self._nodes
        orders = dict.fromkeys(with_role("edge", nodes.membership.alive()), order)
        answers = await nodes.require(orders, Surveyed)
        for edge, answer in list(answers.items()):
            try:
                names_in(answer)
                is_sound = len(answer.counts) == order.size and np.isfinite(answer.counts).all()
            except ValueError:
                is_sound = False
            if not is_sound:
                nodes.drop(edge, "its answer to a survey is malformed")
                del answers[edge]
        return {edge: answers[edge] for edge in in_order(answers)}

    async def survey(self, plan: Plan) -> None:
        """Makes the surveys that are still needed. A model to start from brings its own scaling."""
        self._plan, settings = plan, plan.settings
        needs_scales = settings.scaling == "standard" or settings.augment == "gan"
        needs_inputs = not plan.first_model or settings.augment == "gan"
        await self.surveyor.survey(plan.table.schema, needs_inputs, needs_scales)

    def make_plans(self, rows_to_make: Mapping[str, int]) -> None:
        """Works out the noise, unless a run that is being resumed has done so."""
        if self._plans:
            return
        self._plans |= self._new_plans(self._plan, rows_to_make)
        if self.is_spent():
            raise BadInput(
                f"With a noise_multiplier of {self.settings.noise_multiplier:g}, not even one "
                f"round fits in an ε of {self.settings.epsilon:g}. Raise either, or leave one out."
            )
        self.ledger.save()

    def spending(self, account: str, more_steps: int = 0) -> Spending:
        """All that is booked, and perhaps more."""
        return _after(self._plans[account].spent, self.ledger.steps[account] + more_steps)

    def can_afford(self, account: str, steps: int) -> bool:
        """Whether so many more would keep within the budget, if there is one."""
        limit = self.settings.epsilon
        return not limit or _epsilon(self.spending(account, steps), self.settings.delta) <= limit

    def plan_for(self, name: str) -> PrivacyPlan | None:
        """What a node is told, with all that has been booked so far."""
        if (account := self.account_of(name)) not in self._plans:
            return None
        return self._plans[account].model_copy(update={"spent": self.spending(account)})

    def epsilons(self) -> dict[str, float]:
        """By account."""
        return {name: _epsilon(self.spending(name), self.settings.delta) for name in self._plans}
