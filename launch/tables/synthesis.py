"""Making rows like a table's with a GAN, and checking how useful they are."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fedrig.datasets.formats.raw import RawTable
from fedrig.datasets.private.patients import patient_numbers, patients_of
from fedrig.datasets.reading.amendments import pair_names
from fedrig.datasets.split import Indices, SplitRule, split, units_of
from fedrig.datasets.synthetic.counts import Counts, class_counts
from fedrig.datasets.synthetic.fidelity import fidelity
from fedrig.datasets.synthetic.people import may_name_people, without_rare_values
from fedrig.datasets.synthetic.ruled import RuledTransform
from fedrig.datasets.synthetic.transform import TableTransform
from fedrig.datasets.synthetic.writing import as_pairs, as_written, plainly_written
from fedrig.datasets.tabular.encoding import COMMON
from fedrig.datasets.tabular.spelling import Names, folded
from fedrig.datasets.tabular.table import IDENTIFIER, Column, Grouping, Rows, Schema, Table
from fedrig.errors import BadInput, suggestion
from fedrig.launch.forkserver import calls
from fedrig.launch.forkserver.offload import offload
from fedrig.launch.tables.private_synthesis import PrivateTable, private_table
from fedrig.launch.tables.reading import read_given
from fedrig.protocols.config.schema import MAX_SYNTHETIC_ROWS, Experiment
from fedrig.protocols.rng import keyed

CHECKED_ROWS = 4000
Usefulness = dict[str, float | None]


@dataclass(frozen=True)
class _Material:
    """What a GAN learns from: the inputs and then the other columns that describe a row."""

    columns: list[Column]
    rows: Rows
    people: Indices  # equal for a patient's rows, and for copies of a row

    def make(self, which: Indices, counts: Counts, given: Experiment) -> tuple[Rows, int]:
        """Rows from a GAN that sees these real ones, and the steps behind them."""
        real = self.rows.take(which)
        latent = RuledTransform(self.columns, real.values, real.labels, self.people[which])
        return offload(calls.synthesise, latent, real, counts, given.synthetic.steps, given.seed)


def synthesise_table(
    table: object,
    rows: int | None,
    classes: Mapping[Any, int] | None,
    balance: bool,
    settings: Mapping[str, Any],
) -> pd.DataFrame:
    """See `fedrig.synth`."""
    given, raw, read = read_given(table, settings, to_release=True)
    if not (form := read.schema.form).is_table:
        raise BadInput(f"synth makes the rows of a table, and these are {form.noun}s.")
    if form.task == "survival":
        raise BadInput(
            "Leave --target and --event out, and synth makes them like any other column."
        )
    if (numbers := read.rows.targets) is not None:  # it is made like any other column
        read = replace(
            read,
            schema=Schema(columns=read.schema.columns, target="", classes=[""]),
            rows=Rows(read.rows.values, np.zeros(len(numbers), np.int32)),
            giveaways=(*read.giveaways, (Column(name=read.schema.target, kind="number"), numbers)),
        )
    if read.uses is not None:
        raise BadInput(
            "synth learns from all the rows that it is given. Give it the training rows."
        )
    read = _without_names(read, [*given.keep, *given.categories])
    counts_for, notes = (
        partial(_counts, rows=rows, classes=classes, balance=balance),
        list(read.notes),
    )
    counts = counts_for(read.schema, np.bincount(read.rows.labels))
    extras = list(read.beside_inputs())
    columns = [*read.schema.columns, *(column for column, _ in extras)]
    real = Rows(
        np.column_stack([read.rows.values, *(cells for _, cells in extras)]), read.rows.labels
    )
    if given.privacy_unit:
        schema = read.schema.model_copy(update={"columns": columns})
        patients = patient_numbers(read, np.arange(len(real)))
        return _private_frame(read, private_table(schema, real, patients, given, counts_for), given)
    people = units_of(read, SplitRule.of(given))[1]
    values, rare = without_rare_values(columns, real.values, people, keyed(given.seed, "rare"))
    if rare:
        notes.append(
            f"Values that fewer than {COMMON} people have could point to them, and are not made: "
            f"some of {', '.join(rare):.300}."
        )
    material = _Material(columns, Rows(values, real.labels), people)
    TableTransform(
        columns, values, real.labels
    )  # refuses a table that is too wide, before all else
    checks: Future[Usefulness] = Future()
    # A second GAN, beside the first, sees no held-out row, so that those can judge it.
    threading.Thread(target=_check, args=(checks, read, given, material), daemon=True).start()
    made, steps = material.make(np.arange(len(real)), counts, given)
    made = made.take(keyed(given.seed, "shuffle").permutation(len(made)))
    frame = _frame(raw, read, columns, real, made)

    from fedrig.datasets.synthetic.usefulness import nearness  # scikit-learn takes a second

    seen, inputs = (
        Rows(r.values[:, : len(read.schema.columns)], r.labels) for r in (material.rows, made)
    )
    frame.attrs.update(**nearness(read.schema, seen, inputs, people), **checks.result())
    if read.schema.target:
        columns = [*columns, Column(name=read.schema.target, kind="category")]
    sides = (np.column_stack([r.values, r.labels])[:, : len(columns)] for r in (real, made))
    frame.attrs.update(rows=len(made), steps=steps, **fidelity(columns, *sides))
    frame.attrs |= {"simulated_data": read.simulated, "notes": notes, "decimal": raw.decimal or "."}
    return frame


def _without_names(table: Table, declared: list[str]) -> Table:
    """With the inputs that may name people made identifiers. One of them then groups the rows."""
    described = [*zip(table.schema.columns, table.rows.values.T, strict=True), *table.giveaways]
    columns, values = [c for c, _ in described], np.column_stack([cells for _, cells in described])
    names = Names(column.name for column in columns)
    found = may_name_people(columns, values, {names.find(name) or name for name in declared})
    if not found:
        return table
    rest = [at for at in range(len(table.schema.columns)) if at not in found]
    if not rest:
        raise BadInput(
            f'"{columns[0].name}" may name people, which leaves {table.name} no column to learn '
            f'from. If it names nobody, add --set keep="{columns[0].name}".'
        )
    hidden, groups = [columns[at].name for at in found], table.groups
    if not groups:
        at = max(found, key=lambda at: len(columns[at].categories))
        codes = np.nan_to_num(values[:, at], nan=len(columns[at].categories)).astype(np.int32)
        groups = Grouping(columns[at].name, [*columns[at].categories, ""], codes)
    note = (
        f"Numbered afresh, as they may name people: {', '.join(hidden):.300}. For one that does "
        "not, add --set keep=NAME."
    )
    return replace(
        table,
        schema=table.schema.model_copy(update={"columns": [columns[at] for at in rest]}),
        rows=Rows(values[:, rest], table.rows.labels),
        groups=groups,
        giveaways=tuple(each for each in table.giveaways if each[0].name not in hidden),
        left_out={**table.left_out, **dict.fromkeys(hidden, IDENTIFIER)},
        notes=(*table.notes, note),
    )


def _check(
    outcome: Future[Usefulness], table: Table, given: Experiment, material: _Material
) -> None:
    try:
        outcome.set_result(_usefulness(table, given, material))
    except BaseException as error:
        outcome.set_exception(error)


def _usefulness(table: Table, given: Experiment, material: _Material) -> Usefulness:
    try:
        parts = split(table, SplitRule.of(given), keyed(given.seed, "split"))
    except BadInput:  # too few rows to hold any out
        return {}
    sizes = np.bincount(table.rows.labels[parts.train], minlength=len(table.schema.classes))
    counts = class_counts(sizes, CHECKED_ROWS, balance=False, alone=True)
    made = material.make(parts.train, counts, given)[0]
    inputs = Rows(made.values[:, : len(table.schema.columns)], made.labels)

    from fedrig.datasets.synthetic.usefulness import usefulness

    return usefulness(
        table.schema, table.rows.take(parts.train), table.rows.take(parts.test), inputs
    )


def _counts(
    schema: Schema,
    sizes: Counts,
    rows: int | None,
    classes: Mapping[Any, int] | None,
    balance: bool,
) -> Counts:
    names = [folded(name) for name in schema.classes]
    if (classes or balance) and not schema.target:
        raise BadInput("To choose the classes' sizes, name their column with --target.")
    total = sum(classes.values()) if classes else int(sizes.sum()) if rows is None else rows
    if not 0 < total <= MAX_SYNTHETIC_ROWS or min((classes or {0: 0}).values()) < 0:
        raise BadInput(f"Ask for 1 to {MAX_SYNTHETIC_ROWS:,} rows.")
    if not classes:
        return class_counts(sizes, total, balance, alone=True)
    if rows not in (None, total):
        raise BadInput(f"The classes add up to {total:,} rows, not {rows:,}. Leave --rows out.")
    counts = np.zeros(len(names), np.int64)
    for name, count in classes.items():
        if folded(str(name)) not in names:
            raise BadInput(f'There is no class "{name}". {suggestion(str(name), schema.classes)}')
        counts[names.index(folded(str(name)))] += count
    return counts


def _frame(
    raw: RawTable, table: Table, columns: list[Column], real: Rows, made: Rows
) -> pd.DataFrame:
    """The made rows in the table's own columns, each as it was written."""
    source = raw.frame.loc[np.asarray(table.row_numbers)]
    parts = list(zip(columns, made.values.T, real.values.T, strict=True))
    if target := table.schema.target:
        column = Column(name=target, kind="category", categories=table.schema.classes)
        parts.append((column, made.labels.astype(float), real.labels.astype(float)))
    found = {
        c.name: as_written(c, ours, theirs, source[c.name], raw.decimal)
        for c, ours, theirs in parts
    }
    for name in table.header:
        if table.left_out.get(name) == IDENTIFIER or name == (table.groups and table.groups.column):
            found[name] = _fresh_numbers(source[name], len(made))
        elif table.left_out.get(name) == "empty":
            found[name] = pd.Series(np.full(len(made), np.nan))
    written = {}
    for name in (name for name in table.header if name in found and name != raw.file_column):
        upper, lower = pair_names(whole := name.rpartition(" ")[0])
        if name not in (upper, lower) or not {upper, lower} <= found.keys():
            written[name] = found[name]
        elif name == upper:
            written[whole] = as_pairs(found[upper], found[lower])
    return pd.DataFrame(written)


def _private_frame(table: Table, private: PrivateTable, given: Experiment) -> pd.DataFrame:
    """Plainly written, since the usual way copies the form of real cells. And with no figure or
    note from the real rows in its `attrs`, which some file formats would save."""
    schema, made = private.schema, private.rows
    made = made.take(np.random.default_rng().permutation(len(made)))
    parts = list(zip(schema.columns, made.values.T, strict=True))
    if schema.target:
        target = Column(name=schema.target, kind="category", categories=schema.classes)
        parts.append((target, made.labels.astype(float)))
    found = {column.name: plainly_written(column, cells) for column, cells in parts}
    for name in table.header:
        if table.left_out.get(name) == IDENTIFIER or name == (table.groups and table.groups.column):
            found[name] = pd.Series(np.arange(1, len(made) + 1))
    frame = pd.DataFrame({name: found[name] for name in table.header if name in found})
    people = patients_of(table)
    frame.attrs = {
        "rows": len(made),
        "steps": private.steps,
        "epsilon": private.epsilon,
        "delta": given.delta,
        "patient_column": people.column if people else None,
        "simulated_data": table.simulated,
        "notes": private.notes,
        "decimal": ".",
    }
    return frame


def _fresh_numbers(real: pd.Series[Any], count: int) -> pd.Series[int]:
    """From 1, or from a later round number, so that none is a real person's."""
    taken, start = pd.to_numeric(real.drop_duplicates().astype(object), errors="coerce"), 0
    while taken.between(start + 1, start + count).any():
        start = 10 * start or 10 ** len(str(count))
    return pd.Series(np.arange(start + 1, start + count + 1))
