"""A node's own table, of which only names, and figures of five rows or more, ever leave it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedrig.datasets.private.patients import digest_of, patient_numbers, split_by_tosses
from fedrig.datasets.series.timeline import Timeline
from fedrig.datasets.split import Indices, Split, SplitRule, split
from fedrig.datasets.tabular.encoding import COMMON, Encoding, People, TableSummary
from fedrig.datasets.tabular.profile import SiteProfile, as_categories
from fedrig.datasets.tabular.spelling import Names, folded, meanings, places_among
from fedrig.datasets.tabular.table import Rows, Schema, Table
from fedrig.errors import BadInput, PeerError
from fedrig.node.runtime.context import NodeOptions
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.events.run import Note
from fedrig.protocols.messages.control import Described
from fedrig.protocols.privacy.own_data import rows_leave_edges
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.base import Topology

_LISTS = ("drop", "keep", "categories", "numbers")  # the coordinator's add to the owner's
# The coordinator's hold unless the owner gives others.
_FOR_ALL_SITES = (
    *("target", "task", "event", "group", "split", "bins", "conventions", "image_size"),
    *("time", "time_unit", "series", "window", "stride", "horizon", "step", "gap", "pivot"),
)


@dataclass(frozen=True)
class OwnRows:
    """A site's rows in the run's columns and classes."""

    schema: Schema  # with this site's own categories, in the run's spellings
    by_use: dict[str, Rows]
    summary: TableSummary
    test_units: Indices  # a number for each test row, equal for a patient's rows
    test_about: dict[str, Any]  # each test row's place in the site's file, and the like
    test_timeline: Timeline | None
    patients: People  # of the training rows


class LocalData:
    """The table that a node's owner gave it."""

    def __init__(self, name: str, options: NodeOptions) -> None:
        self._name, self._options = name, options
        self._read: tuple[Table, Split, np.random.Generator] | None = None

    @property
    def is_read(self) -> bool:
        """Whether `describe` has been called."""
        return self._read is not None

    def describe(self, settings: Experiment) -> Described:
        """Reads the table, sets its test rows aside, and gives the profile of the rest."""
        from fedrig.datasets.reading.options import ReadOptions
        from fedrig.datasets.reading.screening import is_named_as_personal
        from fedrig.datasets.sources import read_table

        own = dict(self._options.data or {})
        asked = settings.model_dump(include=set(_FOR_ALL_SITES)) | own
        if asked.get("event") or asked.get("horizon"):  # there it decides what the labels are
            asked.setdefault("positive", settings.positive)
        for key in _LISTS:  # only the owner can make an input of patients' names or numbers
            allowed = (
                n for n in getattr(settings, key) if key == "drop" or not is_named_as_personal(n)
            )
            asked[key] = [*allowed, *own.get(key, ())]
        options = ReadOptions(**asked, joins_spellings=not settings.privacy_unit)
        table = read_table(options, least_classes=1, strict=False)
        for note in table.notes:
            self._options.emit(Note(note))
        random = keyed(settings.seed, "split", self._name)
        rule = SplitRule.of(settings)
        if settings.privacy_unit == "patient":
            tossed = split_by_tosses(table, rule, settings.seed)
            rule = rule if tossed is table else replace(rule, folds=None, validation=0)
            table = tossed
        parts = split(replace(table, sites=None), rule, random)
        self._read = table, parts, random
        profile = SiteProfile.of(table, parts.train)
        if settings.privacy_unit:
            profile = profile.model_copy(update={"test_digest": digest_of(table, parts.test)})
        return Described(
            profile=profile.only(
                settings.columns or [*profile.columns, *profile.left_out]
            ).model_dump_json()
        )

    def training_rows(self) -> tuple[Schema, Rows, People]:
        """As the table was read, before the sites have agreed on columns and classes."""
        assert self._read
        table, parts, _ = self._read
        return table.schema, table.rows.take(parts.train), patient_numbers(table, parts.train)

    def rows(self, settings: Experiment, topology: Topology, agreed: Schema) -> OwnRows:
        """The rows, for the schema that all sites have agreed on.

        The summary is of the very rows that the profile was. Were it of a few fewer, the difference
        between the two would describe those few.
        """
        if reason := rows_leave_edges(settings, topology):
            raise BadInput(f"This node keeps its rows to itself, and {reason}.")
        if self._read is None:
            raise PeerError("the coordinator did not ask this node to describe its table")
        table, parts, random = self._read
        schema, rows = _conformed(table, agreed, settings)
        train, own_validation = parts.hold_out(parts.train, settings.edge_validation or 0, random)
        uses = {
            "train": train,
            "test": parts.test,
            "validation": parts.validation,
            "edge_validation": own_validation,
        }
        if unknown := int((rows.labels < 0).sum()):
            self._options.emit(Note(f"Left out {unknown} rows, of classes too rare to be named."))
        uses = {use: which[rows.labels[which] >= 0] for use, which in uses.items()}
        if len(uses["train"]) < COMMON or 0 < len(uses["edge_validation"]) < COMMON:
            raise BadInput(
                f"{table.name} leaves fewer than {COMMON} rows to train or to validate on, and "
                "what this node sends would describe them. Give more rows."
            )
        people = table.groups.codes[parts.train].astype(np.intp) if table.groups else None
        return OwnRows(
            schema,
            {use: rows.take(which) for use, which in uses.items()},
            TableSummary.of(schema, rows.take(parts.train), COMMON, people),
            parts.units[uses["test"]],
            table.identified(uses["test"]),
            table.timeline.take(uses["test"]) if table.timeline else None,
            patient_numbers(table, uses["train"]),
        )

    def as_written_here(self, encoding: Encoding) -> Encoding:
        """The run's encoding, such that new rows are read as this site's own table was."""
        assert self._read
        table = self._read[0]
        names, own = (
            Names(c.name for c in table.schema.columns),
            {c.name: c for c in table.schema.columns},
        )
        columns = [
            column.model_copy(update={"date_order": own[name].date_order})
            if (name := names.find(column.name))
            else column
            for column in encoding.columns
        ]
        return encoding.model_copy(
            update={"columns": columns, "written": table.written, "form": table.schema.form}
        )


def misfits(own: TableSummary, encoding: Encoding) -> Iterator[str]:
    """For the owner: under privacy the coordinator cannot compare the sites' values, but a site can
    set its own against the run's scaling and categories."""
    far, unnamed = [], []
    for column in encoding.columns:
        summary = own.columns[column.name]
        known = sum(summary.categories.get(name, 0) for name in column.categories)
        if known < 0.8 * sum(summary.categories.values()):
            unnamed.append(column.name)
        mean, scale = encoding.scaling_of(column)
        distance, deviation = abs(summary.mean - mean), summary.spread.deviation
        # A site in another unit also widens the run's scale, so its own deviation is tried too.
        is_flag = 0 <= summary.mean <= 1 and deviation <= 0.5 and mean <= 1
        is_apart = encoding.is_scaled and not is_flag and 0 < 5 * deviation < min(distance, scale)
        if summary.count and (is_apart or distance > 0.75 * encoding.furthest * scale):
            far.append(f"{column.name} ({summary.mean:.3g} against {mean:.3g})")
    if far:
        yield (
            f"This site's means lie far from the run's in: {', '.join(far):.400}. If that is "
            "another unit, convert it with --set factors. If not, the coordinator should declare "
            "the range."
        )
    if unnamed:
        yield (
            f"Over a fifth of this site's values are not among the run's categories in: "
            f"{', '.join(unnamed):.400}. They count as missing, unless the coordinator "
            "declares them."
        )


def _conformed(table: Table, agreed: Schema, settings: Experiment) -> tuple[Schema, Rows]:
    """The table in the agreed columns and spellings. A class that is not agreed on is -1."""

    def respelled(name: str, values: list[str]) -> list[str]:
        known = agreed.synonyms.get(name, {})
        if settings.privacy_unit:
            places, spellings = places_among(list(known), values), list(known.values())
            return [
                value if at < 0 else spellings[at] for value, at in zip(values, places, strict=True)
            ]
        key_of = meanings([*known, *values], settings.conventions)  # a rare spelling was not sent
        by_key = {key_of[value]: spelling for value, spelling in known.items()}
        return [known.get(value) or by_key.get(key_of[value], value) for value in values]

    rows = table.rows
    if agreed.classes:
        number = {folded(label): index for index, label in enumerate(agreed.classes)}
        own = [number.get(folded(c), -1) for c in respelled(agreed.target, table.schema.classes)]
        rows = replace(rows, labels=np.array(own, np.int32)[rows.labels])
    if agreed.form.shape:
        return agreed, rows
    position = {column.name: at for at, column in enumerate(table.schema.columns)}
    values = np.full((len(rows.values), len(agreed.columns)), np.nan, order="F")
    missing = None if rows.missing is None else np.ones(values.shape, bool)
    columns, names = list(agreed.columns), Names(position)
    for index, wanted in enumerate(agreed.columns):
        if (name := names.find(wanted.name)) is not None:
            column, cells = (
                table.schema.columns[position[name]],
                table.rows.values[:, position[name]],
            )
            if missing is not None and rows.missing is not None:
                missing[:, index] = rows.missing[:, position[name]]
            if wanted.kind == "category" and column.kind != "category":
                column, cells = as_categories(column, cells)
            categories = respelled(wanted.name, column.categories)
            columns[index], values[:, index] = (
                wanted.model_copy(update={"categories": categories}),
                cells,
            )
    return agreed.model_copy(update={"columns": columns}), replace(
        rows, values=values, missing=missing
    )
