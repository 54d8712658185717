"""Making rows like a table's with a GAN, and checking how useful they are."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np
import pandas as pd

from fedrig.datasets.split import SplitRule, split
from fedrig.datasets.synthetic.counts import Counts, class_counts
from fedrig.datasets.synthetic.fidelity import fidelity
from fedrig.datasets.synthetic.transform import TableTransform
from fedrig.datasets.tabular.parsing import as_series
from fedrig.datasets.tabular.table import IDENTIFIER, Column, Rows, Table, folded
from fedrig.errors import BadInput, suggestion
from fedrig.launch.forkserver import calls
from fedrig.launch.forkserver.offload import offload
from fedrig.launch.tables.reading import read_given
from fedrig.protocols.config.schema import MAX_SYNTHETIC_ROWS, Experiment
from fedrig.protocols.rng import keyed

CHECKED_ROWS = 4000
Usefulness = dict[str, float | None]
Maker = Callable[[Rows, Counts, int | None, int], tuple[Rows, int]]  # as `calls.synthesise`


def synthesise_table(
    table: object,
    rows: int | None,
    classes: Mapping[Any, int] | None,
    balance: bool,
    settings: Mapping[str, Any],
) -> pd.DataFrame:
    """See `fedrig.synth`."""

    given, read = read_given(table, settings)
    columns, values = list(read.schema.columns), [read.rows.values]
    for column, cells in read.beside_inputs():
        columns.append(column)
        values.append(cells[:, None])
    real, counts = Rows(np.hstack(values), read.rows.labels), _counts(read, rows, classes, balance)
    TableTransform(columns, real.values, real.labels)
    inputs_and_extras = list(columns)

    def make(rows: Rows, counts: Counts, steps: int | None, seed: int) -> tuple[Rows, int]:
        return offload(calls.synthesise, inputs_and_extras, rows, counts, steps, seed)

    checks: Future[Usefulness] = Future()
    # A second GAN, beside the first, sees no held-out row, so that those can judge it.
    threading.Thread(target=_check, args=(checks, read, given, real, make), daemon=True).start()
    made, steps = make(real, counts, given.synthetic.steps, given.seed)
    made = made.take(keyed(given.seed, "shuffle").permutation(len(made)))
    frame = _frame(read, columns, made)
    frame.attrs.update(**checks.result())
    if read.schema.target:
        columns.append(Column(name=read.schema.target, kind="category"))
    sides = (np.column_stack([r.values, r.labels])[:, : len(columns)] for r in (real, made))
    frame.attrs.update(rows=len(made), steps=steps, **fidelity(columns, *sides))
    frame.attrs |= {"simulated_data": read.simulated, "notes": list(read.notes)}
    return frame


def _check(
    outcome: Future[Usefulness], table: Table, given: Experiment, real: Rows, make: Maker
) -> None:
    try:
        outcome.set_result(_usefulness(table, given, real, make))
    except BaseException as error:
        outcome.set_exception(error)


def _usefulness(table: Table, given: Experiment, real: Rows, make: Maker) -> Usefulness:
    try:
        parts = split(table, SplitRule.of(given), keyed(given.seed, "split"))
    except BadInput:  # too few rows to hold any out
        return {}
    sizes = np.bincount(real.labels[parts.train], minlength=len(table.schema.classes))
    counts = class_counts(sizes, CHECKED_ROWS, balance=False, alone=True)
    made = make(real.take(parts.train), counts, given.synthetic.steps, given.seed)[0]
    inputs = Rows(made.values[:, : len(table.schema.columns)], made.labels)

    from fedrig.datasets.synthetic.usefulness import usefulness  # scikit-learn takes a second

    return usefulness(
        table.schema, table.rows.take(parts.train), table.rows.take(parts.test), inputs
    )


def _counts(
    table: Table, rows: int | None, classes: Mapping[Any, int] | None, balance: bool
) -> Counts:

    names = [folded(name) for name in table.schema.classes]
    if (classes or balance) and not table.schema.target:
        raise BadInput("To choose the classes' sizes, name their column with --target.")
    total = sum(classes.values()) if classes else len(table.rows) if rows is None else rows
    if not 0 < total <= MAX_SYNTHETIC_ROWS or min((classes or {0: 0}).values()) < 0:
        raise BadInput(f"Ask for 1 to {MAX_SYNTHETIC_ROWS:,} rows.")
    if not classes:
        return class_counts(np.bincount(table.rows.labels), total, balance, alone=True)
    if rows not in (None, total):
        raise BadInput(f"The classes add up to {total:,} rows, not {rows:,}. Leave --rows out.")
    counts = np.zeros(len(names), np.int64)
    for name, count in classes.items():
        if folded(str(name)) not in names:
            raise BadInput(
                f'There is no class "{name}". {suggestion(str(name), table.schema.classes)}'
            )
        counts[names.index(folded(str(name)))] += count
    return counts


def _frame(table: Table, columns: list[Column], made: Rows) -> pd.DataFrame:

    found = {c.name: as_series(c, cells) for c, cells in zip(columns, made.values.T, strict=True)}
    target = Column(name=table.schema.target, kind="category", categories=table.schema.classes)
    found[target.name] = as_series(target, made.labels.astype(float))
    for name in table.header:
        if table.left_out.get(name) == IDENTIFIER or name == (table.groups and table.groups.column):
            found[name] = pd.Series(np.arange(1, len(made) + 1))
        elif table.left_out.get(name) == "empty":
            found[name] = pd.Series(np.full(len(made), np.nan))
    return pd.DataFrame({name: found[name] for name in table.header if name in found})
