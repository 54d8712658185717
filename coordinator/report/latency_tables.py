"""A response-time measurement as tables and sentences, for the terminal and the report."""

from math import floor
from pathlib import Path

from fedrig.coordinator.latency.result import LatencyResult, Sweep, TierResult
from fedrig.coordinator.report.format import count_of, number, quantity
from fedrig.coordinator.report.tables import TextTable
from fedrig.protocols.messages.inference import TIERS, Route

NAMES: dict[Route, str] = {"edge": "Edge", "fog": "Fog", "cloud": "Cloud-only", "tiered": "Tiered"}
SWEPT_NAMES = {
    "patients": "Patients",
    "model": "Model",
    "rate": "Requests a second",
    "wan": "Wide-area delay, ms",
}
_IN_SENTENCE = {"edge": "the edge", "fog": "the fog", "cloud": "cloud-only"}


def conditions(result: LatencyResult) -> str:
    """Where it was measured, under what load, and what was emulated."""
    emulated = result.emulated
    legs = [
        f"{name.replace('_', '-')} {leg.delay_ms:g} ms one way"
        + (f" at {leg.up_mbps:g} Mb/s" if leg.up_mbps else "")
        for name, leg in emulated.legs.items()
        if leg.delay_ms or leg.up_mbps
    ]
    is_timed = result.clock == "modelled"
    devices = [
        f"{tier} {device.name} ({device.slowdown:.3g}× this host's time"
        + (f", {count_of(device.cores, 'core')})" if is_timed else ")")
        for tier, device in emulated.devices.items()
        if is_timed or device.slowdown > 1
    ]
    load = f"{result.rate:g} requests a second, at random"
    if result.period_seconds:
        load = f"one request each every {result.period_seconds:g} s"
    words = (
        f"Measured {'across hosts' if result.across_hosts else 'on one machine'}, with "
        f"{count_of(result.clients, 'patient')}, {count_of(result.edges, 'edge')} and "
        f"{count_of(result.fogs, 'fog')}, at {load}. Emulated links ({emulated.links}): "
        f"{'; '.join(legs) or 'none'}. Emulated devices: {'; '.join(devices) or 'none'}."
    )
    if emulated.speeds:
        words += f" Each edge's speed is its device's times a draw from {emulated.speeds}."
    if result.above:
        words += (
            f" A tiered edge that is under {result.confidence:.0%} sure passes the request on to "
            f"the model of {Path(result.above).name}."
        )
    if found := result.accuracy:
        words += (
            f" On the test rows that gives an accuracy of {found['tiered']:.3f} while no edge is "
            f"busy, against {found['edge']:.3f} for the edge's model and {found['above']:.3f} for "
            "that one."
        )
    return words


def verdict(result: LatencyResult) -> str:
    """Which tier wins, and how much sooner the edge and the fog answer than the cloud."""
    return " ".join(filter(None, [_winner(result), _against_the_cloud(result), _lag(result)]))


def _winner(result: LatencyResult) -> str | None:
    if not result.winners:
        return None
    names = " and ".join(_IN_SENTENCE[role] for role in result.winners)
    shares = ", ".join(f"{_IN_SENTENCE[role]} {_share(result.tier(role))}" for role in TIERS)
    if not any(result.tier(role).within_limit for role in TIERS):
        return f"No tier answers within {result.limit_ms:g} ms. Nearest to it: {names}."
    return (
        f"{names.capitalize()} {'wins' if len(result.winners) == 1 else 'tie'}. Answered within "
        f"{result.limit_ms:g} ms, with a refusal as a miss: {shares}."
    )


def _against_the_cloud(result: LatencyResult) -> str:
    if overloaded := [
        f"the {role} refused {tier.refused / tier.requests:.1%}"
        for role in TIERS
        if (tier := result.tier(role)).refused
    ]:
        return (
            f"At this load {' and '.join(overloaded)} of the requests, so the tiers' times cannot "
            "be compared."
        )
    shares = [share for share in result.reduction.values() if share is not None]
    if not shares:
        return "A tier answered nothing, so there is nothing to compare."
    edge, fog = (
        f"{abs(share):.1%} {'sooner' if share > 0 else 'later'}"
        if round(share, 3)
        else "no sooner and no later"
        for share in shares
    )
    delay = result.break_even_wan_delay_ms
    even = (
        "The cloud would not catch up with the edge even with no wide-area delay."
        if delay is None
        else f"The cloud breaks even with the edge at a one-way wide-area delay of {delay:.1f} ms."
    )
    return f"On average the edge answers {edge} than cloud-only, and the fog {fog}. {even}"


def _lag(result: LatencyResult) -> str | None:
    """Says so if the machine that plays the sensors was itself a bottleneck."""
    trials = [result, *(result.sweep.trials if result.sweep else ())]
    lags = [
        each.sent_late_ms
        for trial in trials
        for each in trial.routes().values()
        if each.sent_late_ms > max(1.0, 0.1 * (each.mean_ms or 0))
    ]
    if not lags:
        return None
    return (
        f"The sensors' machine did not always keep up, and sent up to {max(lags):.1f} ms late on "
        "average, which is in these times. Use a quieter machine, or a lower load."
    )


def tables(result: LatencyResult) -> list[TextTable]:
    """The percentiles, the parts of the mean, and the sweep if there was one."""
    routes = {NAMES[route]: found for route, found in result.routes().items()}
    times = [
        [
            name,
            *_ms(tier.mean_ms, tier.p50_ms, tier.p95_ms, tier.p99_ms),
            _share(tier),
            f"{tier.refused:,} of {tier.requests:,}",
            *_ms(tier.warm_up.mean_ms),
        ]
        for name, tier in routes.items()
    ]
    parts = [
        [
            name,
            *_ms(tier.network_ms, tier.queue_ms, tier.compute_ms),
            quantity(tier.bytes, "B"),
            quantity(tier.joules, "J"),
        ]
        for name, tier in routes.items()
    ]
    caption = "Response time of the answered requests in ms, from when each was due."
    if tiered := result.tiered:
        by_tier = (
            f"{count / tiered.requests:.1%} at the {tier}"
            for tier, count in tiered.answered_by.items()
        )
        caption += f" Tiered requests were answered {', '.join(by_tier)}."
    in_time = f"Within {result.limit_ms:g}" if result.limit_ms else "In time"
    made = [
        TextTable(
            caption, ["Tier", "Mean", "p50", "p95", "p99", in_time, "Refused", "Warm-up"], times
        ),
        TextTable(
            "Where the mean goes, in ms, and what one request costs.",
            ["Tier", "Network", "Queue", "Compute", "Bytes", "Modelled energy"],
            parts,
        ),
    ]
    return [*made, _sweep_table(result, result.sweep)] if result.sweep else made


def _sweep_table(result: LatencyResult, sweep: Sweep) -> TextTable:
    def cell(tier: TierResult) -> str:
        refused = f", {tier.refused / tier.requests:.0%} refused" if tier.refused else ""
        share = "" if tier.within_limit is None else f" ({_share(tier)}{refused})"
        return number(tier.mean_ms, 1) + (share or refused)

    rows = [
        [
            *map(shown_value, point.values()),
            *map(cell, trial.routes().values()),
            "Tie: " * (len(trial.winners) > 1)
            + (" and ".join(NAMES[role] for role in trial.winners) or "–"),
        ]
        for point, trial in zip(sweep.points, sweep.trials, strict=True)
    ]
    keys = [SWEPT_NAMES[key] for key in sweep.points[0]]
    limit = f", and the share answered within {result.limit_ms:g} ms" if result.limit_ms else ""
    return TextTable(
        f"The sweep: mean response time in ms{limit}.",
        [*keys, *(NAMES[route] for route in result.routes()), "Winner"],
        rows,
    )


def shown_value(value: float | str) -> str:
    """One of a sweep's values. A run goes by its folder's name."""
    return Path(value).name if isinstance(value, str) else f"{value:g}"


def _share(tier: TierResult) -> str:
    """Rounded down, so that only all of them is 100%."""
    return "–" if tier.within_limit is None else f"{floor(1000 * tier.within_limit + 1e-9) / 10:g}%"


def _ms(*values: float | None) -> list[str]:
    return [number(value, 2) for value in values]
