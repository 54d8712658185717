"""A run, fully decided and checked, before any node is set up."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from fedrig.coordinator.results.result import headline_for
from fedrig.coordinator.results.totals import PaperTotals
from fedrig.datasets.decision import has_rare_class
from fedrig.datasets.partition import flipped
from fedrig.datasets.split import Indices, Split
from fedrig.datasets.tabular.column_groups import masked
from fedrig.datasets.tabular.encoding import Encoding
from fedrig.datasets.tabular.table import Rows, Table
from fedrig.protocols.arrays import Floats
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.topologies.base import Topology
from fedrig.protocols.topologies.names import with_role
from fedrig.protocols.topologies.sampling import Selector


@dataclass(frozen=True)
class Plan:
    """The nodes of a run, and which of the table's rows and columns each one gets."""

    settings: Experiment  # with every default worked out
    topology: Topology
    names: list[str]
    table: Table
    split: Split | None  # None if the edges have tables of their own
    rows: Mapping[str, Mapping[str, Indices]]  # by node, then by use, such as "train" or "test"
    sites: Mapping[str, str]  # by edge, if rows are partitioned by site
    notes: list[str]
    column_group_of: Mapping[str, int]  # by edge
    papers: Mapping[str, PaperTotals]  # whose own totals the result is to have
    first_model: tuple[Floats, Encoding] | None = None  # with `init`
    select: Selector | None = None  # the strategy's
    has_local_layers: bool = False  # which the strategy keeps on each edge
    takes_full_batches: bool = False  # this and the next are the strategy's `Needs`
    fits: int = 1
    fewest_updates: int = 1  # that the strategy can work with

    @property
    def personalises(self) -> bool:
        """Whether the edges make their personalised models from the final one, after the run."""
        return self.has_local_layers or self.settings.finetune_epochs > 0

    @cached_property
    def has_rare_class(self) -> bool:
        """Whether accuracy would flatter a model that never finds one of the table's classes."""
        sizes = list(self.table.counts()["classes"].values())
        return bool(sum(sizes)) and has_rare_class([size / sum(sizes) for size in sizes])

    @property
    def headline_metric(self) -> str:
        """What the run is judged by while it goes on."""
        return headline_for(self.table.schema.form.task, self.has_rare_class)

    @cached_property
    def edges(self) -> list[str]:
        """The names of the edges."""
        return with_role("edge", self.names)

    def rows_of(self, name: str) -> dict[str, Rows]:
        """A node's rows by use."""
        return {use: self.rows_for(name, use) for use in self.rows[name]}

    def rows_for(self, name: str, use: str, part: slice = slice(None)) -> Rows:
        """A node's rows of one use, with only the columns that it sees, and any flipped labels."""
        schema, rows = self.table.schema, self.table.rows.take(self.rows[name][use][part])
        if schema.column_groups:
            is_for_all_groups = use == "aggregator_validation"
            rows = masked(schema, rows, None if is_for_all_groups else self.column_group_of[name])
        if name in self.settings.flip_labels and use in ("train", "edge_validation"):
            rows = flipped(rows, len(schema.classes))
        return rows
