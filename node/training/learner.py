"""A node's rows, model and strategy. All that is slow happens here, in the worker thread."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from fedrig.datasets.tabular.encoding import Encoder
from fedrig.datasets.tabular.table import Rows, Schema
from fedrig.errors import BadInput
from fedrig.node.engine.examples import examples_of, joined_examples
from fedrig.node.engine.interface import Fit, Scores
from fedrig.node.engine.trainer import Trainer
from fedrig.node.strategies.base import Aggregator, Edge, weighted_mean
from fedrig.node.synthesis.augmenter import augmenter_for
from fedrig.node.training.programs import Programs
from fedrig.protocols.arrays import Array, FloatRows, Floats, piece_for
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.events.node import RowsAugmented
from fedrig.protocols.events.stream import Detail
from fedrig.protocols.messages.control import (
    Augment,
    Compile,
    Evaluate,
    RowsScored,
    ScoreRows,
    Validate,
)
from fedrig.protocols.messages.training import Examples, Model, Update, UpdateBundle
from fedrig.protocols.rng import keyed, seed_global_generators
from fedrig.protocols.tasks.registry import task_of
from fedrig.protocols.topologies.base import Topology
from fedrig.protocols.topologies.names import CLOUD, in_order, role_of


@dataclass(frozen=True)
class StepContext:
    """Which round and inner round a computation belongs to, which keys its random draws."""

    round: int
    inner: int
    log: Callable[[str, dict[str, Detail]], None]


@dataclass(frozen=True)
class LocalTraining:
    """An edge's update, and the work behind it."""

    update: Update
    samples: int  # rows put through steps
    loss: float | None


class Learner:
    """Applies the strategy to this node's rows and model.

    Attributes:
        examples: The node's rows as the model reads them, by use, such as "train" or "test".
        memory: What the strategy keeps on this edge from round to round.
        first_weights: On a node that starts with a model, until its runner takes them.
        personal: The weights after the last local training.
        personal_outputs: Once those have been forgotten, what they gave for the test rows.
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
    ) -> None:
        self.name, self._settings, self._strategy = name, settings, programs.strategy
        self.programs, self.net, self.encoding = programs, programs.net, programs.encoding
        self._encoder, self.task = Encoder(self.encoding, schema.columns), task_of(self.encoding)
        self.examples = {use: self._encoded(part) for use, part in rows.items() if use != "pooled"}
        self._augmenter = augmenter_for(name, settings, schema, rows)
        ids = rows["train"].column_group_ids if "train" in rows else None
        self._column_group = 0 if ids is None else int(ids[0])
        # XLA's cache keys count what was traced before, so the slowest to compile goes first.
        trains, sizes = role_of(name) == topology.trainer, (order.most_rows, order.most_readings)
        self._own_trainer = programs.trainer(*sizes) if trains else None
        test = self.examples.get("test")
        self._predictor = None if test is None else programs.predictor(piece_for(len(test.labels)))
        self._scorers: dict[str, Callable[[FloatRows], Scores]] = {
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
        self.personal: Floats | None = None
        self.personal_outputs: FloatRows | None = None
        self.counts: list[Array] = list(self.net.first_counts) if trains else []
        self.trained_on: list[str] = []
        self._pooled: dict[str, Examples] = {}
        self._to_score: dict[str, Examples] = {}
        self._is_steady = programs.is_compiled is not False and "strategy" not in settings.files
        if trains and "train" in rows:
            self.pool({name: self.examples["train"]})

    @property
    def takes_the_mean(self) -> bool:
        """Whether the strategy combines updates by their weighted mean, and needs no single one."""
        return (
            self._strategy.combine is weighted_mean and not self._strategy.needs.individual_updates
        )

    def cost_key(self, *work: Hashable) -> Hashable:
        """For the `Worker`: equal for work that takes equally long.

        None with a user's strategy or an uncompiled model, whose Python may take any time.
        """
        return (
            (*work, len(self.trained_on), self._own_trainer, self._predictor)
            if self._is_steady
            else None
        )

    @property
    def _trainer(self) -> Trainer:
        if self._own_trainer is None:
            raise BadInput(
                f"The topology has {self.name} train, yet its `trainer` is another role."
            )
        return self._own_trainer

    def _encoded(self, rows: Rows) -> Examples:
        return examples_of(self._encoder, rows)

    def augment(self, order: Augment) -> tuple[Rows, RowsAugmented]:
        """Makes or takes synthetic rows, and on an edge adds them to the training rows."""
        assert self._augmenter
        made, event = self._augmenter.rows_for(order)
        if "train" in self.examples:
            real = [] if self._settings.synthetic.alone else [self.examples["train"]]
            self.examples["train"] = joined_examples([*real, self._encoded(made)])
            if self.trained_on:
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
        common = self._context_fields(step, "edge_validation")
        fits: list[tuple[int, float]] = []
        self._trainer.hold(self._training_examples, self.counts)
        decay = self._settings.lr_decay ** (step.round - 1)

        def fit(weights: Floats, mu: float = 0.0, correction: Floats | None = None) -> Fit:
            random = common["random"](f"training {len(fits)}")
            batches = self._trainer.batches(random, effort)
            if correction is not None:
                correction = np.asarray(correction, np.float32)
            done = self._trainer.fit(self._vector(weights), batches, random, mu, correction, decay)
            fits.append((int(batches.real.sum()), done.loss))
            return done

        edge = Edge(
            **common, share=share, column_group=self._column_group, fit=fit, memory=self.memory
        )
        weights, extras = self._strategy.train(edge, model)
        update = Update(
            weights=self._vector(weights), share=share, edges=self.trained_on, extras=extras
        )
        return LocalTraining(update, sum(rows for rows, _ in fits), fits[-1][1] if fits else None)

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
        weights = self._strategy.combine(Aggregator(**self._context_fields(step)), updates)
        combined = Update(
            weights=self._vector(weights),
            share=sum(update.share for update in updates),
            edges=[edge for update in updates for edge in update.edges],
            extras=extras,
        )
        if self._strategy.needs.individual_updates:
            return UpdateBundle(**vars(combined), parts=updates)
        return combined

    def aggregate(self, model: Model, updates: Sequence[Update], step: StepContext) -> Model:
        """Runs the strategy's `combine`, then its `step`."""
        combined = self.combine(updates, step)
        stepped = self._strategy.step(Aggregator(**self._context_fields(step)), model, combined)
        self._vector(stepped.weights)
        return stepped

    def evaluate(self, order: Evaluate) -> dict[str, FloatRows]:
        """The test rows' outputs by the "global" and, if asked, the "personalised" model."""
        test, found = self.examples["test"], {}
        if order.weights is not None:
            found["global"] = self._outputs(order.weights, test)
        if order.personal and self.personal is not None:
            found["personalised"] = self._outputs(self.personal, test)
        elif order.personal and self.personal_outputs is not None:
            found["personalised"] = self.personal_outputs
        return found if len(test.labels) else {}

    def score_and_forget(self) -> None:
        """Swaps the personalised model for its outputs on the test rows."""
        if self.personal is not None:
            self.personal_outputs = self._outputs(self.personal, self.examples["test"])
            self.personal = None

    def validate(self, order: Validate) -> FloatRows | None:
        """The validation rows' outputs, by the given model or else by this edge's own."""
        weights = self.personal if order.weights is None else order.weights
        return None if weights is None else self._outputs(weights, self.examples["validation"])

    def score_rows(self, order: ScoreRows) -> RowsScored:
        """The outputs for the coordinator's rows, which come with the order or came before."""
        if order.rows:
            self._to_score[order.key] = self._encoded(Rows(**vars(order.rows)))
        predictor = self.programs.predictor(order.piece)
        self.programs.settle()
        return RowsScored(outputs=predictor.outputs(order.weights, self._to_score[order.key]))

    def _outputs(self, weights: Floats, examples: Examples) -> FloatRows:
        assert self._predictor
        return self._predictor.outputs(weights, examples)

    def _context_fields(
        self, step: StepContext, use: str = "aggregator_validation"
    ) -> dict[str, Any]:
        def undeclared(candidates: object) -> NoReturn:
            raise ValueError(f"to call score here, declare Needs({use}=True)")

        if "strategy" in self._settings.files:
            seed_global_generators(
                keyed(self._settings.seed, use, self.name, step.round, step.inner)
            )
        return {
            "settings": self._settings,
            "trainable": self.net.trainable_size,
            "random": partial(
                keyed, self._settings.seed, node=self.name, round=step.round, inner=step.inner
            ),
            "log": step.log,
            "score": self._scorers.get(use, undeclared),
            "layout": self.net.layout,
        }

    def _vector(self, weights: Floats) -> Floats:
        if np.shape(weights) != (self.net.size,):
            raise BadInput(
                f"The strategy {self._settings.strategy} gave weights of shape "
                f"{np.shape(weights)}. Return one vector of {self.net.size} numbers."
            )
        return np.asarray(weights, np.float32)
