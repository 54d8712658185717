"""The one reader: from a built-in name or a file to a `Table`, with notes on what was decided."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedrig.datasets.builtin import BUILT_IN
from fedrig.datasets.tabular import screening
from fedrig.datasets.tabular.files import RawTable, from_frame, read_raw_table
from fedrig.datasets.tabular.parsing import ColumnParser, ParseOptions, tidy
from fedrig.datasets.tabular.table import (
    IDENTIFIER,
    Column,
    Grouping,
    Rows,
    Schema,
    Table,
    Values,
    folded,
    positive_last,
)
from fedrig.errors import BadInput, suggestion

MAX_CLASSES = 1000
MAX_CATEGORIES = 10_000
FEW_NUMBERS = 20  # a numeric target with more values is a measurement, unless it counts classes
DESCRIBING_ROWS = 3  # how many rows of units or types there may be under a header
NO_SITE = "(no site)"


@dataclass(frozen=True)
class ReadOptions:
    """What to read, and how. The fields are the settings of the same names."""

    data: str
    target: str | None = None
    site: str | None = None
    group: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None
    bins: Sequence[float] = ()
    positive: str | None = None
    conventions: int = 2


def raw_table_for(request: ReadOptions, wanted: Sequence[str]) -> RawTable:
    """The cells of a built-in table or a file. `wanted` are names that its header should have."""
    if built_in := BUILT_IN.get(request.data):
        return from_frame(request.data, built_in.frame())
    path = Path(request.data)
    if not path.suffix and not path.exists():
        hint = suggestion(request.data, BUILT_IN, "Built in")
        raise BadInput(f'There is no file or built-in table "{request.data}". {hint}')
    return read_raw_table(path, wanted, request.sheet, request.decimal)


def column_in(raw: RawTable, wanted: str) -> str:
    """The column's name as the table spells it."""
    names = {folded(name): name for name in raw.frame.columns}
    if folded(wanted) in names:
        return names[folded(wanted)]
    hint = suggestion(wanted, names.values(), "Its columns are")
    raise BadInput(f'{raw.name} has no column "{wanted}". {hint}')


def read_table(request: ReadOptions, least_classes: int = 2) -> Table:
    """Without a target, which only `least_classes=0` allows, all rows are of one class."""
    raw = raw_table_for(request, [request.target] if request.target else [])
    built_in = BUILT_IN.get(request.data)
    target, site, group = (
        column_in(raw, name)
        if (name := getattr(request, k) or getattr(built_in, k, None))
        else None
        for k in ("target", "site", "group")
    )
    dropped, kept = ({column_in(raw, n) for n in names} for names in (request.drop, request.keep))
    if target is None and least_classes:
        listed = ", ".join(raw.frame.columns[:40])
        raise BadInput(f"Say which column of {raw.name} to predict, with --target: {listed:.600}.")
    if target and (target in dropped or target in (site, group)):
        raise BadInput(f'"{target}" is the target, so it cannot also be dropped, or sort the rows.')
    options, notes = ParseOptions(raw.name, raw.decimal, request.dates), list[str]()
    frame = without_repeated_headers(raw.frame, notes)
    labels = Grouping("", [""], np.zeros(len(frame), np.int32))
    if target:
        frame, labels = _labelled(frame, target, request, options, notes)
        if len(labels.names) < max(1, least_classes):
            found = f'only "{labels.names[0]}"' if labels.names else "no values"
            raise BadInput(f'"{target}" in {raw.name} has {found}. A target needs two classes.')

    left_out = dict.fromkeys(dropped, "as asked")
    inputs: list[Column] = []
    giveaways, repeating = [], dict[str, int]()
    values = np.empty(frame.shape, order="F")
    measured: dict[str, Values] = {}
    for name in (name for name in frame.columns if name not in (target, site, group)):
        try:
            read = ColumnParser(frame[name], options).read()
        except BadInput:
            if name in dropped:
                continue
            raise
        is_person = request.conventions > 1 and screening.names_people(read)
        if not (is_identifier := is_person or screening.is_identifier(read)):
            measured[name] = read.values
        if name in dropped and not (is_identifier and request.conventions > 1):
            continue  # a patient's number that is dropped still groups the rows
        if np.isnan(read.values).all():
            left_out[name] = "empty"
        elif is_identifier and (name in dropped or name not in kept):
            left_out.setdefault(name, IDENTIFIER)
            distinct = frame[name].nunique()
            if distinct < frame[name].count() and (
                is_person or screening.is_named_as_identifier(read)
            ):
                repeating[name] = distinct
        elif len(read.column.categories) > MAX_CATEGORIES:
            raise BadInput(
                f'"{name}" in {raw.name} has {len(read.column.categories):,} categories, and the '
                f"limit is {MAX_CATEGORIES:,}. Leave it out with --drop, or give it to --group."
            )
        elif target and name not in kept and screening.restates(read.values, labels.codes):
            left_out[name] = f'gives "{target}" away'
            giveaways.append((read.column, read.values))
        else:
            values[:, len(inputs)] = read.values
            if name in measured:
                measured[name] = values[:, len(inputs)]  # so that it is not held twice
            inputs.append(read.column)
            notes += [read.note] if read.note else []
            if read.column.kind != "category" and screening.separates(read.values, labels.codes):
                notes.append(
                    f'"{name}" alone tells the classes apart, so it may give "{target}" away. '
                    "If it is not known at the time of a prediction, leave it out with --drop."
                )
    if not group and (
        fine := [name for name in repeating if repeating[name] >= screening.FEWEST_GROUPS]
    ):
        group = min(fine, key=repeating.__getitem__)  # a patient's number before a visit's
        notes.append(f'Rows with the same "{group}" stay on one side of the split.')
    elif not group and repeating:
        notes.append(
            f'If rows with the same "{min(repeating)}" belong together, give it to '
            "--group or --site."
        )
    if decided := [f'"{name}" ({why})' for name, why in left_out.items() if name not in dropped]:
        listed = ", ".join(decided[:20]) + (" and more" if len(decided) > 20 else "")
        notes.append(f"Left out: {listed}. To use a column anyway, add --set keep=NAME.")
    if not inputs:
        raise BadInput(f"{raw.name} has no column to learn from. {' '.join(notes[-1:])}".strip())
    return Table(
        raw.name,
        Schema(columns=inputs, target=target or "", classes=labels.names),
        Rows(values[:, : len(inputs)], labels.codes),
        sites=_sorting(frame, site, options, NO_SITE) if site else None,
        groups=_sorting(frame, group, options, None) if group else None,
        simulated=bool(built_in and built_in.simulated),
        notes=tuple(notes),
        header=tuple(frame.columns),
        left_out=left_out,
        giveaways=tuple(giveaways),
        row_numbers=frame.index.to_numpy(np.int64),
        measured=measured,
    )


def without_repeated_headers(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Files that were joined end to end have a header above each part."""
    is_header = np.ones(len(frame), bool)
    for name in [name for name in frame.columns if not name.startswith("Unnamed: ")][:3]:
        if frame[name].dtype.kind != "O":
            return frame
        spellings = [x for x in frame[name].astype(str).unique() if folded(tidy(x)) == folded(name)]
        is_header &= frame[name].isin(spellings).to_numpy()
    if not is_header.any() or is_header.all():
        return frame
    notes.append(f"Left out {_rows(frame.index[is_header])}, where the header is repeated.")
    return frame[~is_header]


def _rows(numbers: "pd.Index[Any]") -> str:
    listed = ", ".join(map(str, numbers[:3])) + (", ..." if len(numbers) > 3 else "")
    return f"row {listed}" if len(numbers) == 1 else f"{len(numbers):,} rows ({listed})"


def _labelled(
    frame: pd.DataFrame, target: str, request: ReadOptions, options: ParseOptions, notes: list[str]
) -> tuple[pd.DataFrame, Grouping]:
    """The rows that have a label, and their classes. Of two classes, the second is the positive."""
    names, codes = _classes(ColumnParser(frame[target], options), target, request.bins, options)
    if (unlabelled := codes < 0).any():
        notes.append(f'Left out {_rows(frame.index[unlabelled])} with no "{target}".')
    counts = np.bincount(codes[~unlabelled], minlength=len(names))
    lone = np.flatnonzero(~unlabelled & (np.append(counts, 0)[codes] == 1))
    if len(frame) >= screening.FEW_ROWS and len(lone):
        numbers = frame.iloc[lone].map(lambda cell: pd.to_numeric(tidy(cell), errors="coerce"))
        if lone.max() >= DESCRIBING_ROWS or numbers.notna().to_numpy().any():
            raise BadInput(
                f'In {options.name}, only row {frame.index[lone[-1]]} has "{target}" = '
                f'"{names[codes[lone[-1]]]:.40}", and one row cannot be both learnt and tested. '
                "Mend that cell, or empty it to leave the row out."
            )
        notes.append(f"Left out {_rows(frame.index[lone])}, which describes the columns.")
        unlabelled[lone], counts[codes[lone]] = True, 0
    present = {names[at]: int(counts[at]) for at in np.flatnonzero(counts)}
    order = list(map(names.index, positive_last(present, request.positive, request.conventions)))
    renumbered = np.zeros(len(names), np.int32)
    renumbered[order] = range(len(order))
    labels = Grouping(target, [names[at] for at in order], renumbered[codes[~unlabelled]])
    return (frame[~unlabelled] if unlabelled.any() else frame), labels


def _classes(
    cells: ColumnParser, target: str, bins: Sequence[float], options: ParseOptions
) -> tuple[list[str], Any]:
    if bins:
        cuts, numbers = sorted(set(bins)), cells.read("number").values
        ends = [tidy(float(cut)) for cut in cuts]
        between = [f"{low} to under {high}" for low, high in pairwise(ends)]
        codes = np.where(np.isnan(numbers), -1, np.searchsorted(cuts, numbers, side="right"))
        return [f"under {ends[0]}", *between, f"{ends[-1]} or more"], codes
    if cells.is_mostly_numbers():
        cells = cells.without_blanks()
        numbers = cells.read().values
        levels, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
        is_counting = len(levels) and levels[0] in (0, 1) and (np.diff(levels) == 1).all()
        if len(levels) > FEW_NUMBERS and not (is_counting and counts.min() >= 5):
            middle = tidy(float(f"{np.nanmedian(numbers):.4g}"))
            raise BadInput(
                f'"{target}" in {options.name} is a number with {len(levels):,} values, and fedrig '
                f"predicts classes. Cut it into classes, as with --set bins={middle} at its median."
            )
    read = cells.categories()
    if len(names := read.column.categories) > MAX_CLASSES:
        raise BadInput(
            f'"{target}" in {options.name} has {len(names):,} classes, and the limit is '
            f"{MAX_CLASSES:,}. Check --target."
        )
    return names, np.nan_to_num(read.values, nan=-1).astype(np.intp)


def _sorting(
    frame: pd.DataFrame, name: str, options: ParseOptions, missing: str | None
) -> Grouping:
    """Rows without a value go together under the name `missing`, or else each stands alone."""
    read = ColumnParser(frame[name], options).categories()
    names, codes, lacking = list(read.column.categories), read.values, np.isnan(read.values)
    if lacking.any():
        codes[lacking] = len(names) + (0 if missing else np.arange(lacking.sum()))
        names += [missing] if missing else [""] * int(lacking.sum())
    return Grouping(name, names, codes.astype(np.int32))
