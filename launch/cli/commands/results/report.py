"""fedrig report"""

import click

from fedrig.launch import api
from fedrig.launch.terminal.streams import say
from fedrig.protocols.config.schema import METRICS


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option(
    "--metric",
    type=click.Choice(METRICS),
    metavar="NAME",
    help=f"The score to draw, rank by and aim at: {', '.join(METRICS)}.  [default: the run's own]",
)
@click.option(
    "--out",
    metavar="FILE",
    help="Where to write the page.  [default: report.html in the first folder]",
)
@click.option("--figures", metavar="FOLDER", help="A new folder for every chart, as SVG and PDF.")
def report(runs: tuple[str, ...], metric: str | None, out: str | None, figures: str | None) -> None:
    """Write a web page on what a run learnt, how well, and at what cost.

    RUN is the folder of a run, of a study or of one site. Name several to see them side by side.
    The page is one file, which opens in any browser without a network.

    \b
    Examples:
      fedrig report my-run
      fedrig report star-run fog-run --metric auc --out both.html
    """
    say(f"Wrote {api.report(*runs, out=out, figures=figures, metric=metric)}")
