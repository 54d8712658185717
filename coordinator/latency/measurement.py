"""Measuring response time: the same rows are sent to the edge, to the fog and to the cloud."""

from dataclasses import dataclass

import numpy as np

from fedrig.coordinator.latency.result import ResponseTimes, TierResult, Trial, WarmUp
from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.datasets.tabular.encoding import Encoding
from fedrig.protocols.arrays import Array, DoubleRows, Floats
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.devices import device_of
from fedrig.protocols.events.run import TierLoadStarted
from fedrig.protocols.events.stream import EventSink
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.inference import (
    CHAIN,
    SENSOR,
    TIERS,
    LoadTest,
    LoadTestResult,
    Serve,
    Serving,
    Upstream,
)


@dataclass(frozen=True)
class Load:
    """The requests that each tier is sent in one trial."""

    rate: float
    clients: int
    requests: int
    queue_rows: int


@dataclass(frozen=True)
class LatencyTest:
    """Drives a sensor, an edge, a fog and a cloud that have joined. `rows` are what is sent."""

    nodes: NodeConnections
    encoding: Encoding
    weights: Floats
    rows: Array
    emit: EventSink

    async def trial(self, settings: Experiment, load: Load) -> Trial:
        """Loads each tier in turn, under the links and devices of these settings."""
        edge_name, results = CHAIN[1], []
        serving = (await self._serve(settings, load))[edge_name]
        edge = Upstream(name=edge_name, host=serving.host, port=serving.port)
        for tier in TIERS:
            self.emit(TierLoadStarted(tier, load.requests, load.rate))
            order = LoadTest(
                edge=edge,
                tier=tier,
                rows=self.rows,
                seed=settings.seed,
                requests=load.requests,
                rate=load.rate,
                clients=load.clients,
            )
            results.append(
                await self._ask(SENSOR, order, LoadTestResult, 2 * load.requests / load.rate)
            )
        after = await self._serve(settings, load)  # for the memory that the load left
        tiers = [
            tier_result(result, settings, hops, after[CHAIN[hops]].memory_bytes)
            for hops, result in enumerate(results, 1)
        ]
        reduction, break_even = compare_tiers(*tiers)
        if any(tier.refused for tier in tiers):  # a tier could look quick by refusing the rest
            reduction, break_even = dict.fromkeys(reduction), None
        return Trial(
            edge=tiers[0],
            fog=tiers[1],
            cloud=tiers[2],
            reduction=reduction,
            break_even_wan_delay_ms=break_even,
        )

    async def _ask[M: Message](
        self, name: str, order: Message, kind: type[M], seconds: float = 0.0
    ) -> M:
        return (await self.nodes.require({name: order}, kind, "during the measurement", seconds))[
            name
        ]

    async def _serve(self, settings: Experiment, load: Load) -> dict[str, Serving]:
        """Sets up every tier, from the cloud down, so that each can dial the one above."""
        above, serving = None, {}
        for name in reversed(CHAIN[1:]):
            order = Serve(
                settings=settings.model_dump_json(),
                encoding=self.encoding.model_dump_json(),
                weights=self.weights,
                upstream=above,
                queue_rows=load.queue_rows,
            )
            serving[name] = await self._ask(name, order, Serving)
            above = Upstream(name=name, host=serving[name].host, port=serving[name].port)
        return serving


def response_times(seconds: DoubleRows) -> ResponseTimes:
    """From requests × (response, queue, compute), in which a refused request's are not numbers."""
    times = 1e3 * seconds[np.isfinite(seconds[:, 0])]
    if not len(times):
        return ResponseTimes()
    response, queue, compute = times.mean(axis=0).tolist()
    percentiles = np.percentile(times[:, 0], range(101)).round(4).tolist()
    return ResponseTimes(
        mean_ms=response,
        p50_ms=percentiles[50],
        p95_ms=percentiles[95],
        p99_ms=percentiles[99],
        network_ms=response - queue - compute,
        queue_ms=queue,
        compute_ms=compute,
        percentiles_ms=percentiles,
    )


def tier_result(
    test: LoadTestResult, settings: Experiment, hops: int, memory_bytes: int
) -> TierResult:
    """The figures of the tier that is so many hops from the sensor."""
    # Each node on the way receives the request and sends the response. All but the last relay both.
    request, response, joules = 8e-9 * test.request_bytes, 8e-9 * test.response_bytes, 0.0
    for hop, name in enumerate(CHAIN[1 : hops + 1], 1):
        device, relayed = device_of(settings, name), 1 if hop < hops else 0
        joules += device.receive_nj_per_bit * (request + relayed * response)
        joules += device.send_nj_per_bit * (response + relayed * request)
    first = 1e3 * test.warm_up[np.isfinite(test.warm_up[:, 0]), 0]
    return TierResult(
        **vars(response_times(test.times)),
        requests=len(test.times),
        refused=test.refused,
        answered_per_second=(len(test.times) - test.refused) / test.seconds,
        bytes=hops * (test.request_bytes + test.response_bytes),
        joules=joules + device.busy_watts * test.compute_share_seconds,
        warm_up=WarmUp(
            requests=len(test.warm_up),
            first_ms=float(first[0]) if len(first) else None,
            mean_ms=float(first.mean()) if len(first) else None,
        ),
        memory_bytes=memory_bytes,
    )


def compare_tiers(
    edge: ResponseTimes, fog: ResponseTimes, cloud: ResponseTimes
) -> tuple[dict[str, float | None], float | None]:
    """The share of the cloud's mean that the edge and the fog save, and the break-even delay.

    That is the one-way wide-area delay at which the cloud would be as quick as the edge.
    """
    if edge.mean_ms is None or fog.mean_ms is None or cloud.mean_ms is None:
        return {"edge": None, "fog": None}, None
    wide_area = (cloud.network_ms or 0) - (fog.network_ms or 0)  # the cloud's way beyond the fog's
    break_even = (edge.mean_ms - (cloud.mean_ms - wide_area)) / 2
    return (
        {"edge": 1 - edge.mean_ms / cloud.mean_ms, "fog": 1 - fog.mean_ms / cloud.mean_ms},
        break_even if break_even >= 0 else None,
    )
