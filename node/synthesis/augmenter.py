"""A node's part in augmentation: making rows from its own training rows, or taking those given."""

from collections.abc import Sequence

import numpy as np

from fedrig.datasets.synthetic.counts import Counts, class_counts, oversampled
from fedrig.datasets.synthetic.transform import TableTransform
from fedrig.datasets.tabular.encoding import People
from fedrig.datasets.tabular.table import Column, Rows, Schema
from fedrig.node.metering.work import WorkCounter
from fedrig.node.synthesis.private import private_rows
from fedrig.node.synthesis.synthesiser import Synthesiser
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.units import GAN_ROW, GAN_STEP, PRIVATE_GAN_STEP, SHUFFLED_ROW
from fedrig.protocols.events.node import GanRowsAugmented, RowsAugmented
from fedrig.protocols.messages.control import AddRows, Augment, MakeRows
from fedrig.protocols.messages.privacy import PrivacyPlan
from fedrig.protocols.privacy.noise import KeyStream
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.names import CLOUD


class Augmenter:
    """Makes rows like a node's real ones. A GAN is compiled at once, and trained on demand.

    Attributes:
        columns: Those of the rows that it makes.
        synthesiser: If this node trains a GAN without privacy.
    """

    def __init__(self, name: str, settings: Experiment, schema: Schema, real: Rows) -> None:
        self._name, self._settings, self._real = name, settings, real
        self._classes, self.columns = len(schema.classes), schema.columns
        trains_gan = name == CLOUD if settings.has_pooled_gan else settings.augment == "gan"
        self.synthesiser = None
        if trains_gan:
            latent = TableTransform(schema.columns, real.values, real.labels)
            self.synthesiser = Synthesiser(latent, self._classes, real)

    def rows_for(self, order: Augment, work: WorkCounter) -> tuple[Rows, RowsAugmented]:
        """The rows that an order calls for, and the event that records them."""
        if isinstance(order, AddRows):
            given = Rows(**vars(order.rows))
            return given, RowsAugmented(rows=len(given))
        options = self._settings.synthetic
        if isinstance(order, MakeRows):
            real = self._class_sizes()
            counts = class_counts(
                real, order.rows or int(real.sum()), options.balance, options.alone
            )
        else:
            counts = order.counts.astype(np.int64)
        made, event = self._made(counts, work)
        ids = self._real.column_group_ids
        return Rows(
            made.values, made.labels, None if ids is None else np.resize(ids, len(made))
        ), event

    def _class_sizes(self) -> Counts:
        return np.bincount(self._real.labels, minlength=self._classes)

    def _made(self, counts: Counts, work: WorkCounter) -> tuple[Rows, RowsAugmented]:
        work.count(SHUFFLED_ROW, int(counts.sum()))
        random = keyed(self._settings.seed, "gan", self._name)
        if not (gan := self.synthesiser):
            return oversampled(self._real, counts, random), RowsAugmented(rows=int(counts.sum()))
        made = gan.make(counts, self._settings.synthetic.steps, random)
        work.count(GAN_STEP, gan.gan.steps_taken)
        work.count(GAN_ROW, gan.gan.rows_drawn)
        return made, GanRowsAugmented(rows=len(made), steps=gan.steps, kept_copies=gan.kept_copies)


class PrivateAugmenter(Augmenter):
    """Makes rows inside the budget of patient-level privacy, in the run's own categories.

    The plan pays for one GAN. So it trains one, and if it is asked again gives the same rows.
    """

    def __init__(
        self,
        name: str,
        settings: Experiment,
        columns: Sequence[Column],
        real: Rows,
        patients: People,
        plan: PrivacyPlan,
    ) -> None:
        self._name, self._settings, self._real = name, settings, real
        self._patients, self._plan, self.columns = patients, plan, list(columns)
        self._rows: Rows | None = None
        self.synthesiser = None

    def _class_sizes(self) -> Counts:
        return np.array(self._plan.classes)

    def _made(self, counts: Counts, work: WorkCounter) -> tuple[Rows, RowsAugmented]:
        if self._rows is None:
            stream = KeyStream.of(self._settings, "gan", self._name)
            self._rows = private_rows(
                self.columns, self._real, self._patients, self._plan, counts, stream
            )
        steps = self._plan.spent.gan.count
        work.count(PRIVATE_GAN_STEP, steps)
        work.count(GAN_ROW, len(self._rows))
        return self._rows, GanRowsAugmented(rows=len(self._rows), steps=steps, kept_copies=False)
