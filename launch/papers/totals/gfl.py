"""The GFL paper's totals of time and energy."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fedrig.coordinator.results.totals import PaperTotals, Totals
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.devices import device_of
from fedrig.protocols.emulation.readings import (
    AGGREGATION,
    EXCHANGE,
    INITIALISATION,
    MODELLED,
    TRAINING,
)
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


def _summary(settings: Experiment, totals: Totals, sums: Sequence[float]) -> dict[str, float]:
    seconds = {name: table[:, MODELLED] for name, table in totals.readings.items()}
    watts = {name: device_of(settings, name).busy_watts for name in seconds}
    return gfl(seconds, watts, totals.modelled_seconds)


PAPER_TOTALS = {"gfl": PaperTotals(_summary)}
