"""The two kinds of budget: one account for each edge's patients, or one for all edges."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, islice
from math import ceil
from pathlib import Path

import numpy as np

from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.privacy.budget import PrivacyBudget
from fedrig.coordinator.privacy.plans import FOR_A_GAN, with_gan, with_training
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.masking import FEWEST_IN_A_SUM
from fedrig.protocols.messages.privacy import PrivacyPlan, Survey, Surveyed
from fedrig.protocols.privacy.noise import KeyStream
from fedrig.protocols.privacy.surveys import added_up, with_noise
from fedrig.protocols.topologies.names import in_order
from fedrig.protocols.topologies.sampling import sample_edges, sample_size

ALL_EDGES = "all"


class PatientBudget(PrivacyBudget):
    """Each edge has an account. Its noise is planned for the rounds in which it will be sampled."""

    def account_of(self, name: str) -> str:
        """Its own."""
        return name

    def size_of(self, edge: str) -> int:
        """Its patients, by the noisy count. One that was lost before that is taken as typical."""
        counts = self.surveyor.findings.patients
        return counts.get(edge) or round(np.median(list(counts.values())))

    def class_counts(self, classes: Sequence[str], edge: str) -> list[int]:
        """By the noisy counts."""
        return self.surveyor.class_counts(classes, edge)

    def _new_plans(self, plan: Plan, rows_to_make: Mapping[str, int]) -> dict[str, PrivacyPlan]:
        rounds = Counter(dict.fromkeys(self._edges, plan.settings.rounds))
        if self._sample_size < len(self._edges):
            every = range(1, plan.settings.rounds + 1)
            rounds = Counter(edge for round in every for edge in self._drawn(round, self._edges))
        return {
            edge: self._plan_of(edge, max(1, rounds[edge]), rows_to_make[edge])
            for edge in self._edges
        }

    def _plan_of(self, edge: str, rounds: int, made: int) -> PrivacyPlan:
        plan, settings, findings = self._plan, self._plan.settings, self.surveyor.findings
        patients, schema = self.size_of(edge), plan.table.schema
        spent, gan, classes = findings.spent, None, self.class_counts(schema.classes, edge)
        if made:
            share = 1.0 if settings.synthetic.alone else FOR_A_GAN
            spent, gan = with_gan(findings, patients, schema.columns, share, settings)
            if settings.synthetic.alone:  # what is learnt from those rows costs nothing more
                return PrivacyPlan(spent=spent, patients=made, classes=classes, gan=gan)
        an_epoch = 1 if plan.takes_full_batches else ceil((patients + made) / settings.batch_size)
        steps = 1 if plan.takes_full_batches else settings.local_steps or settings.epochs * an_epoch
        a_round = steps * plan.fits * plan.topology.trainings(settings)
        in_all = rounds * a_round + settings.finetune_epochs * an_epoch
        return PrivacyPlan(
            spent=with_training(spent, 1 / an_epoch, in_all, settings),
            patients=patients + made,
            classes=classes,
            steps=steps,
            steps_a_round=a_round,
            gan=gan,
        )

    @property
    def _sample_size(self) -> int:
        federates = self._plan.topology.aggregators
        return sample_size(self.settings.fraction if federates else 1, len(self._edges))

    def _drawn(self, round: int, present: list[str]) -> list[str]:
        if self._sample_size == len(self._edges):
            return present
        return sample_edges(self._plan.settings, round, present, self._sample_size)

    def _finetuning_steps(self, edge: str) -> int:
        plan = self._plans[edge]
        return self.settings.finetune_epochs * plan.steps_an_epoch if plan.steps else 0

    def _can_train(self, edge: str) -> bool:
        return self.can_afford(edge, self._plans[edge].steps_a_round + self._finetuning_steps(edge))

    def sample(self, round: int, present: list[str]) -> tuple[list[str], int]:
        """As without privacy. After a fault, an edge that has spent all gives way to another."""
        drawn = self._drawn(round, present)
        if len(chosen := list(filter(self._can_train, drawn))) < len(drawn):
            for edge in set(drawn).difference(chosen):
                self.sat_out.setdefault(edge, round)
            others = filter(self._can_train, in_order(set(present).difference(drawn)))
            chosen = in_order([*chosen, *islice(others, len(drawn) - len(chosen))])
        return chosen, self._sample_size

    def pay(self, round: int, chosen: Sequence[str]) -> None:
        """Whether or not their updates then count."""
        self.ledger.book(round, {edge: self._plans[edge].steps_a_round for edge in chosen})

    def pay_for_finetuning(self, round: int, edges: Iterable[str]) -> set[str]:
        """See the base class."""
        steps = {edge: self._finetuning_steps(edge) for edge in edges}
        self.ledger.book(round, paid := {e: n for e, n in steps.items() if self.can_afford(e, n)})
        return set(paid)

    def is_spent(self) -> bool:
        """Whether the edges that have spent all they may leave too few for a quorum."""
        settings, lost = self.settings, self._nodes.membership.lost
        needed = ceil(round(settings.quorum * self._sample_size, 9))
        needed = max(needed, FEWEST_IN_A_SUM * settings.secure_aggregation)
        present = [edge for edge in self._edges if edge not in lost]
        able = sum(1 for _ in islice(filter(self._can_train, present), needed))
        return able < min(needed, len(present))


class EdgeBudget(PrivacyBudget):
    """All edges share one account. Each round samples them by coin tosses, and is one step."""

    def __init__(
        self, settings: Experiment, nodes: NodeConnections, folder: Path, has_begun: bool
    ) -> None:
        super().__init__(settings, nodes, folder, has_begun)
        self.surveyor.findings.patients = {ALL_EDGES: len(self._edges)}  # which is no secret
        self._tosses: tuple[int, set[str]] = 0, set()

    def account_of(self, name: str) -> str:
        """The common one."""
        return ALL_EDGES

    def size_of(self, edge: str) -> int:
        """Every edge counts alike, or a large one could move the model further than the clip."""
        return 1

    def class_counts(self, classes: Sequence[str], edge: str) -> list[int]:
        """Those of all edges together."""
        return self.surveyor.class_counts(classes)

    async def _noisy_answers(self, order: Survey) -> dict[str, Surveyed]:
        """The edges' own answers are added up, and not kept."""
        exact = added_up(list((await super()._noisy_answers(order)).values()))
        stream = KeyStream.of(self.settings, "survey", self.surveyor.findings.spent.precision)
        return {ALL_EDGES: with_noise(order, exact, stream, self.settings.delta)}

    def _new_plans(self, plan: Plan, rows_to_make: Mapping[str, int]) -> dict[str, PrivacyPlan]:
        settings, spent = plan.settings, self.surveyor.findings.spent
        spent = with_training(spent, settings.fraction, settings.rounds, settings)
        return {ALL_EDGES: PrivacyPlan(spent=spent, patients=len(self._edges), steps_a_round=1)}

    def sample(self, round: int, present: list[str]) -> tuple[list[str], int]:
        """Each edge with the chance `fraction`. Too few for a masked sum make a round of noise."""
        if self._tosses[0] != round:
            tosses = (
                KeyStream.of(self.settings, "sample", round).generator().random(len(self._edges))
            )
            self._tosses = round, set(compress(self._edges, tosses < self.settings.fraction))
        chosen = list(filter(self._tosses[1].__contains__, present))
        if self.settings.secure_aggregation and len(chosen) < FEWEST_IN_A_SUM:
            chosen = []
        return chosen, len(chosen)

    def pay(self, round: int, chosen: Sequence[str]) -> None:
        """Whoever was sampled."""
        self.ledger.book(round, {ALL_EDGES: 1})

    def is_spent(self) -> bool:
        """See the base class."""
        return not self.can_afford(ALL_EDGES, 1)


def budget_for(
    settings: Experiment, nodes: NodeConnections, folder: Path, has_begun: bool = False
) -> PrivacyBudget | None:
    """That of a run whose nodes have all joined. None without differential privacy."""
    if not settings.privacy_unit:
        return None
    kind = PatientBudget if settings.privacy_unit == "patient" else EdgeBudget
    return kind(settings, nodes, folder, has_begun)
