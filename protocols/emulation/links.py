"""Emulated links. Delay belongs to a link, and bandwidth to an interface that links share."""

from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

from fedrig.protocols.config.schema import Leg, Links
from fedrig.protocols.topologies.names import Role

# docs/time-and-energy.md says where each number comes from. Delays are half the round trip.
_ACCESS = {
    "wifi": Leg(delay_ms=2.5, jitter_ms=0.5, up_mbps=19.0, down_mbps=89.6),
    "4g": Leg(delay_ms=26.55, jitter_ms=5.0, up_mbps=13.6, down_mbps=14.7),
    "5g": Leg(delay_ms=22.0, jitter_ms=3.0, up_mbps=18.9, down_mbps=203.0),
}
_OF_ANY_PROFILE = {
    "sensor": _ACCESS["wifi"],
    "fog_fog": Leg(delay_ms=5.0, jitter_ms=0.5, mbps=100.0),
    "cloud": Leg(delay_ms=30.0, jitter_ms=2.0, mbps=50.0),
}
_TIERS = {"edge": 0, "fog": 1, "cloud": 2}


@dataclass(frozen=True)
class LinkProfile:
    """One direction of a link, in seconds and bytes a second."""

    leg: str  # names the interface at either end
    delay: float
    jitter: float
    send_rate: float
    receive_rate: float

    @cached_property
    def is_shaped(self) -> bool:
        """Whether it has any delay or limit."""
        return bool(self.delay or self.jitter) or min(self.send_rate, self.receive_rate) < inf

    def drawn_delay(self, random: np.random.Generator) -> float:
        """The delay of one message, with its jitter. Without any, nothing is drawn."""
        if not self.jitter:
            return self.delay
        return max(0.0, self.delay + random.uniform(-self.jitter, self.jitter))


def leg_numbers(links: Links, name: str) -> tuple[float, float, float, float]:
    """A leg's delay and jitter in ms, and its Mb/s up and down: the user's over the profile's."""
    own: Leg = getattr(links, name)
    base = Leg() if links.profile == "none" else _OF_ANY_PROFILE.get(name, _ACCESS[links.profile])
    return (
        (base.delay_ms or 0.0) if own.delay_ms is None else own.delay_ms,
        (base.jitter_ms or 0.0) if own.jitter_ms is None else own.jitter_ms,
        own.up_mbps or own.mbps or base.up_mbps or base.mbps or inf,
        own.down_mbps or own.mbps or base.down_mbps or base.mbps or inf,
    )


def link_between(links: Links, sender: Role, receiver: Role) -> LinkProfile:
    """The link from a node of one role to a node of another."""
    ends = {sender, receiver}
    leg = "cloud" if "cloud" in ends else f"{min(sender, receiver)}_{max(sender, receiver)}"
    delay, jitter, up, down = leg_numbers(links, leg)
    if sender == receiver:
        send, receive = up, down
    else:
        rising = _TIERS[sender] < _TIERS[receiver]
        upper = lower = up if rising else down
        if ends == {"edge", "cloud"}:  # the edge's first hop comes before the wide-area leg
            hop_delay, hop_jitter, hop_up, hop_down = leg_numbers(links, "edge_fog")
            delay, jitter = delay + hop_delay, jitter + hop_jitter
            lower = min(lower, hop_up if rising else hop_down)
        send, receive = (lower, upper) if rising else (upper, lower)
    return LinkProfile(leg, delay / 1e3, jitter / 1e3, send * 1e6 / 8, receive * 1e6 / 8)


def sensor_link(links: Links, node: Role, is_rising: bool) -> LinkProfile:
    """From a patient's sensor to a node, or back. To reach the cloud it has an access link of its
    own, as an edge has."""
    if node == "cloud":
        return link_between(links, *(("edge", "cloud") if is_rising else ("cloud", "edge")))
    delay, jitter, up, down = leg_numbers(links, "sensor")
    rate = (up if is_rising else down) * 1e6 / 8
    return LinkProfile("sensor", delay / 1e3, jitter / 1e3, rate, rate)


def any_shaped(links: Links) -> bool:
    """Whether any link between nodes has a delay or a limit."""
    legs = ("edge_fog", "edge_edge", "fog_fog", "cloud")
    return any(leg_numbers(links, leg) != (0, 0, inf, inf) for leg in legs)


class Interfaces:
    """When each of a node's interfaces is next free, on whichever clock its caller uses."""

    def __init__(self) -> None:
        self._sending: dict[str, float] = {}
        self._receiving: dict[str, float] = {}

    def for_trial(self) -> Interfaces:
        """A copy, on which to see when messages would be in."""
        copy = Interfaces()
        copy._sending, copy._receiving = dict(self._sending), dict(self._receiving)
        return copy

    @property
    def sending_until(self) -> float:
        """When all that was sent will have left."""
        return max(self._sending.values(), default=0.0)

    def receiving_until(self, link: LinkProfile) -> float:
        """When all that was received on this link's interface will be in."""
        return self._receiving.get(link.leg, -inf)

    def send(self, link: LinkProfile, now: float, size: int) -> float:
        """When the first bit leaves."""
        start = max(now, self._sending.get(link.leg, now))
        self._sending[link.leg] = start + size / link.send_rate
        return start

    def receive(self, link: LinkProfile, first_bit: float, last_bit: float, size: int) -> float:
        """When the message is in. Receiving overlaps sending, so the slower end decides."""
        start = max(first_bit, self._receiving.get(link.leg, first_bit))
        self._receiving[link.leg] = start + size / link.receive_rate
        return max(last_bit, self._receiving[link.leg])
