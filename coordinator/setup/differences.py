"""How two sites' tables differ in ways that would spoil a model, judged by their profiles alone."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from math import isclose

from fedrig.datasets.tabular import scales
from fedrig.datasets.tabular.profile import FEW_NUMBERS, ColumnProfile, SiteProfile
from fedrig.datasets.tabular.spelling import Names, folded, in_label_order, is_same_unit, meanings
from fedrig.protocols.config.schema import Experiment

# A site names no value that it has under 5 times. So it is taken to lack one only if, at the other
# site's rate, it would have had so many.
EXPECTED_ROWS = 15
EXAMPLES = "examples"  # stands for a column, where the examples differ in form
Counts = Mapping[str, int]


@dataclass(frozen=True)
class Difference:
    """One difference, in words, as the first of two sites sees it."""

    column: str
    ours: str
    theirs: str
    remedy: str  # for the first site
    may_be_real: bool = True  # whether `accept` lets it pass


def shown(column: ColumnProfile | None) -> str:
    """A column's profile in a few words."""
    if column is None or column.kind == "empty":
        return "no such column" if column is None else "empty"
    if column.kind == "date":
        return "dates"
    if column.is_withheld and not column.categories:
        return "categories" if column.kind == "category" else f"numbers {column.unit}".strip()
    if column.kind == "category" or column.is_listed:
        return listed(column.categories) or "rare values only"
    return f"{column.spread} {column.unit}".strip() if column.count else "under 5 numbers"


def listed(values: Counts, most: int = 6) -> str:
    """The commonest values, in their order."""
    common = in_label_order(name for name, _ in Counter(values).most_common(most))
    return ", ".join(f"{name:.24}" for name in common) + (", ..." if len(values) > most else "")


def _set(key: str, value: str) -> str:
    return f"--set {shlex.quote(f'{key}={value}')}"


def between(ours: SiteProfile, theirs: SiteProfile, settings: Experiment) -> list[Difference]:
    """All that keeps two sites from training together, less what the coordinator accepts."""
    if unlike := _of_forms(ours, theirs):
        return [unlike]
    found = [*_of_targets(ours, theirs, settings), *_of_columns(ours, theirs, settings)]
    accepted = Names(settings.accept)
    return [
        each
        for each in found
        # The first release merged all that it could, and its stored runs must still resume.
        if not (each.may_be_real and (accepted.find(each.column) or settings.conventions == 1))
    ]


def _of_forms(ours: SiteProfile, theirs: SiteProfile) -> Difference | None:
    """Whether the sites learn the same kind of thing, from the same kind of example."""
    own, other = ours.form, theirs.form
    if own.task != other.task:
        remedy = f"add {_set('task', other.task)}, or check the column"
        return Difference(
            ours.target, f"a target for {own.task}", f"one for {other.task}", remedy, False
        )
    if (
        own.windows
        and own.windows.horizon
        and len(set(meanings([own.event, other.event]).values())) > 1
    ):
        events = (f'the event "{form.event}"' for form in (own, other))
        return Difference(
            ours.target,
            next(events),
            next(events),
            f"add {_set('positive', other.event)} if that is the event, or use labels",
            False,
        )
    if a := own.windows:
        b = other.windows or a.model_copy(update={"length": 0})
        times = (a.period, b.period), (a.horizon or 0, b.horizon or 0)
        if a.length == b.length and all(isclose(*pair, rel_tol=0.1) for pair in times):
            return None
    elif own.in_words() == other.in_words():
        return None
    words = [
        form.in_words()
        + (f", looking {w.span(w.horizon)} ahead" if (w := form.windows) and w.horizon else "")
        for form in (own, other)
    ]
    remedy = f"give the same --window and --horizon, and {_set('step', 'INTERVAL')} if need be"
    if not (own.windows or other.windows):
        remedy = "save them in that form"
        if own.shape != other.shape and len(other.shape) == 3:
            remedy += f", or for a folder add {_set('image_size', ','.join(map(str, other.shape)))}"
    return Difference(EXAMPLES, words[0], words[1], remedy, False)


def _of_targets(
    ours: SiteProfile, theirs: SiteProfile, settings: Experiment
) -> Iterator[Difference]:
    if folded(ours.target) != folded(theirs.target):
        remedy = (
            f"give the same --target, with {_set(f'rename.{ours.target}', theirs.target)} if "
            "need be"
        )
        yield Difference(ours.target, "it as the target", f'"{theirs.target}"', remedy, False)
    if ours.outcome and theirs.outcome:
        yield from _of_values(ours.target, ours.outcome, theirs.outcome, False, settings)
    own, other = _by_meaning(ours.classes, theirs.classes, settings)
    is_third = max(len(own), len(other)) <= 2 < len(own.keys() | other.keys())
    is_apart = min(len(own), len(other)) > 1 and own.keys().isdisjoint(other)
    lacks = any(len(a) > 1 and _share_lacking(a, b) for a, b in ((own, other), (other, own)))
    if (is_third or is_apart or lacks) and not settings.classes:
        remedy = _relabelling("labels", ours.classes, theirs.classes)
        yield Difference(ours.target, listed(ours.classes), listed(theirs.classes), remedy)


def _by_meaning(ours: Counts, theirs: Counts, settings: Experiment) -> tuple[Counts, Counts]:
    key_of, sides = (
        meanings([*ours, *theirs], settings.conventions),
        (Counter[str](), Counter[str]()),
    )
    for side, values in zip(sides, (ours, theirs), strict=True):
        for value, count in values.items():
            side[key_of[value]] += count
    return sides


def _share_lacking(ours: Counts, theirs: Counts) -> float:
    """The share of their rows with values that we clearly lack."""
    rows, all_theirs = sum(ours.values()), max(1, sum(theirs.values()))
    shares = (count / all_theirs for value, count in theirs.items() if value not in ours)
    return sum(share for share in shares if share * rows >= EXPECTED_ROWS)


def _relabelling(key: str, ours: Counts, theirs: Counts) -> str:
    """Which value is which only the site knows, so theirs are not guessed at."""
    values = in_label_order(ours)
    pairs = ", ".join(f'"{value:.24}" = "?"' for value in values[:10]) + ", ..." * (
        len(values) > 10
    )
    return (
        f"if the values are only spelled otherwise, add {_set(key, f'{{{pairs}}}')}, with one of "
        f'{listed(theirs)} for each ?, or with "" for a value that means missing'
    )


def _of_columns(
    ours: SiteProfile, theirs: SiteProfile, settings: Experiment
) -> Iterator[Difference]:
    unused, declared = Names([*ours.left_out, *theirs.left_out]), Names(settings.columns)

    def inputs(site: SiteProfile) -> list[str]:
        return [
            n
            for n in site.columns
            if (declared.find(n) if settings.columns else not unused.find(n))
        ]

    own, other = Names(inputs(ours)), Names(inputs(theirs))
    lacking = [name for name in inputs(theirs) if not own.find(name)]
    for name in inputs(ours):
        if match := other.find(name):
            has_range = bool(settings.columns and settings.columns[declared.find(name) or ""].range)
            yield from _of_values(
                name, ours.columns[name], theirs.columns[match], has_range, settings
            )
        elif twin := _twin(name, ours.columns[name], {n: theirs.columns[n] for n in lacking}):
            lacking.remove(twin)
            here, there = (
                f'"{n}" ({shown(site.columns[n])})' for n, site in ((name, ours), (twin, theirs))
            )
            remedy = f"if they are one column, add {_set(f'rename.{name}', twin)}"
            if _unit_in(name) and _unit_in(twin):
                remedy += f", and convert it with {_set(f'factors.{twin}', 'FACTOR')}"
            yield Difference(name, here, there, remedy, False)
        else:
            yield Difference(
                name, "it", "no such column", f"leave it out with --drop {shlex.quote(name)}"
            )
    for name in lacking:
        remedy = (
            f"add the column, even empty, or give its name here with {_set('rename.NAME', name)}"
        )
        yield Difference(name, "no such column", "it", remedy)


def _unit_in(name: str) -> bool:
    return bool(re.search(r"[(\[/]|_(?:mg|mmol|umol|g|kg|lbs?|cm|in|[cf])(?:_?d?l)?$", name, re.I))


def _twin(name: str, column: ColumnProfile, others: Mapping[str, ColumnProfile]) -> str | None:
    """The column that is most likely this one under another name: by the name, or the values."""
    if len(others) > 100:
        return None
    keys = {folded(other): other for other in others}
    if near := get_close_matches(folded(name), keys, n=1, cutoff=0.5):
        return keys[near[0]]
    reach = column.spread.deviation / 2
    alike = [
        other
        for other, each in others.items()
        if (each.kind == column.kind == "number" and abs(each.mean - column.mean) < reach)
        or (each.kind == column.kind == "category" and each.categories.keys() & column.categories)
    ]
    return alike[0] if len(alike) == 1 else None


def _of_values(
    name: str, ours: ColumnProfile, theirs: ColumnProfile, has_range: bool, settings: Experiment
) -> Iterator[Difference]:
    kinds, both = {ours.kind, theirs.kind}, (shown(ours), shown(theirs))
    convert = f"convert it with {_set(f'factors.{name}', 'FACTOR')}"
    if "empty" in kinds:
        return
    are_listed = all(side.kind == "category" or side.categories for side in (ours, theirs))
    if len(kinds) > 1 and ("date" in kinds or not are_listed):
        remedy = f"say what it holds, with {_set('categories', name)} or {_set('numbers', name)}"
        yield Difference(name, *both, remedy, False)
    elif not is_same_unit(ours.unit, theirs.unit):
        yield Difference(name, *both, convert)
    elif (
        ours.is_listed
        and theirs.is_listed
        and _are_other_codes(*_by_meaning(ours.categories, theirs.categories, settings))
    ):
        yield Difference(
            name, *both, _relabelling(f"labels.{name}", ours.categories, theirs.categories)
        )
    elif kinds == {"number"} and ours.count and theirs.count and not has_range:
        spreads = ours.spread, theirs.spread
        if scales.ranges_are_apart(*spreads) or scales.is_rescaled(*spreads):
            yield Difference(
                name, *both, f"if it is in another unit, {convert}. {_as_missing(name, ours)}"
            )


def _as_missing(name: str, column: ColumnProfile) -> str:
    code = max(column.categories, key=column.categories.__getitem__, default="CODE")
    code = code if column.is_listed and len(column.categories) == 1 else "CODE"
    return f"If a code such as 0 or -9 stands for missing, add {_set(f'labels.{name}.{code}', '')}"


def _are_other_codes(ours: Counts, theirs: Counts) -> bool:
    """Whether each site has common values that the other lacks, as 0 and 1 against 1 and 2.

    In a long list, such as of diagnoses, some always differ, so there nearly all must.
    """
    if ours.keys().isdisjoint(theirs) and min(len(ours), len(theirs)) > 1:
        return True
    if max(len(ours), len(theirs)) > FEW_NUMBERS:
        shared = sum(count for value, count in ours.items() if value in theirs)
        return shared < 0.1 * sum(ours.values()) and _share_lacking(ours, theirs) > 0.5
    if ours.keys() <= theirs.keys() or theirs.keys() <= ours.keys():
        return False
    if ours.keys() | theirs.keys() in ({"no", "yes"}, {"female", "male"}):
        return False
    return len(ours) == len(theirs) == 2 or bool(
        _share_lacking(ours, theirs) + _share_lacking(theirs, ours)
    )


def from_declared(site: SiteProfile, settings: Experiment) -> list[Difference]:
    """How a site's table departs from the `classes` and `columns` that the coordinator declares."""
    found, names = list[Difference](), Names(site.columns)

    def check_values(name: str, key: str, values: Counts, allowed: list[str]) -> None:
        wanted = dict.fromkeys(allowed, 1)
        own, known = _by_meaning(values, wanted, settings)
        if allowed and not own.keys() <= known.keys():
            found.append(
                Difference(name, listed(values), listed(wanted), _relabelling(key, values, wanted))
            )

    check_values(site.target, "labels", site.classes, settings.classes)
    for name, wanted in settings.columns.items():
        if not (column := site.columns.get(names.find(name) or "")):
            remedy = f"add the column, or give its name here with {_set('rename.NAME', name)}"
            if Names(site.left_out).find(name):
                remedy = f"use it, with {_set('keep', name)}"
            found.append(Difference(name, "no such input", "it", remedy))
            continue
        convert, (low, high) = (
            f"convert it with {_set(f'factors.{name}', 'FACTOR')}",
            wanted.range or (0, 0),
        )
        is_coded = wanted.kind == "category" and column.kind == "number" and column.categories
        if column.kind not in (wanted.kind, "empty") and not is_coded:
            key = "categories" if wanted.kind == "category" else "numbers"
            remedy = "write dates in it" if wanted.kind == "date" else f"add {_set(key, name)}"
            found.append(Difference(name, shown(column), f"a {wanted.kind}", remedy, False))
        elif not is_same_unit(column.unit, wanted.unit):
            found.append(Difference(name, shown(column), wanted.unit, convert))
        elif wanted.range and column.count and not low <= column.mean <= high:
            found.append(
                Difference(
                    name, shown(column), f"{low:g} to {high:g} {wanted.unit}".strip(), convert
                )
            )
        else:
            check_values(name, f"labels.{name}", column.categories, wanted.categories)
    accepted = Names(settings.accept)
    return [each for each in found if not (each.may_be_real and accepted.find(each.column))]
