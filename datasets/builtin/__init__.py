"""The tables that come with fedrig. README.md in this folder credits their makers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from fedrig.datasets.builtin import hemodialysis


@dataclass(frozen=True)
class BuiltIn:
    """A table that comes with fedrig, and the columns that have a special role in it."""

    frame: Callable[[], pd.DataFrame]
    target: str
    site: str | None = None
    group: str | None = None
    simulated: bool = False
    column_groups: dict[str, list[str]] = field(default_factory=dict)


def _heart() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("heart.csv"))


def _breast_cancer() -> pd.DataFrame:
    from sklearn.datasets import load_breast_cancer  # takes a second to import

    bunch = load_breast_cancer(as_frame=True)
    frame: pd.DataFrame = bunch.data.assign(diagnosis=bunch.target_names[bunch.target])
    return frame


BUILT_IN = {
    "heart": BuiltIn(_heart, "target", site="hospital"),
    "breast-cancer": BuiltIn(_breast_cancer, "diagnosis"),
    "hemodialysis": BuiltIn(
        hemodialysis.frame,
        "hypotension",
        group="treatment",
        simulated=True,
        column_groups=hemodialysis.GROUPS,
    ),
}
