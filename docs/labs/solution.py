"""A solution to the exercise of lab 8."""

import numpy as np

from fedrig import Strategy, weighted_mean


def combine(aggregator, updates):
    """Averages the edges' updates, leaving out the one that is furthest from their mean."""
    weights = np.stack([update.weights for update in updates])
    distances = np.linalg.norm(weights - weights.mean(axis=0), axis=1)
    furthest = int(distances.argmax())
    aggregator.log("left_out", {"edge": updates[furthest].edges[0]})
    return weighted_mean(aggregator, [*updates[:furthest], *updates[furthest + 1 :]])


MINE = Strategy(combine=combine)
