"""Reading a table: from a built-in name or a file to a `Table`, with notes on what was decided."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrig.datasets.form import ExampleForm
from fedrig.datasets.formats.raw import RawTable
from fedrig.datasets.reading import amendments, events, screening
from fedrig.datasets.reading.given_split import given_uses, row_numbers, with_test_file
from fedrig.datasets.reading.options import ReadOptions, column_in, time_columns
from fedrig.datasets.reading.parsing import ColumnParser, ParsedColumn, ParseOptions
from fedrig.datasets.reading.screening import Identifies
from fedrig.datasets.reading.target import outcome_of
from fedrig.datasets.tabular.spelling import Names
from fedrig.datasets.tabular.table import (
    IDENTIFIER,
    Column,
    Grouping,
    Rows,
    Schema,
    Table,
    Values,
    Written,
)
from fedrig.errors import BadInput

MAX_CATEGORIES = 10_000
NO_SITE = "(no site)"


def read_cells(
    request: ReadOptions, strict: bool = True, opened: RawTable | None = None
) -> tuple[RawTable, ReadOptions]:
    """The amended cells, and the request with each column named as they name it."""
    wanted = [request.target] if request.target else []
    raw = amendments.only_cases(opened or request.raw_table(wanted), request.conventions)
    if request.test_data:
        test = replace(request, data=request.test_data, header=raw.has_header).raw_table(wanted)
        raw = with_test_file(raw, amendments.only_cases(test, request.conventions))
    raw = amendments.renamed(raw, request.rename, True)
    raw = amendments.pivoted(raw, request.pivot)
    roles: dict[str, Any] = {
        key: column_in(raw, name) if (name := getattr(request, key)) else None
        for key in ("target", "site", "group", "split", "event")
    }
    roles["time"] = request.time and ",".join(time_columns(raw, request.time))
    raw = amendments.relabelled(raw, request.labels, roles["target"], True)
    whole = [*roles.values(), *map(Names(raw.frame.columns).find, request.categories)]
    pairs = Names(
        parted := amendments.columns_of_pairs(raw, whole) if request.conventions > 1 else []
    )
    raw = amendments.with_pairs_parted(raw, parted)
    known, new_name = Names(raw.frame.columns), Names(request.rename)

    def columns(names: Iterable[str]) -> list[str]:
        found: list[str] = []
        for name in names:
            name = name if known.find(name) else request.rename.get(new_name.find(name) or "", name)
            if pair := pairs.find(name):
                found += amendments.pair_names(pair)
            elif strict or known.find(name):
                found.append(column_in(raw, name))
        return found

    roles |= {k: columns(getattr(request, k)) for k in ("drop", "keep", "categories", "numbers")}
    roles["series"] = [column_in(raw, name) for name in request.series]
    roles["factors"] = {c: by for name, by in request.factors.items() for c in columns([name])}
    if both := set(roles["categories"]) & set(roles["numbers"]):
        raise BadInput(f'"{min(both)}" is in both categories and numbers. Take it out of one.')
    return raw, replace(request, **roles)


@dataclass
class _Sorted:
    """A table's columns, other than its target, site and group, by what becomes of them."""

    values: Values  # the inputs', in its first columns
    inputs: list[Column] = field(default_factory=list)
    measured: dict[str, Values] = field(default_factory=dict)
    giveaways: list[tuple[Column, Values]] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    repeating: dict[str, tuple[Identifies, int]] = field(default_factory=dict)  # with their values


def understand(raw: RawTable, request: ReadOptions, least_classes: int = 2) -> Table:
    """The table in the cells and request that `read_cells` gives.

    A series keeps its rows with no label, which is then -1, since windows may hold them.
    """
    target, site, group = request.target, request.site, request.group
    if target is None and least_classes:
        listed = ", ".join(raw.frame.columns[:40])
        how = "--target" if raw.has_header else "its position, since there is no header"
        raise BadInput(f"Say which column of {raw.name} to predict, with {how}: {listed:.600}.")
    if target and (
        target in request.drop
        or target in (site, group, request.split, request.event, request.time)
    ):
        raise BadInput(f'"{target}" is the target, so it cannot also be dropped, or sort the rows.')
    options = ParseOptions(
        raw.name, raw.decimal, request.dates, request.conventions, request.joins_spellings
    )
    frame, notes = raw.frame, list(raw.notes)
    if not raw.has_header:
        notes.append(
            "There is no header, so the columns are called 1 to "
            f"{sum(map(str.isdigit, frame.columns))}. If the first row does hold names, add "
            "--set header=true."
        )
    outcome = outcome_of(frame, request, options, least_classes, notes)
    kept = (outcome.labels >= 0) | bool(request.window)
    frame, labels = frame if kept.all() else frame[kept], outcome.labels[kept]
    found = _sort_columns(
        replace(raw, frame=frame),
        request,
        options,
        labels,
        outcome.targets_of(kept) if request.event else None,
        notes,
    )
    group = group or _group_among(found.repeating, notes)
    decided = [
        f'"{name}" ({why})'
        for name, why in found.left_out.items()
        if name not in (*request.drop, raw.file_column)
    ]
    if decided:
        listed = ", ".join(decided[:20]) + (" and more" if len(decided) > 20 else "")
        notes.append(
            f"Left out: {listed}. To use a column anyway, add --set keep=NAME, or --set "
            "numbers=NAME."
        )
    if not found.inputs:
        raise BadInput(f"{raw.name} has no column to learn from. {' '.join(notes[-1:])}".strip())
    groups = None
    if group:
        cells = _filled_down(raw.frame[group], notes) if request.conventions > 1 else frame[group]
        groups = sorting(cells.loc[frame.index], options, None)
    built_in, form = request.built_in, ExampleForm(task=outcome.task, event=outcome.event)
    sites = sorting(frame[site], options, NO_SITE) if site else None
    return Table(
        raw.name,
        Schema(columns=found.inputs, target=target or "", classes=outcome.classes, form=form),
        Rows(found.values[:, : len(found.inputs)], labels, targets=outcome.targets_of(kept)),
        sites=sites,
        uses=given_uses(frame, request, sites, options),
        groups=groups,
        simulated=bool(built_in and built_in.simulated),
        notes=tuple(notes),
        header=tuple(frame.columns),
        left_out=found.left_out,
        giveaways=tuple(found.giveaways),
        row_numbers=row_numbers(frame),
        measured=found.measured,
        written=Written.model_validate(
            {key: getattr(request, key) for key in Written.model_fields}
            | {"encoding": raw.encoding, "decimal": raw.decimal, "header": raw.has_header}
        ),
    )


def _sort_columns(
    raw: RawTable,
    request: ReadOptions,
    options: ParseOptions,
    labels: NDArray[np.int32],
    times: Values | None,
    notes: list[str],
) -> _Sorted:
    frame, target = raw.frame, request.target
    found = _Sorted(
        np.empty(frame.shape, order="F"), left_out=dict.fromkeys(request.drop, "as asked")
    )
    kept = {*request.keep, *request.categories, *request.numbers} - set(request.drop)
    has_numbers = raw.is_typed and any(dtype.kind in "iuf" for dtype in frame.dtypes)
    # What has happened up to now is a fair input where the future is predicted.
    on_request = {request.time, *request.series, target if request.horizon else None} & set(
        request.keep
    )
    roles = {
        target,
        request.site,
        request.group,
        request.split,
        request.event,
        request.time,
        *request.series,
    }
    roles |= set(time_columns(raw, request.time) if request.time else ())
    may_give_away = bool(target) and not request.horizon
    others = [name for name in frame.columns if name not in roles - on_request]
    parsers = {name: ColumnParser(frame[name], options) for name in others}
    identifiers = _identifiers(raw, request, {n: parsers[n] for n in others if n not in kept})
    for name, cells in parsers.items():
        is_dropped = name in request.drop
        try:
            read = (
                identifiers[name]
                if name in identifiers
                else _read_column(cells, request, has_numbers, name in kept)
            )
        except BadInput:
            if is_dropped:
                continue
            raise
        if isinstance(read, Identifies):
            found.left_out.setdefault(name, IDENTIFIER)
            # A patient's number that is dropped still groups the rows.
            if read < Identifies.DETAIL and not (is_dropped and request.conventions == 1):
                is_new = request.conventions > 1 and read is Identifies.PERSON
                rows = _filled_down(cells.series, []).count() if is_new else cells.series.count()
                if cells.distinct < rows:
                    found.repeating[name] = read, cells.distinct
            continue
        found.measured[name], column = read.values, read.column
        if is_dropped:
            continue
        if np.isnan(read.values).all():
            found.left_out[name] = "empty"
        elif len(column.categories) > MAX_CATEGORIES:
            raise cells.refusal(
                f"has {len(column.categories):,} categories, and the limit is {MAX_CATEGORIES:,}",
                "Give it to --group",
            )
        elif (
            may_give_away and name not in request.keep and _gives_away(read, labels, times, request)
        ):
            found.left_out[name] = f'gives "{request.event or target}" away'
            found.giveaways.append((column, read.values))
        else:
            found.values[:, len(found.inputs)] = read.values
            found.measured[name] = found.values[:, len(found.inputs)]  # so it is not held twice
            found.inputs.append(column)
            notes += read.notes
            if (
                may_give_away
                and column.kind != "category"
                and screening.separates(read.values, labels)
            ):
                notes.append(
                    f'"{name}" alone tells the classes apart, so it may give '
                    f'"{request.event or target}" away. '
                    "If it is not known at the time of a prediction, leave it out with --drop."
                )
    return found


def _gives_away(
    read: ParsedColumn, labels: NDArray[np.int32], times: Values | None, request: ReadOptions
) -> bool:
    """`times` are those of survival."""
    if times is not None:
        events.check_no_late_entry(read.column.name, read.values, times, Path(request.data).name)
        if events.is_of_the_outcome(read.column.name, read.values, times):
            return True
    return screening.restates(read.values, labels)


def _identifiers(
    raw: RawTable, request: ReadOptions, parsers: dict[str, ColumnParser]
) -> dict[str, Identifies]:
    """The columns that are identifiers whatever their cells are, and what each identifies."""
    found = {}
    for name, cells in parsers.items():
        if name == raw.file_column:
            found[name] = Identifies.FILE
        elif (kind := screening.identifier_by_name(cells, request.conventions)) is not None:
            found[name] = kind
        elif (
            name in raw.merged[:1] and cells.form != "date" and screening.is_in_blocks(cells.series)
        ):
            found[name] = Identifies.RECORD
    has_patient = request.group or any(
        kind < Identifies.DETAIL and parsers[name].distinct < parsers[name].series.count()
        for name, kind in found.items()
    )
    if not has_patient and request.conventions > 1:
        known = {*found, *raw.frame.columns.difference(list(parsers))}
        if patient := screening.unnamed_patient(raw.frame, known):
            found[patient] = Identifies.RECORD
    return found


def _read_column(
    cells: ColumnParser, request: ReadOptions, is_typed: bool, is_kept: bool
) -> ParsedColumn | Identifies:
    """A column's values, or what it identifies. The user's word comes before any rule."""
    name, conventions, factor = cells.name, request.conventions, request.factors.get(cells.name)
    if name in request.categories:
        return amendments.converted(cells.categories(), factor)
    if name in request.numbers:
        form = cells.form if cells.form == "duration" else None
        return amendments.converted(cells.read(form or "number", forgiving=True), factor)
    why = conventions > 1 and cells.form == "number" and screening.why_codes(cells, is_typed)
    if (why or cells.form == "category") and not is_kept:  # noqa: SIM102
        if screening.is_free_text(cells, conventions) or (why and cells.distinct > MAX_CATEGORIES):
            return Identifies.DETAIL
    if why:
        note = (
            f'"{name}" is read as categories, since {why}. For numbers, add --set numbers="{name}".'
        )
        return amendments.converted(
            replace(cells.without_blanks().categories(), notes=(note,)), factor
        )
    read = cells.read()
    if not is_kept and screening.is_counter(read, conventions):
        return Identifies.DETAIL
    return amendments.converted(read, factor)


def _group_among(repeating: dict[str, tuple[Identifies, int]], notes: list[str]) -> str | None:
    """A patient's number before a visit's: the lowest kind, and of that the fewest values."""
    if fine := [name for name, (kind, count) in repeating.items() if count >= kind.fewest_groups]:
        group = min(fine, key=repeating.__getitem__)
        notes.append(f'Rows with the same "{group}" stay on one side of the split.')
        return group
    if few := [name for name, (kind, _) in repeating.items() if kind is not Identifies.FILE]:
        notes.append(
            f'If rows with the same "{min(few)}" belong together, give it to --group or --site.'
        )
    return None


def _filled_down(cells: pd.Series[Any], notes: list[str]) -> pd.Series[Any]:
    """An id that is written only in a patient's first row, as a merged cell is in CSV, for all."""
    filled = cells.count()
    if filled > 0.8 * len(cells) or pd.isna(cells.iloc[0]) or cells.nunique() < filled:
        return cells
    notes.append(f'An empty "{cells.name}" is taken to be the one above it.')
    return cells.ffill()


def sorting(cells: pd.Series[Any], options: ParseOptions, missing: str | None) -> Grouping:
    """Rows without a value go together under the name `missing`, or else each stands alone."""
    read = ColumnParser(cells, options).categories()
    names, codes, lacking = list(read.column.categories), read.values, np.isnan(read.values)
    if lacking.any():
        codes[lacking] = len(names) + (0 if missing else np.arange(lacking.sum()))
        names += [missing] if missing else [""] * int(lacking.sum())
    return Grouping(str(cells.name), names, codes.astype(np.int32))
