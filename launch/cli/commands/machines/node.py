"""fedrig node"""

import os
import sys
from pathlib import Path
from typing import Any

import click

from fedrig.errors import BadInput
from fedrig.launch.cli.options import (
    DATA_KEYS,
    EXAMPLE_KEYS,
    PRIVACY_KEYS,
    SPLIT_KEYS,
    overrides,
    setting_options,
)
from fedrig.launch.terminal.streams import say

_CODE_OPTIONS = ("model", "loss", "strategy", "topology", "compress", "compress_down")


@click.command()
@click.option("--join", required=True, metavar="HOST:PORT", help="Where the coordinator listens.")
@click.option(
    "--code-file", metavar="FILE", help="Holds the join code. Or set FEDRIG_JOIN_CODE, or type it."
)
@click.option("--name", default="", metavar="edge-N", help="To come back in a place that you had.")
@click.option("--data", "own", metavar="FILE", help="This node's own data, which never leaves it.")
@setting_options(
    *DATA_KEYS, *EXAMPLE_KEYS, *SPLIT_KEYS, *_CODE_OPTIONS, *PRIVACY_KEYS, defaults=False
)
@click.option("--bind", default="", metavar="HOST", help="In a mesh, the interface to listen on.")
@click.option("--address", default="", metavar="HOST", help="In a mesh, what others should dial.")
@click.option("--ports", metavar="FIRST-LAST", help="In a mesh, the ports to choose from.")
@click.option(
    "--out", metavar="FOLDER", help="A new folder for the models and this node's own results."
)
@click.option("--stay", is_flag=True, help="Join the coordinator's next run too, and so on.")
@click.option(
    "--patience", default=600.0, show_default=True, help="Seconds to wait for the coordinator."
)
def node(
    join: str, code_file: str | None, name: str, own: str | None, stay: bool, **given: Any
) -> None:
    """Start an edge by hand, and join a run that was started with --listen.

    If the run uses FILE.py:NAME code, give your own copy of it with the same option. With
    --epsilon or --secure-aggregation, the node refuses a run that protects its data less.
    """
    from fedrig.launch.cluster.by_hand import join_runs, node_options

    options = node_options(overrides(given), own, given["bind"], given["address"], given["ports"])
    out = Path(given["out"]) if given["out"] else None
    join_runs(join, lambda: _join_code(code_file), name, options, out, stay, given["patience"])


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
    say("Join code: ", nl=False, err=True)
    return sys.stdin.readline(1000)
