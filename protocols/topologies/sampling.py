"""Which edges are sampled to train in a round, and how much each counts in a mean."""

from math import ceil


def sample_size(fraction: float, edges: int) -> int:
    return max(1, ceil(round(fraction * edges, 9)))  # so that 0.3 × 10 is 3
