"""Response time: the same rows sent to the edge, the fog and the cloud, and what that shows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.coordinator.setup.handshake import STEP_SECONDS
from fedrig.errors import RunFailed
from fedrig.protocols.arrays import DoubleRows, Floats
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.devices import device_of
from fedrig.protocols.messages.base import M, Message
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

Figures = dict[str, Any]


@dataclass(frozen=True)
class Load:
    rate: float
    clients: int
    requests: int
    queue_rows: int


@dataclass
class LatencyTest:
    nodes: NodeConnections
    encoding: str
    weights: Floats
    rows: DoubleRows
    say: Callable[[str], None]
    serving: dict[str, Serving] = field(default_factory=dict)

    async def _ask(self, name: str, order: Message, kind: type[M], seconds: float = 0.0) -> M:
        nodes = self.nodes
        nodes.tell([name], order)
        await nodes.until(lambda: nodes.lost or nodes.answered([name]), STEP_SECONDS + seconds)
        answers = {} if nodes.lost else await nodes.answers([name], kind, 0)
        for lost, reason in nodes.lost.items():
            raise RunFailed(f"{lost} was lost during the measurement: {reason}.")
        return answers[name]

    async def _serve(self, settings: Experiment, load: Load) -> Upstream:
        """Sets up every tier, from the cloud down, and returns the edge's address."""
        above = None
        for name in reversed(CHAIN[1:]):
            order = Serve(
                settings=settings.model_dump_json(),
                encoding=self.encoding,
                weights=self.weights,
                upstream=above,
                queue_rows=load.queue_rows,
            )
            self.serving[name] = await self._ask(name, order, Serving)
            above = Upstream(name=name, host=self.serving[name].host, port=self.serving[name].port)
        assert above
        return above

    async def trial(self, settings: Experiment, load: Load) -> Figures:
        edge, found = await self._serve(settings, load), Figures()
        for hops, tier in enumerate(TIERS, 1):
            self.say(f"Asking the {tier}: {load.requests:,} requests at {load.rate:g} a second")
            timing = {"requests": load.requests, "rate": load.rate, "clients": load.clients}
            order = LoadTest(edge=edge, tier=tier, rows=self.rows, seed=settings.seed, **timing)
            sensed = await self._ask(SENSOR, order, LoadTestResult, 2 * load.requests / load.rate)
            found[tier] = tier_figures(sensed, settings, hops)
        await self._serve(settings, load)
        for tier, name in zip(TIERS, CHAIN[1:], strict=True):
            found[tier]["memory_bytes"] = self.serving[name].memory_bytes
        return found | compared(found)


def tier_figures(sensed: LoadTestResult, settings: Experiment, hops: int) -> Figures:
    """Times are of the answered requests, each from when it was due."""
    times = 1e3 * sensed.times[np.isfinite(sensed.times[:, 0])]
    first = 1e3 * sensed.warm_up[np.isfinite(sensed.warm_up[:, 0]), 0]
    names = ("mean_ms", "p50_ms", "p95_ms", "p99_ms", "network_ms", "queue_ms", "compute_ms")
    figures: Figures = dict.fromkeys(names) | {"percentiles_ms": []}
    if len(times):
        response, queue, compute = times.mean(axis=0).tolist()
        percentiles = np.percentile(times[:, 0], range(101)).round(4).tolist()
        values = response, *(percentiles[p] for p in (50, 95, 99)), response - queue - compute
        figures = dict(zip(names, (*values, queue, compute), strict=True))
        figures["percentiles_ms"] = percentiles
    # Each node on the way receives the question and sends the answer. All but the last relay both.
    question, answer, joules = 8e-9 * sensed.question_bytes, 8e-9 * sensed.answer_bytes, 0.0
    for hop, name in enumerate(CHAIN[1 : hops + 1], 1):
        device, passes_on = device_of(settings, name), hop < hops
        joules += device.receive_nj_per_bit * (question + passes_on * answer)
        joules += device.send_nj_per_bit * (answer + passes_on * question)
    return figures | {
        "requests": len(sensed.times),
        "refused": sensed.refused,
        "answered_per_second": len(times) / sensed.seconds,
        "bytes": hops * (sensed.question_bytes + sensed.answer_bytes),
        "joules": joules + device.busy_watts * sensed.compute_share_seconds,
        "warm_up": {
            "requests": len(sensed.warm_up),
            "first_ms": float(first[0]) if len(first) else None,
            "mean_ms": float(first.mean()) if len(first) else None,
        },
    }


def compared(tiers: Figures) -> Figures:
    edge, fog, cloud = (tiers[tier] for tier in TIERS)
    if None in (edge["mean_ms"], fog["mean_ms"], cloud["mean_ms"]):
        return {"reduction": {"edge": None, "fog": None}, "break_even_wan_delay_ms": None}
    # The wide-area leg is what the cloud's way has beyond the fog's.
    without_wan = cloud["mean_ms"] - (cloud["network_ms"] - fog["network_ms"])
    break_even = (edge["mean_ms"] - without_wan) / 2
    return {
        "reduction": {tier: 1 - tiers[tier]["mean_ms"] / cloud["mean_ms"] for tier in TIERS[:2]},
        "break_even_wan_delay_ms": break_even if break_even >= 0 else None,
    }
