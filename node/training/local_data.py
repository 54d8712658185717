"""A node's own table, of which only names, counts and merged summaries ever leave it."""

from dataclasses import replace

import numpy as np

from fedrig.datasets.split import Indices, SplitRule, split
from fedrig.datasets.tabular.encoding import COMMON
from fedrig.datasets.tabular.table import Rows, Schema, Table, folded
from fedrig.errors import BadInput, PeerError
from fedrig.node.runtime.context import NodeOptions
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.events.run import Note
from fedrig.protocols.messages.control import Described
from fedrig.protocols.privacy import rows_leave_edges
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.base import Topology


class LocalData:
    """The table that a node's owner gave it.

    Attributes:
        test_units: Once it is split, a number for each test row, equal for a patient's rows.
    """

    def __init__(self, options: NodeOptions) -> None:
        self._options = options
        self._table: Table | None = None
        self.test_units: Indices = np.zeros(0, np.intp)

    def describe(self, settings: Experiment) -> Described:
        """Reads the table, and says which columns and classes it has."""
        from fedrig.datasets.tabular.loader import ReadOptions, read_table

        asked = settings.model_dump(
            include={"target", "group", "drop", "keep", "bins", "conventions"}
        )
        table = read_table(ReadOptions(**asked | dict(self._options.data or {})), least_classes=1)
        self._table = table
        for note in table.notes:
            self._options.emit(Note(note))
        counts = zip(table.schema.classes, np.bincount(table.rows.labels).tolist(), strict=True)
        empty = [name for name, why in table.left_out.items() if why == "empty"]
        return Described(
            target=table.schema.target,
            classes={name: count for name, count in counts if count >= COMMON},
            columns={c.name: c.kind for c in table.schema.columns} | dict.fromkeys(empty, "empty"),
            units={column.name: column.unit for column in table.schema.columns if column.unit},
            left_out=[name for name in table.left_out if name not in empty],
        )

    def rows(
        self, settings: Experiment, topology: Topology, agreed: Schema, name: str
    ) -> tuple[Schema, dict[str, Rows]]:
        """The agreed columns with this node's own categories, and its rows in them, by use."""
        if reason := rows_leave_edges(settings, topology):
            raise BadInput(f"This node keeps its rows to itself, and {reason}.")
        if (table := self._table) is None:
            raise PeerError("the coordinator did not ask this node to describe its table")
        own = {folded(column.name): at for at, column in enumerate(table.schema.columns)}
        values = np.full((len(table.rows), len(agreed.columns)), np.nan, order="F")
        columns = list(agreed.columns)
        for index, column in enumerate(agreed.columns):
            if (at := own.get(folded(column.name))) is not None:
                columns[index], values[:, index] = (
                    table.schema.columns[at],
                    table.rows.values[:, at],
                )
        number = {folded(label): index for index, label in enumerate(agreed.classes)}
        labels = np.array([number.get(folded(c), -1) for c in table.schema.classes], np.int32)
        rows = Rows(values, labels[table.rows.labels])
        random = keyed(settings.seed, "split", name)
        parted = split(replace(table, sites=None), SplitRule.of(settings), random)
        train, own_validation = parted.hold_out(parted.train, settings.edge_validation or 0, random)
        uses = {"train": train, "test": parted.test, "edge_validation": own_validation}
        if unknown := int((rows.labels < 0).sum()):
            self._options.emit(Note(f"Left out {unknown} rows, of classes too rare to be named."))
        kept = {use: rows.take(which[rows.labels[which] >= 0]) for use, which in uses.items()}
        self.test_units = parted.units[parted.test[rows.labels[parted.test] >= 0]]
        return agreed.model_copy(update={"columns": columns}), kept
