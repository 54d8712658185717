"""The FedHealthFog paper's mean delay and energy for each upload by the edges."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedrig.coordinator.results.totals import PaperTotals, Totals
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.links import leg_numbers
from fedrig.protocols.messages.control import RoundReport
from fedrig.protocols.topologies.fog import costs
from fedrig.protocols.topologies.names import with_role


def edge_delay(cycles: float, hertz: float, bits: float, rate: float, metres: float) -> float:
    """One edge's term in FedHealthFog's Eq. 15: computing, uploading and propagation."""
    return cycles / hertz + costs.link_seconds(bits, rate, metres)


def _per_round(
    settings: Experiment, reports: Mapping[str, RoundReport], bits: int
) -> Sequence[float]:
    """One global round's part of Eq. 15 and 18: the delay, the joules, and the inner rounds.

    Every topology is given the same first radio hop, to where the nearest fog is or would be.
    """
    fogs = [f"fog-{index}" for index in range(settings.fogs)]
    rate = leg_numbers(settings.links, "edge_fog")[2] * 1e6
    rate = rate if np.isfinite(rate) else costs.UNSHAPED_BITS_PER_SECOND
    delay, joules, inner_rounds = 0.0, 0.0, 0
    for edge in with_role("edge", reports):
        if times := reports[edge].trainings:
            fog, row_bits = costs.nearest(settings, edge, fogs), reports[edge].row_bits
            hertz, metres = (
                costs.place(settings, edge).hertz,
                costs.metres_between(settings, edge, fog),
            )
            each = edge_delay(costs.CYCLES_PER_BIT * row_bits / times, hertz, bits, rate, metres)
            delay, inner_rounds = max(delay, times * each), max(inner_rounds, times)
            joules += costs.edge_joules(settings, edge, fog, row_bits, times * bits)
    return delay, joules, inner_rounds


def _summary(
    settings: Experiment, totals: Totals, sums: Sequence[float]
) -> dict[str, float] | None:
    delay, joules, inner_rounds = sums or (0, 0, 0)
    if not inner_rounds:
        return None
    return {"mean_delay_seconds": delay / inner_rounds, "mean_edge_joules": joules / inner_rounds}


PAPER_TOTALS = {"fedhealthfog": PaperTotals(_summary, _per_round)}
