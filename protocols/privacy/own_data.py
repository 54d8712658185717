"""The rules for nodes that bring their own data: their rows never leave them, and no count that
they send is of fewer than `SMALLEST_COUNT` rows."""

import numpy as np
from numpy.typing import NDArray

from fedrig.protocols.arrays import DoubleRows, FloatRows, Ints
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.evaluation import BINS, ScoreCounts
from fedrig.protocols.topologies.base import Topology

SMALLEST_COUNT = 5
COUNTED_WORK_LEAKS = (
    "The modelled clock counts a site's rows and steps exactly, which its ε does not cover. Leave "
    'clock out, or set it to "measured".'
)
Indices = NDArray[np.intp]


def rows_leave_edges(settings: Experiment, topology: Topology) -> str | None:
    """What in the experiment would send rows away from their edge, if anything."""
    if topology.trainer != "edge":
        return "this topology uploads them. Choose star, mesh, fog or local"
    if settings.has_pooled_gan:
        return "a pooled GAN would need them. Unset synthetic.pooled"
    return None


def may_be_counted(labels: Ints) -> NDArray[np.bool_]:
    """Which test rows are of a class that has enough of them for any figure to be sent."""
    return np.asarray(np.bincount(labels)[labels] >= SMALLEST_COUNT)


def coarse_counts(probabilities: FloatRows, labels: Ints, said: Indices) -> ScoreCounts | None:
    """As `ScoreCounts.of`, with no count under `SMALLEST_COUNT`. None if no class is that large.

    - The rows of a class with fewer test rows are left out.
    - Rows of one class with neighbouring scores are pooled, and sent as their mean and spread.
    - A small cell of the confusion matrix is named, without its count. If a class's small cells
      are enough together, their sum is sent. Otherwise their rows are counted in the class's
      largest cell, or the count could be had by subtraction.
    """
    if not (kept := may_be_counted(labels)).any():
        return None
    classes = probabilities.shape[1]
    exact = ScoreCounts.of(probabilities[kept], labels[kept], said[kept])
    in_confusion = exact.cells < classes**2
    cells, counts = exact.cells[in_confusion], exact.counts[in_confusion].copy()
    is_small, true = counts < SMALLEST_COUNT, cells // classes
    sums = np.bincount(true, counts * is_small, classes).astype(np.int32)
    for label in np.flatnonzero((sums > 0) & (sums < SMALLEST_COUNT)):
        counts[np.where(true == label, counts, 0).argmax()] += sums[label]
        sums[label] = 0
    places, sizes, spreads = _pooled(
        exact.cells[~in_confusion] - classes**2, exact.counts[~in_confusion]
    )
    return ScoreCounts(
        loss_sum=exact.loss_sum,
        brier_sum=exact.brier_sum,
        cells=np.append(cells[~is_small], classes**2 + places).astype(np.int32),
        counts=np.append(counts[~is_small], sizes).astype(np.int32),
        withheld=cells[is_small],
        withheld_sums=sums,
        spreads=np.append(np.zeros((~is_small).sum()), spreads).astype(np.int32),
    )


def _pooled(places: Ints, counts: Ints) -> tuple[Indices, Indices, Indices]:
    """Joins neighbouring bins of each histogram until they are large enough.

    Returns each pool's middle, its rows, and their standard deviation in bins.
    """
    histograms, pools = (places // BINS).tolist(), []
    left = np.bincount(places // BINS, counts).tolist()  # each histogram's rows still to come
    pool = size = 0
    for histogram, count in zip(histograms, counts.tolist(), strict=True):
        pools.append(pool)
        size, left[histogram] = size + count, left[histogram] - count
        if not left[histogram] or min(size, left[histogram]) >= SMALLEST_COUNT:
            pool, size = pool + 1, 0
    sizes = np.bincount(pools, counts)
    means = np.bincount(pools, counts * places.astype(float)) / sizes
    spreads = np.sqrt(np.bincount(pools, counts * np.square(places - means[pools])) / sizes)
    return np.rint(means).astype(np.intp), sizes.astype(np.intp), np.rint(spreads).astype(np.intp)


def moments_to_send(moments: DoubleRows) -> dict[str, object]:
    """The fields of `Evaluated` for a task's moments. Those of a few patients could be solved."""
    units = int(moments[-1, -1])
    return {"units": units, "moments": moments if units >= 2 * SMALLEST_COUNT else None}


def design_effect(units: Indices, labels: Ints, is_right: NDArray[np.bool_]) -> float:
    """How many rows are worth one independent row, since a patient's rows are alike.

    It is the largest for accuracy or for any class's recall. It is rounded up to a tenth, and says
    nothing of how many rows were right.
    """
    largest = 1.0
    for rows in (labels >= 0, *(labels == label for label in np.unique(labels))):
        unit, share = np.unique(units[rows], return_inverse=True)[1], is_right[rows].mean()
        sizes, hits = np.bincount(unit), np.bincount(unit, is_right[rows])
        effect = np.square(sizes).sum() / sizes.sum()  # if a patient's rows all go one way
        if 0 < share < 1 and len(sizes) > 1:
            spread = np.square(hits - share * sizes).sum() / (sizes.sum() * share * (1 - share))
            effect = min(effect, spread * len(sizes) / (len(sizes) - 1))
        largest = max(largest, float(effect))
    return float(np.ceil(round(10 * largest, 6)) / 10)
