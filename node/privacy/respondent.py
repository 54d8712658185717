"""An edge's answers to the surveys from which a private run gets its scaling and categories."""

import json
from collections import Counter
from functools import cached_property

import numpy as np

from fedrig.datasets.private.patients import histogram, one_row_each, one_value_each
from fedrig.datasets.tabular.encoding import COMMON, People
from fedrig.datasets.tabular.spelling import Names, places_among
from fedrig.datasets.tabular.table import Column, Rows, Schema, Values
from fedrig.node.privacy.account import PrivacyAccount
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.privacy import Survey, Surveyed
from fedrig.protocols.privacy.noise import KeyStream
from fedrig.protocols.privacy.surveys import with_noise


class Respondent:
    """Counts one edge's training rows, with one say for each patient, or for the whole edge."""

    def __init__(
        self,
        name: str,
        settings: Experiment,
        schema: Schema,
        rows: Rows,
        patients: People,
        account: PrivacyAccount,
    ) -> None:
        self._name, self._settings, self._account = name, settings, account
        self._schema, self._rows = schema, rows
        self._adds_noise = settings.privacy_unit == "patient"
        self._units = patients if self._adds_noise else np.zeros(len(rows), np.intp)

    def answer(self, order: Survey) -> Surveyed:
        """See `Survey`."""
        exact, settings, spent = self._counted(order), self._settings, self._account.spent
        if not self._adds_noise:
            return exact
        self._account.change_to(
            spent.with_release(order.noise_multiplier, order.finds_names), settings
        )
        stream = KeyStream.of(settings, "survey", self._name, spent.precision)
        return with_noise(order, exact, stream, settings.delta)

    @cached_property
    def _votes(self) -> dict[str, tuple[Column, Values]]:
        """By the name of each column and of the target: a value for each unit."""
        schema, rows = self._schema, self._rows
        random = KeyStream.of(self._settings, "votes", self._name).generator()
        values = one_value_each(schema, rows, self._units, random).T
        chosen = one_row_each(self._units, len(rows), random)
        target = Column(name=schema.target, kind="category", categories=schema.classes)
        outcomes = rows.labels[chosen].astype(float)
        if rows.targets is not None:
            target, outcomes = Column(name=schema.target, kind="number"), rows.targets[chosen]
        pairs = [*zip(schema.columns, values, strict=True), (target, outcomes)]
        return {column.name: (column, cells) for column, cells in pairs}

    def _counted(self, order: Survey) -> Surveyed:
        own, nothing = Names(self._votes), (Column(name="", kind="number"), np.zeros(0))
        asked = [self._votes.get(own.find(name) or "", nothing) for name in order.columns]
        if order.of == "patients":
            return Surveyed(counts=np.array([len(self._votes[self._schema.target][1])], float))
        if order.cuts is not None:
            pairs = zip(asked, order.cuts, strict=True)
            counts = [histogram(cells, cuts) for (_, cells), cuts in pairs]
            return Surveyed(counts=np.concatenate(counts, dtype=float))
        found = {name: self._names(*pair) for name, pair in zip(order.columns, asked, strict=True)}
        if not order.known:
            return Surveyed(counts=np.zeros(0), names=json.dumps(self._nameable(found)))
        [by_name] = found.values()
        places = np.array(places_among(order.known, by_name), np.intp) + 1  # 0 is for all others
        known = np.bincount(places, list(by_name.values()), 1 + len(order.known))
        return Surveyed(counts=known[1:].astype(float))

    @staticmethod
    def _names(column: Column, codes: Values) -> Counter[str]:
        counts = Counter[str]()
        if column.kind == "category":
            known, sizes = np.unique(codes[~np.isnan(codes)], return_counts=True)
            for code, size in zip(known.astype(int).tolist(), sizes.tolist(), strict=True):
                counts[column.categories[code]] += size
        return counts

    def _nameable(self, found: dict[str, Counter[str]]) -> dict[str, Counter[str]]:
        """A name that leaves without noise must, as always, be that of `COMMON` rows or more."""
        if self._adds_noise:
            return found
        schema, rows, own = self._schema, self._rows, Names(self._votes)
        every = dict(
            zip(self._votes, [*rows.cells(schema).T, rows.labels.astype(float)], strict=True)
        )
        for name, votes in found.items():
            if key := own.find(name):
                in_rows = self._names(self._votes[key][0], every[key])
                found[name] = Counter({n: c for n, c in votes.items() if in_rows[n] >= COMMON})
        return found
