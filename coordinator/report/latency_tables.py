"""A response-time measurement as tables and sentences, for the terminal and the report."""

from fedrig.coordinator.latency.result import LatencyResult
from fedrig.coordinator.report.format import number, quantity
from fedrig.coordinator.report.tables import TextTable
from fedrig.protocols.topologies.names import Role

NAMES: dict[Role, str] = {"edge": "Edge", "fog": "Fog", "cloud": "Cloud-only"}


def conditions(result: LatencyResult) -> str:
    """Where it was measured, under what load, and what was emulated."""
    emulated = result.emulated
    legs = [
        f"{name.replace('_', '-')} {leg.delay_ms:g} ms one way"
        + (f" at {leg.up_mbps:g} Mb/s" if leg.up_mbps else "")
        for name, leg in emulated.legs.items()
        if leg.delay_ms or leg.up_mbps
    ]
    slowed = [
        f"{tier} {device.name} ({device.slowdown:g}× slower)"
        for tier, device in emulated.devices.items()
        if device.slowdown > 1
    ]
    where = "across hosts" if result.across_hosts else "on one machine"
    return (
        f"Measured {where}, at {result.rate:g} requests a second from {result.clients} "
        f"client(s). Emulated links ({emulated.links}): {'; '.join(legs) or 'none'}. "
        f"Emulated devices: {'; '.join(slowed) or 'none'}."
    )


def verdict(result: LatencyResult) -> str:
    """How much sooner the edge and the fog answer than the cloud."""
    if overloaded := [
        f"the {role} refused {tier.refused / tier.requests:.1%}"
        for role in NAMES
        if (tier := result.tier(role)).refused
    ]:
        return (
            f"At this load {' and '.join(overloaded)} of the requests, so the tiers' times cannot "
            "be compared. Lower --rate, or raise --queue."
        )
    shares = [share for share in result.reduction.values() if share is not None]
    if not shares:
        return "A tier answered nothing, so there is nothing to compare."
    edge, fog = (f"{abs(share):.1%} {'sooner' if share > 0 else 'later'}" for share in shares)
    delay = result.break_even_wan_delay_ms
    even = (
        "The cloud would not catch up with the edge even with no wide-area delay."
        if delay is None
        else f"The cloud breaks even with the edge at a one-way wide-area delay of {delay:.1f} ms."
    )
    return f"On average the edge answers {edge} than cloud-only, and the fog {fog}. {even}"


def tables(result: LatencyResult) -> list[TextTable]:
    """The percentiles, the parts of the mean, and the sweep if there was one."""
    tiers = {name: result.tier(role) for role, name in NAMES.items()}
    times = [
        [
            name,
            *_ms(tier.mean_ms, tier.p50_ms, tier.p95_ms, tier.p99_ms),
            f"{tier.refused:,} of {tier.requests:,}",
            *_ms(tier.warm_up.mean_ms),
        ]
        for name, tier in tiers.items()
    ]
    parts = [
        [
            name,
            *_ms(tier.network_ms, tier.queue_ms, tier.compute_ms),
            quantity(tier.bytes, "B"),
            quantity(tier.joules, "J"),
        ]
        for name, tier in tiers.items()
    ]
    made = [
        TextTable(
            "Response time of the answered requests in ms, from when each was due.",
            ["Tier", "Mean", "p50", "p95", "p99", "Refused", "Warm-up"],
            times,
        ),
        TextTable(
            "Where the mean goes, in ms, and what one request costs.",
            ["Tier", "Network", "Queue", "Compute", "Bytes", "Modelled energy"],
            parts,
        ),
    ]
    if sweep := result.sweep:
        heading = "Requests a second" if sweep.of == "rate" else "Wide-area delay, ms"
        rows = [
            [
                f"{value:g}",
                *(" / ".join(_ms(tier.p50_ms, tier.p99_ms)) for tier in map(trial.tier, NAMES)),
                " / ".join(f"{tier.refused:,}" for tier in map(trial.tier, NAMES)),
            ]
            for value, trial in zip(sweep.values, sweep.trials, strict=True)
        ]
        made.append(
            TextTable("The sweep: p50 / p99 in ms.", [heading, *NAMES.values(), "Refused"], rows)
        )
    return made


def _ms(*values: float | None) -> list[str]:
    return [number(value, 2) for value in values]
