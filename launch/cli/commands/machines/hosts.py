"""fedrig hosts"""

from pathlib import Path
from typing import Any

import click

from fedrig.errors import RunFailed
from fedrig.launch.cli.options import overrides, setting_options
from fedrig.launch.terminal.streams import say


@click.group()
def hosts() -> None:
    """Prepare and check other machines, for `fedrig run --hosts HOSTS.toml`.

    The hosts file has a [[host]] table for each machine, with a line such as ssh = "ubuntu@vm1".
    """


@hosts.command()
@click.argument("file", metavar="HOSTS.toml")
def setup(file: str) -> None:
    """Install this version of fedrig on every machine in the file."""
    from concurrent.futures import ThreadPoolExecutor, as_completed

    from fedrig.launch.cluster.install import install, wheel
    from fedrig.launch.cluster.placement import HostsFile

    known, packed, troubles = HostsFile.read(Path(file)), wheel(), []
    say("Installing. The first time, each host downloads TensorFlow.", err=True)
    with ThreadPoolExecutor(32) as pool:
        distinct = {host.ssh: host for host in known.host}.values()
        for done in as_completed([pool.submit(install, known, host, packed) for host in distinct]):
            try:
                say(done.result())
            except RunFailed as error:
                troubles.append(str(error))
    if troubles:
        raise RunFailed("\n".join(troubles))


@hosts.command()
@click.argument("file", metavar="HOSTS.toml")
@click.argument("experiment", required=False, metavar="[EXPERIMENT.toml]")
@setting_options("topology", "edges", "fogs", "graph")
def check(file: str, experiment: str | None, **given: Any) -> None:
    """Check the logins, versions and links that an experiment needs.

    It starts the nodes and connects them, but sends no data and trains nothing.
    """
    from fedrig.launch.cluster.check import check_hosts

    for line in check_hosts(file, experiment, overrides(given)):
        say(line)
