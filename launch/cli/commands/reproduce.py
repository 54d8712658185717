"""fedrig reproduce"""

from importlib import import_module
from pathlib import Path

import click

from fedrig.launch.cli.options import json_option, print_json


@click.command()
@click.argument("paper", type=click.Choice(["gfl", "psofed", "fedhealthfog"]))
@click.option("--out", metavar="FOLDER", help="[default: runs/reproduce-PAPER]")
@click.option(
    "--quick", is_flag=True, help="A smaller form, of under 3 minutes. Its verdicts are rough."
)
@json_option
def command(paper: str, out: str | None, quick: bool, as_json: bool) -> None:
    """Repeat a paper's experiments, and set the results beside its figures.

    Give the same command again to go on where it stopped.
    """
    from fedrig.launch.papers.claims import Reproduction
    from fedrig.launch.terminal.output import console, shown_path

    folder = Path(out or f"runs/reproduce-{paper}{'-quick' * quick}")
    work = Reproduction(paper, folder, quick)
    import_module(f"fedrig.launch.papers.{paper}").reproduce(work)
    found = work.write()
    if as_json:
        print_json(found)
        return
    for claim in work.claims:
        console().print(f"{claim.item}: {claim.verdict}", style="bold")
        console().print(
            f"  Paper: {claim.paper}\n  Ours:  {claim.ours}" + f"\n  {claim.why}" * bool(claim.why)
        )
    console().print(f"\nReport  {shown_path(folder / 'report.html')}")
