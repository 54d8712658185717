"""fedrig report"""

import click

from fedrig.launch import api
from fedrig.launch.terminal.streams import say


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--out", metavar="FILE", help="[default: report.html in the first one's folder]")
@click.option("--figures", metavar="FOLDER", help="A new folder for every chart, as SVG and PDF.")
def report(runs: tuple[str, ...], out: str | None, figures: str | None) -> None:
    """Write one self-contained HTML page about runs or studies."""
    say(f"Wrote {api.report(*runs, out=out, figures=figures)}")
