"""fedrig compare"""

import re
from typing import Any

import click

from fedrig.errors import BadInput, RunFailed
from fedrig.launch import api
from fedrig.launch.cli.help import SectionedCommand
from fedrig.launch.cli.options import (
    json_option,
    key_and_value,
    overrides,
    placement_in,
    placement_options,
    print_json,
    processes_option,
    setting_options,
    typed,
)
from fedrig.launch.forkserver.client import local_forkserver
from fedrig.launch.terminal.streams import say
from fedrig.protocols.config.schema import METRICS

_VALUE = re.compile(r"""(?:\[[^\]]*\]|\{[^}]*\}|"[^"]*"|[^,])+""")


@click.command(cls=SectionedCommand)
@click.argument("experiment", required=False, metavar="[EXPERIMENT.toml]")
@click.option(
    "--vary",
    multiple=True,
    metavar="KEY=A,B",
    help="A setting and the values to compare, such as strategy=fedavg,krum or "
    "'hidden=[32],[64,32]'. Repeat it to compare every combination. The first values are the "
    "baseline.",
)
@click.option(
    "--tune",
    multiple=True,
    metavar="KEY=A,B",
    help="A setting to tune. Each variant tries all of these values, and keeps the one that is "
    "best on validation rows.",
)
@click.option(
    "--seeds", type=int, metavar="N", help="Run each variant with this many seeds.  [default: 5]"
)
@click.option(
    "--folds", type=int, metavar="K", help="Use K-fold cross-validation instead of seeds."
)
@click.option(
    "--target-accuracy",
    type=float,
    metavar="SCORE",
    help="Report the time, bytes and energy needed to reach this value of --metric.  "
    "[default: 2% short of the best variant's]",
)
@click.option(
    "--all-pairs",
    is_flag=True,
    help="Test every pair of variants, not only each against the baseline.",
)
@click.option(
    "--metric",
    type=click.Choice(METRICS),
    metavar="NAME",
    help=f"The score to compare by: {', '.join(METRICS)}.  "
    "[default: accuracy, balanced_accuracy if a class is rare, r2 or c_index]",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "csv", "json", "markdown", "latex"]),
    default="text",
    help="How to print the tables. The study's folder gets every format.",
)
@setting_options()
@placement_options
@processes_option
@click.option(
    "--out", metavar="FOLDER", help="The folder for the study's results.  [default: under runs/]"
)
@json_option
def compare(
    experiment: str | None,
    vary: tuple[str, ...],
    tune: tuple[str, ...],
    form: str,
    as_json: bool,
    **given: Any,
) -> None:
    """Compare settings in a study: run each variant several times, and test the differences.

    A variant is one combination of the --vary values. All variants get the same test rows, and
    their scores come with 95% intervals and paired t-tests. If the study is interrupted, give the
    same command again to continue it.
    """
    local_forkserver()  # now, since checking a --set loads every strategy
    varied, tuned = _values_in(vary, "--vary"), _values_in(tune, "--tune")
    own = {
        key: given[key]
        for key in ("seeds", "folds", "metric", "target_accuracy", "all_pairs", "out")
    }
    settings = overrides(given)
    if "folds" in settings:
        raise BadInput("In a study, folds are given with --folds.")
    study = api.compare(
        experiment, vary=varied, tune=tuned, **own, **placement_in(given), **settings
    )

    from fedrig.coordinator.report.study_tables import summary_records, tables
    from fedrig.coordinator.results.files import as_csv
    from fedrig.launch.terminal.output import console, show_tables, shown_path

    result = study.typed_result
    if as_json or form == "json":
        print_json(study.result)
    elif form == "csv":
        say(as_csv(summary_records(result)), nl=False)
    elif form == "text":
        show_tables(tables(result))
        console().print(f"\nFolder  {shown_path(study.folder)}")
    else:
        texts = [table.latex() if form == "latex" else table.markdown() for table in tables(result)]
        say("\n".join(texts), nl=False)
    if failed := [cell for cell in result.cells if cell.error]:
        raise RunFailed(
            f"{len(failed)} of {len(result.cells)} runs failed; cells.csv lists them. "
            f"The first was {failed[0].variant}, {failed[0].repeat}: {failed[0].error}"
        )


def _values_in(pairs: tuple[str, ...], option: str) -> dict[str, list[object]]:
    found: dict[str, list[object]] = {}
    for key, text in (key_and_value(pair, option) for pair in pairs):
        if not (values := [typed(key, value.strip()) for value in _VALUE.findall(text)]):
            raise BadInput(f"{option} {key} has no values. Write {key}=A,B.")
        found.setdefault(key, []).extend(values)
    return found
