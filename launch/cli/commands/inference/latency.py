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
@click.option(
    "--patients",
    type=int,
    metavar="N",
    help="How many patients send requests.  [default: 4, or one for each edge]",
)
@click.option("--clients", type=int, metavar="N", help="Another name for --patients.")
@click.option(
    "--edges",
    type=int,
    default=1,
    show_default=True,
    metavar="N",
    help="How many edges serve the patients.",
)
@click.option(
    "--fogs",
    type=int,
    default=1,
    show_default=True,
    metavar="N",
    help="How many fogs serve the edges.",
)
@click.option(
    "--rate",
    type=float,
    metavar="N",
    help="Requests a second from all patients together, at random times.  [default: 200]",
)
@click.option(
    "--period",
    type=float,
    metavar="SECONDS",
    help="Instead of --rate, each patient sends one request at this interval.",
)
@click.option(
    "--within",
    type=float,
    default=100,
    show_default=True,
    metavar="MS",
    help="The time limit for an answer. The route that meets it most often wins.",
)
@click.option(
    "--above",
    metavar="RUN",
    help="On the tiered route, the fogs and the cloud use this other run's model.",
)
@click.option(
    "--confidence",
    type=float,
    metavar="P",
    help="With --above, an edge passes a request up if its highest probability is under this.  "
    "[default: 0.8]",
)
@click.option(
    "--requests",
    type=int,
    metavar="N",
    help="How many requests to send on each route.  [default: 200 to 1,000, or two seconds' worth]",
)
@click.option(
    "--queue",
    type=int,
    default=1024,
    show_default=True,
    metavar="N",
    help="How many requests may wait at a node. More are refused.",
)
@click.option(
    "--sweep",
    multiple=True,
    metavar="KEY=A,B",
    help="Measure again with other values of patients, rate, model (run folders or built-in "
    "names) or wan (the one-way delay to the cloud, in ms). Repeat it for every combination.",
)
@setting_options("links", "devices", "data", "seed", defaults=False)
@placement_options
@json_option
def latency(run: str, sweep: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Measure how soon a patient's sensor gets a prediction from the model in the folder RUN.

    The same requests take four routes: to an edge, to a fog, straight to the cloud, and tiered,
    where a busy node passes them up. On one machine, the run's devices and links are emulated. If
    the run had no links, Wi-Fi is.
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
