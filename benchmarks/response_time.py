"""Emulated response times beside a queueing formula, and beside delays on real links.

python benchmarks/response_time.py    The second part needs root, sshd and network namespaces.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from measuring import heading, row

import fedrig

SERVICE_MS = {"edge": 20, "fog": 4, "cloud": 2}  # the host's 2 ms, times each slow-down
COSTS = {"costs.answer": 0, "costs.answered_row": 0.002}
DELAYS_MS = {"sensor": 2.5, "edge_fog": 5, "cloud": 30}
LEGS = {"edge": ["sensor"], "fog": ["sensor", "edge_fog"], "cloud": ["edge_fog", "cloud"]}


def against_the_formula(run, edges=4, rate=40):
    """Each node has one core, and so is an M/D/1 queue."""
    links = {f"links.{leg}.delay_ms": delay for leg, delay in DELAYS_MS.items()}
    cores = {f"devices.{role}.cores": 1 for role in SERVICE_MS}
    load = {"patients": 40, "edges": edges, "rate": rate, "requests": 1000}
    found = fedrig.latency(run, links="none", progress=False, **load | links | cores | COSTS)
    heading("Route", "Links", "Service", "Queue", "By hand", "Emulated")
    for route, service in SERVICE_MS.items():
        busy = rate / (edges if route == "edge" else 1) * service / 1e3
        parts = 2 * sum(map(DELAYS_MS.get, LEGS[route])), service, busy * service / (2 - 2 * busy)
        row(route, *(f"{ms:.1f}" for ms in (*parts, sum(parts), found[route]["mean_ms"])))


def against_real_links(run, site):
    """One node at a time is on a host whose link holds every frame back."""
    load = {
        "rate": 20,
        "requests": 300,
        "devices": "edge=raspberry-pi-4,fog=mini-pc,cloud=cloud-vm",
    }
    options = [f"--{key}={value}" for key, value in load.items()]
    options += [f"--set={key}={value}" for key, value in (COSTS | {"clock": "modelled"}).items()]
    heading("Route", "Delayed link", "Emulated", "Real link")
    for route, node, leg in (
        ("edge", "sensor", "sensor"),
        ("fog", "fog-0", "edge_fog"),
        ("cloud", "cloud", "cloud"),
    ):
        delay = {f"links.{leg}.delay_ms": DELAYS_MS[leg]}
        emulated = fedrig.latency(run, links="none", progress=False, **load | delay | COSTS)
        others = [name for name in ("sensor", "edge-0", "fog-0", "cloud") if name != node]
        places = (f"nodes = {json.dumps(names)}" for names in (others[:2], others[2:], [node]))
        with site.delayed(2, DELAYS_MS[leg]):
            done = site.fedrig(
                "latency", run.folder, *options, "--json", "--hosts", site.hosts_file(*places)
            )
        means = (f"{each[route]['mean_ms']:.1f}" for each in (emulated, json.loads(done.stdout)))
        row(route, f"`{leg}`, {DELAYS_MS[leg]:g} ms", *means)


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).absolute().parents[1] / "tests/support"))
    from machines import Site

    os.environ["PATH"] += f"{os.pathsep}{Path(sys.executable).parent}"
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        trained = fedrig.run(rounds=2, progress=False)
        against_the_formula(trained)
        with Site(Path(scratch)).up() as hosts:
            against_real_links(trained, hosts)
