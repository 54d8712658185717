"""From raw rows to a model's inputs, using only summaries that edges can share and merge."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fedrig.datasets.decision import ClassWeighting, decision_weights
from fedrig.datasets.form import ExampleForm
from fedrig.datasets.tabular.scales import Spread
from fedrig.datasets.tabular.spelling import folded
from fedrig.datasets.tabular.table import Column, Rows, Schema, Written
from fedrig.errors import BadInput

COMMON = 5  # a category seen less often could point to one person, and teaches nothing
MAX_INPUTS = 20_000
# A stray 1e12 in a column of ages would otherwise overflow the model for that row.
MAX_DEVIATIONS = 100
_ROWS_AT_ONCE = 2048  # so that the work stays in the cache
People = NDArray[np.intp] | None  # a number for each row, equal for a patient's rows


def people_with(
    codes: NDArray[np.float64], size: int, people: NDArray[np.intp]
) -> NDArray[np.intp]:
    """For each of `size` values, how many people have it. `people` numbers each row's person."""
    is_known = ~np.isnan(codes)
    pairs = np.unique(codes[is_known].astype(np.intp) + size * people[is_known])
    return np.bincount(pairs % max(1, size), minlength=size)


def common_counts(
    column: Column, cells: NDArray[np.float64], least: int, people: People
) -> dict[str, int]:
    """The rows of each category that `least` rows have, and as many people if those are known."""
    size, counts = len(column.categories), Counter[str]()
    rows = np.bincount(cells[~np.isnan(cells)].astype(np.intp), minlength=size)
    holders = rows if people is None else people_with(cells, size, people)
    for at in np.flatnonzero(holders >= least):
        counts[column.categories[at]] += int(rows[at])
    return counts


class ColumnSummary(BaseModel, frozen=True):
    """Count, sum and sum of squares, kept as mean and squared deviations, which lose no digits."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0
    categories: dict[str, int] = {}
    range: list[float] = []  # the least and the most, which are single rows', so not from own data

    @classmethod
    def of(cls, column: Column, cells: NDArray[np.float64], least: int, people: People) -> Self:
        """Categories, and a column of numbers, that fewer than `least` rows have are left out."""
        known = cells[~np.isnan(cells)]
        if column.kind == "category":
            counts = Counter[str]()
            for name, count in common_counts(column, cells, least, people).items():
                counts[folded(name)] += count
            return cls(categories=counts)
        if least > 1 and len(levels := np.unique(known)) <= 3:
            # The mean and the squares would give the count of each value, however small.
            known = known[np.isin(known, [x for x in levels if (known == x).sum() >= least])]
        if len(known) < least:
            return cls()
        mean, ends = known.mean(), [known.min(), known.max()] if least == 1 else []
        return cls(count=len(known), mean=mean, squares=np.square(known - mean).sum(), range=ends)

    @property
    def spread(self) -> Spread:
        """Its numbers' count, mean and deviation."""
        return Spread(self.count, self.mean, (self.squares / max(1, self.count)) ** 0.5)


class TableSummary(BaseModel, frozen=True):
    """What an edge tells the coordinator about its training rows, by column."""

    columns: dict[str, ColumnSummary]
    target: ColumnSummary | None = None  # of a number or a time
    incomplete: list[str] = []  # the columns that a series lacks in some readings

    @classmethod
    def of(cls, schema: Schema, rows: Rows, least: int = 1, people: People = None) -> Self:
        """Each column's `ColumnSummary`. `people` has a number for each example."""
        pairs, of_cells = (
            zip(schema.columns, rows.cells(schema).T, strict=True),
            cell_owners(schema, rows, people),
        )
        lacking = () if rows.missing is None else rows.missing.sum(axis=0) >= least
        target = Column(name=schema.target, kind="number")
        return cls(
            columns={c.name: ColumnSummary.of(c, cells, least, of_cells) for c, cells in pairs},
            target=None
            if rows.targets is None
            else ColumnSummary.of(target, rows.targets, least, None),
            incomplete=[c.name for c, lacks in zip(schema.columns, lacking, strict=False) if lacks],
        )


def cell_owners(schema: Schema, rows: Rows, people: People) -> People:
    """From each example's person to that of each row of `Rows.cells`, where it can matter."""
    if people is None or schema.form.shape:
        return None
    if rows.ends is None:
        return people
    order = np.argsort(rows.ends)
    return people[order][np.searchsorted(rows.ends[order], np.arange(len(rows.values)))]


class Input(Column, frozen=True):
    """A number becomes (x − mean) / scale, and a category one 0-or-1 input per category.

    A missing cell, or a category that is not listed, becomes zeros. Categories are in lower case.
    With `flags_missing`, one more input follows, which is 1 where a series' reading lacked it.
    """

    mean: float = 0.0
    scale: float = 1.0
    range: list[float] = []  # since format 2, and not where the rows stayed on their edges
    flags_missing: bool = False

    @property
    def seen(self) -> tuple[float, float]:
        """The least and the most in the training rows, or else a wide guess at them."""
        if self.range:
            return self.range[0], self.range[1]
        low, high = self.mean - 4 * self.scale, self.mean + 4 * self.scale
        if self.kind == "number" and self.mean > 1 and self.mean > self.scale:  # as if log-normal
            width = np.log1p((self.scale / self.mean) ** 2) ** 0.5
            ends = self.mean * np.exp(np.array([-3, 3]) * width - width**2 / 2)
            least = min(float(ends[0]), max(self.mean - 3 * self.scale, float(ends[0]) * 0.8))
            return least, max(high, float(ends[1]))
        return (min(low, 0), max(high, 1)) if 0 <= self.mean <= 1 else (low, high)

    @property
    def width(self) -> int:
        """How many of the model's inputs this column makes."""
        return (len(self.categories) if self.kind == "category" else 1) + self.flags_missing


class Encoding(BaseModel, frozen=True):
    """What `encoding.json` holds."""

    format: Literal[1, 2] = 2
    columns: list[Input]
    target: str
    classes: list[str]
    # With groups, a row has only its own group's inputs, followed by a 0-or-1 input per group.
    # In slots, every group's inputs start at the first. In a union, each column keeps its place.
    column_groups: dict[str, list[str]] = {}
    layout: Literal["slots", "union"] = "slots"
    # Since format 2: each class's share of the rows trained on, and its weight in a prediction.
    class_shares: list[float] = []
    class_weights: list[float] = []  # none if they are equal
    written: Written = Written()
    form: ExampleForm = ExampleForm()
    is_scaled: bool = True  # otherwise the inputs' means and scales only describe them
    cut_off: float = MAX_DEVIATIONS  # of a scaled input
    outcome: Input | None = None  # for regression: the model gives (target − mean) / scale

    @property
    def task(self) -> str:
        """What is learnt."""
        return self.form.task

    @property
    def target_scaling(self) -> tuple[float, float]:
        """The mean and the deviation of a regression's target."""
        return (self.outcome.mean, self.outcome.scale) if self.outcome else (0.0, 1.0)

    def scaling_of(self, column: Input) -> tuple[float, float]:
        """What is taken from a number, and what it is then divided by."""
        return (column.mean, column.scale) if self.is_scaled else (0.0, 1.0)

    @property
    def furthest(self) -> float:
        """Where an input is cut off."""
        return self.cut_off if self.is_scaled else 1e30

    @property
    def input_shape(self) -> tuple[int, ...]:
        """That of one example, as the model is given it."""
        if self.form.windows:
            return self.form.windows.length, self.width
        return tuple(self.form.shape) or (self.width,)

    def in_own_unit(self, outputs: NDArray[np.float32]) -> NDArray[Any]:
        """A model's outputs as they are shown: a regression's in the unit of its target."""
        mean, scale = self.target_scaling
        return mean + scale * outputs.astype(np.float64) if self.outcome else outputs

    @property
    def threshold(self) -> float | None:
        """With two classes, the probability above which the second is predicted."""
        if len(self.classes) != 2:
            return None
        negative, positive = self.class_weights or (1, 1)
        return negative / (negative + positive)

    def deciding(self, threshold: float | None, class_weights: ClassWeighting) -> Self:
        """The same encoding, with the rule that these two settings ask for."""
        weights = decision_weights(self.classes, self.class_shares, threshold, class_weights)
        return self.model_copy(update={"class_weights": weights})

    def decide(self, probabilities: NDArray[np.float32]) -> NDArray[np.intp]:
        """Each row's predicted class: see `datasets.decision`."""
        weighted = (
            probabilities * np.array(self.class_weights) if self.class_weights else probabilities
        )
        return np.asarray(weighted.argmax(axis=1), np.intp)

    @property
    def width(self) -> int:
        """How many inputs the model has, for a row or for each reading of a window."""
        if self.column_groups and self.layout == "slots":
            return max(map(len, self.group_inputs())) + len(self.column_groups)
        return sum(column.width for column in self.columns) + len(self.column_groups)

    def as_json(self) -> str:
        """The text of `encoding.json`."""
        return self.model_dump_json(indent=2) + "\n"

    def group_inputs(self) -> list[list[int]]:
        """For each column group, the places of its inputs among those of all columns."""
        owners = [column.name for column in self.columns for _ in range(column.width)]
        return [
            [at for name in group for at, owner in enumerate(owners) if owner == name]
            for group in self.column_groups.values()
        ]

    @classmethod
    def merged(cls, schema: Schema, summaries: Sequence[TableSummary], union: bool = False) -> Self:
        """The encoding of all the rows behind these summaries."""
        inputs = [
            _merged(column, [summary.columns[column.name] for summary in summaries])
            for column in schema.columns
        ]
        incomplete = {name for summary in summaries for name in summary.incomplete}
        inputs = [
            each.model_copy(update={"flags_missing": each.name in incomplete}) for each in inputs
        ]
        targets = [summary.target for summary in summaries if summary.target]
        encoding = cls(
            columns=inputs,
            form=schema.form,
            outcome=_merged(Column(name=schema.target, kind="number"), targets)
            if schema.form.task == "regression"
            else None,
            target=schema.target,
            classes=schema.classes,
            column_groups=schema.column_groups,
            layout="union" if union else "slots",
        )
        if encoding.width == len(schema.column_groups):
            raise BadInput(
                f"No column is left to learn from: none has numbers, or a category that is in "
                f"{COMMON} or more training rows. Give more rows."
            )
        if encoding.width > MAX_INPUTS:
            widest = max(inputs, key=lambda column: column.width)
            raise BadInput(
                f"The columns make {encoding.width:,} inputs, and the limit is {MAX_INPUTS:,}. "
                f'Leave some out with --drop; "{widest.name}" alone makes {widest.width:,}.'
            )
        return encoding


class Encoder:
    """Encodes values that are laid out as `columns`. Columns and categories are matched by name."""

    def __init__(self, encoding: Encoding, columns: Sequence[Column]) -> None:
        self._encoding, self._groups = encoding, encoding.group_inputs()
        position = {column.name: index for index, column in enumerate(columns)}
        starts = np.cumsum([0, *(column.width for column in encoding.columns)])
        self._inputs, self._categories = int(starts[-1]), []
        numbers, self._flags = [], list[tuple[int, int]]()
        for wanted, start in zip(encoding.columns, starts.tolist(), strict=False):
            source = position[wanted.name]
            if wanted.flags_missing:
                self._flags.append((source, start + wanted.width - 1))
            if wanted.kind == "category":
                slot_of = {name: start + slot for slot, name in enumerate(wanted.categories)}
                slots = [slot_of.get(folded(name), -1) for name in columns[source].categories]
                self._categories.append((source, np.array([*slots, -1])))
            else:
                numbers.append((source, start, *encoding.scaling_of(wanted)))
        table = np.array(numbers).reshape(-1, 4).T
        (self._sources, self._places), (self._means, self._scales) = (
            table[:2].astype(np.intp),
            table[2:],
        )

    def __call__(
        self,
        values: NDArray[Any],
        column_group_ids: NDArray[np.int32] | None = None,
        missing: NDArray[np.bool_] | None = None,
    ) -> NDArray[Any]:
        """Arrays come back as they are: the engine scales each batch, so bytes stay bytes."""
        if self._encoding.form.shape:
            return values
        every = np.zeros((len(values), self._inputs), np.float32)
        furthest = self._encoding.furthest
        if missing is not None:
            for source, place in self._flags:
                every[:, place] = missing[:, source]
        for at in range(0, len(values), _ROWS_AT_ONCE):
            some, encoded = values[at : at + _ROWS_AT_ONCE], every[at : at + _ROWS_AT_ONCE]
            scaled = (some[:, self._sources] - self._means) / self._scales
            scaled[np.isnan(scaled)] = 0
            encoded[:, self._places] = np.minimum(np.maximum(scaled, -furthest), furthest)
            for source, slots in self._categories:
                cells = some[:, source]
                chosen = slots[
                    np.where((cells >= 0) & (cells < len(slots)), cells, -1).astype(np.intp)
                ]
                encoded[chosen >= 0, chosen[chosen >= 0]] = 1
        if not self._groups:
            return every
        encoded = np.zeros((len(values), self._encoding.width), np.float32)
        for column_group, inputs in enumerate(self._groups):
            rows = np.flatnonzero(column_group_ids == column_group)[:, None]
            places = inputs if self._encoding.layout == "union" else list(range(len(inputs)))
            encoded[rows, places] = every[rows, inputs]
            encoded[rows, column_group - len(self._groups)] = 1
        return encoded


def _merged(column: Column, parts: Sequence[ColumnSummary]) -> Input:
    if column.kind == "category":
        seen = sum((Counter(part.categories) for part in parts), Counter[str]())
        common = sorted(name for name, count in seen.items() if count >= COMMON)
        return Input(name=column.name, kind=column.kind, categories=common)
    count = max(1, sum(part.count for part in parts))
    mean = sum(part.count * part.mean for part in parts) / count
    squares = sum(part.squares + part.count * (part.mean - mean) ** 2 for part in parts)
    deviation = (squares / count) ** 0.5
    is_constant = deviation <= 1e-13 * abs(mean)  # what is left is rounding
    ends = [end for part in parts for end in part.range]
    return Input(
        **column.model_dump(),
        mean=mean,
        scale=1 if is_constant else deviation,
        range=[min(ends), max(ends)] if ends else [],
    )
