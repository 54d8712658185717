"""The two kinds of differential privacy, as they change a node's learning."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil
from typing import Any

import numpy as np

from fedrig.datasets.private.stand_in import recoded
from fedrig.datasets.tabular.encoding import Encoding, People
from fedrig.datasets.tabular.table import Rows, Schema
from fedrig.errors import BadInput, PeerError
from fedrig.node.engine.interface import Fit, FitOptions, LossTerm
from fedrig.node.engine.private.sampling import PatientRows
from fedrig.node.engine.private.trainer import PrivateSteps
from fedrig.node.engine.training.batches import steps_at
from fedrig.node.engine.training.loop import TrainingLoop
from fedrig.node.learning.fitting import LocalFitter
from fedrig.node.learning.programs import Programs
from fedrig.node.learning.protection import Protection
from fedrig.node.privacy.account import PrivacyAccount
from fedrig.node.synthesis.augmenter import Augmenter, PrivateAugmenter
from fedrig.protocols.arrays import Array, Floats, capacity
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.units import PRIVATE_FIT, PRIVATE_STEP
from fedrig.protocols.messages.privacy import PrivacyPlan
from fedrig.protocols.messages.training import Model, Update
from fedrig.protocols.privacy.noise import KeyStream
from fedrig.protocols.topologies.names import role_of


def protection_for(
    name: str,
    settings: Experiment,
    programs: Programs,
    plan: PrivacyPlan | None,
    patients: People,
    account: PrivacyAccount,
) -> Protection:
    """That which the settings ask for. Raises `BadInput` for a model that cannot have it."""
    if settings.privacy_unit:
        programs.check_statistics()
    if not settings.privacy_unit or (
        settings.privacy_unit == "patient" and role_of(name) != "edge"
    ):
        return Protection(name, settings, programs)
    if plan is None:
        raise PeerError("the coordinator sent no plan for the privacy that it promised")
    if settings.privacy_unit == "edge":
        return EdgeLevel(name, settings, programs, plan)
    return PatientLevel(name, settings, programs, plan, patients, account)


class PatientLevel(Protection):
    """On an edge: its rows reach a model only through DP-SGD's steps, or through a private GAN.

    Whatever a strategy or a topology then does with such a model costs no more privacy. So a
    strategy is shown nothing else that depends on the rows: its counts are the noisy ones.
    """

    def __init__(
        self,
        name: str,
        settings: Experiment,
        programs: Programs,
        plan: PrivacyPlan,
        patients: People,
        account: PrivacyAccount,
    ) -> None:
        super().__init__(name, settings, programs)
        least = account.spent
        for noise in (plan.gan.histogram_noise, plan.gan.moment_noise) if plan.gan else ():
            least = least.with_release(noise)
        account.change_to(least, settings)  # so a plan that left its GAN's releases out is refused
        account.change_to(plan.spent, settings)
        self.plan, self.patients, self._account = plan, patients, account
        self.depth = 1 if patients is None else settings.rows_per_patient
        self._steps_left, self._has_made_rows = 0, False
        self.learns_from_made_rows = settings.augment != "none" and settings.synthetic.alone

    @property
    def epsilon(self) -> float:
        """By this edge's own account."""
        return self._account.spent.epsilon(self._settings.delta)

    @property
    def step_rows(self) -> int:
        """About how many rows a private step has, rounded so that edges share their unit costs."""
        patients = capacity(ceil(self.plan.expected_sample), 8)
        if not self._programs.strategy.needs.full_batch:
            patients = min(patients, self._settings.batch_size)
        return patients * self.depth

    def begin_round(self, is_paid: bool, is_chosen: bool) -> None:
        """The coordinator has booked a round's steps for each edge that it chose."""
        self.may_train, self._steps_left = is_paid and is_chosen, self.plan.steps_a_round

    def begin_finetuning(self, is_paid: bool) -> None:
        """Those steps are private too, since the model's scores and weights leave the edge."""
        self.may_train = is_paid
        self._steps_left = self._settings.finetune_epochs * self.plan.steps_an_epoch

    def trainer(self, sizes: tuple[int, int]) -> TrainingLoop:
        """One for DP-SGD, unless it will see made rows only."""
        if self.learns_from_made_rows:
            return super().trainer(sizes)
        return self._programs.private_trainer(*sizes, self.depth)

    def fitter(self, **fields: Any) -> LocalFitter:
        """Likewise."""
        if not self.learns_from_made_rows:
            return PrivateFitter(**fields, level=self)
        if not self._has_made_rows:
            raise PeerError("the coordinator asked for training without noise on the real rows")
        return super().fitter(**fields)

    def augmenter(self, schema: Schema, encoding: Encoding, real: Rows) -> Augmenter:
        """A private GAN."""
        real = replace(real, values=recoded(real.values, schema.columns, encoding.columns))
        return PrivateAugmenter(
            self._name, self._settings, encoding.columns, real, self.patients, self.plan
        )

    def take_made_rows(self) -> None:
        """Each is then sampled like a patient."""
        self._has_made_rows = True

    def as_shown(self, rows: int, class_counts: Array) -> tuple[int, Array]:
        """The survey's counts, of patients."""
        return self.plan.patients, np.array(self.plan.classes, np.intp)

    def pay(self, steps: int) -> None:
        """For steps that are about to be taken, whatever then becomes of the model."""
        if steps > self._steps_left:
            raise BadInput(
                f"The privacy budget was planned for {self.plan.steps_a_round:,} steps a round on "
                f"{self._name}, and the strategy or topology takes more. A strategy that takes "
                "twice the usual steps declares Needs(fits=2), and a topology its `trainings`."
            )
        self._account.change_to(self._account.spent.with_steps(steps), self._settings)
        self._steps_left -= steps


@dataclass(kw_only=True)
class PrivateFitter(LocalFitter):
    """A `fit` whose steps are DP-SGD's."""

    level: PatientLevel

    @cached_property
    def _patients(self) -> PatientRows:
        return PatientRows.of(self.level.patients, len(self.examples.labels))

    def _take_steps(
        self,
        start: Floats,
        options: FitOptions,
        term: LossTerm | None,
        steps: int | None,
        epochs: int | None,
    ) -> Fit:
        level, plan, programs = self.level, self.level.plan, self.programs
        count = steps_at(self.effort, steps or (epochs or 0) * plan.steps_an_epoch or plan.steps)
        needs = options.needing(programs.strategy.needs)
        find = partial(programs.private_trainer, *self.sizes, level.depth, needs, term)
        trainer = self._holding(find, level.trainer(self.sizes))
        level.pay(count)
        # In a simulation, this is keyed by the edge, the round and the call.
        key = self.random(f"private steps {len(self.fits)}").bytes(16)
        private = PrivateSteps(
            count=count,
            sampling_rate=plan.spent.training.sampling_rate,
            noise_multiplier=plan.spent.training.noise_multiplier,
            expected_sample=plan.expected_sample,
            patients=self._patients,
            stream=KeyStream.of(self.settings, key),
        )
        self.samples += round(count * plan.expected_sample) * level.depth
        self.work.count_sized(PRIVATE_FIT, level.step_rows)
        self.work.count_sized(PRIVATE_STEP, level.step_rows, count)
        return trainer.fit_privately(start, private, options)


class EdgeLevel(Protection):
    """DP-FedAvg: McMahan et al., "Learning Differentially Private Recurrent Language Models".

    An edge cuts its change to a greatest length. The cloud adds noise to the sum of the changes,
    and divides by the number of edges that it expected, so a missing one counts as no change.
    """

    always_sends = True

    def __init__(
        self, name: str, settings: Experiment, programs: Programs, plan: PrivacyPlan
    ) -> None:
        super().__init__(name, settings, programs)
        self._plan, self._size = plan, programs.net.trainable_size

    def begin_round(self, is_paid: bool, is_chosen: bool) -> None:
        """A round in which nobody was sampled gets its noise too, or it would show that."""
        self.steps_without_updates = is_paid

    def as_sent(self, weights: Floats, start: Floats, extras: Mapping[str, Array]) -> Floats:
        """With the change clipped."""
        if extras:
            raise BadInput(
                f'The strategy sends "{min(extras)}" beside its weights, and --privacy edge can '
                "bound only the weights. Use --privacy patient, or a strategy with no extras."
            )
        change = weights[: self._size].astype(float) - start[: self._size]
        change *= self._settings.clip / max(self._settings.clip, np.sqrt(change @ change))
        return self._moved(start, change)

    def as_combined(self, model: Model, combined: Update | None, round: int) -> Update:
        """With the noise."""
        if not self.steps_without_updates:
            raise BadInput(
                "--privacy edge pays for one new model a round, and the topology makes more."
            )
        self.steps_without_updates = False
        stream = KeyStream.of(self._settings, "noise", round)
        deviation = self._plan.spent.training.noise_multiplier * self._settings.clip
        total = deviation * stream.normal(self._size).astype(float)
        if combined:
            mean = combined.weights[: self._size].astype(float) - model.weights[: self._size]
            total += len(combined.edges) * mean
        weights = self._moved(model.weights, total / self._plan.expected_sample)
        return Update(weights=weights, share=self._plan.spent.training.sampling_rate)

    def _moved(self, start: Floats, change: Array) -> Floats:
        moved = start.copy()
        moved[: self._size] += change
        return moved
