"""fedrig node"""

import os
import sys
from pathlib import Path
from typing import Any

import click

from fedrig.errors import BadInput, RunFailed
from fedrig.launch.cli.options import DATA_KEYS, overrides, setting_options
from fedrig.protocols.config import plugins

STAYING_SECONDS = 12 * 3600.0


@click.command()
@click.option("--join", required=True, metavar="HOST:PORT", help="Where the coordinator listens.")
@click.option(
    "--code-file", metavar="FILE", help="Holds the join code. Or set FEDRIG_JOIN_CODE, or type it."
)
@click.option("--name", default="", metavar="edge-N", help="To come back in a place that you had.")
@click.option(
    "--data", "own", metavar="FILE", help="This node's own table, whose rows never leave it."
)
@setting_options(*DATA_KEYS, "model", "strategy", "topology", defaults=False)
@click.option("--bind", default="", metavar="HOST", help="In a mesh, the interface to listen on.")
@click.option("--address", default="", metavar="HOST", help="In a mesh, what others should dial.")
@click.option("--ports", metavar="FIRST-LAST", help="In a mesh, the ports to choose from.")
@click.option(
    "--out", metavar="FOLDER", help="A new folder for the global and personalised models."
)
@click.option("--stay", is_flag=True, help="Join the coordinator's next run too, and so on.")
@click.option(
    "--patience", default=600.0, show_default=True, help="Seconds to wait for the coordinator."
)
def command(
    join: str, code_file: str | None, name: str, own: str | None, stay: bool, **given: Any
) -> None:
    """Start an edge by hand, and join a run that was started with --listen.

    If the run uses FILE.py:NAME code, give your own copy of it with the same option.
    """
    from fedrig.coordinator.results.folder import check_unused
    from fedrig.launch.cluster.placement import port_range
    from fedrig.launch.run import loading
    from fedrig.launch.run.planning import TABLE_KEYS, table_for
    from fedrig.node.engine.tf_setup import import_tensorflow
    from fedrig.node.runtime.context import NodeOptions
    from fedrig.protocols.aio import precise_loop
    from fedrig.protocols.wire.connection import Address
    from fedrig.protocols.wire.enrolment import JoinCode

    address, out = Address.read(join), given["out"] and Path(given["out"])
    settings = loading.load(None, overrides(given), {"data": own} if own else {})
    if own:
        table_for(settings, least_classes=0)  # so that its owner hears of a fault before joining
    if out:
        check_unused(out)
    try:
        ports = port_range(given["ports"]) if given["ports"] else (0, 0)
    except ValueError as error:
        raise BadInput(f"{error}.") from None
    code = JoinCode.read(_join_code(code_file))
    import_tensorflow()

    from fedrig.node.runtime.main import run_node

    loop, patience = precise_loop(), given["patience"]
    for number in range(1, sys.maxsize):
        options = NodeOptions(
            code=plugins.own_code(settings),
            bind=given["bind"],
            advertise=given["address"],
            ports=ports,
            data=settings.model_dump(include=TABLE_KEYS, exclude_unset=True) if own else None,
            out=out / f"run-{number}" if out and stay else out,
            say=_say,
        )
        stop = loop.run_until_complete(run_node(address, code, name, options, True, patience))
        if stop.refusal:
            raise BadInput(f"The coordinator turned this node away: {stop.refusal}.")
        _say("The run is over." if stop.finished else "The run ended early.")
        if not (stay and stop.next_code):
            if not stop.finished:
                raise RunFailed("Ask its coordinator why.")
            return
        code, patience = JoinCode.read(stop.next_code), STAYING_SECONDS


def _join_code(file: str | None) -> str:
    """Never an argument, since anyone on this machine can read those."""
    from fedrig.protocols.wire.enrolment import JOIN_CODE

    if file:
        try:
            return Path(file).read_text(encoding="utf-8-sig", errors="replace")[:1000]
        except OSError as error:
            raise BadInput(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    if JOIN_CODE in os.environ:
        return os.environ[JOIN_CODE]
    click.echo("Join code: ", nl=False, err=True)
    return sys.stdin.readline(1000)


def _say(text: str) -> None:
    if not text.startswith("Round"):
        click.echo(text, err=True)
    elif sys.stderr.isatty():
        click.echo(f"{text}\r", nl=False, err=True)
