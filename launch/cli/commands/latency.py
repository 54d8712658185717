"""fedrig latency"""

from typing import Any

import click

from fedrig.errors import BadInput
from fedrig.launch import api
from fedrig.launch.cli.options import (
    json_option,
    key_and_value,
    overrides,
    placement_in,
    placement_options,
    print_json,
    setting_options,
)


@click.command()
@click.argument("run", metavar="RUN")
@click.option("--rate", type=float, default=200, show_default=True, help="Requests a second.")
@click.option("--clients", type=int, default=4, show_default=True, help="Connections to send on.")
@click.option("--requests", type=int, help="For each tier.  [default: 2 s worth, at least 1,000]")
@click.option(
    "--queue", type=int, default=1024, show_default=True, help="Rows that may wait at a node."
)
@click.option(
    "--sweep", metavar="rate=A,B|wan=A,B", help="Also at other rates, or wide-area delays in ms."
)
@setting_options("links", "devices", "data", "seed", defaults=False)
@placement_options
@json_option
def latency(run: str, sweep: str | None, as_json: bool, **given: Any) -> None:
    """Measure response time at the edge, the fog and cloud-only.

    On one machine it emulates the run's links, or else Wi-Fi, and the run's devices.
    """
    swept = None
    if sweep:
        key, text = key_and_value(sweep, "--sweep")
        try:
            swept = {key: [float(value) for value in text.split(",")]}
        except ValueError:
            raise BadInput("Write --sweep with numbers, such as rate=100,1000.") from None
    load = {key: given[key] for key in ("rate", "clients", "requests", "queue")}
    found = api.latency(run, sweep=swept, **load, **placement_in(given), **overrides(given))
    if as_json:
        print_json(found)
        return

    from fedrig.coordinator.latency.result import LatencyResult
    from fedrig.coordinator.report import latency_tables
    from fedrig.launch.terminal.output import console, show_tables, shown_path

    result = LatencyResult.model_validate(found)
    console().print(latency_tables.conditions(result), soft_wrap=False)
    show_tables(latency_tables.tables(result))
    console().print(f"\n{latency_tables.verdict(result)}", soft_wrap=False)
    console().print(f"\nSaved as {shown_path(result.file)}")
