"""fedrig data"""

from typing import TYPE_CHECKING, Any

import click

from fedrig.launch import api
from fedrig.launch.cli.help import SectionedCommand
from fedrig.launch.cli.options import (
    DATA_KEYS,
    EXAMPLE_KEYS,
    SPLIT_KEYS,
    json_option,
    overrides,
    print_json,
    setting_options,
)
from fedrig.launch.terminal.streams import say

if TYPE_CHECKING:
    from fedrig.datasets.tabular.describe import TableDescription


@click.command(cls=SectionedCommand)
@click.argument("table", metavar="NAME_OR_FILE")
@setting_options(*DATA_KEYS, *EXAMPLE_KEYS, *SPLIT_KEYS, "test_sites")
@json_option
@click.option(
    "--details", is_flag=True, help="With --json, also give the columns, sites and notes."
)
def data(table: str, as_json: bool, details: bool, **given: Any) -> None:
    """Show how fedrig reads a file, a folder or built-in data, without training.

    It lists the columns, classes and sites, with a note on each decision that it made.
    """
    found = api.data(table, **overrides(given))
    if as_json:
        print_json(
            found if details else {key: dict(found)[key] for key in ("rows", "features", "classes")}
        )
        for note in found["notes"]:
            say(f"Note: {note}", err=True)
    else:
        _show(found)


def _show(found: TableDescription) -> None:
    from fedrig.coordinator.report.format import count_of, data_name, listing
    from fedrig.datasets.form import ExampleForm
    from fedrig.launch.terminal.output import console, plain_table

    out, table = console(), plain_table("Column", "Kind", "Values", "Missing", left=3)
    name = data_name(found["name"], found["simulated"])
    size = f"{found['rows']:,} {found['examples']}"
    if found["examples"] == ExampleForm().in_words():
        size = f"{count_of(found['rows'], 'row')}, {count_of(found['features'], 'input')}"
    out.print(f"{name}: {size}\n")
    for column in found["columns"]:
        ends = [
            f"{end:.6g}" if isinstance(end, float) else str(end) for end in column.get("range", ())
        ]
        values = " to ".join(ends) or listing(column["categories"], 5)
        values = f"{values} {column.get('unit', '')}".strip()
        table.add_row(column["name"], column["kind"], values, f"{column['missing']:.1%}")
    out.print(table, soft_wrap=False)
    out.print()

    def counted(counts: dict[str, int]) -> str:
        return listing([f"{name} ({count:,})" for name, count in counts.items()], 20)

    groups = found["groups"]
    lines = {}
    if outcome := found["outcome"]:
        low, high = outcome["range"]
        events = "" if found["events"] is None else f", with {count_of(found['events'], 'event')}"
        lines["Target"] = f"{found['target']}, for {found['task']}: {low:.6g} to {high:.6g}{events}"
    elif found["target"]:
        lines["Classes"] = f"{found['target']}: {counted(found['classes'])}"
    else:
        lines["Classes"] = "none yet: name the column to predict with --target"
    lines |= {
        "Sites": counted(found["sites"]),
        "Split": counted(found["split"]),
        "Groups": f"{groups['count']:,}, by {groups['column']}" if groups else "",
        "Copies": f"{count_of(found['copies'], 'row')} with the same inputs as an earlier one"
        if found["copies"] is not None
        else "",
        "Dropped": listing([n for n, why in found["left_out"].items() if why == "as asked"], 20),
    }
    for label, text in lines.items():
        if text:
            out.print(f"{label:<9}{text}")
    for note in found["notes"]:
        out.print(f"{'Note':<9}{note}", style="yellow")
