"""fedrig predict"""

import sys
from typing import Any

import click

from fedrig.launch.cli.options import overrides, set_option


@click.command()
@click.argument("run", metavar="RUN")
@click.argument("table", metavar="FILE")
@click.option("--edge", metavar="NAME", help="Use this edge's or site's personalised model.")
@set_option
def command(run: str, table: str, edge: str | None, **given: Any) -> None:
    """Predict for a table's rows. Prints CSV: the row's number, the prediction, probabilities."""
    from fedrig.launch.api.inference import predict

    frame = predict(run, table, edge=edge, **overrides(given))

    from fedrig.launch.terminal.csv_output import write_csv

    for note in frame.attrs["notes"]:
        click.echo(f"Note: {note}", err=True)
    write_csv(frame.reset_index(), sys.stdout.buffer)
