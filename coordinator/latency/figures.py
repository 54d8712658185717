"""From each request's times to a route's figures, and from those to a verdict."""

from collections.abc import Mapping
from math import ceil

import numpy as np

from fedrig.coordinator.latency.result import ResponseTimes, TierResult, Trial, WarmUp
from fedrig.protocols.arrays import DoubleRows
from fedrig.protocols.messages.inference import (
    HOPS,
    JOULES,
    RESPONSE,
    SENT_LATE,
    TIERS,
    LoadTestResult,
    Route,
)
from fedrig.protocols.topologies.names import Role

FOR_P99 = 1000  # requests; a p99 of fewer would rest on under ten
AS_MANY = 0.01  # shares of the requests that are closer than this count as equal
AS_QUICK = 0.03  # and likewise mean response times, as a share of the lower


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
        p99_ms=percentiles[99] if len(seconds) >= FOR_P99 else None,
        network_ms=response - queue - compute,
        queue_ms=queue,
        compute_ms=compute,
        percentiles_ms=percentiles,
    )


def tier_result(
    test: LoadTestResult, route: Route, limit_ms: float, memory_bytes: int
) -> TierResult:
    """The figures of one route."""
    answered, requests = test.times[np.isfinite(test.times[:, RESPONSE])], len(test.times)
    hops, joules = answered[:, [HOPS, JOULES]].sum(axis=0) / max(1, len(answered))
    first = 1e3 * test.warm_up[np.isfinite(test.warm_up[:, RESPONSE]), RESPONSE]
    by_tier = {tier: int((answered[:, HOPS] == at).sum()) for at, tier in enumerate(TIERS, 1)}
    return TierResult(
        **vars(response_times(test.times[:, :HOPS])),
        requests=requests,
        refused=requests - len(answered),
        within_limit=float((1e3 * answered[:, RESPONSE] <= limit_ms).sum() / requests),
        answered_by=by_tier if route == "tiered" else {route: len(answered)},
        answered_per_second=len(answered) / test.seconds,
        sent_late_ms=float(1e3 * test.times[:, SENT_LATE].mean()),
        bytes=round(hops * (test.request_bytes + test.response_bytes)),
        joules=joules,
        warm_up=WarmUp(
            requests=len(test.warm_up),
            first_ms=float(first[0]) if len(first) else None,
            mean_ms=float(first.mean()) if len(first) else None,
        ),
        memory_bytes=memory_bytes,
    )


def winners(tiers: Mapping[Role, TierResult]) -> list[Role]:
    """Those that answer the most requests within the limit, with a refused one as a miss.

    Of equals, those that refuse the fewest win, and of those the quickest on average.
    """
    left = {role: tier for role, tier in tiers.items() if tier.mean_ms is not None}
    if not left:
        return []
    most = max(tier.within_limit or 0 for tier in left.values())
    left = {role: tier for role, tier in left.items() if (tier.within_limit or 0) > most - AS_MANY}
    refusals = {role: ceil(tier.refused / tier.requests / AS_MANY) for role, tier in left.items()}
    fewest = min(refusals.values())
    means = {role: left[role].mean_ms or 0 for role in left if refusals[role] == fewest}
    return [role for role, mean in means.items() if mean <= min(means.values()) * (1 + AS_QUICK)]


def compare_tiers(
    edge: ResponseTimes, fog: ResponseTimes, cloud: ResponseTimes, wan_delay_ms: float | None
) -> tuple[dict[str, float | None], float | None]:
    """The share of the cloud's mean that the edge and the fog save, and the break-even delay.

    That is the one-way wide-area delay at which the cloud would be as quick as the edge. On a real
    network, the present one is taken as half of what the cloud's way takes beyond the edge's.
    """
    if edge.mean_ms is None or fog.mean_ms is None or cloud.mean_ms is None:
        return {"edge": None, "fog": None}, None
    if wan_delay_ms is None:
        wan_delay_ms = ((cloud.network_ms or 0) - (edge.network_ms or 0)) / 2
    break_even = wan_delay_ms - (cloud.mean_ms - edge.mean_ms) / 2
    return (
        {"edge": 1 - edge.mean_ms / cloud.mean_ms, "fog": 1 - fog.mean_ms / cloud.mean_ms},
        break_even if break_even >= 0 else None,
    )


def trial_of(found: Mapping[Route, TierResult], wan_delay_ms: float | None) -> Trial:
    """The routes' figures side by side. The delay is None if the network is real."""
    tiers = {role: found[role] for role in TIERS}
    reduction, break_even = compare_tiers(found["edge"], found["fog"], found["cloud"], wan_delay_ms)
    if any(tier.refused for tier in tiers.values()):  # one could look quick by refusing the rest
        reduction, break_even = dict.fromkeys(reduction), None
    return Trial(
        edge=found["edge"],
        fog=found["fog"],
        cloud=found["cloud"],
        tiered=found["tiered"],
        winners=winners(tiers),
        reduction=reduction,
        break_even_wan_delay_ms=break_even,
    )
