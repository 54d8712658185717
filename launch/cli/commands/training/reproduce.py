"""fedrig reproduce"""

from importlib import import_module
from pathlib import Path

import click

from fedrig.launch import papers
from fedrig.launch.cli.options import json_option, print_json

# Each paper has an experiment file, and a module of the same name with its claims.
PAPERS = sorted(file.stem for file in Path(papers.__file__).parent.glob("*.toml"))


@click.command()
@click.argument("paper", type=click.Choice(PAPERS))
@click.option(
    "--out", metavar="FOLDER", help="The folder for the results.  [default: runs/reproduce-PAPER]"
)
@click.option(
    "--quick",
    is_flag=True,
    help="Make fewer and shorter runs, in under 3 minutes. The verdicts are rough.",
)
@json_option
def reproduce(paper: str, out: str | None, quick: bool, as_json: bool) -> None:
    """Repeat a paper's experiments, and say which of its claims hold.

    gfl is "Generative Federated Learning for Smart Prediction and Recommendation Applications".
    psofed is "Dual-Layer PSO-Enhanced Federated Heterogeneous Data Fusion for Hemodialysis
    Complication Prediction". fedhealthfog is "FedHealthFog: A federated learning-enabled approach
    towards healthcare analytics over fog computing platform".

    Each takes about half an hour. If it is interrupted, give the same command again to continue.
    """
    from fedrig.launch.papers.claims import Reproduction
    from fedrig.launch.terminal.output import console, shown_path

    folder = Path(out or f"runs/reproduce-{paper}{'-quick' if quick else ''}")
    work = Reproduction(paper, folder, quick)
    import_module(f"{papers.__name__}.{paper}").reproduce(work)
    found = work.write()
    if as_json:
        print_json(found.plain())
        return
    for claim in work.claims:
        console().print(f"{claim.item}: {claim.verdict}", style="bold")
        console().print(f"  Paper: {claim.paper}\n  Ours:  {claim.ours}")
        if claim.why:
            console().print(f"  {claim.why}")
    console().print(f"\nReport  {shown_path(folder / 'report.html')}")
