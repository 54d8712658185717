"""A node's rows, model and strategy. All that is slow happens here, in the worker thread."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from functools import partial
from math import isfinite
from typing import Any

import numpy as np

from fedrig.datasets.tabular.encoding import Encoder
from fedrig.datasets.tabular.table import Rows, Schema
from fedrig.errors import BadInput
from fedrig.node.engine.examples import examples_of, joined_examples
from fedrig.node.engine.interface import Scores
from fedrig.node.engine.scorer import Scorer
from fedrig.node.learning.fitting import LocalFitter, vector_of
from fedrig.node.learning.outcomes import LocalTraining, StepContext, as_arrays
from fedrig.node.learning.personal import PersonalModel
from fedrig.node.learning.programs import Programs
from fedrig.node.learning.protection import Protection
from fedrig.node.learning.scoring import EdgeScoring
from fedrig.node.metering.work import WorkCounter
from fedrig.node.pipeline.attacks import is_attacker, poisoned
from fedrig.node.pipeline.link_memory import LinkMemory
from fedrig.node.strategies.base import Aggregator, Edge, Strategy, adopt, weighted_mean
from fedrig.protocols.arrays import Array, FloatRows, Floats
from fedrig.protocols.config.schema import PIPELINE_KEYS, Experiment
from fedrig.protocols.emulation.units import CANDIDATE, COMBINE, MODEL_SUMMED, SCORING, unit
from fedrig.protocols.events.node import RowsAugmented
from fedrig.protocols.messages.control import Augment, Compile
from fedrig.protocols.messages.training import Examples, Model, Update, UpdateBundle
from fedrig.protocols.rng import keyed, seed_global_generators
from fedrig.protocols.tasks.registry import task_of
from fedrig.protocols.topologies.base import Topology
from fedrig.protocols.topologies.names import CLOUD, in_order, role_of


class Learner:
    """Applies the strategy to this node's rows and model.

    Attributes:
        examples: The node's rows as the model reads them, by use, such as "train" or "test".
        memory: What the strategy keeps on this edge from round to round.
        first_weights: On a node that starts with a model, until its runner takes them.
        protection: Has a say in training and aggregating, under differential privacy.
        personal: The model that it keeps for itself.
        scoring: Scores models on its test and validation rows.
        link_memory: What its pipeline keeps from round to round.
        work: Counts what it does, for the modelled clock.
        sizes: The most examples and readings that it may come to train on.
        counts: The model's integer weights, which never leave the node but for a checkpoint.
        trained_on: The edges whose rows this node trains on: itself, or those that sent theirs.
    """

    def __init__(
        self,
        name: str,
        settings: Experiment,
        topology: Topology,
        schema: Schema,
        rows: Mapping[str, Rows],
        order: Compile,
        programs: Programs,
        protection: Protection,
    ) -> None:
        self.protection, self.work = protection, WorkCounter()
        self.name, self._settings, self._strategy = name, settings, programs.strategy
        self.programs, self.net, self.encoding = programs, programs.net, programs.encoding
        self._encoder, self.task = Encoder(self.encoding, schema.columns), task_of(self.encoding)
        self.examples = {
            use: examples_of(self._encoder, part) for use, part in rows.items() if use != "pooled"
        }
        real, self.augmenter = rows.get("train", rows.get("pooled")), None
        if settings.augment != "none" and real is not None:
            self.augmenter = protection.augmenter(schema, self.encoding, real)
        ids = rows["train"].column_group_ids if "train" in rows else None
        self._column_group = 0 if ids is None else int(ids[0])
        # XLA's cache keys count what was traced before, so the slowest to compile goes first.
        self._trains, self._is_local = role_of(name) == topology.trainer, topology.is_local
        trains = self._trains or (role_of(name) == "edge" and settings.finetune_epochs > 0)
        self._edges_aggregate = "edge" in topology.aggregators
        self.sizes = order.most_rows, order.most_readings
        if "train" in rows:  # under privacy, the coordinator does not know them
            self._make_room_for(len(rows["train"]), rows["train"].readings)
        self.trainer = protection.trainer(self.sizes) if trains else None
        self._shared = programs.pipeline.shared
        self.personal = PersonalModel(
            self._shared,
            programs.first_local(order.weights) if trains else None,
            needs_latest=self._is_local or not (self._shared.local or settings.finetune_epochs),
        )
        self.scoring = EdgeScoring(programs, self._encoder, self.examples, self.personal)
        self.scorers: dict[str, Scorer] = {
            use: programs.scorer(self.examples[use])
            for use in ("edge_validation", "aggregator_validation")
            if use in self.examples and getattr(self._strategy.needs, use)
        }
        starts = topology.starts_with_model(name)
        self.first_weights = programs.first_weights(order.weights) if starts else None
        if name == CLOUD:
            programs.check_users_model()
        programs.settle()
        self.memory: dict[str, Array] = {}
        self.link_memory = LinkMemory()
        self.counts: list[Array] = list(self.net.first_counts) if trains else []
        self.trained_on: list[str] = []
        self._pooled: dict[str, Examples] = {}
        runs_own_code = not settings.files.keys().isdisjoint(("strategy", *PIPELINE_KEYS))
        self._is_steady = programs.is_compiled is not False and not runs_own_code
        if trains and "train" in rows:
            self.pool({name: self.examples["train"]})

    @property
    def takes_the_mean(self) -> bool:
        """Whether the strategy combines updates by their weighted mean, and needs no single one."""
        return (
            self._strategy.combine is weighted_mean and not self._strategy.needs.individual_updates
        )

    def may_bundle(self, sender: str) -> bool:
        """Whether a node has any reason to pass on several edges' updates."""
        combines = role_of(sender) != "edge" or self._edges_aggregate
        return combines and self._strategy.needs.individual_updates

    def cost_key(self, *work: Hashable) -> Hashable:
        """For the `Worker`: equal for work that takes equally long.

        None with a user's strategy or stage or an uncompiled model, which may take any time.
        """
        return (
            (*work, len(self.trained_on), self.trainer, self.scoring.predictor)
            if self._is_steady
            else None
        )

    def _make_room_for(self, rows: int, readings: int = 0) -> None:
        self.sizes = max(self.sizes[0], rows), max(self.sizes[1], readings)

    def augment(self, order: Augment) -> tuple[Rows, RowsAugmented]:
        """Makes or takes synthetic rows, and on an edge adds them to the training rows."""
        assert self.augmenter
        made, event = self.augmenter.rows_for(order, self.work)
        if "train" in self.examples:
            real = [] if self._settings.synthetic.alone else [self.examples["train"]]
            encoder = Encoder(self.encoding, self.augmenter.columns)
            self.examples["train"] = joined_examples([*real, examples_of(encoder, made)])
            self.protection.take_made_rows()
            if self.trained_on:
                self._make_room_for(len(self.examples["train"].labels))
                self.trainer = self.protection.trainer(self.sizes)
                self.pool({self.name: self.examples["train"]})
        return made, event

    def pool(self, examples: Mapping[str, Examples]) -> None:
        """Adds these edges' rows to those that this node trains on."""
        self._pooled.update(examples)
        self.trained_on = in_order(self._pooled)
        if parts := [self._pooled[edge] for edge in self.trained_on]:
            self._training_examples = joined_examples(parts)

    def train(self, model: Model, share: float, effort: float, step: StepContext) -> LocalTraining:
        """Runs the strategy's `train`, with a `fit` that takes this round's local steps."""
        if not self._trains:
            raise BadInput(
                f"The topology has {self.name} train, yet its `trainer` is another role."
            )
        common, kept, reported = self._context_fields(step, "edge_validation"), [], {}
        fit = self._fitter(step, common["random"], self.counts)
        fit.effort = effort
        labels, classes = self._training_examples.labels, len(self.encoding.classes)

        def report(**numbers: float) -> None:
            if not all(map(isfinite, numbers.values())):
                raise ValueError("report takes finite numbers")
            reported.update({name: float(number) for name, number in numbers.items()})

        rows, class_counts = self.protection.as_shown(
            len(labels), np.bincount(labels, minlength=classes)[:classes]
        )
        edge = Edge(
            **common,
            share=share,
            rows=rows,
            class_counts=class_counts,
            column_group=self._column_group,
            fit=fit,
            memory=self.memory,
            keep=lambda weights: kept.append(self._vector(weights, "what keep is given").copy()),
            kept=self.personal.kept,
            report=report,
        )
        start = model.model_copy(update={"weights": self.personal.with_own_layers(model.weights)})
        match self._strategy.train(edge, self._lent(start)):
            case (weights, Mapping() as extras):
                upload = self._vector(weights, "what train returns first")
            case _:
                raise BadInput("The strategy's train must return two things: weights, {}.")
        extras = as_arrays(extras, "the extras")
        self.memory |= as_arrays(self.memory, "edge.memory")
        last = fit.fits[-1] if fit.fits else None
        behind_upload = next((each for each in fit.fits if each.weights is upload), last)
        sent = self._as_sent(upload, start.weights, extras, common["random"])
        update = Update(
            weights=self.protection.as_sent(sent, start.weights, extras),
            share=share,
            edges=self.trained_on,
            extras=extras,
        )
        return LocalTraining(
            update,
            fit.samples,
            behind_upload.loss if behind_upload else None,
            last.weights if last and not self._is_local else upload,
            kept[-1] if kept else None,
            reported,
        )

    def _lent(self, model: Model) -> Model:
        """A user's strategy gets a copy. If it wrote to the original, no change would be left to
        attack or to compress."""
        return model.model_copy(deep=True) if "strategy" in self._settings.files else model

    def _as_sent(
        self,
        weights: Floats,
        start: Floats,
        extras: Mapping[str, Array],
        random: Callable[[str], np.random.Generator],
    ) -> Floats:
        """Without the local layers, and spoilt if this edge is an attacker."""
        weights = self._shared.of(weights)
        if is_attacker(self._settings, self.name):
            trainable = self._shared.trainable
            before = self._shared.of(start)[:trainable]
            is_in_extras = any(each.size >= trainable for each in extras.values())
            if is_in_extras and np.array_equal(weights[:trainable], before):
                raise BadInput(
                    "An attack spoils the change in an edge's weights, and this strategy sends its "
                    "change among the extras. Send it as the weights, or attack inside `train`."
                )
            change = poisoned(
                self._settings, self.name, weights[:trainable] - before, random("attack")
            )
            weights = np.concatenate([before + change, weights[trainable:]])
        return self._shared.joined(weights)

    def _fitter(
        self, step: StepContext, random: Callable[[str], np.random.Generator], counts: list[Array]
    ) -> LocalFitter:
        return self.protection.fitter(
            programs=self.programs,
            settings=self._settings,
            sizes=self.sizes,
            examples=self._training_examples,
            counts=counts,
            random=random,
            decay=self._settings.lr_decay ** (step.round - 1),
            leave_out=step.leave_out,
            work=self.work,
        )

    def personalise(self, final: Floats, step: StepContext) -> bool:
        """Makes the personalised model: the strategy's own if it keeps one, or else the final model
        with the local layers. Then fine-tunes it, and says whether that went well."""
        personal, epochs = self.personal, self._settings.finetune_epochs
        weights = final if personal.local is None else personal.with_own_layers(final)
        weights = weights if personal.kept is None else personal.kept
        personal.final, personal.outputs = None if personal.local is None else weights, None
        if not (epochs and self.trained_on and self.protection.may_train):
            return True
        random = partial(keyed, self._settings.seed, node=f"{self.name} alone", round=step.round)
        fit = self._fitter(step, random, list(self.counts))
        fit.has_term = False
        tuned = fit(weights, epochs=epochs).weights
        if is_finite := bool(np.isfinite(tuned).all()):
            personal.final = tuned
        return is_finite

    def combine(self, updates: Sequence[Update], step: StepContext) -> Update:
        """Runs the strategy's `combine`, and adds up the updates' shares and extras."""
        updates = [
            part
            for update in updates
            for part in (update.parts if isinstance(update, UpdateBundle) else [update])
        ]
        extras: dict[str, Array] = {}
        for update in updates:
            for key, value in update.extras.items():
                extras[key] = np.asarray(extras[key] + value) if key in extras else value
        self._count_combining(len(updates))
        weights = self._strategy.combine(Aggregator(**self._context_fields(step)), updates)
        combined = Update(
            weights=self._vector(weights, "what combine returns"),
            share=sum(update.share for update in updates),
            edges=[edge for update in updates for edge in update.edges],
            extras=extras,
        )
        if self._strategy.needs.individual_updates:
            return UpdateBundle(**vars(combined), parts=updates)
        return combined

    def aggregate(self, model: Model, updates: Sequence[Update], step: StepContext) -> Model:
        """Runs the strategy's `combine`, then its `step`."""
        mean = self.combine(updates, step) if updates else None
        combined = self.protection.as_combined(model, mean, step.round)
        stepped = self._strategy.step(
            Aggregator(**self._context_fields(step)), self._lent(model), combined
        )
        if not isinstance(stepped, Model):
            raise BadInput("The strategy's step must return a fedrig.Model(weights=...).")
        self._vector(stepped.weights, "the model that step returns")
        if self._strategy.step is not adopt:
            self.work.count(MODEL_SUMMED, 1 + len(stepped.state) + len(stepped.hints))
        return stepped

    def stand_in(self, strategy: Strategy) -> Learner:
        """A copy to time a strategy's calls on. It has a blank row, and changes nothing here."""
        twin = copy(self)
        twin._strategy, twin._trains, twin.memory, twin.work = strategy, True, {}, WorkCounter()
        twin._training_examples = self.net.spec.blank(1)
        twin.protection = Protection(self.name, self._settings, self.programs)
        return twin

    def _count_combining(self, updates: int) -> None:
        if (own := unit(COMBINE, self._settings.strategy)) in self.work.costs:
            self.work.count(own, updates)
        elif updates > 1:
            self.work.count(MODEL_SUMMED, updates)

    def _score(self, use: str, candidates: FloatRows) -> Scores:
        if use not in self.scorers:
            raise ValueError(f"to call score here, declare Needs({use}=True)")
        scorer = self.scorers[use]
        self.work.count_sized(SCORING, scorer.room, scorer.pieces)
        self.work.count_sized(CANDIDATE, scorer.room, scorer.pieces * len(candidates))
        return scorer(candidates)

    def _context_fields(
        self, step: StepContext, use: str = "aggregator_validation"
    ) -> dict[str, Any]:
        if "strategy" in self._settings.files:
            seed_global_generators(
                keyed(self._settings.seed, use, self.name, step.round, step.inner)
            )
        return {
            "settings": self._settings,
            "name": self.name,
            "round": step.round,
            "trainable": self.net.trainable_size,
            "random": partial(
                keyed, self._settings.seed, node=self.name, round=step.round, inner=step.inner
            ),
            "log": step.log,
            "score": partial(self._score, use),
            "charge": self.work.charge,
            "layout": self.net.layout,
        }

    def _vector(self, weights: object, what: str) -> Floats:
        return vector_of(weights, self.net.size, what)
