"""Setting up a response-time measurement for a finished run's model, and storing its result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from math import inf
from pathlib import Path
from typing import Any

from fedrig.coordinator.latency.measurement import LatencyTest
from fedrig.coordinator.latency.result import (
    EmulatedDevice,
    EmulatedLeg,
    Emulation,
    LatencyResult,
    Sweep,
    Trial,
)
from fedrig.coordinator.membership.connections import expect_nodes
from fedrig.errors import BadInput
from fedrig.launch.calibration.slowdowns import with_slowdowns
from fedrig.launch.cluster.cluster import Cluster
from fedrig.launch.cluster.placement import Placement
from fedrig.launch.inference.deployment import Deployment, PlannedTrial, planned_trials
from fedrig.launch.inference.predict import READING_KEYS
from fedrig.launch.inference.workloads import WITHOUT_TRAINING, Workloads, tiered_accuracy
from fedrig.launch.run import loading
from fedrig.launch.run.stored import Run, TrainedModel
from fedrig.launch.terminal.progress import ProgressBar
from fedrig.node.metering.host import cores
from fedrig.protocols.aio import in_own_loop
from fedrig.protocols.config.schema import OWN_DATA, Experiment, Links
from fedrig.protocols.emulation.devices import check_devices, device_name, device_of
from fedrig.protocols.emulation.links import any_shaped, leg_numbers
from fedrig.protocols.messages.inference import TIERS
from fedrig.protocols.topologies.names import CLOUD

DEFAULT_LINKS, DEFAULT_FOG = "wifi", "mini-pc"
OWN_KEYS = (
    "links",
    "devices",
    "speeds",
    "clock",
    "costs",
    "seed",
    "data",
    "threads",
    *READING_KEYS,
)


def measure_latency(
    folder: Path,
    deployment: Deployment,
    sweep: Mapping[str, Sequence[Any]],
    overrides: Mapping[str, Any],
    placement: Placement,
    progress: bool,
) -> LatencyResult:
    """Measures the model in a run's folder, and writes the figures there."""
    run = Run(folder)
    base = _conditions(TrainedModel.of(run).settings, overrides, deployment, placement.is_remote)
    trials, workloads = planned_trials(base, deployment, sweep), Workloads(run, base, deployment)
    for trial in trials:
        workloads.of(trial.model)
    if base.is_clock_modelled:  # edges then compute nothing, and can share processes
        placement = replace(placement, processes=cores())
    first, *others = _run_trials(trials, workloads, deployment, placement, progress)
    names = (f"latency-{number}.json" if number > 1 else "latency.json" for number in count(1))
    path = next(run.folder / name for name in names if not (run.folder / name).exists())
    points = [trial.point for trial in trials[1:]]
    values = [value for point in points if len(point) == 1 for value in point.values()]
    result = LatencyResult(
        **vars(first),
        format=LatencyResult.FORMAT,
        rate=trials[0].load.rate,
        clients=deployment.patients,
        across_hosts=placement.is_remote,
        emulated=_emulated(base),
        sweep=Sweep(of=",".join(sweep), values=values, points=points, trials=others)
        if others
        else None,
        file=str(path),
        edges=deployment.edges,
        fogs=deployment.fogs,
        period_seconds=deployment.period,
        limit_ms=deployment.within,
        clock="modelled" if base.is_clock_modelled else "measured",
        costs=workloads.costs,
        above=deployment.above,
        confidence=workloads.of(None).confidence or None,
        accuracy=tiered_accuracy(run, deployment),
    )
    try:
        result.write(path)
    except OSError as error:
        raise BadInput(
            f"Cannot write {path}: {error.strerror}. Copy the run somewhere else."
        ) from None
    return result


def _run_trials(
    trials: Sequence[PlannedTrial],
    workloads: Workloads,
    deployment: Deployment,
    placement: Placement,
    progress: bool,
) -> list[Trial]:
    bar, results = ProgressBar(len(trials), progress), list[Trial]()

    async def measure() -> None:
        nodes = expect_nodes(deployment.names, workloads.code, bar)
        test = LatencyTest(nodes, deployment.within, placement.is_remote, bar)
        async with cluster.running(nodes, workloads.code, bar):
            for trial in trials:
                results.append(
                    await test.trial(trial.settings, workloads.of(trial.model), trial.load)
                )
                bar.update("", len(results))

    with bar, Cluster(placement) as cluster:
        in_own_loop(measure)
    return results


def _conditions(
    trained: Experiment, given: Mapping[str, Any], deployment: Deployment, is_remote: bool
) -> Experiment:
    """On one machine links and devices are emulated unless turned off, and across hosts not."""
    for key in given:
        if key.partition(".")[0] not in OWN_KEYS:
            raise BadInput(f"{key} is settled by the run. Here you can set {', '.join(OWN_KEYS)}.")
    start: dict[str, Any] = {**WITHOUT_TRAINING, "clock": None, "costs": {}}
    if is_remote or isinstance(given.get("links"), str):
        start["links"] = Links()
    elif not any_shaped(trained.links):
        start["links"] = trained.links.model_copy(update={"profile": DEFAULT_LINKS})
    start["devices"] = {"fog": DEFAULT_FOG} | trained.devices
    if is_remote or isinstance(given.get("devices"), str):
        start["devices"] = dict.fromkeys(TIERS, "none") if is_remote else {"fog": DEFAULT_FOG}
        start["speeds"] = None
    settings = loading.changed(
        trained.with_files({}).model_copy(update=start), loading.anchored(given)
    )
    if settings.data == OWN_DATA:
        raise BadInput("This run's rows stayed at their sites. Name some with --set data=FILE.")
    check_devices(settings, [*deployment.names[1:-1], *trained.devices])
    is_real = is_remote or all(device_name(settings, n) == "none" for n in deployment.names[:-1])
    clock = settings.clock or ("measured" if is_real else "modelled")
    # The nodes are given each model apart from these settings.
    return with_slowdowns(settings).model_copy(update={"clock": clock, "model": "mlp"})


def _emulated(settings: Experiment) -> Emulation:
    legs = {}
    for leg in ("sensor", "edge_fog", "cloud"):
        delay, jitter, *rates = leg_numbers(settings.links, leg)
        up, down = (rate if rate < inf else None for rate in rates)
        legs[leg] = EmulatedLeg(delay_ms=delay, jitter_ms=jitter, up_mbps=up, down_mbps=down)
    alike = settings.model_copy(update={"speeds": None})
    devices: dict[str, EmulatedDevice] = {
        tier: EmulatedDevice(
            name=device_name(settings, name), **device_of(alike, name).model_dump()
        )
        for tier, name in zip(TIERS, ("edge-0", "fog-0", CLOUD), strict=True)
    }
    return Emulation(
        links=settings.links.profile, legs=legs, devices=devices, speeds=settings.speeds
    )
