"""From arrays by name, or as Python code hands them over, to examples and a frame about them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrig.errors import BadInput

Arrays = dict[str, NDArray[Any]]
SPLIT = "split"  # the column that an official split becomes
PARTS = {"train": "train", "test": "test", "val": "validation", "valid": "validation"}
PARTS |= {"training": "train", "testing": "test", "validation": "validation"}
_PART = "|".join(PARTS)
_IN_PART = re.compile(rf"(?i)(?P<a>.+)_(?P<b>{_PART})|(?P<c>{_PART})_(?P<d>.+)")
_INPUTS = ("x", "images", "image", "imgs", "data", "features", "inputs", "signals", "arr_0")
_LABELS = ("y", "labels", "label", "targets", "target", "class", "arr_1")
_FORMS = "Give a DataFrame, (x, y), ((x, y), (x_test, y_test)), or a dict of named arrays."


@dataclass(frozen=True)
class ArraySet:
    """Examples as one array, and a frame with whatever else is known of each.

    The frame's index holds each example's place in its own array, from 0.
    """

    name: str
    x: NDArray[Any]
    frame: pd.DataFrame
    target: str | None  # the frame's column of labels, if one is asked for or has a usual name
    notes: Sequence[str] = ()

    def with_test_set(self, test: ArraySet) -> ArraySet:
        """These examples for training, and those for testing."""
        x = _stacked(f"{self.name} and {test.name}", {self.name: self.x, f"{test.name} ": test.x})
        theirs = test.frame.rename(columns={test.target: self.target})
        parts = self.frame.assign(**{SPLIT: "train"}), theirs.assign(**{SPLIT: "test"})
        return replace(self, x=x, frame=pd.concat(parts), notes=[*self.notes, *test.notes])


def named_arrays(given: object, what: str) -> Arrays:
    """The arrays in any of the forms that Python code gives them in."""
    named: Mapping[Any, Any]
    match given:
        case Mapping():
            named = given
        case np.ndarray():
            named = {"x": given}
        case [tuple([x, y]), tuple([x_test, y_test])]:
            named = {"x_train": x, "y_train": y, "x_test": x_test, "y_test": y_test}
        case list() if len(given) != 2 or _axes(given[0]) == _axes(given[1]):
            named = {"x": given}
        case [x, y] if hasattr(x, "__len__"):
            named = {"x": x, "y": y}
        case _:
            raise BadInput(f"{what} is a {type(given).__name__}. {_FORMS}")
    arrays = {}
    for name, value in named.items():
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.empty(0, object)
        if array.dtype == object and array.size and all(map(np.isscalar, array.flat)):
            array = np.where(pd.isna(array), "", array).astype(str)
        if array.dtype == object:
            raise BadInput(
                f'In {what[0].lower()}{what[1:]}, "{name}" is no array of numbers or text, or its '
                "examples differ in shape. Bring them to one shape."
            )
        arrays[str(name)] = array
    return arrays


def _axes(value: Any) -> int:
    is_nested = isinstance(value, list | tuple) and len(value) > 0
    return 1 + _axes(value[0]) if is_nested else int(getattr(value, "ndim", 0))


def gathered(name: str, arrays: Arrays, target: str | None) -> ArraySet:
    """Finds the examples among the arrays, and joins parts such as x_train and x_test."""
    by_part: dict[str, Arrays] = {}
    for key, array in arrays.items():
        found = _IN_PART.fullmatch(key)
        part = PARTS[(found["b"] or found["c"]).lower()] if found else ""
        by_part.setdefault(part, {})[(found["a"] or found["d"]) if found else key] = array
    order: Sequence[str] = ("train", "validation", "test")
    parts = {part: by_part[part] for part in order if part in by_part}
    if not any(array.ndim > 1 for part in parts.values() for array in part.values()):
        parts = {"": arrays}
    if target and len(parts) > 1 and (found := _IN_PART.fullmatch(target)):
        target = found["a"] or found["d"]
    first = next(iter(parts.values()))
    target = labels_among(first, target)
    inputs = _inputs_among(name, {key: a for key, a in first.items() if key != target})
    if lacking := [part for part, own in parts.items() if inputs not in own]:
        raise BadInput(f'{name} has "{inputs}" for one part, but not for {lacking[0]}. Add it.')
    frames = [_frame(name, part, own, inputs, target) for part, own in parts.items()]
    if len(parts) > 1:
        frames = [frame.assign(**{SPLIT: part}) for part, frame in zip(parts, frames, strict=True)]
    x = _stacked(name, {part: own[inputs] for part, own in parts.items()})
    return ArraySet(name, x, pd.concat(frames), target)


def labels_among(names: Iterable[str], target: str | None) -> str | None:
    """The target as it is spelled here. One usual name for the labels stands for any other."""
    usual = _LABELS if not target or target.lower() in _LABELS else ()
    return _among([*filter(None, [target]), *usual], list(names)) or target


def _among(wanted: Sequence[str], arrays: Iterable[str]) -> str | None:
    return next((key for name in wanted for key in arrays if key.lower() == name.lower()), None)


def _inputs_among(name: str, arrays: Arrays) -> str:
    wide = {key: a for key, a in arrays.items() if a.ndim > 1 and a.dtype.kind in "biuf"}
    usual, several = _among(_INPUTS, wide), [key for key, a in wide.items() if a.size > len(a)]
    if not usual and len(several) != 1:
        listed = ", ".join(f"{key} {array.shape}" for key, array in list(arrays.items())[:20])
        raise BadInput(
            f"{name} needs one array of examples: numbers, with an example along its first axis "
            f"and more axes after that. Call it x. It has: {listed or 'nothing else':.600}."
        )
    if not (chosen := wide[usual or several[0]]).size:
        raise BadInput(f"The examples in {name} have the shape {chosen.shape}, which is empty.")
    return usual or several[0]


def _frame(name: str, part: str, arrays: Arrays, inputs: str, target: str | None) -> pd.DataFrame:
    """The arrays that have one value for each example."""
    count, columns = len(arrays[inputs]), {}
    for key, array in arrays.items():
        if key == target and array.ndim == 2 and array.shape[1] > 1 and len(array) == count:
            if not (np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all()):
                raise BadInput(
                    f'In {name}, "{key}" has {array.shape[1]} values for each example, and fedrig '
                    "predicts one. Give one of its columns as the labels."
                )
            array = array.argmax(axis=1)  # one-hot
        if key != inputs and array.ndim and array.size == len(array) == count:
            cells = array.reshape(count)
            columns[key] = (
                np.char.decode(cells, errors="replace") if cells.dtype.kind == "S" else cells
            )
            columns[key] = cells.astype(float) if cells.dtype == np.float16 else columns[key]
        elif key == target:
            raise BadInput(
                f'In {name}, "{inputs}" has {count:,} examples{part and f" for {part}"}, and '
                f'"{key}" has the shape {array.shape}. Give one label for each example.'
            )
    return pd.DataFrame(columns, index=pd.RangeIndex(count))


def _stacked(name: str, parts: Arrays) -> NDArray[Any]:
    kinds = {part: (array.shape[1:], array.dtype == np.uint8) for part, array in parts.items()}
    if len(set(kinds.values())) > 1:
        listed = " and ".join(
            f"{a.shape[1:]} of {a.dtype} in {p.strip()}" for p, a in parts.items()
        )
        raise BadInput(f"The examples of {name} differ: {listed}. Bring them to one form.")
    return np.concatenate(list(parts.values())) if len(parts) > 1 else next(iter(parts.values()))
