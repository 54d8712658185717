"""The exercise of lab 8. As it stands, this strategy is FedAvg."""

from fedrig import Strategy, weighted_mean


def combine(aggregator, updates):
    """Averages the edges' updates, leaving out the one that is furthest from their mean."""
    # Your code goes here:
    # 1. Each `update.weights` is a NumPy vector. Find the one furthest from the mean of them all.
    # 2. Record whose it is: aggregator.log("left_out", {"edge": updates[furthest].edges[0]})
    # 3. Give `weighted_mean` only the other updates.
    return weighted_mean(aggregator, updates)


MINE = Strategy(combine=combine)
