"""Time and energy by the papers' own equations, to set beside their figures."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.links import leg_numbers
from fedrig.protocols.emulation.readings import AGGREGATION, EXCHANGE, INITIALISATION, TRAINING
from fedrig.protocols.messages.control import RoundReport
from fedrig.protocols.topologies.fog import costs
from fedrig.protocols.topologies.names import with_role

_GFL_PHASES = {"in": INITIALISATION, "loc": TRAINING, "exc": EXCHANGE, "agg": AGGREGATION}


def gfl(
    seconds: Mapping[str, NDArray[np.float64]], watts: Mapping[str, float], elapsed: float
) -> dict[str, float]:
    """Eq. 1 to 5 of "Generative Federated Learning for Smart Prediction and Recommendation
    Applications", from each node's modelled seconds by phase.

    Every second of a phase costs the node's busy watts, and waiting costs nothing. Eq. 1 does not
    say how nodes' times add up, so both their sum and the time that passed are given.
    """
    phases = list(_GFL_PHASES.values())
    joules = {name: float(spent[phases].sum() * watts[name]) for name, spent in seconds.items()}
    times = {
        f"t_{symbol}_seconds": float(sum(spent[phase] for spent in seconds.values()))
        for symbol, phase in _GFL_PHASES.items()
    }
    at_edges = sum(joules[edge] for edge in with_role("edge", joules))
    return times | {
        "summed_seconds": sum(times.values()),
        "elapsed_seconds": elapsed,
        "edge_joules": at_edges,
        "cloud_joules": sum(joules.values()) - at_edges,
        "joules": sum(joules.values()),
    }


def edge_delay(cycles: float, hertz: float, bits: float, rate: float, metres: float) -> float:
    """One edge's term in FedHealthFog's Eq. 15: computing, uploading and propagation."""
    return cycles / hertz + costs.link_seconds(bits, rate, metres)


def fedhealthfog_round(
    settings: Experiment, done: Mapping[str, RoundReport], bits: int
) -> NDArray[np.float64]:
    """One global round's part of Eq. 15 and 18: the delay, the joules, and the inner rounds.

    Every topology is given the same first radio hop, to where the nearest fog is or would be.
    """
    fogs = [f"fog-{index}" for index in range(settings.fogs)]
    rate = leg_numbers(settings.links, "edge_fog")[2] * 1e6
    rate = rate if np.isfinite(rate) else costs.UNSHAPED_BITS_PER_SECOND
    delay, joules, inner_rounds = 0.0, 0.0, 0
    for edge in with_role("edge", done):
        if times := done[edge].trainings:
            fog, row_bits = costs.nearest(settings, edge, fogs), done[edge].row_bits
            hertz, metres = (
                costs.place(settings, edge).hertz,
                costs.metres_between(settings, edge, fog),
            )
            each = edge_delay(costs.CYCLES_PER_BIT * row_bits / times, hertz, bits, rate, metres)
            delay, inner_rounds = max(delay, times * each), max(inner_rounds, times)
            joules += costs.edge_joules(settings, edge, fog, row_bits, times * bits)
    return np.array([delay, joules, inner_rounds])


def fedhealthfog(sums: NDArray[np.float64]) -> dict[str, float] | None:
    delay, joules, inner_rounds = sums.tolist()
    if not inner_rounds:
        return None
    return {"mean_delay_seconds": delay / inner_rounds, "mean_edge_joules": joules / inner_rounds}
