"""Changes to a raw table before its columns are understood, for training and predicting alike.

Some are the user's: `rename`, `labels` and `factors`. The others take out rows that are no cases,
and give each number of a pair such as 128/84 its own column.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedrig.datasets.formats.raw import RawTable, check_size
from fedrig.datasets.reading.options import column_in
from fedrig.datasets.reading.parsing import FEW_FORMS, ColumnParser, ParsedColumn, ParseOptions
from fedrig.datasets.tabular.cells import PAIR, as_number, tidy
from fedrig.datasets.tabular.spelling import Names, folded
from fedrig.errors import BadInput

SUMMARY_ROWS = 8  # how many rows of totals and means there may be under a table
_SUMMARY_WORD = re.compile(
    r"(?:grand )?(?:totals?|sum|mean|average|avg|median|count|(?:min|max)(?:imum)?|sd|std|stdev):?"
)


def rows_in_words(numbers: pd.Index[Any]) -> str:
    """Such as "row 7", or "5 rows (2, 7, 9, ...)"."""
    listed = ", ".join(map(str, numbers[:3])) + (", ..." if len(numbers) > 3 else "")
    return f"row {listed}" if len(numbers) == 1 else f"{len(numbers):,} rows ({listed})"


def _without(raw: RawTable, is_left_out: Any, why: str) -> RawTable:
    if not is_left_out.any() or is_left_out.all():
        return raw
    note = f"Left out {rows_in_words(raw.frame.index[is_left_out])}, {why}."
    return replace(raw, frame=raw.frame[~is_left_out], notes=[*raw.notes, note])


def only_cases(raw: RawTable, conventions: int) -> RawTable:
    """Without the headers of files that were joined end to end, and without totals at the foot."""
    frame, is_header = raw.frame, np.ones(len(raw.frame), bool)
    for name in [name for name in frame.columns if not name.startswith("Unnamed: ")][:3]:
        if not raw.has_header or frame[name].dtype.kind != "O" or not is_header.any():
            is_header[:] = False
            break
        cells = frame[name][is_header].dropna()
        if len(cells) and not pd.api.types.is_scalar(cells.iloc[0]):
            return raw  # lists, which are refused later
        spellings = [cell for cell in cells.unique() if folded(tidy(cell)) == folded(name)]
        is_header &= frame[name].isin(spellings).to_numpy()
    raw = _without(raw, is_header, "where the header is repeated")
    is_summary = np.zeros(len(raw.frame), bool)
    for at in range(1, min(SUMMARY_ROWS, len(raw.frame) // 2) + 1) if conventions > 1 else ():
        cells = raw.frame.iloc[-at].dropna()
        first, above = tidy(cells.iloc[0]), raw.frame[cells.index[0]].iloc[-208:-SUMMARY_ROWS]
        is_remark = len(cells) == 1 and len(raw.frame.columns) > 2 and first.count(" ") > 1
        if not (is_remark or _SUMMARY_WORD.fullmatch(folded(first))) or first in above.tolist():
            break
        is_summary[-at] = True
    return _without(raw, is_summary, "with totals or a remark")


def renamed(raw: RawTable, rename: Mapping[str, str], strict: bool) -> RawTable:
    """With columns called by their new names. Unless `strict`, some may be absent."""
    names = Names(raw.frame.columns)
    new = {column_in(raw, old): to for old, to in rename.items() if strict or names.find(old)}
    frame = raw.frame.rename(columns=new)
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise BadInput(
            f'rename gives {raw.name} two columns called "{twice}". Rename the other too.'
        )
    return replace(raw, frame=frame, merged=[new.get(name, name) for name in raw.merged])


def relabelled(
    raw: RawTable, labels: Mapping[str, str | Mapping[str, str]], target: str | None, strict: bool
) -> RawTable:
    """With values spelled as `labels` says. Its plain entries are the target's."""
    maps = {name: dict(to) for name, to in labels.items() if not isinstance(to, str)}
    plain = {old: to for old, to in labels.items() if isinstance(to, str)}
    if plain and target:
        maps[target] = maps.get(target, {}) | plain
    frame, names, notes = raw.frame.copy(deep=False), Names(raw.frame.columns), list(raw.notes)
    for name in (name for name in maps if strict or names.find(name)):
        cells = frame[column_in(raw, name)]
        spelled = {
            cell: re.sub(r"^(-?\d+)\.0+$", r"\1", folded(tidy(cell)))
            for cell in cells.dropna().unique()
        }
        wanted = {folded(old): to for old, to in maps[name].items()}
        if strict and wanted.keys().isdisjoint(spelled.values()):
            old = next(iter(maps[name]))
            notes.append(
                f'labels changes nothing in "{cells.name}", which has no "{old}". For another '
                f"column, write --set labels.COLUMN.{old}={maps[name][old]}"
            )
        new = {
            cell: _as_cell(wanted[key]) if key in wanted else cell for cell, key in spelled.items()
        }
        mapped = cells.astype(object).map(new).infer_objects()
        frame[cells.name] = mapped.astype("category") if cells.dtype == "category" else mapped
    return replace(raw, frame=frame, notes=notes)


def _as_cell(text: str) -> object:
    number = as_number(text)
    return number if number is not None and tidy(number) == text else text or None


def converted(read: ParsedColumn, factor: Sequence[float] | None) -> ParsedColumn:
    """A column times its factor, plus its offset if it has one. Its own unit no longer holds."""
    if factor is None:
        return read
    if read.column.kind != "number":
        raise BadInput(
            f'factors names "{read.column.name}", which is not read as numbers. If it should be, '
            f'add --set numbers="{read.column.name}".'
        )
    column = read.column.model_copy(update={"unit": ""})
    return ParsedColumn(column, read.values * factor[0] + sum(factor[1:]), read.notes)


def pair_names(name: str) -> tuple[str, str]:
    """What the two columns are called that a column of pairs becomes."""
    return f"{name} (upper)", f"{name} (lower)"


def columns_of_pairs(raw: RawTable, but: Collection[str | None]) -> list[str]:
    """The columns whose cells are two measurements, as a blood pressure is."""
    texts = (name for name, dtype in raw.frame.dtypes.items() if dtype.kind == "O")
    parsers = (ColumnParser(raw.frame[n], ParseOptions(raw.name)) for n in texts if n not in but)
    return [
        cells.name
        for cells in parsers
        if cells.series.dtype != "category"
        and "/" in str(cells.series.dropna()[:20].tolist())
        and cells.share(PAIR) > 0.8
        and len(set(cells.sample)) > min(FEW_FORMS, len(cells.sample) / 2)
    ]


def with_pairs_parted(raw: RawTable, names: Sequence[str]) -> RawTable:
    """Each of these columns as two. A cell that is no pair goes to both, and is a stray there."""
    frame = raw.frame.copy(deep=False)
    for name in names:
        codes, texts = ColumnParser(frame[name], ParseOptions(raw.name)).distinct_in(frame[name])
        pairs = [PAIR.fullmatch(text) for text in texts]
        for side, title in enumerate(pair_names(name), 1):
            cells = [
                pair[side] + (pair[3] or "") if pair else text + "/" * (as_number(text) is not None)
                for text, pair in zip(texts, pairs, strict=True)
            ]
            column = np.array([*map(_as_cell, cells), None], object)[codes]
            place = list(frame.columns).index(name)
            frame.insert(place, title, pd.Series(column, frame.index).infer_objects())
        del frame[name]
    return replace(raw, frame=frame)


def pivoted(raw: RawTable, pivot: Sequence[str]) -> RawTable:
    """With a column for each kind of measurement, in place of one of names and one of values."""
    if not pivot:
        return raw
    if len(pivot) != 2:
        raise BadInput("pivot is two columns: the one that names a measurement, and its value's.")
    names, values = (raw.frame[column_in(raw, name)] for name in pivot)
    kinds = ColumnParser(names, ParseOptions(raw.name)).categories()
    check_size(raw.name, len(names), len(kinds.column.categories))
    frame, columns = raw.frame.drop(columns=[names.name, values.name]), {}
    for code, name in enumerate(kinds.column.categories):
        if name in frame.columns:
            raise BadInput(
                f'In {raw.name}, "{name}" is both a column and a measurement. Rename one.'
            )
        columns[name] = values.where(kinds.values == code)
    return replace(raw, frame=pd.concat([frame, pd.DataFrame(columns)], axis=1))
