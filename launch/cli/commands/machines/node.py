"""fedrig node"""

import os
import sys
from functools import partial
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
@click.option("--join", required=True, metavar="HOST:PORT", help="The address that the run shows.")
@click.option(
    "--code-file",
    metavar="FILE",
    help="Read the join code from this file. Otherwise it comes from "
    "FEDRIG_JOIN_CODE, or you are asked.",
)
@click.option(
    "--name",
    default="",
    metavar="NAME",
    help="The name to show you under. If you start again with the same name, "
    "you get your place back. A name such as edge-3 asks for that place.",
)
@click.option(
    "--data",
    "own",
    metavar="FILE",
    help="This machine's own data, which never leaves it. Without this, "
    "the run gives the node a share of its own.",
)
@setting_options(
    *DATA_KEYS, *EXAMPLE_KEYS, *SPLIT_KEYS, *_CODE_OPTIONS, *PRIVACY_KEYS, defaults=False
)
@click.option(
    "--bind", default="", metavar="HOST", help="In a mesh, the network interface to listen on."
)
@click.option(
    "--address",
    default="",
    metavar="HOST",
    help="In a mesh, the address at which other edges reach this one.",
)
@click.option("--ports", metavar="FIRST-LAST", help="In a mesh, the ports to choose from.")
@click.option(
    "--out", metavar="FOLDER", help="A new folder for the models and this node's own results."
)
@click.option(
    "--stay", is_flag=True, help="After this run, join the next at the same address, and so on."
)
@click.option(
    "--patience", default=600.0, show_default=True, help="Seconds to wait for the run to answer."
)
def node(
    join: str, code_file: str | None, name: str, own: str | None, stay: bool, **given: Any
) -> None:
    """Join a run from this machine, as one of its edges. The run must have --listen.

    If the run uses its owner's code, as FILE.py:NAME, give your own copy of it with the same
    option. With --epsilon or --secure-aggregation, the node refuses a run that protects its data
    less.
    """
    from fedrig.launch.joining.by_hand import join_runs, node_options

    options = node_options(overrides(given), own, given["bind"], given["address"], given["ports"])
    out = Path(given["out"]) if given["out"] else None
    join_runs(join, partial(_join_code, code_file), name, options, out, stay, given["patience"])


def _join_code(file: str | None, fault: str | None) -> str:
    """Never an argument, since anyone on this machine can read those.

    `fault` is what was wrong with the last one. Only a code that was typed is asked for again.
    """
    from fedrig.protocols.wire.enrolment import JOIN_CODE

    if fault and (file or JOIN_CODE in os.environ):
        raise BadInput(fault)
    if file:
        try:
            return Path(file).read_text(encoding="utf-8-sig", errors="replace")[:1000]
        except OSError as error:
            raise BadInput(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    if JOIN_CODE in os.environ:
        return os.environ[JOIN_CODE]
    say(f"{fault}\nJoin code: " if fault else "Join code: ", nl=False, err=True)
    if not (typed := sys.stdin.readline(1000)) and fault:
        say("", err=True)
        raise BadInput(fault)
    return typed
