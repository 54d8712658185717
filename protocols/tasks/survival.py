"""Predicting who has an event sooner, where some were not followed until they had it.

The model is Cox's: it gives a risk, the logarithm of a patient's hazard relative to others'. It is
scored by Harrell's concordance. A pair can be compared if one had the event while the other was
still followed, and is concordant if that one has the higher risk. Equal risks count half.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedrig.protocols.arrays import DoubleRows, Doubles, FloatRows, Ints
from fedrig.protocols.messages.evaluation import RiskPairs, Tally
from fedrig.protocols.privacy.own_data import SMALLEST_COUNT, moments_to_send
from fedrig.protocols.tasks.base import Indices, Truth, moments_of


def _ranks(values: NDArray[np.float64]) -> Indices:
    return np.asarray(np.unique(values, return_inverse=True)[1], np.intp)


def _pairs(
    own_order: Indices, own_risk: Indices, order: Indices, risk: Indices
) -> tuple[Doubles, Doubles]:
    """For each of the own: of the others with a lower order, those with a lower risk, and all.

    One with an equal risk counts half. Comparing every pair would take n² steps. Instead, the
    orders below a number fall into one aligned block for each bit that is set in it, and within a
    block the risks are counted by a binary search.
    """
    span, lower = max(own_risk.max(initial=0), risk.max(initial=0)) + 1, np.zeros(len(own_order))
    for bit in range(int(own_order.max(initial=0)).bit_length()):
        keys = np.sort((order >> bit) * span + risk)
        asking = np.flatnonzero(own_order >> bit & 1)
        block = ((own_order[asking] >> bit) - 1) * span
        below, up_to = (np.searchsorted(keys, block + own_risk[asking] + more) for more in (0, 1))
        lower[asking] += (below + up_to) / 2 - np.searchsorted(keys, block)
    return lower, np.searchsorted(np.sort(order), own_order).astype(float)


def concordance(
    times: Doubles, events: Ints, risks: Doubles, both_ends: bool = False
) -> DoubleRows:
    """Two rows: each patient's concordant pairs, and comparable ones, as the earlier of the two.

    With `both_ends`, the pairs in which they are the later count too.
    """
    had = events > 0
    # One who was last seen at the very time of another's event outlived them.
    order, risk = _ranks((2 * _ranks(times) + ~had).astype(float)), _ranks(risks)
    found, backwards = np.zeros((2, len(times))), order.max(initial=0) - order
    found[:, had] = _pairs(backwards[had], risk[had], backwards, risk)
    if both_ends:
        falling = risk.max(initial=0) - risk
        found += _pairs(order, falling, order[had], falling[had])
    return found


def partial_loss(times: Doubles, events: Ints, risks: Doubles) -> float:
    """Minus Cox's partial log-likelihood, with Breslow's rule for equal times."""
    latest_first = np.argsort(-times, kind="stable")
    at_risk = np.logaddexp.accumulate(risks[latest_first])
    last = np.searchsorted(-times[latest_first], -times, side="right") - 1
    return max(0.0, float((at_risk[last] - risks)[events > 0].sum()))


@dataclass(frozen=True)
class Survival:
    """A `Task` whose targets are times, and whose labels say which ended in the event."""

    width: int = 1

    def _rows(self, outputs: FloatRows, truth: Truth) -> tuple[Doubles, Ints, Doubles]:
        assert truth.targets is not None
        risks = np.nan_to_num(outputs[:, 0].astype(float), posinf=1e30, neginf=-1e30)
        return truth.targets, truth.labels, risks

    def tally(self, outputs: FloatRows, truth: Truth) -> RiskPairs:
        rows = self._rows(outputs, truth)
        return RiskPairs(rows=len(outputs), loss_sum=partial_loss(*rows), each=np.array(rows))

    def private_tally(self, outputs: FloatRows, truth: Truth) -> RiskPairs | None:
        if truth.labels.sum() < SMALLEST_COUNT:
            return None
        rows = self._rows(outputs, truth)
        concordant, comparable = concordance(*rows).sum(axis=1)
        return RiskPairs(
            rows=len(outputs),
            loss_sum=partial_loss(*rows),
            concordant=concordant,
            comparable=comparable,
        )

    def usable(self, tally: Tally) -> Tally | None:
        if not isinstance(tally, RiskPairs) or tally.concordant > tally.comparable:
            return None
        each = tally.each
        is_sound = each is None or (each.shape == (3, tally.rows) and np.isfinite(each).all())
        return tally if is_sound else None

    def moments(self, outputs: FloatRows, truth: Truth, units: Indices) -> DoubleRows:
        return moments_of(units, *concordance(*self._rows(outputs, truth), both_ends=True))

    def clustering(self, outputs: FloatRows, truth: Truth, units: Indices) -> dict[str, object]:
        return moments_to_send(self.moments(outputs, truth, units))
