"""Agreeing on one table's shape with edges that keep their own rows."""

from collections import Counter
from typing import Any

import numpy as np

from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.datasets.tabular.table import (
    Column,
    Rows,
    Schema,
    Table,
    folded,
    in_label_order,
    positive_last,
)
from fedrig.errors import BadInput
from fedrig.protocols.config.schema import OWN_DATA, Experiment
from fedrig.protocols.messages.control import Describe, Described, Hello


def mismatch(ours: Described, theirs: Described) -> str | None:
    """How a newcomer's table differs from one that is already in the run."""
    if folded(ours.target) != folded(theirs.target):
        return f'its target is "{ours.target}", and the others\' is "{theirs.target}"'
    unused = {folded(name) for name in ours.left_out + theirs.left_out}
    own, other = (
        {folded(n): k for n, k in d.columns.items() if folded(n) not in unused}
        for d in (ours, theirs)
    )
    lacking, extra = [n for n in other if n not in own], [n for n in own if n not in other]
    if lacking or extra:
        parts = [
            f"{verb} {', '.join(names[:8])}"
            for verb, names in (("lacks", lacking), ("has", extra))
            if names
        ]
        return f"unlike the others, its table {' and '.join(parts)}; rename columns, or use --drop"
    for name, kind in own.items():
        if "empty" not in (kind, other[name]) and kind != other[name]:
            return f'its column "{name}" holds a {kind}, and the others\' a {other[name]}'
    units = {folded(name): unit for name, unit in theirs.units.items()}
    for name, unit in ours.units.items():
        if folded(name) in own and units.get(folded(name), unit) != unit:
            return f'its column "{name}" is in {unit}, and the others\' in {units[folded(name)]}'
    named, known = (set(map(folded, table.classes)) for table in (ours, theirs))
    if min(len(named), len(known)) > 1 and not named & known:
        named_list, known_list = ", ".join(ours.classes), ", ".join(theirs.classes)
        return f"its classes are {named_list:.80}, and the others' are {known_list:.80}"
    return None


class SchemaAgreement:
    """An admission check for edges that are started by hand: their tables must fit together.

    `has_data` says whether they must bring rows of their own. If it is None, the first one decides.
    """

    def __init__(self, nodes: NodeConnections, settings: Experiment, has_data: bool | None) -> None:
        self._nodes, self._settings, self._has_data = nodes, settings, has_data
        self._by_hand = nodes.membership.by_hand
        self.described: dict[str, Described] = {}

    async def check(self, name: str, hello: Hello) -> str | None:
        """Why this node's table, or its lack of one, does not fit those of the others."""
        if name not in self._by_hand:
            return None
        described = None
        if hello.has_data and not self._other_kind(hello):
            order = Describe(settings=self._settings.model_dump_json())
            described = await self._nodes.ask_joining(name, order, Described)
        if reason := self._other_kind(hello):  # another may have joined meanwhile
            return reason
        if described:
            others = [
                self.described[other] for other in self._nodes.hellos if other in self.described
            ]
            if reason := next(filter(None, (mismatch(described, other) for other in others)), None):
                return reason
            self.described[name] = described
        return None

    def _other_kind(self, hello: Hello) -> str | None:
        hellos = self._nodes.hellos
        expected = next(
            (hellos[name].has_data for name in self._by_hand if name in hellos), self._has_data
        )
        if expected in (None, hello.has_data):
            return None
        if expected:
            return "this run needs each edge's own table; add --data"
        return "this run hands out its own rows; leave --data out"

    def table(self) -> Table | None:
        """The agreed columns and classes, with no rows. None if the edges brought no table."""
        if not self._nodes.hellos[self._by_hand[0]].has_data:
            return None
        tables = [self.described[name] for name in self._by_hand]
        unused = {folded(name) for table in tables for name in table.left_out}
        columns: dict[str, Any] = {}
        counts, spelling = Counter[str](), dict[str, str]()
        for table in tables:
            for name, kind in table.columns.items():
                if kind != "empty" and folded(name) not in unused:
                    column = columns.setdefault(folded(name), Column(name=name, kind=kind))
                    if unit := table.units.get(name):
                        columns[folded(name)] = column.model_copy(update={"unit": unit})
            for name, count in table.classes.items():
                counts[spelling.setdefault(folded(name), name)] += count
        if len(counts) < 2 or not columns:
            raise BadInput(
                "Between them, the edges' tables need an input and two classes of 5 rows or more."
            )
        ordered = {spelling[key]: counts[spelling[key]] for key in in_label_order(spelling)}
        classes = positive_last(ordered, self._settings.positive, self._settings.conventions)
        schema = Schema(columns=list(columns.values()), target=tables[0].target, classes=classes)
        no_rows = Rows(np.zeros((0, len(columns))), np.zeros(0, np.int32))
        notes = tuple(
            f"Left out everywhere, since {edge} leaves them out: {', '.join(table.left_out):.300}."
            for edge, table in zip(self._by_hand, tables, strict=True)
            if any(
                folded(name) in map(folded, other.columns)
                for name in table.left_out
                for other in tables
            )
        )
        return Table(
            OWN_DATA, schema, no_rows, notes=notes, reported=[counts[name] for name in classes]
        )
