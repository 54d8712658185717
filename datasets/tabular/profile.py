"""What a site tells the coordinator about its own table, before it is let into a run."""

from collections.abc import Collection
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fedrig.datasets.form import ExampleForm
from fedrig.datasets.tabular.cells import tidy
from fedrig.datasets.tabular.encoding import COMMON, ColumnSummary, cell_owners, common_counts
from fedrig.datasets.tabular.spelling import Names
from fedrig.datasets.tabular.table import Column, Table, Values

FEW_NUMBERS = 12  # a column with so few different numbers may be codes, so they are listed


class ColumnProfile(ColumnSummary, frozen=True):
    """One column's summary. Its `categories` are as the site spells them, or its few numbers."""

    kind: Literal["number", "category", "date", "empty"]
    unit: str = ""
    is_listed: bool = False  # whether nine in ten of its rows have a value that is named
    is_withheld: bool = False  # under differential privacy, it has a kind and a unit only


class SiteProfile(BaseModel, frozen=True):
    """No figure in it is of fewer than `COMMON` rows."""

    target: str
    classes: dict[str, int]  # with their rows in the whole table
    columns: dict[str, ColumnProfile]  # of the training rows
    left_out: list[str]
    form: ExampleForm = ExampleForm()
    rows: int = 0  # of the whole table, if it has no classes
    outcome: ColumnProfile | None = None  # of a target that is a number or a time
    test_digest: str = ""  # under privacy, where no figure could tell two tables apart

    def only(self, names: Collection[str]) -> Self:
        """Without a word on any column but these."""
        wanted = Names(names)
        columns = {name: each for name, each in self.columns.items() if wanted.find(name)}
        left_out = [name for name in self.left_out if wanted.find(name)]
        return self.model_copy(update={"columns": columns, "left_out": left_out})

    def layout(self) -> Self:
        """With no figure, and no name of a class or a category: what privacy lets a site send."""

        def bare(column: ColumnProfile) -> ColumnProfile:
            return ColumnProfile(kind=column.kind, unit=column.unit, is_withheld=True)

        windows = self.form.windows and self.form.windows.model_copy(update={"gap": None})
        return type(self)(
            target=self.target,
            classes={},
            columns={name: bare(column) for name, column in self.columns.items()},
            left_out=self.left_out,
            form=self.form.model_copy(update={"windows": windows}),
            outcome=self.outcome and bare(self.outcome),
            test_digest=self.test_digest,
        )

    def is_of_same_rows(self, other: Self) -> bool:
        """Whether the two agree, but for the rounding of another machine's sums."""
        ours, theirs = ([each.mean for each in side.columns.values()] for side in (self, other))
        return self._counts() == other._counts() and bool(np.allclose(ours, theirs, rtol=1e-9))

    def _counts(self) -> object:
        counts = [(column.count, column.categories) for column in self.columns.values()]
        return self.classes, counts, self.test_digest

    @classmethod
    def of(cls, table: Table, train: NDArray[np.intp]) -> Self:
        """The profile of a table, of which these rows are not for testing."""
        people = table.groups.codes[train].astype(np.intp) if table.groups else None
        schema, rows = table.schema, table.rows.take(train)
        owners, target = (
            cell_owners(schema, rows, people),
            Column(name=schema.target, kind="number"),
        )
        columns = {
            column.name: _profile(column, cells, owners)
            for column, cells in zip(schema.columns, rows.cells(schema).T, strict=True)
        }
        empty = [name for name, why in table.left_out.items() if why == "empty"]
        return cls(
            target=table.schema.target,
            classes={name: n for name, n in table.counts()["classes"].items() if n >= COMMON},
            columns=columns | dict.fromkeys(empty, ColumnProfile(kind="empty")),
            left_out=[name for name in table.left_out if name not in empty],
            form=schema.form,
            rows=0 if schema.classes else len(table.rows),
            outcome=None if rows.targets is None else _profile(target, rows.targets, people),
        )


def as_categories(column: Column, cells: Values) -> tuple[Column, Values]:
    """A column of numbers as categories, for a run in which other sites have words in it."""
    levels, codes = np.unique(cells, return_inverse=True)
    names = [tidy(level) for level in levels if not np.isnan(level)]
    return Column(name=column.name, kind="category", categories=names), np.where(
        np.isnan(cells), np.nan, codes
    )


def _profile(column: Column, cells: Values, people: NDArray[np.intp] | None) -> ColumnProfile:
    summary = ColumnSummary.of(column, cells, COMMON, people).model_dump()
    listed, codes = column, cells
    if column.kind == "number" and len(np.unique(cells)) <= FEW_NUMBERS:
        listed, codes = as_categories(column, cells)
    summary["categories"] = (
        common_counts(listed, codes, COMMON, people) if listed.categories else {}
    )
    filled = int(np.isfinite(cells).sum())
    return ColumnProfile(
        **summary,
        kind=column.kind,
        unit=column.unit if summary["count"] else "",
        is_listed=sum(summary["categories"].values()) > 0.9 * filled,
    )
