"""fedrig synth"""

from pathlib import Path
from typing import Any

import click

from fedrig.errors import BadInput
from fedrig.launch import api
from fedrig.launch.cli.options import (
    DATA_KEYS,
    json_option,
    overrides,
    print_json,
    setting_options,
)
from fedrig.launch.terminal.streams import say


@click.command()
@click.argument("table", metavar="NAME_OR_FILE")
@click.option(
    "--rows",
    type=int,
    metavar="N",
    help="How many rows to make.  [default: as many as the table has]",
)
@click.option(
    "--out", required=True, metavar="FILE", help="The CSV file to write. It must not exist yet."
)
@click.option("--balance", is_flag=True, help="Make every class equally large.")
@click.option("--classes", metavar="A=N,B=M", help="Make exactly this many rows of each class.")
@setting_options(*DATA_KEYS, "epsilon", "seed")
@json_option
def synth(
    table: str,
    rows: int | None,
    out: str,
    balance: bool,
    classes: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Train a GAN on a table, and generate synthetic rows that resemble the real ones.

    They have the table's columns, types, ranges and categories, and are not anonymous. With
    --epsilon they have differential privacy, and resemble the real rows less.
    """
    path = Path(out)
    if path.exists():
        raise BadInput(f"{out} exists, and fedrig overwrites nothing. Choose another --out.")
    if not path.parent.is_dir():
        raise BadInput(f"There is no folder {path.parent}. Make it, or choose another --out.")
    try:
        pairs = [pair.rpartition("=") for pair in classes.split(",")] if classes else []
        counts = {name.strip(): int(count) for name, _, count in pairs}
    except ValueError:
        raise BadInput("Write --classes as names and counts, such as yes=500,no=500.") from None
    frame = api.synth(table, rows, classes=counts, balance=balance, **overrides(given))

    from fedrig.launch.terminal.csv_output import write_csv

    try:
        with path.open("xb") as file:
            write_csv(frame, file, frame.attrs["decimal"])
    except OSError as error:
        raise BadInput(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    facts = {str(key): value for key, value in frame.attrs.items()}
    for note in facts["notes"]:
        say(f"Note: {note}", err=True)
    if as_json:
        print_json(facts | {"file": str(path.absolute())})
    else:
        (_show_private if "epsilon" in facts else _show)(facts, out)


def _show_private(facts: dict[str, Any], out: str) -> None:
    from fedrig.coordinator.privacy.wording import shown_epsilon
    from fedrig.launch.terminal.output import console

    whom = f'each "{column}"' if (column := facts["patient_column"]) else "each row of the table"
    console().print(
        f"Wrote {facts['rows']:,} synthetic rows to {out}, with ε = "
        f"{shown_epsilon(facts['epsilon'])} at δ = {facts['delta']:g} for {whom}.\nThe noise is "
        "secret, so they cannot be made again. Each further file that is given out spends its own "
        "ε."
    )


def _show(facts: dict[str, Any], out: str) -> None:
    from fedrig.coordinator.report.format import listing
    from fedrig.launch.terminal.output import console

    errors = [f"{name} {error:.3f}" for name, error in facts["column_errors"].items()]
    copies = f"{facts['copied_share']:.1%} are exact copies of real rows"
    if facts["copied_share"]:
        copies += ": the table has too few possible rows to avoid that"
    lines = {
        "Columns": f"mean distance {facts['column_error']:.3f} (0 is alike): {listing(errors, 40)}",
        "Pairs": f"correlations drift by {facts['pair_error']:.3f} on average",
        "Copies": copies,
    }
    if "near_share" in facts:
        lines["People"] = (
            f"the nearest real person is {facts['distance_to_a_person']:.2f} from a synthetic row, "
            f"and {facts['distance_between_people']:.2f} from another person, at the median; "
            f"{facts['near_share']:.1%} of the synthetic rows are as near to one as the nearest "
            f"{facts['near_share_of_real']:.1%} of the real rows are"
        )
        if facts["near_share"] > 3 * facts["near_share_of_real"]:
            lines["Warning"] = "That is over three times as many, so rows resemble single people."
    if facts.get("accuracy_from_real") is not None:
        lines["Accuracy"] = (
            f"{facts['accuracy_from_synthetic']:.3f} on held-out real rows, for a random forest "
            f"trained on synthetic ones; {facts['accuracy_from_real']:.3f} if trained on real ones"
        )
    if "distance_of_synthetic" in facts:
        lines["Nearest"] = (
            f"a real training row is {facts['distance_of_synthetic']:.2f} from a "
            "synthetic row, and "
            f"{facts['distance_of_held_out']:.2f} from a held-out one, at the median"
        )
    source = " The table itself is simulated." if facts["simulated_data"] else ""
    console().print(
        f"Wrote {facts['rows']:,} synthetic rows to {out}. They are not anonymous.{source}\n"
    )
    for label, text in lines.items():
        console().print(f"{label:<9}{text}")
