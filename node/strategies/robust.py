"""Rules that a few bad edges cannot drag far. They ignore shares, which an edge could overstate.

The median and the trimmed mean are from Yin et al., "Byzantine-Robust Distributed Learning: Towards
Optimal Statistical Rates". Krum is from Blanchard et al., "Machine Learning with Adversaries:
Byzantine Tolerant Gradient Descent".
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from fedrig.node.strategies.base import Aggregator, Needs, Strategy
from fedrig.protocols.arrays import BLOCK, Floats
from fedrig.protocols.config.section import OwnSettings, setting
from fedrig.protocols.messages.training import FEWEST_TO_OUTVOTE, Update


class TrimmedMeanSettings(OwnSettings):
    """The key that the trimmed mean adds to an experiment."""

    trim: float = setting(
        0.25,
        "In trimmed-mean, the fraction of the updates that is cut from each end, weight by weight. "
        "Of three or more updates, at least one is cut, unless this is 0.",
        ge=0,
        lt=0.5,
    )


class KrumSettings(OwnSettings):
    """The key that Krum adds to an experiment."""

    byzantine: int | None = setting(
        None,
        "The number of malicious edges that krum allows for. Default: the most that it can, which "
        "is (n − 3) / 2 of n updates.",
        ge=0,
    )


def _mean_of_middle(updates: Sequence[Update], cut: int) -> Floats:
    """For each weight, the mean of the values left when `cut` go from each end."""
    middle = np.empty_like(updates[0].weights)
    for at in range(0, len(middle), BLOCK):
        values = np.stack([update.weights[at : at + BLOCK] for update in updates], axis=1)
        values.sort(axis=1)
        middle[at : at + BLOCK] = values[:, cut : len(updates) - cut].mean(axis=1)
    return middle


def median(aggregator: Aggregator, updates: Sequence[Update]) -> Floats:
    """For each weight, the median over the updates."""
    return _mean_of_middle(updates, (len(updates) - 1) // 2)


def trimmed_mean(aggregator: Aggregator, updates: Sequence[Update]) -> Floats:
    """For each weight, the mean without the highest and the lowest values."""
    trim = TrimmedMeanSettings.of(aggregator.settings).trim
    least = 1 if trim and len(updates) >= FEWEST_TO_OUTVOTE else 0
    return _mean_of_middle(updates, max(least, int(round(trim * len(updates), 9))))


def krum(aggregator: Aggregator, updates: Sequence[Update]) -> Floats:
    """The one update closest to its n − f − 2 nearest others.

    Krum needs n ≥ 2f + 3, so f is lowered to fit. Fewer than three cannot outvote anybody, and
    give their mean.
    """
    count, most_bad = len(updates), KrumSettings.of(aggregator.settings).byzantine
    if count < FEWEST_TO_OUTVOTE:
        return _mean_of_middle(updates, 0)
    bad = min((count - 3) // 2, count if most_bad is None else most_bad)
    distances = np.zeros((count, count))
    for one, other in combinations(range(count), 2):
        apart = (updates[one].weights - updates[other].weights)[: aggregator.trainable]
        distances[one, other] = distances[other, one] = np.square(apart).sum(dtype=np.float64)
    distances.sort(axis=1)  # each row now starts with the update's distance to itself
    chosen = updates[int(distances[:, : count - bad - 1].sum(axis=1).argmin())]
    aggregator.log("krum", {"chosen": chosen.edges})
    return chosen.weights


_EACH = Needs(individual_updates=True)
_DENSE = Needs(individual_updates=True, dense_updates=True)
STRATEGIES = {
    "median": Strategy(combine=median, needs=_DENSE),
    "trimmed-mean": Strategy(combine=trimmed_mean, needs=_DENSE, settings=TrimmedMeanSettings),
    "krum": Strategy(combine=krum, needs=_EACH, settings=KrumSettings),
}
