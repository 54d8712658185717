"""A table once it is understood: named columns over one matrix of numbers. No pandas here."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fedrig.datasets.form import ExampleForm
from fedrig.datasets.series.timeline import Timeline
from fedrig.datasets.tabular.spelling import YES_OR_NO, folded
from fedrig.errors import BadInput

IDENTIFIER = "an identifier"
USES = ("train", "test", "validation")
TRAIN, TEST, VALIDATION = range(3)
HOURS = "hours"  # the unit of a duration
SECONDS_A_DAY = 86_400
SAMPLED_CELLS = 4_000_000  # of an edge's arrays: plenty for a mean and a deviation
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
    """A table's input columns, or an array's channels, and the target with any classes."""

    columns: list[Column]
    target: str
    classes: list[str]
    form: ExampleForm = ExampleForm()
    column_groups: dict[str, list[str]] = {}
    # Among sites with their own tables: by column or target, the run's spelling of each value.
    synonyms: dict[str, dict[str, str]] = {}


@dataclass(frozen=True)
class Rows:
    """Some examples before they are scaled and encoded, and what is to be predicted for each.

    Attributes:
        values: A table's rows: a category is its position in the column's list, and a missing cell
            is NaN. Or a series' readings in the same way, with the latest value carried into each
            missing cell. Or arrays, each as one flat row of bytes or float32.
        labels: Each example's class. A split keeps their shares, so other tasks have them too: for
            survival 1 is the event, and for regression they say which tenth the target is in.
        column_group_ids: For each row of `values`, the group of columns that it has.
        targets: The number to predict, or for survival the time.
        ends: Of a series: each window's last reading. It has the `length` readings up to that.
        missing: Of a series: which cells of `values` were not measured at that reading.
    """

    values: NDArray[Any]
    labels: NDArray[np.int32]
    column_group_ids: NDArray[np.int32] | None = None
    targets: NDArray[np.float64] | None = None
    ends: NDArray[np.int32] | None = None
    missing: NDArray[np.bool_] | None = None
    length: int = 1

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def readings(self) -> int:
        """How many readings the windows are cut from. 0 if these are no windows."""
        return 0 if self.ends is None else len(self.values)

    def class_counts(self, classes: int) -> NDArray[np.intp]:
        """How many are in each of so many classes."""
        return np.bincount(self.labels, minlength=classes)[:classes]

    def take(self, which: NDArray[np.intp]) -> Rows:
        """The examples at these positions. Readings that several windows have are kept once."""
        labels, targets = self.labels[which], None if self.targets is None else self.targets[which]
        if self.ends is None or self.missing is None:
            return Rows(self.values[which], labels, targets=targets)
        ends = np.unique(self.ends[which])
        new = np.minimum(self.length, np.diff(ends, prepend=-self.length))  # readings in each
        kept = np.repeat(ends + 1 - np.cumsum(new), new) + np.arange(new.sum())
        ends = np.searchsorted(kept, self.ends[which]).astype(np.int32)
        return Rows(self.values[kept], labels, None, targets, ends, self.missing[kept], self.length)

    def truth(self, which: NDArray[np.intp]) -> Rows:
        """The same without their inputs, which may be large."""
        targets = None if self.targets is None else self.targets[which]
        return Rows(np.zeros((len(which), 0)), self.labels[which], targets=targets)

    def with_columns(self, places: Sequence[int]) -> Rows:
        """The same examples, with these of their columns."""
        missing = None if self.missing is None else self.missing[:, places]
        return replace(self, values=self.values[:, places], missing=missing)

    def cells(self, schema: Schema) -> Values:
        """The values that were measured, in the schema's columns. Of many arrays, a sample."""
        if schema.form.shape:
            some = self.values[:: 1 + self.values.size // SAMPLED_CELLS]
            return some.reshape(-1, len(schema.columns)).astype(np.float64)
        return self.values if self.missing is None else np.where(self.missing, np.nan, self.values)

    @staticmethod
    def joined(parts: Sequence[Rows]) -> Rows:
        """These rows, one part after another."""
        sizes = np.array([len(part.values) for part in parts])
        return Rows(**joined_parts([vars(part) for part in parts], sizes))


def joined_parts(parts: Sequence[Mapping[str, Any]], readings: NDArray[np.intp]) -> dict[str, Any]:
    """The fields of several sets of examples as one's, given how many readings each set has."""
    whole = dict(parts[0])
    for name, value in whole.items():
        if isinstance(value, np.ndarray):
            whole[name] = np.concatenate([part[name] for part in parts])
    if whole["ends"] is not None:
        before = np.cumsum(readings) - readings
        whole["ends"] += np.repeat(before, [len(part["ends"]) for part in parts]).astype(np.int32)
    return whole


@dataclass(frozen=True)
class Grouping:
    """A column that sorts the rows, such as the site, and is not shown to the model."""

    column: str
    names: list[str]
    codes: NDArray[np.int32]

    def of(self, rows: NDArray[np.intp]) -> Grouping:
        """Of these rows only, without the names that none of them has."""
        present, codes = np.unique(self.codes[rows], return_inverse=True)
        return Grouping(self.column, [self.names[at] for at in present], codes.astype(np.int32))


class TableCounts(TypedDict):
    """The size of a table."""

    rows: int
    features: int
    classes: dict[str, int]


@dataclass(frozen=True)
class Table:
    """Data that has been read: its schema, examples, sites and groups, and what was decided.

    Every source gives one: a table of rows, a series that is cut into windows, or arrays.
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
    # For a table whose rows stay on their edges: each class's rows, or without classes all rows.
    reported: Sequence[int] = ()
    # For windows and arrays: equal for those that must stay on one side, in place of `measured`.
    together: NDArray[np.intp] | None = None
    timeline: Timeline | None = None  # of windows
    about: Mapping[str, Any] = field(default_factory=dict)  # columns that tell examples apart

    @cached_property
    def sha256(self) -> str:
        """Of the table as it was understood, so that two savings of one table agree."""
        rows, form = self.rows, self.schema.form
        left_out = _NOT_HASHED | ({"form": True} if form == ExampleForm() else {})
        digest = hashlib.sha256(self.schema.model_dump_json(exclude=left_out).encode())
        sorters = [part.codes for part in (self.sites, self.groups) if part]
        others = (self.uses, rows.targets, rows.ends, rows.missing)
        values = [rows.values] if form.shape else rows.values.T
        for array in (*values, rows.labels, *sorters, *(a for a in others if a is not None)):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    @property
    def strata(self) -> int:
        """How many values `rows.labels` can have."""
        return len(self.schema.classes) or int(self.rows.labels.max(initial=0)) + 1

    def identified(self, which: NDArray[np.intp]) -> dict[str, Any]:
        """Columns by which the user can find these examples in their data."""
        assert self.row_numbers is not None
        return {
            name: cells[which] for name, cells in {"row": self.row_numbers, **self.about}.items()
        }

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
            "classes": dict(zip(self.schema.classes, per_class.tolist(), strict=False)),
        }
