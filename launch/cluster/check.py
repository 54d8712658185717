"""`fedrig hosts check`: trying the logins, versions and links that an experiment needs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedrig.coordinator.membership.connections import expect_nodes
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.launch.cluster.cluster import Cluster
from fedrig.launch.cluster.placement import Placement
from fedrig.launch.run import loading, planning
from fedrig.launch.terminal.progress import ProgressBar
from fedrig.protocols.aio import in_own_loop
from fedrig.protocols.config import plugins


def check_hosts(hosts: str, file: str | None, overrides: Mapping[str, Any]) -> list[str]:
    """Starts the experiment's nodes and opens their links, but sends no rows and trains nothing."""
    placement = Placement.chosen(hosts)
    settings = loading.load(Path(file) if file else None, overrides)
    plan, code = (
        planning.plan_for(settings, planning.table_for(settings)),
        plugins.own_code(settings),
    )
    bar = ProgressBar(1, shown=True)
    nodes = expect_nodes(plan.names, code, bar)

    async def link() -> int:
        async with cluster.running(nodes, code, bar):
            return await Handshake(plan, nodes, bar).try_links()

    with bar, Cluster(placement) as cluster:
        links = in_own_loop(link)
    hellos = [nodes.hellos[name] for name in plan.names]
    lines = [
        f"{host}: login and version are good; {hello.cores} core(s) for "
        + ", ".join(name for name in plan.names if nodes.hellos[name].host == host)
        for host, hello in {hello.host: hello for hello in hellos}.items()
    ]
    if len({hello.cpu for hello in hellos}) > 1:
        lines.append(
            "The hosts' CPUs differ, so the final weights will depend on where each node runs."
        )
    return [*lines, f"All {links} links of this {Path(settings.topology).name} work."]
