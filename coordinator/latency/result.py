"""The layout of `latency.json`. Times are in milliseconds."""

from typing import Literal

from pydantic import BaseModel

from fedrig.coordinator.results.files import StoredFile
from fedrig.protocols.emulation.profiles import Device
from fedrig.protocols.messages.inference import TIERS, Route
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
    """One route under one load. Bytes and joules are those of one request."""

    requests: int
    refused: int
    answered_per_second: float
    bytes: int
    joules: float
    warm_up: WarmUp
    memory_bytes: int
    # Since format 2:
    within_limit: float | None = None  # the share of all requests, refused ones included
    answered_by: dict[str, int] = {}  # by tier
    sent_late_ms: float = 0.0  # on average, because the sensors' process could not keep up


class Trial(BaseModel):
    """The routes under the same load and conditions."""

    edge: TierResult
    fog: TierResult
    cloud: TierResult
    tiered: TierResult | None = None  # this and the next since format 2
    winners: list[Role] = []  # several in a tie
    reduction: dict[str, float | None]  # of the edge's and the fog's mean, against the cloud's
    break_even_wan_delay_ms: float | None

    def tier(self, role: Role) -> TierResult:
        """One tier, by its name."""
        return {"edge": self.edge, "fog": self.fog, "cloud": self.cloud}[role]

    def routes(self) -> dict[Route, TierResult]:
        """All that were measured."""
        found: dict[Route, TierResult] = {role: self.tier(role) for role in TIERS}
        return found | {"tiered": self.tiered} if self.tiered else found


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
    devices: dict[str, EmulatedDevice]  # of each tier's first node
    speeds: str | None = None  # since format 2: what the edges' speeds were drawn from


class Sweep(BaseModel):
    """Further trials: one for each combination of some patients, models, rates and delays."""

    of: str  # the keys, with commas between them
    values: list[float | str]  # of the one key; empty if there are several
    points: list[dict[str, float | str]] = []  # each trial's value of each key; since format 2
    trials: list[Trial]

    def model_post_init(self, context: object) -> None:
        """Format 1 swept one key."""
        self.points = self.points or [{self.of: value} for value in self.values]


class LatencyResult(StoredFile, Trial):
    """A response-time measurement: its main trial, its conditions and any sweep."""

    FORMAT = 2

    rate: float
    clients: int  # the patients
    across_hosts: bool
    emulated: Emulation
    sweep: Sweep | None
    file: str
    # Since format 2:
    edges: int = 1
    fogs: int = 1
    period_seconds: float | None = None  # None if requests come at random
    limit_ms: float | None = None
    clock: Literal["modelled", "measured"] = "measured"
    costs: dict[str, dict[str, float]] = {}  # with the modelled clock, by model: the host's seconds
    above: str | None = None  # the run whose model answers what an edge passes on
    confidence: float | None = None
    accuracy: dict[str, float] | None = None  # on the test rows: "edge", "above" and "tiered"
