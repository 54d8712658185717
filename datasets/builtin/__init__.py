"""The data sets that come with fedrig. README.md in this folder credits their makers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedrig.datasets.arrays.named import Arrays
from fedrig.datasets.builtin import hemodialysis
from fedrig.datasets.builtin.downloads import DOWNLOADS


@dataclass(frozen=True)
class BuiltIn:
    """Data that comes with fedrig: a table or arrays, and the settings that it is read with."""

    frame: Callable[[], pd.DataFrame] = pd.DataFrame
    arrays: Callable[[], Arrays] | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)  # unless the user gives others
    simulated: bool = False
    column_groups: dict[str, list[str]] = field(default_factory=dict)
    as_series: BuiltIn | None = None  # its other form, for when windows are asked for


def _heart() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("heart.csv"))


def _breast_cancer() -> pd.DataFrame:
    from sklearn.datasets import load_breast_cancer  # takes a second to import

    bunch = load_breast_cancer(as_frame=True)
    frame: pd.DataFrame = bunch.data.assign(diagnosis=bunch.target_names[bunch.target])
    return frame


def _diabetes() -> pd.DataFrame:
    from sklearn.datasets import load_diabetes

    bunch = load_diabetes(as_frame=True, scaled=False)
    frame: pd.DataFrame = bunch.data.assign(progression=bunch.target)
    return frame


def _digits() -> Arrays:
    from sklearn.datasets import load_digits

    bunch = load_digits()
    return {"images": bunch.images.astype(np.uint8), "digit": bunch.target}


def _smartwatch() -> pd.DataFrame:
    """Each axis is stored in thousandths, as changes from the reading before, which pack well."""
    with np.load(Path(__file__).with_name("smartwatch.npz")) as file:
        sizes, axes = file["readings"], np.cumsum(file["changes"], axis=1) / 1000
        person, exercise, is_right = (
            np.repeat(file[key], sizes) for key in ("person", "exercise", "is_right")
        )
    return pd.DataFrame(
        {
            "person": person,
            "exercise": pd.Categorical.from_codes(exercise, pd.Index(_EXERCISES)),
            "arm": pd.Categorical.from_codes(is_right.astype(int), pd.Index(["left", "right"])),
            "seconds": np.concatenate([np.arange(size) for size in sizes]) / 50,
            **dict(zip(("ax", "ay", "az", "wx", "wy", "wz"), axes, strict=True)),
        }
    )


_EXERCISES = (
    "pendulum",
    "abduction",
    "forward elevation",
    "internal rotation",
    "external rotation",
    "trapezius extension",
    "upright row",
)
_WATCH = {"site": "person", "series": ["exercise", "arm"], "time": "seconds", "window": "2s"}
_DIALYSIS = BuiltIn(
    hemodialysis.frame,
    reading={"target": "hypotension", "group": "treatment"},
    simulated=True,
    column_groups=hemodialysis.GROUPS,
)
_IN_TIME = {**_DIALYSIS.reading, "time": "minutes", "window": "1h"}
BUILT_IN = {
    "heart": BuiltIn(_heart, reading={"target": "target", "site": "hospital"}),
    "breast-cancer": BuiltIn(_breast_cancer, reading={"target": "diagnosis"}),
    "diabetes": BuiltIn(_diabetes, reading={"target": "progression"}),
    "hemodialysis": replace(
        _DIALYSIS, as_series=replace(_DIALYSIS, frame=hemodialysis.series, reading=_IN_TIME)
    ),
    "smartwatch": BuiltIn(_smartwatch, reading={"target": "exercise", **_WATCH}),
    "digits": BuiltIn(arrays=_digits, reading={"target": "digit"}),
    **{download.name: BuiltIn(arrays=download.arrays) for download in DOWNLOADS},
}
