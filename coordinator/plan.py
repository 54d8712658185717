"""A run, fully decided and checked, before any node starts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fedrig.datasets.split import Indices
from fedrig.datasets.tabular.table import Rows, Table
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.topologies.base import Topology
from fedrig.protocols.topologies.names import with_role


@dataclass(frozen=True)
class Plan:
    settings: Experiment  # with every default worked out
    topology: Topology
    names: list[str]
    table: Table
    rows: Mapping[str, Mapping[str, Indices]]  # by node, then by use
    sites: Mapping[str, str]  # by edge, if rows are dealt by site
    notes: list[str]
    column_group_ids: Mapping[str, int]  # by edge, the group of columns that it sees

    @property
    def edges(self) -> list[str]:
        return with_role("edge", self.names)

    def dealt_to(self, name: str) -> dict[str, Rows]:
        """A node's rows by use, with only the columns that it sees, and flipped labels if asked."""
        schema, dealt = self.table.schema, {}
        for use, indices in self.rows[name].items():
            rows = self.table.rows.take(indices)
            if schema.column_groups:
                column_group_ids = np.full(len(rows), self.column_group_ids.get(name, 0), np.int32)
                if use == "aggregator_validation":  # each class's rows go to the groups in turn
                    turns = np.arange(len(rows)) % len(schema.column_groups)
                    column_group_ids[np.argsort(rows.labels, kind="stable")] = turns
                rows = schema.seen_through(rows, column_group_ids)
            if name in self.settings.flip_labels and use in ("train", "edge_validation"):
                rows = replace(rows, labels=(rows.labels + 1) % len(schema.classes))
            dealt[use] = rows
        return dealt
