"""fedrig latency"""

from typing import Any

import click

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

_OF_DEPLOYMENT = (
    *("patients", "clients", "edges", "fogs", "rate", "period"),
    *("within", "above", "confidence", "requests", "queue"),
)


@click.command()
@click.argument("run", metavar="RUN")
@click.option("--patients", type=int, metavar="N", help="[default: 4, or one for each edge]")
@click.option("--clients", type=int, metavar="N", help="Another name for --patients.")
@click.option("--edges", type=int, default=1, show_default=True, help="That the patients share.")
@click.option("--fogs", type=int, default=1, show_default=True, help="That the edges share.")
@click.option("--rate", type=float, help="Requests a second, in all, at random.  [default: 200]")
@click.option(
    "--period", type=float, metavar="SECONDS", help="Instead, each patient sends one so often."
)
@click.option(
    "--within",
    type=float,
    default=100,
    show_default=True,
    metavar="MS",
    help="The limit for an answer. The tier that keeps it most often wins.",
)
@click.option("--above", metavar="RUN", help="Its model answers what a tiered edge passes on.")
@click.option(
    "--confidence",
    type=float,
    help="With --above: an edge that is less sure passes a request on.  [default: 0.8]",
)
@click.option("--requests", type=int, help="For each route.  [default: 200 to 1,000, or 2 s worth]")
@click.option(
    "--queue", type=int, default=1024, show_default=True, help="Rows that may wait at a node."
)
@click.option(
    "--sweep",
    multiple=True,
    metavar="KEY=A,B",
    help="Also with other patients, model (run folders or built-in names), rate, or wan (one-way "
    "ms). May be repeated, for every combination.",
)
@setting_options("links", "devices", "data", "seed", defaults=False)
@placement_options
@json_option
def latency(run: str, sweep: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Measure response time at the edge, the fog and cloud-only, and with tiers that pass work up.

    On one machine it emulates the run's links, or else Wi-Fi, and the run's devices. For example:

    fedrig latency my-run --patients 200 --edges 10 --fogs 2 --period 2.5 --sweep wan=5,30
    """
    swept: dict[str, list[str]] = {}
    for key, text in (key_and_value(pair, "--sweep") for pair in sweep):
        swept.setdefault(key, []).extend(filter(None, map(str.strip, text.split(","))))
    own = {key: given.pop(key) for key in _OF_DEPLOYMENT}
    found = api.latency(run, sweep=swept, **own, **placement_in(given), **overrides(given))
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
