"""A table as a GAN sees it, and the way back to the table's own types, ranges and categories.

A column with few values becomes a choice among them. Any other becomes normal scores, by rank, and
a choice between present and missing if it has gaps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.tabular.table import Column, Values
from fedrig.errors import BadInput

FEW_VALUES = 12
MAX_WIDTH = 2048  # a GAN this wide takes minutes
_LEVELS = (np.arange(4096) + 0.5) / 4096
_SCORES = np.array([NormalDist().inv_cdf(level) for level in _LEVELS])


def _ranks(values: NDArray[np.floating], random: np.random.Generator) -> Values:
    """Each value's place from 0 to 1. Equal values share out their stretch at random."""
    places = np.empty(len(values))
    places[np.lexsort((random.random(len(values)), values))] = np.arange(len(values))
    return (places + 0.5) / len(values)


@dataclass(frozen=True)
class _Part:
    """How one column is represented."""

    levels: Values  # what the choice is among; for a measurement, nothing or [0, NaN]
    is_measured: bool
    decimals: int | None


class TableTransform:
    """Turns a table's rows into the points that a GAN learns, and generated points into rows."""

    def __init__(
        self, columns: Sequence[Column], values: Values, labels: NDArray[np.int32]
    ) -> None:
        self._values, self._labels, self._parts = values, labels, list[_Part]()
        blocks: list[int] = []
        for index, (column, cells) in enumerate(zip(columns, values.T, strict=True)):
            levels = np.unique(cells)
            is_measured = column.kind != "category" and len(levels) > FEW_VALUES
            decimals = None
            if is_measured:
                known = levels[~np.isnan(levels)]
                exact = (n for n in range(7) if np.allclose(known.round(n), known, 1e-12, 0))
                decimals, levels = (
                    next(exact, None),
                    np.array([0, np.nan] if len(known) < len(levels) else []),
                )
            self._parts.append(_Part(levels, is_measured, decimals))
            blocks += ([-1] if is_measured else []) + [index] * len(levels)
        if len(blocks) > MAX_WIDTH:
            raise BadInput(
                f"The columns and categories come to {len(blocks):,}, and a GAN takes at most "
                f"{MAX_WIDTH:,}. Leave the largest out with --drop."
            )
        self.blocks = np.array(blocks, np.int32)  # each coordinate's choice, or -1 for a score

    def encoded(self, random: np.random.Generator) -> NDArray[np.float32]:
        """The real rows as points."""
        points, at = np.zeros((len(self._values), len(self.blocks)), np.float32), 0
        for part, cells in zip(self._parts, self._values.T, strict=True):
            if part.is_measured:
                known = ~np.isnan(cells)
                points[:, at] = random.standard_normal(len(cells))  # for the missing
                points[known, at] = np.interp(_ranks(cells[known], random), _LEVELS, _SCORES)
                at, cells = at + 1, np.where(known, 0, np.nan)
            if len(part.levels):
                points[np.arange(len(cells)), at + np.searchsorted(part.levels, cells)] = 1
            at += len(part.levels)
        return points

    def placed(self, values: Values, random: np.random.Generator) -> NDArray[np.float32]:
        """Other rows as points, each by where it would stand among the table's own."""
        points, at = np.zeros((len(values), len(self.blocks)), np.float32), 0
        for part, cells, own in zip(self._parts, values.T, self._values.T, strict=True):
            if part.is_measured:
                known = np.sort(own[~np.isnan(own)])
                first, end = (np.searchsorted(known, cells, side) for side in ("left", "right"))
                places = (first + random.random(len(cells)) * (end - first)) / len(known)
                places = np.where(np.isnan(cells), random.random(len(cells)), places)
                points[:, at] = np.interp(places, _LEVELS, _SCORES)
                at, cells = at + 1, np.where(np.isnan(cells), np.nan, 0)
            if count := len(part.levels):
                chosen = np.searchsorted(part.levels, cells).clip(max=count - 1)
                has_level = ~np.isnan(cells) | np.isnan(part.levels[-1])
                points[has_level, at + chosen[has_level]] = 1
            at += count
        return points

    def decoded(
        self, points: NDArray[np.float32], label: int, random: np.random.Generator
    ) -> Values:
        """Rows of one class, from many generated points, whose choices are still log-odds.

        The generator decides how columns go together. Each column's own distribution is then set
        to the class's real one: scores by their rank among the points, and odds by an offset.
        """
        real, at = self._values[self._labels == label], 0
        rows = np.empty((len(points), len(self._parts)))
        for index, (part, cells) in enumerate(zip(self._parts, real.T, strict=True)):
            scores, at = points[:, at], at + part.is_measured
            chosen = np.zeros(len(points))
            if len(part.levels):
                seen = np.where(np.isnan(cells), np.nan, 0) if part.is_measured else cells
                counts = np.bincount(np.searchsorted(part.levels, seen), minlength=len(part.levels))
                odds = points[:, at : at + len(part.levels)]
                chosen = part.levels[_matched(odds, counts / len(cells))]
                at += len(part.levels)
            if part.is_measured and (present := ~np.isnan(chosen)).any():
                known = np.sort(cells[~np.isnan(cells)])
                places = _ranks(scores[present], random) * len(known) - 0.5
                found = np.interp(places, np.arange(len(known)), known)
                chosen[present] = found if part.decimals is None else found.round(part.decimals)
            rows[:, index] = chosen
        return rows


def _matched(odds: NDArray[np.float32], shares: Values) -> NDArray[np.intp]:
    """Each row's best choice, after offsets that bring each choice near to its share."""
    sample = odds[:4096]
    weights = np.exp(4.0 * (sample - sample.max(axis=1, keepdims=True)).astype(np.float64)) + 1e-200
    factors = (shares > 0).astype(float)
    for _ in range(30):  # Sinkhorn's scaling, on choices that are nearly hard
        factors = shares * len(sample) / ((1 / (weights @ factors)) @ weights)
    offsets = np.where(shares > 0, np.log(np.maximum(factors, 1e-300)) / 4.0, -np.inf)
    return np.asarray((odds + offsets.astype(np.float32)).argmax(axis=1))
