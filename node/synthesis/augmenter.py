"""A node's part in augmentation: making rows from its own training rows, or taking those given."""

import numpy as np

from fedrig.datasets.synthetic.counts import class_counts, oversampled
from fedrig.datasets.tabular.table import Rows, Schema
from fedrig.node.synthesis.synthesiser import Synthesiser
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.control import Augment
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.names import CLOUD


class Augmenter:
    def __init__(self, name: str, settings: Experiment, schema: Schema, real: Rows) -> None:
        self._name, self._settings, self._real = name, settings, real
        self._classes = len(schema.classes)
        self.synthesiser: Synthesiser | None = None
        trains_gan = name == CLOUD if settings.has_pooled_gan else settings.augment == "gan"
        if trains_gan:
            self.synthesiser = Synthesiser(schema.columns, self._classes, real)

    def made(self, order: Augment) -> Rows:
        if order.given:
            return Rows(order.given.values, order.given.labels)
        wish, random = self._settings.synthetic, keyed(self._settings.seed, "gan", self._name)
        if order.counts is None:
            real = np.bincount(self._real.labels, minlength=self._classes)
            counts = class_counts(real, order.rows, wish.balance, wish.alone)
        else:
            counts = order.counts.astype(np.int64)
        if self.synthesiser:
            made = self.synthesiser.make(counts, wish.steps, random)
        else:
            made = oversampled(self._real, counts, random)
        column_group_ids = (
            None
            if self._real.column_group_ids is None
            else np.resize(self._real.column_group_ids, len(made))
        )
        return Rows(made.values, made.labels, column_group_ids)
