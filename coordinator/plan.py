"""A run, fully decided and checked, before any node starts."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedrig.datasets.splitting import Indices
from fedrig.datasets.table import Table
from fedrig.protocols.rounds import Topology, with_role
from fedrig.protocols.settings import Experiment


@dataclass(frozen=True)
class Plan:
    settings: Experiment  # with every default worked out
    topology: Topology
    names: list[str]
    table: Table
    rows: Mapping[str, Mapping[str, Indices]]  # by node, then by use
    sites: Mapping[str, str]  # by edge, if rows are dealt by site
    notes: list[str]

    @property
    def edges(self) -> list[str]:
        return with_role("edge", self.names)
