"""fedrig serve"""

from pathlib import Path
from typing import Any

import click

from fedrig.launch.cli.options import overrides, set_option
from fedrig.launch.terminal.streams import say


@click.command()
@click.argument("run", metavar="RUN")
@click.option(
    "--listen",
    default="127.0.0.1:7400",
    show_default=True,
    metavar="HOST:PORT",
    help="The address to listen on.",
)
@click.option(
    "--mlsocket",
    is_flag=True,
    help="Use the mlsocket package's format, with no encryption and no code.",
)
@click.option("--edge", metavar="NAME", help="Use this edge's or site's personalised model.")
@set_option
def serve(run: str, listen: str, mlsocket: bool, edge: str | None, **given: Any) -> None:
    """Answer requests for predictions with the model in the run folder RUN, until Ctrl-C.

    It prints an address and a code. Give both to `fedrig.Client` in Python.
    """
    from fedrig.launch.inference.serve import serve_run

    serve_run(Path(run), edge, listen, mlsocket, overrides(given), say)
