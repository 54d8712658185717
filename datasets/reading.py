"""From a built-in name or a CSV file to a `Table`."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd

from fedrig.datasets.builtin import BUILT_IN
from fedrig.datasets.table import Column, DataError, Labelling, Rows, Schema, Table


def read_table(
    source: str,
    target: str | None = None,
    site: str | None = None,
    group: str | None = None,
    drop: Sequence[str] = (),
) -> Table:
    name = Path(source).name
    if built_in := BUILT_IN.get(source):
        frame, target, site = built_in.frame(), target or built_in.target, site or built_in.site
        group = group or built_in.group
    else:
        try:
            frame = pd.read_csv(source)
        except (OSError, ValueError) as error:
            raise DataError(f"Cannot read {source}: {error}. Give a CSV file.") from None
    if target is None:
        raise DataError(f"Say which column of {name} to predict, with --target.")
    named = [column for column in (target, site, group, *drop) if column]
    for column in named:
        if column not in frame:
            near = get_close_matches(column, list(frame.columns), n=1, cutoff=0)
            raise DataError(f'{name} has no column "{column}". Did you mean "{near[0]}"?')
    frame = frame.dropna(subset=target)
    labels = _labelling(frame, target)
    columns, values = [], []
    for column in frame.columns.drop(named):
        if pd.api.types.is_numeric_dtype(frame[column]):
            columns.append(Column(name=column, kind="number"))
            values.append(frame[column].to_numpy(float))
        else:
            found = _labelling(frame, column)
            columns.append(Column(name=column, kind="category", categories=found.names))
            values.append(np.where(found.codes < 0, np.nan, found.codes))
    return Table(
        name,
        Schema(columns=columns, target=target, classes=labels.names),
        Rows(np.column_stack(values), labels.codes),
        sites=_labelling(frame, site) if site else None,
        groups=_labelling(frame, group) if group else None,
        simulated=bool(built_in and built_in.simulated),
    )


def _labelling(frame: pd.DataFrame, column: str) -> Labelling:
    codes, names = pd.factorize(frame[column], sort=True)
    return Labelling(column, [str(name) for name in names], codes.astype(np.int32))
