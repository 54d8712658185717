"""Measuring response time: the same requests go to the edges, to the fogs and to the cloud."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fedrig.coordinator.latency.figures import tier_result, trial_of
from fedrig.coordinator.latency.result import TierResult, Trial
from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.protocols.arrays import Array
from fedrig.protocols.config.schema import Experiment, Leg
from fedrig.protocols.emulation.links import leg_numbers
from fedrig.protocols.events.run import TierLoadStarted
from fedrig.protocols.events.stream import EventSink
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.inference import (
    SENSOR,
    TIERS,
    LoadTest,
    LoadTestResult,
    RealModel,
    Route,
    Serve,
    Serving,
    TimedModel,
    Upstream,
)
from fedrig.protocols.topologies.names import CLOUD, Role, with_role

LONGEST_SECONDS = 6 * 3600.0  # for one load test, whose nodes' heartbeats are watched meanwhile


@dataclass(frozen=True)
class Load:
    """The requests that each route is sent in one trial."""

    rate: float  # of all patients together
    patients: int
    is_periodic: bool
    requests: int
    queue_rows: int


@dataclass(frozen=True, eq=False)
class Workload:
    """A model as the nodes are given it, and the rows that it is asked about.

    Attributes:
        above: What the fogs and the cloud answer tiered requests with.
        confidence: An edge passes on a tiered request whose highest probability is lower.
    """

    model: RealModel | TimedModel
    rows: Array
    above: RealModel | TimedModel
    confidence: float


@dataclass(frozen=True)
class LatencyTest:
    """Drives the sensor node, edges, fogs and cloud that have joined.

    Patients are dealt to the edges in turn, and edges to the fogs.
    """

    nodes: NodeConnections
    limit_ms: float
    is_remote: bool
    emit: EventSink
    _measured: dict[object, TierResult] = field(default_factory=dict)

    async def trial(self, settings: Experiment, workload: Workload, load: Load) -> Trial:
        """Loads each route in turn, under the links and devices of these settings."""
        found: dict[Route, TierResult] = {}
        routes: tuple[Route, ...] = (*TIERS, "tiered")
        for route in routes:
            links = settings.links
            if route in ("edge", "fog"):  # they are measured once for all wide-area delays
                links = links.model_copy(update={"cloud": Leg()})
            if (key := (route, workload, load, links)) not in self._measured:
                self._measured[key] = await self._load(route, settings, workload, load)
            found[route] = self._measured[key]
        return trial_of(found, None if self.is_remote else leg_numbers(settings.links, "cloud")[0])

    async def _load(
        self, route: Route, settings: Experiment, workload: Workload, load: Load
    ) -> TierResult:
        self.emit(TierLoadStarted(route, load.requests, load.rate))
        given, serving = await self._serve(route, settings, workload, load)
        entries = [CLOUD] if route == "cloud" else self._named("edge")
        order = LoadTest(
            settings=settings.model_dump_json(),
            entries=[_upstream(name, serving) for name in entries],
            tier=route,
            rows=workload.rows,
            requests=load.requests,
            rate=load.rate,
            patients=load.patients,
            is_periodic=load.is_periodic,
        )
        test = (await self._ask({SENSOR: order}, LoadTestResult))[SENSOR]
        first = self._named("edge" if route == "tiered" else route)[0]
        after = await self._ask({first: given[first]}, Serving)  # for the memory that the load left
        return tier_result(test, route, self.limit_ms, after[first].memory_bytes)

    def _named(self, role: Role) -> list[str]:
        return with_role(role, self.nodes.membership.names)

    async def _ask[M: Message](self, orders: Mapping[str, Message], kind: type[M]) -> dict[str, M]:
        return await self.nodes.require(orders, kind, "during the measurement", LONGEST_SECONDS)

    async def _serve(
        self, route: Route, settings: Experiment, workload: Workload, load: Load
    ) -> tuple[dict[str, Serve], dict[str, Serving]]:
        """Sets up every tier, from the cloud down, so that each can dial the one above. Returns
        each node's order and its answer."""
        given, serving = dict[str, Serve](), dict[str, Serving]()
        above, as_json = list[str](), settings.model_dump_json()
        for role in reversed(TIERS):
            model = workload.above if route == "tiered" and role != "edge" else workload.model
            orders = {
                name: Serve(
                    settings=as_json,
                    model=model,
                    upstream=_upstream(above[at % len(above)], serving) if above else None,
                    queue_rows=load.queue_rows,
                    confidence=workload.confidence,
                )
                for at, name in enumerate(self._named(role))
            }
            serving |= await self._ask(orders, Serving)
            given |= orders
            above = list(orders)
        return given, serving


def _upstream(name: str, serving: Mapping[str, Serving]) -> Upstream:
    return Upstream(name=name, host=serving[name].host, port=serving[name].port)
