"""fedrig run"""

from typing import Any

import click

from fedrig.launch.options import json_option, overrides, print_json, setting_options
from fedrig.protocols.errors import RunFailed


@click.command()
@click.argument("experiment", required=False, metavar="[EXPERIMENT.toml]")
@setting_options()
@click.option("--out", metavar="FOLDER", help="A new folder for the run.  [default: under runs/]")
@json_option
def command(experiment: str | None, out: str | None, as_json: bool, **given: Any) -> None:
    """Run one experiment. Options override the file's settings.

    With no arguments, four real hospitals train a heart-disease model by FedAvg, in a star.
    """
    from fedrig.launch.runs import launch

    try:
        run = launch(experiment, overrides(given), out, progress=True)
    except RunFailed as error:
        if as_json and error.result:
            print_json(error.result)
        raise
    from fedrig.launch.display import show_summary

    print_json(run.result) if as_json else show_summary(run.result)
