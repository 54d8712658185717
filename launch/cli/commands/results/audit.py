"""fedrig audit"""

from typing import Any

import click

from fedrig.launch import api
from fedrig.launch.cli.options import (
    json_option,
    overrides,
    print_json,
    set_option,
)


@click.command()
@click.argument("subject", metavar="RUN_OR_FILE")
@click.option("--members", metavar="FILE", help="Rows that were learnt from.  [default: the run's]")
@click.option(
    "--others", metavar="FILE", help="Rows like them that were not.  [default: its test rows]"
)
@click.option("--edge", metavar="NAME", help="Attack this edge's or site's personalised model.")
@click.option("--data", metavar="FILE", help="The run's table if it has moved, or a site's own.")
@set_option
@json_option
def audit(
    subject: str,
    members: str | None,
    others: str | None,
    edge: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Attack a run's model, or a file of synthetic rows, to tell who was trained on.

    An attack that succeeds shows a leak. One that fails proves nothing.
    """
    found = api.audit(subject, members=members, others=others, edge=edge, **overrides(given))
    if as_json:
        print_json(found)
    else:
        from fedrig.launch.terminal.summary import show_audit

        show_audit(found)
