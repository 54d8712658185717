"""Adding updates up while they arrive, so that an aggregator need not hold them all."""

from collections.abc import Mapping

import numpy as np

from fedrig.protocols.arrays import Floats, add_scaled, weighted_sum
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.training import Update


class RunningSum:
    """FedAvg's mean of the updates that are expected from some edges, given each one's share.

    They must be added in node order. If all come, the mean has the very bits of `weighted_mean`'s.
    """

    def __init__(self, shares: Mapping[str, float]) -> None:
        self._shares, self._expected = shares, sum(shares.values())
        self._sum: Floats | None = None
        self._edges: list[str] = []
        self.senders: dict[str, float] = {}  # of those that were added, with their shares

    def takes(self, sender: str, body: Message) -> bool:
        """An update with extras is kept whole, since those are checked against all others'."""
        return type(body) is Update and not body.extras and body.share == self._shares[sender] > 0

    def add(self, sender: str, update: Update) -> None:
        """Adds an update that it `takes`, and that is sound."""
        factor = update.share / self._expected
        if self._sum is None:
            self._sum = weighted_sum([update.weights], [factor])
        else:
            add_scaled(self._sum, update.weights, factor)
        self.senders[sender] = update.share
        self._edges += update.edges

    def mean(self) -> list[Update]:
        """One update that stands for all that were added, or none."""
        if self._sum is None:
            return []
        if (share := sum(self.senders.values())) != self._expected:
            self._sum *= np.float32(self._expected / share)
        return [Update(weights=self._sum, share=share, edges=self._edges)]
