"""The cost equations of "FedHealthFog: A federated learning-enabled approach towards healthcare
analytics over fog computing platform", and the seeded site that they are applied to.

Where the paper's units do not agree, the equation is repaired, and its docstring says how.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from math import dist, inf

from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.base import Message
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.fog.settings import FogOptions, FogSettings

LIGHT_METRES_PER_SECOND = 3e8
# The paper gives no constants. docs/time-and-energy.md says where these come from.
CYCLES_PER_BIT = 20
CAPACITANCE = 2e-28
FOG_HERTZ = 3e9
ELECTRONICS_JOULES_PER_BIT = 50e-9
FREE_SPACE_JOULES_PER_BIT_M2 = 10e-12
MULTIPATH_JOULES_PER_BIT_M4 = 0.0013e-12
UNSHAPED_BITS_PER_SECOND = 1e8  # stands in for a link that has no declared rate


@dataclass(frozen=True)
class Place:
    """What is declared about a node for the whole run."""

    metres: tuple[float, float]
    hertz: float  # of an edge
    service_rate: float  # of a fog, in models a second


@cache
def _place(seed: int, area_km: float, name: str) -> Place:
    draw = keyed(seed, "place", name).uniform
    return Place((draw(0, area_km * 1e3), draw(0, area_km * 1e3)), draw(1e9, 2e9), draw(20, 40))


def place(settings: Experiment, name: str) -> Place:
    """A node's position and speed, which follow from the seed and its name."""
    return _place(settings.seed, FogSettings.of(settings).fog.area_km, name)


def metres_between(settings: Experiment, one: str, other: str) -> float:
    """The distance between two nodes."""
    return dist(place(settings, one).metres, place(settings, other).metres)


def nearest(settings: Experiment, edge: str, fogs: Iterable[str]) -> str:
    """The fog that an edge attaches to."""
    return min(fogs, key=lambda fog: metres_between(settings, edge, fog))


def effort(battery: float, memory: float, cpu: float, tasks: int) -> float:
    """Eq. 3, with each resource as a part of its capacity, so that a free device does it all."""
    return battery * memory * cpu / tasks


def link_seconds(bits: float, bits_per_second: float, metres: float) -> float:
    """Eq. 7 plus Eq. 8. The paper multiplies propagation by the bits, which gives no time."""
    return bits / bits_per_second + metres / LIGHT_METRES_PER_SECOND


def fog_delay(
    link_seconds: Iterable[float], workload: float, cycles: float, hertz: float, service_rate: float
) -> float:
    """Eq. 9 to 12. The workload arrives within a second. An overloaded queue never empties."""
    queueing = 1 / (service_rate - workload) if service_rate > workload else inf
    return max(link_seconds, default=0.0) + workload * cycles / hertz + queueing


class Bid(Message):
    """What a fog tells the cloud before an election."""

    workload: float  # Eq. 6, in models: its clients', and other work
    delay_seconds: float


def utility(bid: Bid, limits: FogOptions) -> float | None:
    """Eq. 13, with each term over its limit: the paper adds seconds to bits. None if over one."""
    if bid.delay_seconds > limits.max_delay_seconds or bid.workload > limits.max_workload:
        return None
    delay, workload = (
        bid.delay_seconds / limits.max_delay_seconds,
        bid.workload / limits.max_workload,
    )
    return limits.alpha * delay + (1 - limits.alpha) * workload


def elect(bids: Mapping[str, Bid], limits: FogOptions) -> str | None:
    """Eq. 14: the least utility within both limits, and of equals the first."""
    fit = {fog: cost for fog, bid in bids.items() if (cost := utility(bid, limits)) is not None}
    return min(fit, key=fit.__getitem__, default=None)


def compute_joules(cycles: float, hertz: float) -> float:
    """Eq. 16, with the square on the frequency that the paper leaves out."""
    return CAPACITANCE / 2 * cycles * hertz**2


def radio_joules(bits: float, metres: float, model: str) -> float:
    """Eq. 17 as the first-order radio model has it. The paper multiplies the two energies."""
    amplifier = FREE_SPACE_JOULES_PER_BIT_M2 * metres**2
    if model == "two-slope":  # the slopes cross at 87.7 m
        amplifier = max(amplifier, MULTIPATH_JOULES_PER_BIT_M4 * metres**4)
    return bits * (ELECTRONICS_JOULES_PER_BIT + amplifier)


def edge_joules(settings: Experiment, edge: str, fog: str, row_bits: float, bits: float) -> float:
    """Eq. 16 and 17 for one edge that trained on `row_bits` of data and uploaded `bits`."""
    computing = compute_joules(CYCLES_PER_BIT * row_bits, place(settings, edge).hertz)
    return computing + radio_joules(
        bits, metres_between(settings, edge, fog), FogSettings.of(settings).fog.radio
    )
