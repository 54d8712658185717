"""fedrig resume"""

from typing import Any

import click

from fedrig.launch.cli.commands.run import reporting
from fedrig.launch.cli.options import json_option, listen_options, place_options, places_in


@click.command()
@click.argument("run", metavar="RUN")
@place_options
@listen_options
@json_option
def command(run: str, as_json: bool, **given: Any) -> None:
    """Finish an interrupted run, from its last checkpoint."""
    from fedrig.launch.api.runs import resume

    reporting(lambda: resume(run, **places_in(given)), as_json)
