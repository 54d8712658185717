"""The layout of `latency.json`. Times are in milliseconds."""

from typing import Literal

from pydantic import BaseModel

from fedrig.coordinator.results.files import StoredFile
from fedrig.protocols.config.schema import Device
from fedrig.protocols.topologies.names import Role


class WarmUp(BaseModel):
    """The first requests to a tier, which are in no other figure."""

    requests: int
    first_ms: float | None
    mean_ms: float | None


class ResponseTimes(BaseModel):
    """Of the answered requests, each timed from when it was due. None if none was answered."""

    mean_ms: float | None = None
    p50_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None
    network_ms: float | None = None  # what is left of the mean after the queue and computing
    queue_ms: float | None = None
    compute_ms: float | None = None
    percentiles_ms: list[float] = []  # from the 0th to the 100th


class TierResult(ResponseTimes):
    """One tier under one load. Bytes and joules are those of one request."""

    requests: int
    refused: int
    answered_per_second: float
    bytes: int
    joules: float
    warm_up: WarmUp
    memory_bytes: int


class Trial(BaseModel):
    """The three tiers under the same load and conditions."""

    edge: TierResult
    fog: TierResult
    cloud: TierResult
    reduction: dict[str, float | None]  # of the edge's and the fog's mean, against the cloud's
    break_even_wan_delay_ms: float | None

    def tier(self, role: Role) -> TierResult:
        """One tier, by its name."""
        return {"edge": self.edge, "fog": self.fog, "cloud": self.cloud}[role]


class EmulatedLeg(BaseModel):
    """The numbers of one kind of link. A rate is None where it has no limit."""

    delay_ms: float
    jitter_ms: float
    up_mbps: float | None
    down_mbps: float | None


class EmulatedDevice(Device):
    """A tier's device profile, with its name."""

    name: str


class Emulation(BaseModel):
    """The links and devices that were emulated."""

    links: str
    legs: dict[str, EmulatedLeg]
    devices: dict[str, EmulatedDevice]


class Sweep(BaseModel):
    """Further trials, at other request rates or wide-area delays."""

    of: Literal["rate", "wan"]
    values: list[float]
    trials: list[Trial]


class LatencyResult(StoredFile, Trial):
    """A response-time measurement: its main trial, its conditions and any sweep."""

    rate: float
    clients: int
    across_hosts: bool
    emulated: Emulation
    sweep: Sweep | None
    file: str
