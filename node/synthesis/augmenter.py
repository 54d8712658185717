"""A node's part in augmentation: making rows from its own training rows, or taking those given."""

from collections.abc import Mapping

import numpy as np

from fedrig.datasets.synthetic.counts import class_counts, oversampled
from fedrig.datasets.synthetic.transform import TableTransform
from fedrig.datasets.tabular.table import Rows, Schema
from fedrig.node.synthesis.synthesiser import Synthesiser
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.events.node import GanRowsAugmented, RowsAugmented
from fedrig.protocols.messages.control import AddRows, Augment, MakeRows
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.names import CLOUD


class Augmenter:
    """Makes rows like a node's real ones. A GAN is compiled at once, and trained on demand."""

    def __init__(self, name: str, settings: Experiment, schema: Schema, real: Rows) -> None:
        self._name, self._settings, self._real = name, settings, real
        self._classes = len(schema.classes)
        trains_gan = name == CLOUD if settings.has_pooled_gan else settings.augment == "gan"
        self._synthesiser = None
        if trains_gan:
            latent = TableTransform(schema.columns, real.values, real.labels)
            self._synthesiser = Synthesiser(latent, self._classes, real)

    def rows_for(self, order: Augment) -> tuple[Rows, RowsAugmented]:
        """The rows that an order calls for, and the event that records them."""
        if isinstance(order, AddRows):
            given = Rows(order.rows.values, order.rows.labels)
            return given, RowsAugmented(rows=len(given))
        options, random = self._settings.synthetic, keyed(self._settings.seed, "gan", self._name)
        if isinstance(order, MakeRows):
            real = np.bincount(self._real.labels, minlength=self._classes)
            counts = class_counts(real, order.rows, options.balance, options.alone)
        else:
            counts = order.counts.astype(np.int64)
        event: RowsAugmented
        if gan := self._synthesiser:
            made = gan.make(counts, options.steps, random)
            event = GanRowsAugmented(rows=len(made), steps=gan.steps, kept_copies=gan.kept_copies)
        else:
            made = oversampled(self._real, counts, random)
            event = RowsAugmented(rows=len(made))
        ids = self._real.column_group_ids
        return Rows(
            made.values, made.labels, None if ids is None else np.resize(ids, len(made))
        ), event


def augmenter_for(
    name: str, settings: Experiment, schema: Schema, rows: Mapping[str, Rows]
) -> Augmenter | None:
    """None unless the run augments and this node has rows to learn from: its own, or the pooled."""
    real = rows.get("train", rows.get("pooled"))
    if settings.augment == "none" or real is None:
        return None
    return Augmenter(name, settings, schema, real)
