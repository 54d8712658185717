"""How close made rows are to real ones."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np
import pandas as pd

from fedrig.datasets.split import row_hashes
from fedrig.datasets.synthetic.transform import FEW_VALUES
from fedrig.datasets.tabular.table import Column, Values

MOST_ROWS = 20_000  # of each side, for the correlations
MOST_COLUMNS = 100
BARS = 20


class Fidelity(TypedDict):
    """How far made rows are from real ones. 0 is alike."""

    column_error: float
    column_errors: dict[str, float]
    pair_error: float
    copied_share: float


class Histogram(TypedDict):
    """One column's shares on both sides: by `labels`, or in the stretches between `edges`."""

    name: str
    labels: NotRequired[list[str]]
    edges: NotRequired[list[float]]
    real: list[float]
    synthetic: list[float]


def _shares(real: Values, made: Values) -> tuple[Values, Values, Values]:
    """Each value, missing last, and its share of either side."""
    levels, level = np.unique(np.concatenate([real, made]), return_inverse=True)
    sides = level[: len(real)], level[len(real) :]
    ours, theirs = (np.bincount(side, minlength=len(levels)) / len(side) for side in sides)
    return levels, ours, theirs


def column_error(column: Column, real: Values, made: Values) -> float:
    """Total variation for a column of few values, and Kolmogorov-Smirnov's distance for others."""
    _, ours, theirs = _shares(real, made)
    if column.kind == "category" or np.count_nonzero(ours) <= FEW_VALUES:
        return float(np.abs(ours - theirs).sum() / 2)
    return float(np.abs(np.cumsum(ours - theirs)).max())


def pair_error(real: Values, made: Values) -> float:
    """The mean change in Spearman's correlation, over all pairs of columns."""
    real_pairs, made_pairs = (
        pd.DataFrame(side[:: 1 + len(side) // MOST_ROWS, -MOST_COLUMNS:]).rank().corr().fillna(0)
        for side in (real, made)
    )
    changes = (real_pairs - made_pairs).abs().to_numpy()[np.triu_indices(len(real_pairs), 1)]
    return float(changes.mean()) if len(changes) else 0.0


def fidelity(columns: Sequence[Column], real: Values, made: Values) -> Fidelity:
    """How far the made rows are from the real ones, by column and by pair of columns."""
    errors = [column_error(*parts) for parts in zip(columns, real.T, made.T, strict=True)]
    return {
        "column_error": float(np.mean(errors)),
        "column_errors": {
            column.name: error for column, error in zip(columns, errors, strict=True)
        },
        "pair_error": pair_error(real, made),
        "copied_share": float(np.isin(row_hashes(made), row_hashes(real)).mean()),
    }


def histogram(column: Column, real: Values, made: Values) -> Histogram:
    """Shares of the rows that have a value, by category or by stretch."""
    real, made = real[~np.isnan(real)], made[~np.isnan(made)]
    if not len(real) or not len(made):
        return {"name": column.name, "labels": [], "real": [], "synthetic": []}
    levels, ours, theirs = _shares(real, made)
    if column.kind == "category" or len(levels) <= FEW_VALUES:
        kept = np.sort(np.argsort(-ours, kind="stable")[:BARS])
        names = [column.categories[int(x)] if column.categories else f"{x:g}" for x in levels[kept]]
        return Histogram(
            name=column.name,
            labels=names,
            real=ours[kept].tolist(),
            synthetic=theirs[kept].tolist(),
        )
    edges = np.linspace(levels[0], levels[-1], BARS + 1)
    ours, theirs = (np.histogram(levels, edges, weights=side)[0] for side in (ours, theirs))
    return Histogram(
        name=column.name, edges=edges.tolist(), real=ours.tolist(), synthetic=theirs.tolist()
    )
