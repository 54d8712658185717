"""fedrig and Flower on the same model, rows, steps and cores. `make bench` runs it."""

import os
import tempfile
from pathlib import Path

import click
import numpy as np
import pandas as pd
from measuring import FEDRIG, heading, measured, row
from workloads import BATCH, RATE, WORKLOADS

from fedrig.launch.run import loading, planning

HERE = Path(__file__).absolute().parent
SIDES = {
    "warm": "fedrig",
    "cold": "fedrig, cold cache",
    "tuned": "Flower, tuned",
    "plain": "Flower, plain",
}


def write_rows(load, folder):
    """The table for fedrig, and for Flower the very shards that fedrig will make of it."""
    features, labels = load.table()
    table = Path(folder, "rows.csv")
    pd.DataFrame(features).add_prefix("x").assign(y=labels).to_csv(table, index=False)
    settings = loading.load(None, {"data": str(table), "target": "y", "edges": load.edges})
    plan = planning.plan_for(settings, planning.table_for(settings))
    for edge in plan.edges:
        uses = plan.rows_of(edge).items()
        shard = {use: np.column_stack([rows.values, rows.labels]) for use, rows in uses}
        np.savez(Path(folder, edge), **shard)
    return sum(len(plan.rows[edge]["test"]) for edge in plan.edges)


def once(name, side, folder, peers):
    """Whole seconds, round seconds, gigabytes and accuracy."""
    load, cache = WORKLOADS[name], tempfile.mkdtemp(dir=folder) if side == "cold" else folder
    given = (
        f"run --edges {load.edges} --rounds {load.rounds} --epochs {load.epochs} --json "
        f"--batch-size {BATCH} --optimizer adam --learning-rate {RATE} --data rows.csv --target y"
    )
    command = [*FEDRIG, *given.split(), "--model", f"{HERE}/workloads.py:{name}"]
    if side in ("tuned", "plain"):
        command = [Path(peers).absolute(), HERE / "flower_side.py", name, side]
    run = measured(command, cwd=folder, env=os.environ | {"FEDRIG_CACHE": cache})
    seconds, test = run.result["seconds"], run.result["test"]
    return run.seconds, seconds["round_median"], run.gigabytes, test["accuracy"]


def _spread(values, digits):
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    return f"{middle:.{digits}f} s ({low:.{digits}f} to {high:.{digits}f})"


@click.command()
@click.argument("peers", type=click.Path(exists=True))
@click.option(
    "--workload", "names", multiple=True, default=list(WORKLOADS), type=click.Choice(WORKLOADS)
)
@click.option("--side", "sides", multiple=True, default=list(SIDES), type=click.Choice(SIDES))
@click.option("--repeats", default=3)
def main(peers, names, sides, repeats):
    """PEERS is the Python of an environment that has Flower. The sides take turns."""
    heading("Workload", "Side", "Whole run", "Round", "Peak memory", "Accuracy", left=2)
    unlike = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            tested = write_rows(WORKLOADS[name], folder)
            if "warm" in sides:
                once(name, "warm", folder, peers)  # fills the cache
            # Plain Flower goes last: in its minutes, the others' libraries leave the page cache.
            found = {side: [] for side in sides}
            for side in sorted(sides * repeats, key="plain".__eq__):
                found[side].append(once(name, side, folder, peers))
        runs = {side: np.transpose(figures) for side, figures in found.items()}
        medians = {side: np.median(figures, axis=1) for side, figures in runs.items()}
        for side, (*_, memory, accuracy) in medians.items():
            times = _spread(runs[side][0], 1), _spread(runs[side][1], 3)
            row(name, SIDES[side], *times, f"{memory:.1f} GB", f"{accuracy:.3f}")
        for side in [side for side in ("tuned", "plain") if {"warm", side} <= set(sides)]:
            ratios = [f"**{ratio:.1f}×**" for ratio in (medians[side] / medians["warm"])[:3]]
            row(name, f"{SIDES[side]}, over fedrig", *ratios, "")
        accuracies = np.array([figures[3] for figures in medians.values()])
        if np.ptp(accuracies) > 2 * np.sqrt(accuracies.max() * (1 - accuracies.max()) / tested):
            unlike.append(name)
    if unlike:
        raise click.ClickException(f"Accuracies are over two standard errors apart in {unlike}.")


if __name__ == "__main__":
    main()
