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
@click.option(
    "--members",
    metavar="FILE",
    help="Rows that were trained on.  [default: the run's training rows]",
)
@click.option(
    "--others",
    metavar="FILE",
    help="Similar rows that were not trained on.  [default: the run's test rows]",
)
@click.option("--edge", metavar="NAME", help="Attack this edge's or site's personalised model.")
@click.option(
    "--data",
    metavar="FILE",
    help="The run's data, if it has moved. For a site's folder, the site's table.",
)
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
    """Test whether a model, or a file of synthetic rows, reveals whose data it came from.

    This runs a membership-inference attack on a run's folder or on the file. If the attack
    succeeds, there is a leak. If it fails, that proves nothing, since stronger attacks exist.
    """
    found = api.audit(subject, members=members, others=others, edge=edge, **overrides(given))
    if as_json:
        print_json(found)
    else:
        from fedrig.launch.terminal.summary import show_audit

        show_audit(found)
