"""fedrig run"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from fedrig.errors import RunFailed
from fedrig.launch.cli.options import (
    json_option,
    listen_options,
    overrides,
    place_options,
    places_in,
    print_json,
    setting_options,
)

if TYPE_CHECKING:
    from fedrig.launch.api.runs import Run


@click.command()
@click.argument("experiment", required=False, metavar="[EXPERIMENT.toml]")
@setting_options()
@place_options
@listen_options
@click.option("--out", metavar="FOLDER", help="A new folder for the run.  [default: under runs/]")
@json_option
def command(experiment: str | None, out: str | None, as_json: bool, **given: Any) -> None:
    """Run one experiment. Options override the file's settings.

    With no arguments, four real hospitals train a heart-disease model by FedAvg, in a star.
    """
    from fedrig.launch.api.runs import launch
    from fedrig.launch.cluster.placement import Placement

    placement = Placement.chosen(**places_in(given))
    reporting(lambda: launch(experiment, overrides(given), out, placement, progress=True), as_json)


def reporting(work: Callable[[], "Run"], as_json: bool) -> None:
    try:
        run = work()
    except RunFailed as error:
        if as_json and error.result:
            print_json(error.result)
        raise
    from fedrig.launch.terminal.summary import show_summary

    print_json(run.result) if as_json else show_summary(run.result)
