"""A node's rows, model and strategy. All that is slow happens here, in the worker thread."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from fedrig.datasets.tabular.encoding import Encoder, Encoding
from fedrig.datasets.tabular.table import Rows, Schema
from fedrig.errors import BadInput
from fedrig.node.engine.interface import Fit
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.predictor import Predictor, piece_for
from fedrig.node.engine.scorer import Scorer
from fedrig.node.engine.trainer import Trainer
from fedrig.node.strategies.base import Aggregator, Edge
from fedrig.node.strategies.registry import strategy_of
from fedrig.node.synthesis.augmenter import Augmenter
from fedrig.protocols.arrays import Array, Floats
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.control import Augment, Compile, Detail
from fedrig.protocols.messages.evaluation import ScoreCounts
from fedrig.protocols.messages.training import Examples, Model, Update
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.base import Topology
from fedrig.protocols.topologies.names import in_order, role_of


@dataclass(frozen=True)
class StepContext:
    """When a computation happens, which keys its draws, and where it reports."""

    round: int
    inner: int
    log: Callable[[str, dict[str, Detail]], None]


@dataclass(frozen=True)
class LocalTraining:
    update: Update
    samples: int  # rows put through steps
    loss: float | None


class Learner:
    def __init__(
        self,
        name: str,
        settings: Experiment,
        topology: Topology,
        schema: Schema,
        rows: Mapping[str, Rows],
        prepare: Compile,
    ) -> None:
        self.name, self._settings = name, settings
        self._strategy = strategy_of(settings)
        self.encoding = encoding = Encoding.model_validate_json(prepare.encoding)
        self._encoder = Encoder(encoding, schema.columns)
        self.examples = {use: self._encoded(part) for use, part in rows.items() if use != "pooled"}
        real = rows.get("train", rows.get("pooled"))
        self._augmenter = None
        if settings.augment != "none" and real is not None:
            self._augmenter = Augmenter(name, settings, schema, real)
        self.net = NeuralNet(
            settings, encoding.width, len(encoding.classes), len(encoding.column_groups)
        )
        column_group_ids = rows["train"].column_group_ids if "train" in rows else None
        self._group = 0 if column_group_ids is None else int(column_group_ids[0])
        self.memory: dict[str, Array] = {}
        self.personal: Floats | None = None  # the weights after the last local training
        self.counts: list[Array] = []  # the model's integer weights, which never leave it
        self.trained_on: list[str] = []
        # XLA's cache keys count what was traced before, so the slowest to compile goes first.
        programs: list[Trainer | Predictor | Scorer] = []
        if is_trainer := role_of(name) == topology.trainer:
            self._trainer = Trainer(self.net, settings, self._strategy.needs, prepare.most_rows)
            self.counts = self._trainer.counts
            programs.append(self._trainer)
        if "test" in rows:
            self._predictor = Predictor(self.net, piece_for(len(rows["test"])))
            programs.append(self._predictor)
        self._scorers = {
            use: Scorer(self.net, examples, self._strategy.most_candidates(settings))
            for use, examples in self.examples.items()
            if getattr(self._strategy.needs, use, False)
        }
        programs += self._scorers.values()
        self._pooled: dict[str, Examples] = {}
        if is_trainer and "train" in rows:
            self.pool({name: self.examples["train"]})
        self.is_compiled = all(program.is_compiled for program in programs) if programs else None
        self._is_steady = self.is_compiled is not False and not plugins.split(settings.strategy)

    def cost_key(self, *work: Hashable) -> Hashable:
        """Equal for work that takes equally long. None where a user's Python may take any time."""
        return (*work, len(self.trained_on)) if self._is_steady else None

    def _encoded(self, rows: Rows) -> Examples:
        features = self._encoder(rows.values, rows.column_group_ids)
        return Examples(features=features, labels=rows.labels)

    def augment(self, order: Augment, step: StepContext) -> Rows:
        assert self._augmenter
        made = self._augmenter.made(order)
        details: dict[str, Detail] = {"rows": len(made)}
        if synthesiser := self._augmenter.synthesiser:
            details |= {"steps": synthesiser.steps, "kept_copies": synthesiser.kept_copies}
        step.log("augmented", details)
        if "train" in self.examples:
            real = [] if self._settings.synthetic.alone else [self.examples["train"]]
            self.examples["train"] = _joined([*real, self._encoded(made)])
            if self.trained_on:
                self.pool({self.name: self.examples["train"]})
        return made

    def pool(self, examples: Mapping[str, Examples]) -> None:
        self._pooled.update(examples)
        self.trained_on = in_order(self._pooled)
        if parts := [self._pooled[edge] for edge in self.trained_on]:
            joined = _joined(parts)
            self._trainer.hold(joined.features, joined.labels)

    def train(self, model: Model, share: float, effort: float, step: StepContext) -> LocalTraining:
        tools = self._tools(step, "edge_validation")
        fits: list[tuple[int, float]] = []

        def fit(weights: Floats, mu: float = 0.0, correction: Floats | None = None) -> Fit:
            random = tools["random"](f"training {len(fits)}")
            batches = self._trainer.batches(random, effort)
            if correction is not None:
                correction = np.asarray(correction, np.float32)
            done = self._trainer.fit(self._vector(weights), batches, random, mu, correction)
            fits.append((int(batches.real.sum()), done.loss))
            return done

        edge = Edge(**tools, share=share, column_group=self._group, fit=fit, memory=self.memory)
        weights, extras = self._strategy.train(edge, model)
        update = Update(
            weights=self._vector(weights), share=share, edges=self.trained_on, extras=extras
        )
        return LocalTraining(update, sum(rows for rows, _ in fits), fits[-1][1] if fits else None)

    def combine(self, updates: Sequence[Update], step: StepContext) -> Update:
        extras: dict[str, Array] = {}
        for update in updates:
            for key, value in update.extras.items():
                extras[key] = np.asarray(extras[key] + value) if key in extras else value
        return Update(
            weights=self._vector(self._strategy.combine(Aggregator(**self._tools(step)), updates)),
            share=sum(update.share for update in updates),
            edges=[edge for update in updates for edge in update.edges],
            extras=extras,
        )

    def aggregate(self, model: Model, updates: Sequence[Update], step: StepContext) -> Model:
        combined = self.combine(updates, step)
        stepped = self._strategy.step(Aggregator(**self._tools(step)), model, combined)
        self._vector(stepped.weights)
        return stepped

    def tally(self, weights: Floats | None) -> ScoreCounts | None:
        test = self.examples["test"]
        if weights is None or not len(test.labels):
            return None
        return ScoreCounts.of(self._predictor.probabilities(weights, test.features), test.labels)

    def _tools(self, step: StepContext, use: str = "aggregator_validation") -> dict[str, Any]:
        def undeclared(candidates: object) -> NoReturn:
            raise ValueError(f"to call score here, declare Needs({use}=True)")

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


def _joined(parts: Sequence[Examples]) -> Examples:
    if len(parts) == 1:
        return parts[0]
    features = np.concatenate([part.features for part in parts])
    return Examples(features=features, labels=np.concatenate([part.labels for part in parts]))
