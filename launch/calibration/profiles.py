"""`fedrig calibrate`: timing this machine or those of a hosts file, and writing their profiles."""

import re
import socket
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from fedrig.coordinator.membership.connections import expect_nodes
from fedrig.coordinator.results.files import write_whole
from fedrig.coordinator.setup.unit_costs import rounded_cost
from fedrig.errors import BadInput, suggestion
from fedrig.launch.calibration.slowdowns import own_step_seconds
from fedrig.launch.cluster.cluster import Cluster
from fedrig.launch.cluster.placement import HostsFile, Placement
from fedrig.launch.run.loading import validated
from fedrig.launch.terminal.progress import ProgressBar
from fedrig.protocols.aio import in_own_loop
from fedrig.protocols.config.files import as_toml
from fedrig.protocols.emulation.profiles import DEVICES, WATTS, Device
from fedrig.protocols.messages.control import DeviceMeasured, Hello, MeasureDevice


class CalibratedDevice(TypedDict):
    """One machine's profile, and where it was written."""

    host: str
    cpu: str
    file: str
    device: dict[str, Any]
    watts: str  # where they come from
    slowdowns: dict[str, float] | None  # against this machine; None for this machine itself


def calibrate_devices(
    placement: Placement, out: Path | None, like: str, watts: dict[str, float], progress: bool
) -> list[CalibratedDevice]:
    """Writes one file for each machine. With a hosts file, `out` is their folder."""
    if like not in DEVICES:
        raise BadInput(f'There is no device "{like}". {suggestion(like, DEVICES)}')
    device = validated(Device, DEVICES[like].model_dump() | watts)
    if device.busy_watts < device.idle_watts:
        raise BadInput("--busy-watts is the whole power when busy, so give at least --idle-watts.")
    if placement.hosts:
        placement = replace(placement, hosts=(hosts := _one_node_each(placement.hosts)))
        files = [(out or Path()) / _file_name(host.ssh.rpartition("@")[2]) for host in hosts.host]
    else:
        files = [out or Path(_file_name(socket.gethostname()))]
    for file in files:
        if file.suffix.lower() != ".toml":
            raise BadInput(f"A profile's name ends in .toml, as in --out {file}.toml.")
        if file.exists() or files.count(file) > 1:
            raise BadInput(
                f"{file} is in use, and fedrig overwrites nothing. Choose another --out."
            )
    found = []
    for file, (hello, measured) in zip(
        files, _measure(placement, len(files), progress), strict=True
    ):
        own = own_step_seconds(None if placement.hosts else measured.step_seconds)
        ratios = {str(kind): step / own[kind] for kind, step in measured.step_seconds.items()}
        values, source = _profile(hello, measured, like, watts)
        _write(file, f"# {hello.cpu}\n# The watts are {source}.\n{_as_text(values)}")
        found.append(
            CalibratedDevice(
                host=hello.host,
                cpu=hello.cpu,
                file=str(file.absolute()),
                device=values,
                watts=source,
                slowdowns=ratios if placement.hosts else None,
            )
        )
    return found


def _one_node_each(hosts: HostsFile) -> HostsFile:
    distinct = {host.ssh: host for host in hosts.host}.values()
    each = [host.model_copy(update={"nodes": [f"edge-{at}"]}) for at, host in enumerate(distinct)]
    return hosts.model_copy(update={"host": each})


def _file_name(host: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9._-]+', '_', host)}.toml"


def _measure(
    placement: Placement, count: int, progress: bool
) -> list[tuple[Hello, DeviceMeasured]]:
    """One machine at a time, since several may be virtual ones on the same cores."""
    names, bar = [f"edge-{at}" for at in range(count)], ProgressBar(count, progress)
    nodes, found = expect_nodes(names, {}, bar), list[tuple[Hello, DeviceMeasured]]()

    async def measure() -> None:
        async with cluster.running(nodes, {}, bar):
            for name in names:
                bar.update(f"Timing {nodes.hellos[name].host}", len(found))
                answers = await nodes.require(
                    {name: MeasureDevice()}, DeviceMeasured, "while timed"
                )
                found.append((nodes.hellos[name], answers[name]))

    with bar, Cluster(placement) as cluster:
        in_own_loop(measure)
    return found


def _profile(
    hello: Hello, measured: DeviceMeasured, like: str, watts: dict[str, float]
) -> tuple[dict[str, Any], str]:
    """The file's values, and where its watts come from."""
    counted = {key: round(value, 2) for key in WATTS if (value := getattr(measured, key))}
    sources = dict.fromkeys(WATTS, f"assumed, as for {like}")
    sources |= dict.fromkeys(counted, "from its CPU's counters") | dict.fromkeys(watts, "as given")
    steps = {kind: rounded_cost(seconds) for kind, seconds in measured.step_seconds.items()}
    device = DEVICES[like].model_dump(exclude={"slowdown"}) | counted | watts
    idle, busy = sources.values()
    source = idle if idle == busy else f"{idle} when idle, and {busy} when busy"
    return device | {"cores": hello.cores, "step_seconds": steps}, source


def _as_text(device: dict[str, Any]) -> str:
    """With no table heading, so that a line can be added at the end."""
    steps = (f"step_seconds.{kind} = {step!r}\n" for kind, step in device["step_seconds"].items())
    return as_toml({k: v for k, v in device.items() if k != "step_seconds"}) + "".join(steps)


def _write(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(file, text)
    except OSError as error:
        raise BadInput(f"Cannot write {file}: {error.strerror}. Choose another --out.") from None
