"""fedrig predict"""

import sys
import warnings
from typing import Any

import click

from fedrig.errors import UnusualValues
from fedrig.launch import api
from fedrig.launch.cli.options import overrides, set_option
from fedrig.launch.terminal.streams import say


@click.command()
@click.argument("run", metavar="RUN")
@click.argument("table", metavar="FILE")
@click.option("--edge", metavar="NAME", help="Use this edge's or site's personalised model.")
@set_option
def predict(run: str, table: str, edge: str | None, **given: Any) -> None:
    """Predict for the new data in FILE, with the model in the run folder RUN.

    The file is read in the same way as the run's data. The output is CSV, with each row's number,
    its prediction and each class's probability.
    """
    with warnings.catch_warnings(action="ignore", category=UnusualValues):  # they are notes too
        frame = api.predict(run, table, edge=edge, **overrides(given))

    from fedrig.launch.terminal.csv_output import write_csv

    for note in frame.attrs["notes"]:
        say(f"Note: {note}", err=True)
    write_csv(frame.reset_index(), sys.stdout.buffer)
