"""A table once it is understood: named columns over one matrix of numbers. No pandas here."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypedDict

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fedrig.errors import BadInput

IDENTIFIER = "an identifier"
Values = NDArray[np.float64]  # cells as numbers: see `Rows`


def folded(name: str) -> str:
    """Names and categories that differ only in case, spacing or letter width are the same."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def in_label_order(names: Iterable[str]) -> list[str]:
    """By value if all are numbers, and otherwise by the alphabet."""
    keys = sorted(names)
    return (
        sorted(keys, key=float)
        if all(re.fullmatch(r"-?\d+(\.\d+)?", key) for key in keys)
        else keys
    )


_NOT_HASHED = {"columns": {"__all__": {"unit"}}}  # stored runs have hashes without units
_YES_OR_NO = {
    ("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t"),
    ("negative", "positive"), ("neg", "pos"), ("absent", "present"),
}  # fmt: skip


def positive_last(counts: Mapping[str, int], positive: str | None, conventions: int) -> list[str]:
    """The classes in the model's order, given their rows in label order.

    Of two, the second is the positive one, which precision and recall are for. Unless the user
    names it, that is "yes" or its like, or else the rarer, which is usually the one to be found.
    """
    names = list(counts)
    if positive is not None:
        if len(names) > 2 or folded(positive) not in map(folded, names):
            listed = ", ".join(names[:20])
            raise BadInput(f"positive must be one of two classes, and the classes are: {listed}.")
        return sorted(names, key=lambda name: folded(name) == folded(positive))
    if len(names) == 2 and conventions > 1 and tuple(map(folded, names)) not in _YES_OR_NO:
        return sorted(names, key=lambda name: -counts[name])
    return names


class Column(BaseModel, frozen=True):
    """An input column's name and kind, and its categories if it has any."""

    name: str
    kind: Literal["number", "category", "date"]
    categories: list[str] = []
    unit: str = ""  # that its cells had, such as mg, in lower case


class Schema(BaseModel, frozen=True):
    """A table's input columns, and the target with its classes."""

    columns: list[Column]
    target: str
    classes: list[str]
    column_groups: dict[str, list[str]] = {}


@dataclass(frozen=True)
class Rows:
    """Some of a table's rows, as one matrix of numbers, and their labels.

    A category is held as its position in the column's list, and a missing cell as NaN.
    """

    values: NDArray[np.float64]
    labels: NDArray[np.int32]
    column_group_ids: NDArray[np.int32] | None = (
        None  # for each row, the group of columns that it has
    )

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, which: NDArray[np.intp]) -> "Rows":
        """The rows at these positions."""
        return Rows(self.values[which], self.labels[which])

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        """These rows, one part after another."""
        ids = [part.column_group_ids for part in parts if part.column_group_ids is not None]
        return Rows(
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate(ids) if ids else None,
        )


@dataclass(frozen=True)
class Grouping:
    """A column that sorts the rows, such as the site, and is not shown to the model."""

    column: str
    names: list[str]
    codes: NDArray[np.int32]


class TableCounts(TypedDict):
    """The size of a table."""

    rows: int
    features: int
    classes: dict[str, int]


@dataclass(frozen=True)
class Table:
    """A table that has been read: its schema, rows, sites and groups, and what was decided on the
    way.
    """

    name: str
    schema: Schema
    rows: Rows
    sites: Grouping | None = None
    groups: Grouping | None = None
    simulated: bool = False
    notes: tuple[str, ...] = ()  # what the user should know about how it was read
    header: tuple[str, ...] = ()  # every column, in the file's order
    left_out: Mapping[str, str] = field(default_factory=dict)  # why, by column
    giveaways: tuple[
        tuple[Column, NDArray[np.float64]], ...
    ] = ()  # left out for restating the target

    row_numbers: NDArray[np.int64] | None = None  # each row's place in the file
    # Every column that describes a row, whether or not it is an input: all but the target, site,
    # group and identifiers. The split goes by these, so that it does not depend on the inputs.
    measured: Mapping[str, Values] = field(default_factory=dict)
    reported: Sequence[int] = ()  # each class's rows, for a table whose rows stay on their edges

    @cached_property
    def sha256(self) -> str:
        """Of the table as it was understood, so that two savings of one table agree."""
        digest = hashlib.sha256(self.schema.model_dump_json(exclude=_NOT_HASHED).encode())
        sorters = [part.codes for part in (self.sites, self.groups) if part]
        for array in (*self.rows.values.T, self.rows.labels, *sorters):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def beside_inputs(self) -> Iterator[tuple[Column, NDArray[np.float64]]]:
        """The columns that say something about a row, yet are not shown to a model."""
        yield from self.giveaways
        if self.sites:
            column = Column(name=self.sites.column, kind="category", categories=self.sites.names)
            yield column, self.sites.codes.astype(float)

    def counts(self) -> TableCounts:
        """Its numbers of rows and columns, and of rows in each class."""
        per_class = np.bincount(self.rows.labels, minlength=len(self.schema.classes))
        per_class = np.array(self.reported) if self.reported else per_class
        return {
            "rows": int(per_class.sum()),
            "features": len(self.schema.columns),
            "classes": dict(zip(self.schema.classes, per_class.tolist(), strict=True)),
        }
