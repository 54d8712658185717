"""fedrig watch"""

import click

from fedrig.launch import api
from fedrig.launch.cli.audience import keep_up


@click.command()
@click.argument("folder", metavar="RUN")
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="Serve the page at this address. With 0.0.0.0:7300, other machines can see it.  "
    "[default: for this machine alone]",
)
def watch(folder: str, listen: str | None) -> None:
    """Follow a run on a live page in your browser, or replay one that has ended.

    RUN is the run's folder. The page only reads it, and cannot change the run.
    """
    with api.watch(folder, listen) as page:
        keep_up(page)
