"""A Keras model seen as a pure function of one vector of weights."""

import gc
import re
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fedrig.errors import BadInput
from fedrig.node.engine.building import architectures
from fedrig.node.engine.building.objectives import ending_needed
from fedrig.node.engine.compiling.function import Tensor
from fedrig.node.engine.compiling.ways import Way, is_recurrent, split_grouped_convolutions, way_for
from fedrig.node.engine.interface import ModelSpec
from fedrig.node.engine.layout import WeightLayout
from fedrig.protocols.arrays import Floats
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import Experiment


class _Scope(keras.StatelessScope):  # type: ignore[misc]  # Keras has no types
    """Inside, the model's variables have these values, and changes to them are only recorded.

    `keras.random` without a seed draws from a generator that belongs to no model. Its state would
    never move on, and every step would get the same numbers. So `spare` takes its place.
    """

    def __init__(self, values: Sequence[tuple[Any, Tensor]], spare: Any) -> None:
        super().__init__(values, collect_losses=True, initialize_variables=False)
        self._known, self._spare = {id(variable) for variable, _ in values}, spare

    def _or_spare(self, variable: Any) -> Any:
        is_stray = self._spare is not None and id(variable) not in self._known
        return self._spare if is_stray and variable.name == self._spare.name else variable

    def get_current_value(self, variable: Any) -> Any:
        return super().get_current_value(self._or_spare(variable))

    def add_update(self, update: tuple[Any, Tensor]) -> None:
        super().add_update((self._or_spare(update[0]), update[1]))


class NeuralNet:
    """A Keras model, as a pure function of one float32 vector of weights.

    The vector holds the trainable weights, then the other floating-point ones, such as BatchNorm's
    statistics. Integer weights and dropout's generators are not in it: they never leave their node.
    """

    def __init__(self, settings: Experiment, spec: ModelSpec) -> None:
        self.spec, self._name, self._code = spec, settings.model, plugins.own_code(settings)
        self.model = architectures.build(settings, spec)
        self._input_shape = spec.shape
        with self.blaming():
            self._check_shapes()
        split_grouped_convolutions(self.model)
        self.trainable = list(self.model.trainable_variables)
        others = list(self.model.non_trainable_variables)
        weights = {id(variable) for variable in self.model.weights}
        self.statistics = [v for v in others if id(v) in weights and "float" in v.dtype]
        self.counters = [v for v in others if id(v) in weights and "float" not in v.dtype]
        self.generators = [v for v in others if id(v) not in weights]
        # For a user's layer that draws from a generator which is not one of the model's own.
        self._spare_generator = (
            keras.random.SeedGenerator(0).state if "model" in self._code else None
        )
        if self._spare_generator is not None:
            self.generators.append(self._spare_generator)
        self.first_counts: list[NDArray[Any]] = [counter.numpy() for counter in self.counters]
        self.trainable_size = sum(prod(variable.shape) for variable in self.trainable)
        self.size = self.trainable_size + sum(prod(variable.shape) for variable in self.statistics)
        self.layout = WeightLayout(
            [(v.path, tuple(v.shape)) for v in self.trainable + self.statistics],
            len(self.statistics),
        )
        if not self.trainable:
            raise BadInput(f"The model {self._name} has no trainable weights. Add a layer.")

    @cached_property
    def _ways(self) -> tuple[Way, Way]:
        shapes = tf.TensorSpec([self.size]), tf.TensorSpec([1, self.spec.size], self.spec.dtype)
        with self.blaming():
            forward = tf.function(self.outputs, shapes, autograph=False).get_concrete_function()
        way = way_for(forward.graph)
        return way, Way.GRAPH if is_recurrent(forward.graph) or way is Way.XLA_STEPS else way

    @property
    def way(self) -> Way:
        """How this model's programs are to be run."""
        return self._ways[0]

    @property
    def private_way(self) -> Way:
        """The same for DP-SGD. XLA refuses a recurrent layer that is run on each patient apart."""
        return self._ways[1]

    @contextmanager
    def blaming(self) -> Iterator[None]:
        """What goes wrong while a user's model is traced is that model's fault."""
        try:
            with plugins.blaming(self._code.values()):
                yield
        except (ValueError, TypeError, tf.errors.OpError) as error:
            if "model" not in self._code or isinstance(error, BadInput):
                raise
            plain = re.sub(r"\x1b\[\d*m", "", str(error))
            raise BadInput(f"The model {self._name} cannot be run: {plain:.1000}") from error

    def _check_shapes(self) -> None:
        declared = getattr(self.model, "inputs", None)
        if declared:
            shape = tuple(declared[0].shape[1:])
            spec = self.spec
            if len(shape) == len(spec.shape) > 1:
                shape = tuple(own or ours for own, ours in zip(shape, spec.shape, strict=True))
            # Axes of one may differ, and a row may be laid out in any way. Others would be mixed
            # up.
            long, ours = ([n for n in each if n != 1] for each in (shape, spec.shape))
            if (
                len(declared) > 1
                or None in shape
                or prod(shape) != spec.size
                or (min(len(long), len(ours)) > 1 and long != ours)
            ):
                remedy = f"an example has the shape {spec.shape}. Start with keras.Input(shape)"
                if len(spec.shape) == 1:
                    remedy = (
                        f"the table's columns make {spec.size} inputs. Start with "
                        "keras.Input((n_features,))"
                    )
                raise BadInput(
                    f"The model {self._name} takes inputs of shape {shape}, but {remedy}."
                )
            self._input_shape = shape
        if not self.model.built or not declared:
            self.model(keras.ops.zeros((2, *self._input_shape)))

    def weights(self) -> Floats:
        """The Keras model's own weights, as one vector."""
        parts = [variable.numpy().ravel() for variable in self.trainable + self.statistics]
        return np.concatenate(parts, dtype=np.float32)

    def start_from_shares(self, shares: Sequence[float]) -> None:
        """Sets a built-in model's last biases, so that it starts by predicting these shares.

        From even odds, a model spends many rounds on learning that a class is rare, and until then
        overstates its probability.
        """
        logs = np.log(np.maximum(shares, 1e-6))
        self.model.layers[-1].bias.assign(
            logs[1:] - logs[0] if len(logs) == 2 else logs - logs.mean()
        )

    def drop_model(self) -> None:
        """Once all is compiled, Keras' copy of the weights only takes room."""
        del self.model, self.trainable, self.statistics
        gc.collect()  # layers refer to one another

    def unpacked(self, vector: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The trainable tensors and the statistics."""
        parts = _pieces(vector, self.trainable + self.statistics)
        return parts[: len(self.trainable)], parts[len(self.trainable) :]

    def trainable_pieces(self, vector: Tensor) -> list[Tensor]:
        """A vector of trainable weights, as one tensor for each variable."""
        return _pieces(vector, self.trainable)

    def call(
        self, trainable: Sequence[Tensor], rest: Sequence[Tensor], rows: Tensor, training: bool
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """The output, `rest` as the call left it, and the regularisers' losses.

        `rest` holds the statistics, then the counters, then the generators.
        """
        kinds = self.statistics + self.counters + self.generators
        values = zip(self.trainable + kinds, [*trainable, *rest], strict=True)
        rows = self._scaled(rows)
        with _Scope(list(values), self._spare_generator) as scope:
            output = self.model(tf.reshape(rows, (-1, *self._input_shape)), training=training)
            losses = self.model.losses
        allowed = (1, 2) if self.spec.classes == 2 else (self.spec.classes,)
        if not tf.is_tensor(output) or len(output.shape) != 2 or output.shape[1] not in allowed:
            raise BadInput(self.wrong_ending("has the wrong output shape"))
        return output, [tf.convert_to_tensor(scope.get_current_value(v)) for v in kinds], losses

    def changed_by_training(self) -> list[str]:
        """The paths of the weights that a training step changes other than by a gradient."""
        kinds, changed = self.statistics + self.counters, list[str]()

        def trace(vector: Tensor, rows: Tensor) -> None:
            trainable, rest = self.unpacked(vector)
            rest += [tf.zeros(v.shape, v.dtype) for v in self.counters + self.generators]
            after = self.call(trainable, rest, rows, True)[1]
            triples = zip(kinds, rest, after, strict=False)
            changed.extend(variable.path for variable, old, new in triples if new is not old)

        shapes = tf.TensorSpec([self.size]), tf.TensorSpec([2, self.spec.size], self.spec.dtype)
        if kinds:
            with self.blaming():
                tf.function(trace, shapes, autograph=False).get_concrete_function()
        return changed

    def _scaled(self, rows: Tensor) -> Tensor:
        """Arrays, scaled by channel. What is not a number becomes the channel's mean."""
        if not self.spec.scaling:
            return rows
        means, scales = np.array(self.spec.scaling, np.float32).T
        scaled = (tf.reshape(tf.cast(rows, tf.float32), (-1, len(means))) - means) * (1 / scales)
        if self.spec.is_bytes:
            return scaled
        scaled = tf.where(tf.math.is_nan(scaled), 0.0, scaled)
        return tf.clip_by_value(scaled, -self.spec.furthest, self.spec.furthest)

    def outputs(self, vector: Tensor, rows: Tensor) -> Tensor:
        """Rows × classes probabilities, or one column of numbers or risks."""
        output = self.raw_outputs(vector, rows)
        return tf.concat([1 - output, output], 1) if output.shape[1] < self.spec.classes else output

    def raw_outputs(self, vector: Tensor, rows: Tensor) -> Tensor:
        """What the last layer gives outside training, which for two classes may be one column."""
        trainable, statistics = self.unpacked(vector)
        local = [tf.constant(value) for value in self.first_counts]
        local += [tf.zeros(generator.shape, generator.dtype) for generator in self.generators]
        return tf.cast(self.call(trainable, statistics + local, rows, False)[0], tf.float32)

    def wrong_ending(self, fault: str) -> str:
        """The message for a model whose last layer does not suit the task."""
        return f"The model {self._name} {fault} {ending_needed(self.spec)}"

    def load(self, path: Path) -> None:
        """Fills the Keras model from a file."""
        try:
            self.model.load_weights(path)
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise BadInput(
                f"{path} is damaged, or is not this run's model: {error!s:.200}"
            ) from None

    def assign(self, vector: Floats) -> None:
        """Gives the Keras model these weights."""
        if len(vector) != self.size:
            raise BadInput(
                f"The run in --init has a model of {len(vector):,} weights, and this one has "
                f"{self.size:,}. Leave the model's settings out, to take that run's."
            )
        at = 0
        for variable in self.trainable + self.statistics:
            variable.assign(vector[at : at + prod(variable.shape)].reshape(variable.shape))
            at += prod(variable.shape)

    def save(self, vector: Floats, path: Path) -> None:
        """Writes the model with these weights as a Keras file."""
        self.assign(vector)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".saving-") as folder:
            partial = Path(folder, path.name)
            try:
                self.model.save(partial)
            except NotImplementedError, TypeError, ValueError:
                # Some layer or regulariser cannot describe itself, having no `get_config`. fedrig
                # builds a user's model from their code, so the weights are all that it needs.
                self.model.save_weights(weights := Path(folder, "model.weights.h5"))
                with zipfile.ZipFile(partial, "w") as archive:
                    archive.write(weights, weights.name)
            partial.replace(path)


def _pieces(vector: Tensor, like: Sequence[Any]) -> list[Tensor]:
    parts = tf.split(vector, [prod(variable.shape) for variable in like])
    return [tf.cast(tf.reshape(p, v.shape), v.dtype) for p, v in zip(parts, like, strict=True)]


def packed(parts: Sequence[Tensor]) -> Tensor:
    """Tensors, one after another in one float32 vector."""
    return tf.concat([tf.reshape(tf.cast(part, tf.float32), [-1]) for part in parts], 0)
