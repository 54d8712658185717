"""Looking at a table, and making more rows like it, from Python."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from fedrig.errors import BadInput, suggestion
from fedrig.launch.forkserver.client import local_forkserver
from fedrig.protocols.config.schema import MAX_SYNTHETIC_ROWS, Experiment

if TYPE_CHECKING:
    import pandas as pd

    from fedrig.datasets.synthetic.counts import Counts
    from fedrig.datasets.tabular.table import Column, Rows, Table
from fedrig.launch.api.data import read_given

CHECKED_ROWS = 4000


def synth(
    table: object,
    rows: int | None = None,
    *,
    classes: Mapping[Any, int] | None = None,
    balance: bool = False,
    **settings: Any,
) -> "pd.DataFrame":
    """Rows made by a GAN, in the table's columns. `attrs` holds how close they are to the real.

    Classes come in the table's own shares, or equally with `balance`, or exactly as in `classes`.
    Identifiers are numbered afresh.

    Example:
        fedrig.synth("heart", classes={0: 500, 1: 500}, seed=1)
    """
    local_forkserver()
    import numpy as np

    from fedrig.datasets.synthetic.fidelity import fidelity
    from fedrig.datasets.synthetic.transform import TableTransform
    from fedrig.datasets.tabular.table import Column, Rows
    from fedrig.launch.forkserver.call import offload
    from fedrig.protocols.rng import keyed

    given, read = read_given(table, settings)
    columns, values = list(read.schema.columns), [read.rows.values]
    for column, cells in read.beside_inputs():
        columns.append(column)
        values.append(cells[:, None])
    real, counts = Rows(np.hstack(values), read.rows.labels), _counts(read, rows, classes, balance)
    TableTransform(columns, real.values, real.labels)
    make = partial(offload, "node.synthesis.synthesiser:synthesise", list(columns))
    checks: Future[dict[str, float | None]] = Future()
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
    outcome: Future[dict[str, float | None]],
    table: "Table",
    given: Experiment,
    real: "Rows",
    make: Any,
) -> None:
    try:
        import numpy as np

        from fedrig.datasets.split import split
        from fedrig.datasets.synthetic.counts import class_counts
        from fedrig.datasets.tabular.table import Rows
        from fedrig.errors import BadInput
        from fedrig.protocols.rng import keyed

        found: dict[str, float | None] = {}
        with suppress(BadInput):  # too few rows to hold any out
            parted = split(
                table, given.test_stretch, given.keeps_copies_together, keyed(given.seed, "split")
            )
            sizes = np.bincount(real.labels[parted.train], minlength=len(table.schema.classes))
            counts = class_counts(sizes, CHECKED_ROWS, balance=False, alone=True)
            made = make(real.take(parted.train), counts, given.synthetic.steps, given.seed)[0]
            inputs = Rows(made.values[:, : len(table.schema.columns)], made.labels)

            from fedrig.datasets.synthetic.usefulness import usefulness

            found = usefulness(
                table.schema, table.rows.take(parted.train), table.rows.take(parted.test), inputs
            )
        outcome.set_result(found)
    except BaseException as error:
        outcome.set_exception(error)


def _counts(
    table: "Table", rows: int | None, classes: Mapping[Any, int] | None, balance: bool
) -> "Counts":
    import numpy as np

    from fedrig.datasets.synthetic.counts import class_counts
    from fedrig.datasets.tabular.table import folded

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


def _frame(table: "Table", columns: list["Column"], made: "Rows") -> "pd.DataFrame":
    import numpy as np
    import pandas as pd

    from fedrig.datasets.tabular.parsing import as_series
    from fedrig.datasets.tabular.table import IDENTIFIER, Column

    found = {c.name: as_series(c, cells) for c, cells in zip(columns, made.values.T, strict=True)}
    target = Column(name=table.schema.target, kind="category", categories=table.schema.classes)
    found[target.name] = as_series(target, made.labels.astype(float))
    for name in table.header:
        if table.left_out.get(name) == IDENTIFIER or name == (table.groups and table.groups.column):
            found[name] = pd.Series(np.arange(1, len(made) + 1))
        elif table.left_out.get(name) == "empty":
            found[name] = pd.Series(np.full(len(made), np.nan))
    return pd.DataFrame({name: found[name] for name in table.header if name in found})
