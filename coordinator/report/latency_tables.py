"""A response-time measurement as tables and sentences, for the terminal and the report."""

from typing import Any

from fedrig.coordinator.report.format import number, quantity
from fedrig.coordinator.report.tables import TextTable
from fedrig.protocols.messages.inference import TIERS

NAMES = {"edge": "Edge", "fog": "Fog", "cloud": "Cloud-only"}


def conditions(found: dict[str, Any]) -> str:
    legs = [
        f"{leg.replace('_', '-')} {numbers['delay_ms']:g} ms one way"
        + (f" at {numbers['up_mbps']:g} Mb/s" if numbers["up_mbps"] else "")
        for leg, numbers in found["emulated"]["legs"].items()
        if numbers["delay_ms"] or numbers["up_mbps"]
    ]
    slowed = [
        f"{tier} {device['name']} ({device['slowdown']:g}× slower)"
        for tier, device in found["emulated"]["devices"].items()
        if device["slowdown"] > 1
    ]
    where = "across hosts" if found["across_hosts"] else "on one machine"
    return (
        f"Measured {where}, at {found['rate']:g} requests a second from {found['clients']} "
        f"client(s). Emulated links ({found['emulated']['links']}): {'; '.join(legs) or 'none'}. "
        f"Emulated devices: {'; '.join(slowed) or 'none'}."
    )


def verdict(found: dict[str, Any]) -> str:
    if found["reduction"]["edge"] is None:
        return "A tier answered nothing, so there is nothing to compare."
    edge, fog = (
        f"{abs(share):.1%} {'sooner' if share > 0 else 'later'}"
        for share in found["reduction"].values()
    )
    delay = found["break_even_wan_delay_ms"]
    even = (
        "The cloud would not catch up with the edge even with no wide-area delay."
        if delay is None
        else f"The cloud breaks even with the edge at a one-way wide-area delay of {delay:.1f} ms."
    )
    return f"On average the edge answers {edge} than cloud-only, and the fog {fog}. {even}"


def sheets(found: dict[str, Any]) -> list[TextTable]:
    def rows(*keys: str) -> list[list[str]]:
        return [[NAMES[tier], *(number(found[tier][key], 2) for key in keys)] for tier in TIERS]

    times, split = (
        rows("mean_ms", "p50_ms", "p95_ms", "p99_ms"),
        rows("network_ms", "queue_ms", "compute_ms"),
    )
    for tier, time_row, split_row in zip(TIERS, times, split, strict=True):
        part = found[tier]
        time_row += [
            f"{part['refused']:,} of {part['requests']:,}",
            number(part["warm_up"]["mean_ms"], 2),
        ]
        split_row += [quantity(part["bytes"], "B"), quantity(part["joules"], "J")]
    made = [
        TextTable(
            "Response time of the answered requests in ms, from when each was due.",
            ["Tier", "Mean", "p50", "p95", "p99", "Refused", "Warm-up"],
            times,
        ),
        TextTable(
            "Where the mean goes, in ms, and what one request costs.",
            ["Tier", "Network", "Queue", "Compute", "Bytes", "Modelled energy"],
            split,
        ),
    ]
    if sweep := found["sweep"]:
        heading = "Requests a second" if sweep["of"] == "rate" else "Wide-area delay, ms"
        swept = [
            [
                f"{value:g}",
                *(
                    f"{number(trial[t]['p50_ms'], 2)} / {number(trial[t]['p99_ms'], 2)}"
                    for t in TIERS
                ),
                " / ".join(f"{trial[tier]['refused']:,}" for tier in TIERS),
            ]
            for value, trial in zip(sweep["values"], sweep["trials"], strict=True)
        ]
        made.append(
            TextTable("The sweep: p50 / p99 in ms.", [heading, *NAMES.values(), "Refused"], swept)
        )
    return made
