"""Lets a DataFrame stand wherever a table's file can."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from fedrig.datasets.formats.raw import from_frame
from fedrig.datasets.tabular.cells import tidy
from fedrig.errors import BadInput
from fedrig.protocols.config.files import FRAME_FILE

_SPLIT = "train or test"


@contextmanager
def as_file(data: object) -> Iterator[object]:
    """A DataFrame becomes a Parquet file for the time being. A run's folder keeps a copy of it."""
    if data is None or isinstance(data, str | PathLike):
        yield data
        return

    if not isinstance(data, pd.DataFrame):
        raise BadInput(f"A table is a name, a file or a DataFrame, not a {type(data).__name__}.")
    frame = from_frame("The DataFrame", data).frame.reindex(pd.RangeIndex(1, len(data) + 1))
    for name, column in frame.items():  # with its empty rows, so that row numbers still hold
        if isinstance(column.dtype, pd.SparseDtype):
            frame[name] = column.to_numpy()
        elif isinstance(column.dtype, pd.CategoricalDtype):  # Parquet has none of intervals
            frame[name] = column.map(tidy, na_action="ignore").astype("category")
        elif (column := column.infer_objects()).dtype.kind == "O" and column.dtype != "str":
            frame[name] = column.astype(object).map(tidy, na_action="ignore").astype("str")  # mixed
        else:
            frame[name] = column
    with tempfile.TemporaryDirectory() as folder:
        frame.to_parquet(path := Path(folder, FRAME_FILE), index=False)
        yield path


@contextmanager
def data_as_file(overrides: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The same settings, with a DataFrame under `data` replaced by its file.

    One under `test_data` goes into that file too, so that the run's folder keeps both.
    """
    if isinstance(test := overrides.get("test_data"), pd.DataFrame):
        if not isinstance(train := overrides.get("data"), pd.DataFrame) or overrides.get("split"):
            raise BadInput("With a DataFrame as test_data, give one as data too, and no split.")
        parts = train.assign(**{_SPLIT: "train"}), test.assign(**{_SPLIT: "test"})
        overrides = {**overrides, "data": pd.concat(parts), "split": _SPLIT, "test_data": None}
    others = {key: value for key, value in overrides.items() if key != "data"}
    with as_file(overrides.get("data")) as data:
        yield others | ({"data": data} if data else {})
