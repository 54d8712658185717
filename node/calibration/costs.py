"""Which units of work a node will count, and how each one's cost is measured on it.

A node times the very programs that it has compiled, so measuring adds no compiling, with one
exception. Steps are always timed on a plain trainer, so that all strategies share their cost.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import cast

import numpy as np

from fedrig.node.calibration import gans, training, updates
from fedrig.node.calibration.messages import message_costs
from fedrig.node.calibration.timing import call_and_item
from fedrig.node.engine.interface import SCORED_AT_ONCE, TrainingNeeds
from fedrig.node.engine.private.trainer import PrivateTrainer
from fedrig.node.engine.scorer import Scorer
from fedrig.node.engine.training.batches import batch_for
from fedrig.node.learning.learner import Learner
from fedrig.node.privacy.levels import PatientLevel
from fedrig.node.runtime.context import NodeContext
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation import units
from fedrig.protocols.emulation.units import unit

type Trial = tuple[Sequence[str], Callable[[], Sequence[float]]]  # units, and what times them

_OF_MESSAGES = [units.MESSAGE, units.BYTE]


class Calibration:
    """One node's units of work."""

    def __init__(self, learner: Learner, settings: Experiment, context: NodeContext) -> None:
        self._learner, self._settings, self._context = learner, settings, context
        self._net, self._programs = learner.net, learner.programs

    @property
    def units(self) -> list[str]:
        """The names of all that it may count."""
        return [
            *_OF_MESSAGES,
            units.STRATEGY_CALL,
            *(name for names, _ in self._trials() for name in names),
        ]

    async def measure(self, wanted: Sequence[str]) -> dict[str, float]:
        """The CPU seconds of these units."""
        costs: dict[str, float] = {}
        for names, measure in self._trials():
            if not set(names).isdisjoint(wanted):
                costs |= zip(names, await self._context.worker(partial(measure)), strict=True)
        if not set(_OF_MESSAGES).isdisjoint(wanted):
            costs |= zip(_OF_MESSAGES, await message_costs(self._context), strict=True)
        if units.STRATEGY_CALL in wanted:
            worker = self._context.worker
            costs[units.STRATEGY_CALL] = await updates.strategy_call_cost(self._learner, worker)
        return {name: costs[name] for name in wanted if name in costs}

    def _trials(self) -> Iterator[Trial]:
        yield from self._of_training()
        yield from self._of_updates()
        for scorer in self._learner.scorers.values():
            yield (
                [unit(units.SCORING, scorer.room), unit(units.CANDIDATE, scorer.room)],
                partial(self._scoring, scorer),
            )
        if augmenter := self._learner.augmenter:
            classes, level = len(self._learner.encoding.classes), self._learner.protection
            if augmenter.synthesiser:
                gan = augmenter.synthesiser.gan
                yield [units.GAN_STEP, units.GAN_ROW], partial(gans.gan_costs, gan, classes)
            elif isinstance(level, PatientLevel) and level.plan.gan:
                sample = level.plan.gan.patients * level.plan.spent.gan.sampling_rate
                yield (
                    [units.PRIVATE_GAN_STEP, units.GAN_ROW],
                    partial(gans.private_gan_costs, self._net.spec.size, classes, sample),
                )

    def _of_training(self) -> Iterator[Trial]:
        learner, net, needs = self._learner, self._net, self._programs.strategy.needs
        if not learner.trainer:
            return
        yield [units.EPOCH, units.SHUFFLED_ROW], training.shuffling_costs
        level = learner.protection
        if isinstance(level, PatientLevel) and not level.learns_from_made_rows:
            trainer, rows = cast(PrivateTrainer, learner.trainer), level.step_rows
            yield (
                [unit(units.PRIVATE_FIT, rows), unit(units.PRIVATE_STEP, rows)],
                partial(training.private_step_costs, trainer, net, level, self._settings.delta),
            )
            return
        plain = TrainingNeeds(full_batch=needs.full_batch)
        batch = batch_for(self._settings, plain, learner.sizes[0])

        def steps() -> Sequence[float]:
            trainer = self._programs.trainer(*learner.sizes, plain)
            self._programs.settle()
            return training.step_costs(trainer, net, batch)

        yield [unit(units.FIT, batch), unit(units.STEP, batch)], steps
        yield [units.STEP_TERM], lambda: [updates.step_term_cost(net)]

    def _of_updates(self) -> Iterator[Trial]:
        """The user's own code is never called here: it might print, log or keep state."""
        learner, net, settings = self._learner, self._net, self._settings
        yield [units.MODEL_SUMMED], lambda: [updates.summing_cost(net)]
        needs = self._programs.strategy.needs
        if needs.individual_updates and "strategy" not in settings.files:
            yield (
                [unit(units.COMBINE, settings.strategy)],
                lambda: [updates.combining_cost(learner)],
            )
        pipeline = self._programs.pipeline
        for chain in (pipeline.up, pipeline.down):
            if not chain.is_empty and not chain.is_users:
                names = [unit(kind, chain.name) for kind in (units.COMPRESS, units.DECOMPRESS)]
                yield names, partial(updates.coding_costs, net, pipeline, chain)
        if settings.secure_aggregation:
            yield [units.MASK, units.UNMASK], partial(updates.masking_costs, net)

    def _scoring(self, scorer: Scorer) -> Sequence[float]:
        candidates = self._programs.strategy.most_candidates(self._settings)
        most = min(candidates, SCORED_AT_ONCE // self._net.size)
        weights = training.trial_weights(self._net)
        costs = call_and_item(lambda count: scorer(np.tile(weights, (count, 1))), most)
        return [cost / scorer.pieces for cost in costs]
