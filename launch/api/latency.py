"""Response time at the edge, the fog and cloud-only, for a finished run's model."""

from collections.abc import Mapping, Sequence
from itertools import count
from math import inf
from typing import Any

from fedrig.errors import BadInput
from fedrig.launch.api.inference import TrainedModel, new_rows
from fedrig.launch.api.runs import Run, StrPath
from fedrig.launch.cluster.placement import Placement
from fedrig.launch.forkserver.client import local_forkserver
from fedrig.launch.run import loading
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import Experiment, Links

LEAST_REQUESTS, MOST_REQUESTS = 1000, 1_000_000  # a p99 of fewer would rest on under ten
MOST_CLIENTS, MOST_SECONDS = 256, 3600
SAMPLE_ROWS = 1000
DEFAULT_LINKS = "wifi"
OWN_KEYS = ("links", "devices", "seed", "data", "threads", "sheet", "decimal", "dates")


def latency(
    run: Run | StrPath,
    *,
    rate: float = 200,
    clients: int = 4,
    requests: int | None = None,
    queue: int = 1024,
    sweep: Mapping[str, Sequence[float]] | None = None,
    hosts: StrPath | None = None,
    slurm: bool | str = False,
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Measures, writes the figures into the run's folder, and returns them.

    `sweep` is {"rate": [...]} or {"wan": [...]}, in one-way milliseconds. `settings` may change the
    `links`, `devices`, `seed`, and the `data` that the rows come from.

    Example:
        fedrig.latency(run, links="4g")["edge"]["p50_ms"]
    """
    local_forkserver()
    run = run if isinstance(run, Run) else Run(run)
    model, placement = TrainedModel.of(run), Placement.chosen(hosts, slurm)
    base = _conditions(model.settings, settings, placement.is_remote)

    from fedrig.coordinator.latency.measurement import LatencyTest, Load
    from fedrig.coordinator.membership.connections import NodeConnections
    from fedrig.coordinator.results.files import write_json
    from fedrig.launch.cluster.cluster import Cluster
    from fedrig.launch.forkserver.call import offload
    from fedrig.launch.terminal.progress import Bar
    from fedrig.protocols.aio import in_own_loop
    from fedrig.protocols.messages.inference import CHAIN
    from fedrig.protocols.rng import keyed

    def load_at(rate: float) -> Load:
        asked = requests or min(MOST_REQUESTS, max(LEAST_REQUESTS, int(2 * min(rate, 1e6))))
        if (
            not LEAST_REQUESTS <= asked <= MOST_REQUESTS
            or not 0 < clients <= MOST_CLIENTS
            or queue < 1
        ):
            raise BadInput(
                "Give 1,000 to 1,000,000 requests, 1 to 256 clients, and a queue of 1 or more."
            )
        if not asked / MOST_SECONDS <= rate < inf:
            raise BadInput(
                f"At {rate:g} a second, {asked:,} requests do not fit into an hour. Raise --rate."
            )
        return Load(rate, clients, asked, queue)

    swept, values = next(iter((sweep or {"rate": []}).items()))
    if swept not in ("rate", "wan") or len(sweep or ()) > 1:
        raise BadInput("Sweep over one of rate and wan, as in --sweep wan=10,30,75.")
    trials = [(base, load_at(rate))] + [
        (base, load_at(value))
        if swept == "rate"
        else (loading.changed(base, {"links.cloud.delay_ms": value}), load_at(rate))
        for value in values
    ]
    reading = base.model_dump(include={"sheet", "decimal", "dates"})
    rows = new_rows(base.data, model.encoding, 0, reading)[0]
    rows = rows[keyed(base.seed, "sensor").permutation(len(rows))[:SAMPLE_ROWS]]
    weights = offload("node.serving.model:weights_in", model.settings, model.encoding, model.file)
    code = {key: file for key, file in plugins.own_code(base).items() if key == "model"}
    bar, found = Bar(len(trials), progress), list[dict[str, Any]]()

    async def measure() -> None:
        nodes = NodeConnections(CHAIN, code)
        stopwatch = LatencyTest(nodes, model.encoding.model_dump_json(), weights, rows, bar.stage)
        async with cluster.nodes(nodes, code, bar):
            for conditions, load in trials:
                found.append(await stopwatch.trial(conditions, load))
                bar.stage("", len(found))

    with bar.progress, Cluster(placement) as cluster:
        in_own_loop(measure)
    result = found[0] | {
        "format": 1,
        "rate": rate,
        "clients": clients,
        "across_hosts": placement.is_remote,
        "emulated": _emulated(base),
        "sweep": {"of": swept, "values": list(values), "trials": found[1:]} if values else None,
    }
    names = (f"latency-{number}.json" if number > 1 else "latency.json" for number in count(1))
    path = next(run.folder / name for name in names if not (run.folder / name).exists())
    try:
        write_json(path, result := result | {"file": str(path)})
    except OSError as error:
        raise BadInput(
            f"Cannot write {path}: {error.strerror}. Copy the run somewhere else."
        ) from None
    return result


def _conditions(trained: Experiment, given: Mapping[str, Any], is_remote: bool) -> Experiment:
    """On one machine links and devices are emulated unless turned off, and across hosts not."""
    from fedrig.protocols.emulation.devices import check_devices
    from fedrig.protocols.emulation.links import any_shaped

    for key in given:
        if key.partition(".")[0] not in OWN_KEYS:
            raise BadInput(f"{key} is settled by the run. Here you can set {', '.join(OWN_KEYS)}.")
    start: dict[str, Any] = {"strategy": "fedavg", "topology": "fog"}
    if is_remote or isinstance(given.get("links"), str):
        start["links"] = Links()
    elif not any_shaped(trained.links):
        start["links"] = Links(profile=DEFAULT_LINKS)
    if is_remote or isinstance(given.get("devices"), str):
        start["devices"] = dict.fromkeys(("edge", "fog", "cloud"), "none") if is_remote else {}
    settings = loading.changed(trained.model_copy(update=start), loading.anchored(given))
    check_devices(settings, ["edge-0", "fog-0", *trained.devices])
    return settings


def _emulated(settings: Experiment) -> dict[str, Any]:
    from fedrig.protocols.emulation.devices import device_name, device_of
    from fedrig.protocols.emulation.links import leg_numbers
    from fedrig.protocols.messages.inference import CHAIN, TIERS

    keys = ("delay_ms", "jitter_ms", "up_mbps", "down_mbps")
    return {
        "links": settings.links.profile,
        "legs": {
            leg: {
                k: n if n < inf else None
                for k, n in zip(keys, leg_numbers(settings.links, leg), strict=True)
            }
            for leg in ("edge_fog", "cloud")
        },
        "devices": {
            tier: {"name": device_name(settings, name), **device_of(settings, name).model_dump()}
            for tier, name in zip(TIERS, CHAIN[1:], strict=True)
        },
    }
