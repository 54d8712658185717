"""fedrig serve"""

from pathlib import Path
from typing import Any

import click

from fedrig.launch.cli.options import overrides, set_option
from fedrig.launch.terminal.streams import say


@click.command()
@click.argument("run", metavar="RUN")
@click.option("--listen", default="127.0.0.1:7400", show_default=True, metavar="HOST:PORT")
@click.option("--mlsocket", is_flag=True, help="Speak mlsocket's format, which is not encrypted.")
@click.option("--edge", metavar="NAME", help="Use this edge's or site's personalised model.")
@set_option
def serve(run: str, listen: str, mlsocket: bool, edge: str | None, **given: Any) -> None:
    """Keep answering predictions, until Ctrl-C."""
    from fedrig.launch.inference.serve import serve_run

    serve_run(Path(run), edge, listen, mlsocket, overrides(given), say)
