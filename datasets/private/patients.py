"""Which rows are one patient's, and giving each patient the same say in a count."""

from dataclasses import replace
from hashlib import blake2b
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.split import Indices, SplitRule, array_hashes, row_hashes
from fedrig.datasets.tabular.encoding import People, cell_owners
from fedrig.datasets.tabular.spelling import folded
from fedrig.datasets.tabular.table import (
    TEST,
    TRAIN,
    VALIDATION,
    Column,
    Grouping,
    Rows,
    Schema,
    Table,
    Values,
)


def patients_of(table: Table) -> Grouping | None:
    """Whom each row is of. None if each is taken to be of a patient of its own."""
    from fedrig.datasets.reading.screening import is_named_as_person  # which loads pandas

    if table.groups:
        return table.groups
    if table.sites and is_named_as_person(table.sites.column):
        return table.sites
    if timeline := table.timeline:
        return Grouping("recording", timeline.patient_names, timeline.patients.astype(np.int32))
    return None


def patient_numbers(table: Table, rows: Indices) -> People:
    """The same as a number for each of these rows."""
    people = patients_of(table)
    return people.codes[rows].astype(np.intp) if people else None


def split_by_tosses(table: Table, rule: SplitRule, seed: int) -> Table:
    """With each patient's side of the split decided by a hash of that patient alone.

    The usual split keeps the classes' shares. The test rows' counts, which have no noise, would
    then give away those of the training rows, and one more patient could move many others.
    """
    if table.uses is not None or (table.timeline and table.timeline.tests_later_part):
        return table
    for_test, for_validation = (_hashes(table, seed) / 2**32).T
    low, high = rule.test_stretch
    uses = np.where(for_validation < rule.validation_share, VALIDATION, TRAIN)
    uses[(low <= for_test) & (for_test < high)] = TEST
    return replace(table, uses=uses.astype(np.int8))


def digest_of(table: Table, test: Indices) -> str:
    """A short hash of who the test patients are, by which a table is known again on a resume."""
    return blake2b(np.unique(_hashes(table, 0)[test, 0]).tobytes(), digest_size=4).hexdigest()


def _hashes(table: Table, seed: int) -> NDArray[np.uint32]:
    """Two numbers for each row, from its patient's name, or else from its own cells.

    A category goes by its name, since its code depends on which others the table has.
    """
    if people := patients_of(table):
        keys, codes = [name.encode() for name in people.names], people.codes.astype(np.intp)
    else:
        values = table.rows.values
        if table.schema.form.shape:
            hashes = array_hashes(values)
        else:
            hashes = row_hashes(
                np.column_stack(list(map(_by_name, table.schema.columns, values.T, strict=True)))
            )
        distinct, codes = np.unique(hashes, return_inverse=True)
        keys = [each.tobytes() for each in distinct]
    digests = b"".join(blake2b(key, digest_size=8, key=b"%d" % seed).digest() for key in keys)
    return np.frombuffer(digests, "<u4").reshape(-1, 2)[codes]


def _by_name(column: Column, cells: Values) -> Values:
    if column.kind != "category":
        return cells
    numbers = np.array([*(crc32(folded(name).encode()) for name in column.categories), np.nan])
    return numbers[np.nan_to_num(cells, nan=-1).astype(np.intp)]


def one_row_each(patients: People, count: int, random: np.random.Generator) -> Indices:
    """For each patient, one of their rows at random."""
    if patients is None:
        return np.arange(count)
    order = random.permutation(count)
    return order[np.unique(patients[order], return_index=True)[1]]


def one_value_each(
    schema: Schema, rows: Rows, patients: People, random: np.random.Generator
) -> Values:
    """Patients × columns: one of the patient's measured values at random, or else NaN.

    However many rows a patient has, they then change one count in each column, and by 1.
    """
    if schema.form.shape:
        chosen = one_row_each(patients, len(rows), random)
        pixels = rows.values.reshape(len(rows), -1, len(schema.columns))
        return pixels[chosen, random.integers(pixels.shape[1], size=len(chosen))].astype(float)
    cells = rows.cells(schema)
    if patients is None:
        return cells
    known, owners = np.unique(np.asarray(cell_owners(schema, rows, patients)), return_inverse=True)
    found, order = np.full((len(known), cells.shape[1]), np.nan), random.permutation(len(cells))
    for column, values in zip(found.T, cells.T, strict=True):
        measured = order[~np.isnan(values[order])]
        whose, first = np.unique(owners[measured], return_index=True)
        column[whose] = values[measured[first]]
    return found


def histogram(values: Values, cuts: Values) -> NDArray[np.intp]:
    """How many lie below the first cut, from each cut up to the next, and from the last on."""
    bins = np.searchsorted(cuts, values[~np.isnan(values)], "right")
    return np.bincount(bins, minlength=len(cuts) + 1)
