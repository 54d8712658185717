"""fedrig run"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from fedrig.errors import RunFailed
from fedrig.launch import api
from fedrig.launch.cli.audience import audience_in, audience_options
from fedrig.launch.cli.help import SectionedCommand
from fedrig.launch.cli.options import (
    json_option,
    listen_options,
    overrides,
    placement_in,
    placement_options,
    print_json,
    processes_option,
    setting_options,
)
from fedrig.launch.forkserver.client import local_forkserver

if TYPE_CHECKING:
    from fedrig.launch.run.stored import Run


@click.command(cls=SectionedCommand)
@click.argument("experiment", required=False, metavar="[EXPERIMENT.toml]")
@setting_options()
@placement_options
@processes_option
@listen_options
@audience_options
@click.option(
    "--out", metavar="FOLDER", help="A new folder for the results.  [default: under runs/]"
)
@json_option
def run(experiment: str | None, out: str | None, as_json: bool, **given: Any) -> None:
    """Run one experiment: train a model across several edges, and measure what that costs.

    With no arguments, four hospitals' real data trains a heart-disease model, with FedAvg in a
    star. Settings come from the options below, and from EXPERIMENT.toml if you give one. Options
    win. `fedrig settings WORD` says more about any of them.
    """
    local_forkserver()  # now, since checking a --set loads every strategy
    arguments = placement_in(given) | overrides(given)
    with audience_in(given) as audience:
        show_outcome(lambda: api.run(experiment, out=out, **audience, **arguments), as_json)


def show_outcome(work: Callable[[], Run], as_json: bool) -> None:
    """Does the work of a run, and prints its summary or its JSON."""
    try:
        finished = work()
    except RunFailed as error:
        if as_json and error.result:
            print_json(error.result)
        raise
    if as_json:
        print_json(finished.result)
    else:
        from fedrig.launch.terminal.summary import show_summary

        show_summary(finished.typed_result)
