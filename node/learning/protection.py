"""The places in a node's learning where differential privacy has a say, when there is none."""

from collections.abc import Mapping
from typing import Any

from fedrig.datasets.tabular.encoding import Encoding
from fedrig.datasets.tabular.table import Rows, Schema
from fedrig.node.engine.training.loop import TrainingLoop
from fedrig.node.learning.fitting import LocalFitter
from fedrig.node.learning.programs import Programs
from fedrig.node.synthesis.augmenter import Augmenter
from fedrig.protocols.arrays import Array, Floats
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.training import Model, Update


class Protection:
    """Leaves everything as it is. `node/privacy/levels.py` has the two kinds that do not.

    Attributes:
        may_train: Whether training has been paid for, until the next `begin_round`.
        steps_without_updates: Whether an aggregator makes a new model even if no update came.
        always_sends: Whether an edge whose training diverged sends an unchanged model. Its rows
            then have no say in whether a masked sum has enough updates.
    """

    may_train, steps_without_updates, always_sends = True, False, False

    def __init__(self, name: str, settings: Experiment, programs: Programs) -> None:
        self._name, self._settings, self._programs = name, settings, programs

    @property
    def epsilon(self) -> float | None:
        """What this node has spent, if it keeps an account of its own."""
        return None

    def begin_round(self, is_paid: bool, is_chosen: bool) -> None:
        """Is told of each round, before the topology's program runs."""

    def begin_finetuning(self, is_paid: bool) -> None:
        """Is told before a personalised model is made from the final one."""

    def trainer(self, sizes: tuple[int, int]) -> TrainingLoop:
        """The usual one for so many examples and readings, which is compiled if need be."""
        return self._programs.trainer(*sizes)

    def fitter(self, **fields: Any) -> LocalFitter:
        """A strategy's `fit`, with `LocalFitter`'s fields."""
        return LocalFitter(**fields)

    def augmenter(self, schema: Schema, encoding: Encoding, real: Rows) -> Augmenter:
        """What makes rows like these."""
        return Augmenter(self._name, self._settings, schema, real)

    def take_made_rows(self) -> None:
        """Is told when such rows have joined the training rows, or have taken their place."""

    def as_shown(self, rows: int, class_counts: Array) -> tuple[int, Array]:
        """These, as a strategy may know them."""
        return rows, class_counts

    def as_sent(self, weights: Floats, start: Floats, extras: Mapping[str, Array]) -> Floats:
        """An update's weights, given the model that the edge started from."""
        return weights

    def as_combined(self, model: Model, combined: Update | None, round: int) -> Update:
        """What the strategy's `step` is given, from the updates' mean."""
        assert combined
        return combined
