"""`fedrig latency`: the verdict, and whole deployments."""

import json
from pathlib import Path

import numpy as np
import pytest
from shell import fedrig as command

import fedrig
from fedrig.coordinator.latency.figures import compare_tiers, response_times, winners
from fedrig.coordinator.latency.result import ResponseTimes, TierResult, WarmUp

ROUTES = "edge", "fog", "cloud", "tiered"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fedrig.run(edges=2, rounds=5, out=tmp_path_factory.mktemp("trained") / "run")


def test_the_reduction_and_the_break_even_delay():
    def compared(wan, *network_and_rest):
        tiers = (ResponseTimes(mean_ms=sum(ms), network_ms=ms[0]) for ms in network_and_rest)
        return compare_tiers(*tiers, wan)

    assert compared(30, (0, 670), (9, 9), (2000, 500))[0]["edge"] == pytest.approx(0.732)
    # Without its 60 ms there and back, the cloud takes 7 ms against the edge's 31.
    assert compared(30, (6, 25), (9, 9), (66, 1))[1] == (31 - 7) / 2
    assert compared(None, (6, 25), (9, 9), (66, 1))[1] == (31 - 7) / 2
    assert compared(30, (1, 3), (6, 9), (66, 1))[1] is None


def test_the_parts_of_a_response_time_are_of_the_answered_requests():
    seconds = np.array([[0.010, 0.001, 0.002], [np.nan] * 3, [0.030, 0.005, 0.004]])
    times = response_times(seconds)
    parts = times.mean_ms, times.p50_ms, times.network_ms, times.queue_ms, times.compute_ms
    assert parts == pytest.approx((20, 20, 14, 3, 3)) and times.p99_ms is None
    assert response_times(seconds[1:2]).mean_ms is None


@pytest.mark.parametrize(
    ("edge", "fog", "cloud", "expected"),
    [  # the mean, the share within the limit, and the refusals of 1,000
        ((5, 1, 0), (9, 1, 0), (70, 1, 0), ["edge"]),
        ((5, 0.6, 400), (9, 0.9, 100), (70, 1, 0), ["cloud"]),
        ((500, 0, 400), (900, 0, 0), (950, 0, 0), ["fog"]),
        ((20, 1, 0), (20.2, 0.995, 0), (70, 1, 0), ["edge", "fog"]),
        ((None, 0, 1000), (None, 0, 1000), (None, 0, 1000), []),
    ],
)
def test_no_tier_wins_by_refusing(edge, fog, cloud, expected):
    rest = {"requests": 1000, "answered_per_second": 1, "bytes": 1, "joules": 1, "memory_bytes": 1}
    warm_up = WarmUp(requests=0, first_ms=None, mean_ms=None)
    tiers = {
        role: TierResult(mean_ms=mean, within_limit=share, refused=refused, warm_up=warm_up, **rest)
        for role, (mean, share, refused) in zip(ROUTES, (edge, fog, cloud), strict=False)
    }
    assert winners(tiers) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rate": 5, "period": 2}, "Give one"),
        ({"patients": 0}, "patients cannot be 0"),
        ({"edges": 2, "fogs": 3}, "Raise --edges"),
        ({"confidence": 0.9}, "--above RUN"),
        ({"sweep": {"patient": [1]}}, 'Did you mean "patients"'),
        ({"sweep": {"patients": [2.5]}}, "patients cannot be 2.5"),
        ({"sweep": {"patients": [8, 2]}, "edges": 3}, "the sweep has patients=2"),
        ({"sweep": {"wan": ["far"]}}, "over numbers"),
        ({"sweep": {"model": ["resnet"]}}, "is no run folder"),
        ({"sweep": {"rate": [1]}, "period": 1}, "sweep over patients"),
    ],
)
def test_a_deployment_that_cannot_be_is_refused(run, given, message):
    with pytest.raises(fedrig.BadInput, match=message):
        fedrig.latency(run, **given)


def test_each_route_has_its_own_links_and_its_devices_compute_time(run):
    legs = {"sensor": 2, "edge_fog": 5, "cloud": 20}
    links = {leg: {"delay_ms": delay, "jitter_ms": 0} for leg, delay in legs.items()}
    given = {"patients": 30, "edges": 3, "fogs": 2, "rate": 100, "requests": 100, "within": 1e5}
    found = fedrig.latency(run, links=links, costs={"answer": 0.001, "answered_row": 0}, **given)
    for route, network, compute in (("edge", 4, 10), ("fog", 14, 2), ("cloud", 50, 1)):
        assert found[route]["compute_ms"] == pytest.approx(compute)
        assert found[route]["percentiles_ms"][0] > network + compute
        assert found[route]["answered_by"] == {route: 100} and found[route]["within_limit"] == 1
    assert found["fog"]["bytes"] == pytest.approx(2 * found["cloud"]["bytes"], rel=0.02)
    assert found["cloud"]["joules"] == pytest.approx(0.001 * 7.945, rel=0.5)


@pytest.mark.slow
def test_a_window_a_minute_is_measured_without_waiting_for_it(run):
    found = fedrig.latency(run, patients=3, period=60, requests=100, links="none")  # 33 minutes
    assert found["edge"]["answered_per_second"] == pytest.approx(0.05, rel=0.03)
    assert found["edge"]["refused"] == 0 and found["edge"]["p99_ms"] is None


@pytest.mark.slow
def test_an_unsure_edge_passes_exactly_those_requests_on(run):
    larger = fedrig.run(edges=2, rounds=2, hidden=64)
    many = {f"devices.{role}.cores": 1000 for role in ("edge", "fog")}  # so that none is busy
    found = fedrig.latency(run, above=larger, confidence=0.7, requests=920, rate=400, **many)
    sure = fedrig.predict(run, "heart").filter(like="probability").max(axis=1) >= 0.7
    assert 0 < sure.sum() < 920
    assert found["tiered"]["answered_by"] == {"edge": sure.sum(), "fog": (~sure).sum(), "cloud": 0}
    own, above = run.predictions, larger.predictions
    said = own.prediction.where(own.filter(like="probability").max(axis=1) >= 0.7, above.prediction)
    assert found["accuracy"]["tiered"] == pytest.approx((said == own.label).mean())
    assert found["accuracy"]["above"] == pytest.approx(larger.result["test"]["accuracy"])
    other = fedrig.run(edges=1, rounds=1, drop="age")
    with pytest.raises(fedrig.BadInput, match="has other columns"):
        fedrig.latency(run, above=other)


@pytest.mark.slow
def test_a_sweep_has_every_combination_and_the_report_maps_its_winners(run):
    sweeps = "--sweep patients=4,8 --sweep model=gru --sweep wan=1,100"
    arguments = f"--requests 100 --set costs.answer=0.02 --period 1 --within 150 {sweeps} --json"
    found = json.loads(command("latency", run.folder, *arguments.split()).stdout)
    assert found == json.loads(Path(found["file"]).read_text())
    points = [(point["patients"], point["wan"]) for point in found["sweep"]["points"]]
    assert points == [(4, 1), (4, 100), (8, 1), (8, 100)]
    far = found["sweep"]["trials"][1]
    assert far["cloud"]["within_limit"] == far["edge"]["within_limit"] == 0  # both take 200 ms
    assert "Which tier wins" in fedrig.report(run).read_text()


@pytest.mark.slow
def test_without_emulation_the_nodes_really_run_the_model(run):
    arguments = "--rate 2000 --links none --devices none --sweep wan=100 --json"
    found = json.loads(command("latency", run.folder, *arguments.split()).stdout)
    [far] = found["sweep"]["trials"]
    assert found["clock"] == "measured" and found["sweep"]["values"] == [100]
    for part in map(found.get, ROUTES):
        assert part["requests"] == 4000 and 0 < part["p50_ms"] <= part["p95_ms"] <= part["p99_ms"]
        assert min(part["network_ms"], part["compute_ms"]) > 0 and part["queue_ms"] >= 0
    assert far["cloud"]["network_ms"] >= 200  # the emulated delay is put down to the network


@pytest.mark.slow
def test_an_overloaded_edge_counts_its_refusals_and_passes_work_on_when_it_may(run):
    slow = {"edge": {"idle_watts": 1, "busy_watts": 2, "slowdown": 3000}}
    found = fedrig.latency(run, rate=500, requests=500, queue=4, devices=slow, within=1e4)
    assert found["edge"]["refused"] > 250 and "edge" not in found["winners"]
    assert found["emulated"]["links"] == "wifi" and found["cloud"]["percentiles_ms"][0] > 55
    assert found["reduction"] == {"edge": None, "fog": None}
    assert (
        found["tiered"]["answered_by"]["edge"] < 250 and found["tiered"]["answered_by"]["fog"] > 0
    )
    assert "so the tiers&#39; times cannot be compared" in fedrig.report(run).read_text()
