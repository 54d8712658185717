"""fedrig resume"""

from typing import Any

import click

from fedrig.launch import api
from fedrig.launch.cli.audience import audience_in, audience_options
from fedrig.launch.cli.commands.training.run import show_outcome
from fedrig.launch.cli.options import (
    json_option,
    listen_options,
    overrides,
    placement_in,
    placement_options,
    processes_option,
    setting_options,
)


@click.command()
@click.argument("folder", metavar="RUN")
@setting_options("deadline", "quorum", "data", "rounds", defaults=False)
@placement_options
@processes_option
@listen_options
@audience_options
@json_option
def resume(folder: str, as_json: bool, **given: Any) -> None:
    """Finish an interrupted run from its last checkpoint. RUN is the run's folder.

    With --rounds, train on to that many rounds in all, even if the run had finished. Give --data
    only if the run's data has moved.
    """
    arguments = placement_in(given) | overrides(given)
    with audience_in(given) as audience:
        show_outcome(lambda: api.resume(folder, **audience, **arguments), as_json)
