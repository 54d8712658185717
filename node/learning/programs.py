"""A run's model, and its compiled programs. The nodes of a process share them."""

from collections.abc import Callable, Hashable
from typing import Any, cast

from fedrig.datasets.decision import has_rare_class
from fedrig.datasets.tabular.encoding import Encoding
from fedrig.errors import BadInput
from fedrig.node.engine import tf_setup
from fedrig.node.engine.building.model_checks import check_model
from fedrig.node.engine.interface import FitOptions, LossTerm, ModelSpec, TrainingNeeds
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.predictor import Predictor
from fedrig.node.engine.private.trainer import PrivateTrainer
from fedrig.node.engine.scorer import Scorer, ScoringProgram, room_for
from fedrig.node.engine.training.batches import batch_for, steps_room
from fedrig.node.engine.training.trainer import Trainer
from fedrig.node.pipeline.changes import Pipeline
from fedrig.node.pipeline.shared_part import SharedPart
from fedrig.node.strategies.registry import strategy_of
from fedrig.protocols.arrays import Floats, shard_capacity
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.training import Examples
from fedrig.protocols.rng import keeping_global_generators
from fedrig.protocols.topologies.registry import topology_of
from fedrig.protocols.topologies.sampling import may_sit_out

LARGE = 1_000_000  # weights


class Programs:
    """Compiles each program when a node first asks for it, and keeps it by all that shapes it.

    So a node gets the very program that it would have compiled in a process of its own.

    Attributes:
        net: The model, for its sizes and layout.
        pipeline: What weights pass through on their way to another node.
        samples_edges: Whether an edge may sit a round out.
    """

    def __init__(self, settings: Experiment, encoding: str) -> None:
        tf_setup.use_threads(settings.threads)
        self.encoding = Encoding.model_validate_json(encoding)
        self._settings, self.strategy = settings, strategy_of(settings)
        self._usual_needs = FitOptions().needing(self.strategy.needs)
        self._made: dict[Hashable, Any] = {}
        self._with_model: NeuralNet | None
        self._is_settled = self._statistics_are_fixed = False
        self.net = self._with_model = NeuralNet(settings, ModelSpec.of(self.encoding))
        local = self.strategy.local(settings, self.net.layout) if self.strategy.local else ()
        self.pipeline = Pipeline(settings, SharedPart(self.net.layout, local))
        if self.strategy.needs.dense_updates and self.pipeline.is_sparse:
            raise BadInput(
                f"With --compress {settings.compress}, most edges leave any one weight unchanged, "
                f"so {settings.strategy} would hardly move the model. Use int8, or krum."
            )
        self.samples_edges = may_sit_out(settings, topology_of(settings), self.strategy.select)
        self._first_local: Floats | None = None

    @property
    def is_compiled(self) -> bool | None:
        """Whether XLA took all that it was given. None if there is no program."""
        return all(each.is_compiled for each in self._made.values()) if self._made else None

    def first_weights(self, given: Floats | None) -> Floats:
        """Those of an earlier run if they are given, or else those that the seed decides."""
        net, settings, shares = self._built(), self._settings, self.encoding.class_shares
        if given is not None:
            net.assign(given)
        elif "model" not in settings.files and settings.conventions > 1 and has_rare_class(shares):
            net.start_from_shares(shares)
        return net.weights()

    def first_local(self, given: Floats | None) -> Floats | None:
        """The same for the layers that stay on an edge, if there are any."""
        if self._first_local is None and self.pipeline.shared.local:
            self._first_local = self.pipeline.shared.local_of(self.first_weights(given))
        return self._first_local

    def trainer(
        self,
        most_rows: int,
        most_readings: int,
        needs: TrainingNeeds | None = None,
        steps: int = 0,
        term: LossTerm | None = None,
    ) -> Trainer:
        """One for up to so many examples, and readings of a series.

        By default it is for what the strategy has declared, and for a round's usual steps.
        """
        settings, needs = self._settings, needs or self._usual_needs
        rooms = shard_capacity(most_rows), shard_capacity(most_readings)
        batch, steps = (
            batch_for(settings, needs, most_rows),
            steps_room(settings, needs, most_rows, steps),
        )
        return self._program(
            ("trainer", batch, *rooms, needs, steps, term),
            lambda net: Trainer(net, settings, needs, most_rows, most_readings, steps, term),
        )

    def private_trainer(
        self,
        most_rows: int,
        most_readings: int,
        depth: int,
        needs: TrainingNeeds | None = None,
        term: LossTerm | None = None,
    ) -> PrivateTrainer:
        """The same for DP-SGD, with up to `depth` rows of each patient in a step."""
        settings, needs = self._settings, needs or self._usual_needs
        rooms = shard_capacity(most_rows), shard_capacity(most_readings)
        return self._program(
            ("private trainer", *rooms, depth, needs, term),
            lambda net: PrivateTrainer(net, settings, needs, most_rows, most_readings, depth, term),
        )

    def predictor(self, piece: int) -> Predictor:
        """One that takes up to so many examples in a call."""
        piece = self.net.spec.at_once(piece)
        return self._program(("predictor", piece), lambda net: Predictor(net, piece))

    def scorer(self, examples: Examples) -> Scorer:
        """One of a strategy's candidates, on these examples."""
        room = room_for(self.net.spec, len(examples.labels))
        candidates = self.strategy.most_candidates(self._settings)
        program = self._program(("scorer", room), lambda net: ScoringProgram(net, room, candidates))
        return Scorer(program, examples, self.encoding.class_weights)

    def check_users_model(self) -> None:
        """Raises `BadInput` for one that would be misread. A stored run goes on as it began."""
        if "model" in self._settings.files and self._settings.conventions > 1:
            check_model(self._built(), self._settings)

    def check_statistics(self) -> None:
        """Raises `BadInput` for a model that learns anything but by its gradients."""
        if self._statistics_are_fixed:
            return
        if changing := self._built().changed_by_training():
            raise BadInput(
                f'The model\'s "{changing[0]}" follows the training rows without any noise, as '
                "BatchNorm's statistics do, which differential privacy cannot allow. Use "
                "LayerNormalization or GroupNormalization in its place, or freeze the layer."
            )
        self._statistics_are_fixed = True

    def settle(self) -> None:
        """Frees what only compiling needs. A large Keras model is built again if need be."""
        if not self._is_settled:
            if self._with_model and self._with_model.size > LARGE:
                self._with_model.drop_model()
                self._with_model = None
            tf_setup.settle_memory()
            self._is_settled = True

    def _built(self) -> NeuralNet:
        if self._with_model is None:
            self._with_model = NeuralNet(self._settings, self.net.spec)
            self._with_model.layout = self.net.layout  # Keras numbers the new layers on
            self._is_settled = False
        return self._with_model

    def _program[T](self, key: Hashable, make: Callable[[NeuralNet], T]) -> T:
        if key not in self._made:
            with keeping_global_generators():  # building seeds them, and this may be inside `train`
                self._made[key], self._is_settled = make(self._built()), False
        return cast(T, self._made[key])
