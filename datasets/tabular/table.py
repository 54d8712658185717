"""A table once it is understood: named columns over one matrix of numbers. No pandas here."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fedrig.datasets.tabular.spelling import YES_OR_NO, folded
from fedrig.errors import BadInput

IDENTIFIER = "an identifier"
USES = ("train", "test", "validation")
TRAIN, TEST, VALIDATION = range(3)
HOURS = "hours"  # the unit of a duration
SECONDS_A_DAY = 86_400
Values = NDArray[np.float64]  # cells as numbers: see `Rows`


# Stored runs have hashes without these.
_NOT_HASHED: Any = {"columns": {"__all__": {"unit", "date_order"}}, "synonyms": True}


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
    if len(names) != 2 or conventions == 1:
        return names
    answers = {name: "no" if name == "-1" else YES_OR_NO.get(folded(name)) for name in names}
    if set(answers.values()) == {"no", "yes"}:
        return sorted(names, key=lambda name: answers[name] == "yes")
    return sorted(names, key=lambda name: -counts[name])


class Column(BaseModel, frozen=True):
    """An input column's name and kind, and its categories if it has any."""

    name: str
    kind: Literal["number", "category", "date"]
    categories: list[str] = []
    unit: str = ""  # that its cells had, such as mg, in lower case
    date_order: str = ""  # day-first or month-first, if its cells were like 01/02/2024


class Written(BaseModel, frozen=True):
    """How a table was written, and what the user amended: new rows are read in the same way.

    The fields are the settings of the same names, as they were given or found.
    """

    encoding: str | None = None
    header: bool = True
    decimal: str | None = None
    rename: dict[str, str] = {}
    labels: dict[str, str | dict[str, str]] = {}
    factors: dict[str, list[float]] = {}
    conventions: int = 2


class Schema(BaseModel, frozen=True):
    """A table's input columns, and the target with its classes."""

    columns: list[Column]
    target: str
    classes: list[str]
    column_groups: dict[str, list[str]] = {}
    # Among sites with their own tables: by column or target, the run's spelling of each value.
    synonyms: dict[str, dict[str, str]] = {}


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
    uses: NDArray[np.int8] | None = None  # places in `USES`, if the user gave the split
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
    written: Written = field(default_factory=Written)
    reported: Sequence[int] = ()  # each class's rows, for a table whose rows stay on their edges

    @cached_property
    def sha256(self) -> str:
        """Of the table as it was understood, so that two savings of one table agree."""
        digest = hashlib.sha256(self.schema.model_dump_json(exclude=_NOT_HASHED).encode())
        sorters = [part.codes for part in (self.sites, self.groups) if part]
        uses = [] if self.uses is None else [self.uses]
        for array in (*self.rows.values.T, self.rows.labels, *sorters, *uses):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def training_sites(self) -> NDArray[np.intp]:
        """The sites that get an edge: all but those whose rows the user keeps from training."""
        assert self.sites
        if self.uses is None:
            return np.arange(len(self.sites.names))
        return np.unique(self.sites.codes[self.uses == TRAIN]).astype(np.intp)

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
