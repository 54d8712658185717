"""Finding the rules that hold in every real row, so that made rows can be held to them.

There are three kinds:

- An *order*: one date or number is never above another, as admission and discharge.
- A *dependence*: one column is fixed by another, as a city by its postcode, or an age group by age.
- An *exclusion*: two states never meet, where a column's state is its value if it has few, and
  otherwise whether it is missing, at a value that many rows share such as 0, or at any other. So
  values that are missing together are exclusions, and so is "no man is pregnant".

A rule counts only with enough rows behind it that chance is an unlikely cause. Each is first tried
on a sample of the rows, which nearly all false ones fail.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.split import Indices
from fedrig.datasets.synthetic.transform import FEW_VALUES
from fedrig.datasets.tabular.encoding import people_with
from fedrig.datasets.tabular.table import Column, Values

SAMPLE_ROWS = 300
ORDER_ROWS = 20  # that have both values
REPEATS = 8  # people who agree with an earlier one, in a dependence
EXPECTED_ROWS = 5  # in which two states would meet by chance; 2 if one of them is "missing"
SPIKE = 0.1  # the share of the rows from which one value of a measurement is a state of its own
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Order:
    """The column at `low` is never above the one at `high`, and if `is_strict` never equal."""

    low: int
    high: int
    is_strict: bool

    def is_broken(self, rows: Values) -> NDArray[np.bool_]:
        """For each row. A missing value breaks no order."""
        gap = rows[:, self.high] - rows[:, self.low]
        noise = 1e-14 * np.abs(rows[:, self.low])  # of rounding, as in a date with a time
        return np.asarray(gap <= noise if self.is_strict else gap < -noise)


def _sample(values: Values) -> Values:
    return values[:: 1 + len(values) // SAMPLE_ROWS]


def orders_in(columns: Sequence[Column], values: Values) -> list[Order]:
    """Among dates, and among numbers whose ranges overlap: others keep their order anyway."""
    sample, found = _sample(values), []
    usable = [
        at
        for at, c in enumerate(columns)
        if c.kind != "category" and len(np.unique(values[:, at])) > 2
    ]
    least, most = np.fmin.reduce(values), np.fmax.reduce(values)
    for low in usable:
        is_below = ~(sample[:, [low]] > sample).any(axis=0) & (
            (least <= most[low]) | (columns[low].kind == "date")
        )
        for high in (at for at in usable if is_below[at] and at != low):
            gap = values[:, high] - values[:, low]
            gap = gap[~np.isnan(gap)]
            if (
                columns[low].kind == columns[high].kind
                and len(gap) >= ORDER_ROWS
                and gap.min() >= 0
            ):
                found.append(Order(low, high, bool(gap.min() > 0)))
    return found


@dataclass(frozen=True)
class Dependence:
    """The column at `fixed` follows from the one at `source`, whose real values are `keys`."""

    source: int
    fixed: int
    keys: Values  # in order, with missing last
    answers: Values
    is_smooth: bool  # whether it is a measurement that rises or falls with its source

    def apply(self, rows: Values) -> None:
        """Fills the fixed column in.

        Between two real values with different answers, nothing says which holds. So unless the
        answer can be interpolated, the source moves to the lower one.
        """
        cells, is_known = rows[:, self.source], ~np.isnan(self.keys)
        below = (np.searchsorted(self.keys, cells + 1e-11, side="right") - 1).clip(0)
        above = (below + 1).clip(max=is_known.sum() - 1)
        answers, is_between = self.answers[below], ~np.isnan(cells)
        if self.is_smooth:
            answers[is_between] = np.interp(
                cells[is_between], self.keys[is_known], self.answers[is_known]
            )
        else:
            is_between &= answers != self.answers[above]
            cells[is_between] = self.keys[below[is_between]]
        rows[:, self.fixed] = answers


def dependences_in(columns: Sequence[Column], values: Values, people: Indices) -> list[Dependence]:
    """No source is itself fixed. So of two columns that fix each other, one stays free."""
    sample, found = np.nan_to_num(_sample(values), nan=np.inf), dict[int, Dependence]()
    sizes = [len(np.unique(cells)) for cells in values.T]
    for source in sorted(range(len(columns)), key=lambda at: -sizes[at]):
        if source in found:  # whatever it fixes, its own source does
            continue
        ranked = sample[np.argsort(sample[:, source])]
        is_same = ranked[1:] == ranked[:-1]
        suspects = is_same[is_same[:, source]].all(axis=0)
        if is_same[:, source].sum() < REPEATS and sizes[source] > len(values) - REPEATS:
            known = ranked[np.isfinite(ranked[:, source])]
            suspects &= (known[1:] >= known[:-1]).all(axis=0) | (known[1:] <= known[:-1]).all(
                axis=0
            )
        sources = {each.source for each in found.values()}
        for fixed in np.flatnonzero(suspects).tolist():
            is_open = fixed != source and fixed not in found and fixed not in sources
            if (
                is_open
                and sizes[fixed] > 1
                and (rule := _dependence(source, fixed, columns, values, people))
            ):
                found[fixed] = rule
    return list(found.values())


def _dependence(
    source: int, fixed: int, columns: Sequence[Column], values: Values, people: Indices
) -> Dependence | None:
    keys, first, code = np.unique(values[:, source], return_index=True, return_inverse=True)
    answers = values[first, fixed]
    if not np.array_equal(answers[code], values[:, fixed], equal_nan=True):
        return None
    # A patient's height fixes all else about them, so a patient counts once for each key. And a
    # rare answer is fixed by nearly anything, so the commonest does not count at all.
    holders = people_with(code.astype(np.float64), len(keys), people)
    levels, level = np.unique(answers, return_inverse=True)
    is_telling = level != np.bincount(level, holders).argmax()
    is_repeated = (holders[is_telling] - 1).sum() >= REPEATS
    in_order = answers[~np.isnan(keys)]
    steps, is_ordered = (
        np.diff(in_order),
        columns[source].kind != "category" and len(keys) >= ORDER_ROWS,
    )
    is_monotone = is_ordered and bool((steps >= 0).all() or (steps <= 0).all())
    is_in_bands = is_ordered and np.count_nonzero(steps) < len(levels) <= len(keys) / 5
    if not is_repeated and not ((is_monotone or is_in_bands) and is_telling.sum() >= REPEATS):
        return None
    is_smooth = is_monotone and columns[fixed].kind != "category" and len(levels) > FEW_VALUES
    return Dependence(source, fixed, keys, answers, is_smooth)


class Exclusions:
    """The pairs of states that no real row has, though chance would have brought them together."""

    def __init__(self, columns: Sequence[Column], values: Values) -> None:
        self._levels, self._spikes = [], []
        for column, cells in zip(columns, values.T, strict=True):
            levels, counts = np.unique(cells, return_counts=True)
            counts[np.isnan(levels)] = 0
            self._spikes.append(
                levels[counts.argmax()] if counts.max() >= SPIKE * len(cells) else np.nan
            )
            is_measured = column.kind != "category" and len(levels) > FEW_VALUES
            self._levels.append(None if is_measured else levels)
        self._starts = np.cumsum([0, *(3 if x is None else len(x) for x in self._levels)])
        met = np.zeros((self._starts[-1],) * 2)
        for at in range(0, len(values), _ROWS_AT_ONCE):
            present = self._one_hot(self._states(values[at : at + _ROWS_AT_ONCE]))
            met += present.T @ present
        is_missing = np.concatenate(
            [[False, True, False] if x is None else np.isnan(x) for x in self._levels]
        )
        owner = np.repeat(np.arange(len(columns)), np.diff(self._starts))
        expected = np.outer(met.diagonal(), met.diagonal()) / len(values)
        needed = np.where(is_missing | is_missing[:, None], 2, EXPECTED_ROWS)
        # A state that always goes with one state of a column excludes all its others, even rare
        # ones.
        partners, unmet = (
            np.add.reduceat(x, self._starts[:-1], axis=1)
            for x in (1 * (met > 0), expected * (met == 0))
        )
        implies = ((partners == 1) & (unmet >= EXPECTED_ROWS))[:, owner]
        is_clear = (expected >= needed) | implies | implies.T
        self._excluded = (met == 0) & is_clear & (owner != owner[:, None])

    def _states(self, rows: Values) -> Indices:
        states = [
            np.isnan(cells) + 2 * (np.abs(cells - spike) < 1e-9)
            if levels is None
            else np.searchsorted(levels, cells - 1e-9).clip(max=len(levels) - 1)
            for levels, spike, cells in zip(self._levels, self._spikes, rows.T, strict=True)
        ]
        return np.asarray(np.column_stack(states) + self._starts[:-1], np.intp)

    def _one_hot(self, states: Indices) -> NDArray[np.float32]:
        present = np.zeros((len(states), self._starts[-1]), np.float32)
        np.put_along_axis(present, states, 1, axis=1)
        return present

    def is_broken(self, rows: Values) -> NDArray[np.bool_]:
        """For each row."""
        states = self._states(rows)
        barred = self._one_hot(states) @ self._excluded.astype(np.float32)
        return np.asarray(np.take_along_axis(barred, states, axis=1).any(axis=1))

    def mend(self, rows: Values, free: Sequence[int], random: np.random.Generator) -> None:
        """Goes through the `free` columns, and where a cell clashes with an earlier one, puts that
        of another row in its place."""
        states, barred = self._states(rows), np.zeros((len(rows), self._starts[-1]), bool)
        for at in (
            at for at in free if self._excluded[self._starts[at] : self._starts[at + 1]].any()
        ):
            clashing = np.flatnonzero(barred[np.arange(len(rows)), states[:, at]])
            donors = random.integers(len(rows), size=(len(clashing), 64))
            fits = ~barred[clashing[:, None], states[donors, at]]
            chosen = donors[np.arange(len(clashing)), fits.argmax(axis=1)]
            rows[clashing, at], states[clashing, at] = rows[chosen, at], states[chosen, at]
            barred |= self._excluded[states[:, at]]
