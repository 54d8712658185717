"""A table once it is understood: named columns over one matrix of numbers. No pandas here."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel


class DataError(ValueError):
    """A table cannot be used as asked. The message names the cause and the remedy."""


class Column(BaseModel, frozen=True):
    name: str
    kind: Literal["number", "category", "date"]
    categories: list[str] = []


class Schema(BaseModel, frozen=True):
    columns: list[Column]
    target: str
    classes: list[str]
    column_groups: dict[str, list[str]] = {}

    def seen_through(self, rows: "Rows", views: NDArray[np.int32]) -> "Rows":
        """The rows with every column outside each one's group missing."""
        names = [column.name for column in self.columns]
        visible = np.array([np.isin(names, group) for group in self.column_groups.values()])
        return Rows(np.where(visible[views], rows.values, np.nan), rows.labels, views)


@dataclass(frozen=True)
class Rows:
    """A category is held as its position in the column's list, and a missing cell as NaN."""

    values: NDArray[np.float64]
    labels: NDArray[np.int32]
    views: NDArray[np.int32] | None = None  # for each row, the group of columns that it has

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, which: NDArray[np.intp]) -> "Rows":
        return Rows(self.values[which], self.labels[which])


@dataclass(frozen=True)
class Labelling:
    """A column that sorts the rows, such as the site, and is not shown to the model."""

    column: str
    names: list[str]
    codes: NDArray[np.int32]


@dataclass(frozen=True)
class Table:
    name: str
    schema: Schema
    rows: Rows
    sites: Labelling | None = None
    groups: Labelling | None = None
    simulated: bool = False
    notes: tuple[str, ...] = ()  # what the user should know about how it was read

    def counts(self) -> dict[str, object]:
        per_class = np.bincount(self.rows.labels, minlength=len(self.schema.classes))
        return {
            "rows": len(self.rows),
            "features": len(self.schema.columns),
            "classes": dict(zip(self.schema.classes, per_class.tolist(), strict=True)),
        }
