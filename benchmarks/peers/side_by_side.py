"""fedrig and its peers on the same model, examples, steps and cores. `make bench` runs it."""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import pandas as pd

sys.path.append(str(Path(__file__).absolute().parents[1]))  # for measuring.py
from measuring import FEDRIG, heading, measured, row
from peers.workloads import WORKLOADS

from fedrig.launch.run import loading, planning
from fedrig.node.metering.host import cores
from fedrig.protocols.topologies.sampling import sample_edges, sample_size

HERE = Path(__file__).absolute().parent
OURS = {"fedrig": "fedrig", "packed": "fedrig, packed", "cold": "fedrig, cold cache"}
PEERS = {"loop": "PyTorch loop", "flower": "Flower", "opacus": "Opacus loop"}
SCRIPTS = {"loop": "torch_side.py", "flower": "flower_side.py", "opacus": "opacus_side.py"}
SIDES = OURS | PEERS
SLOW_SIDES, SLOW_WORKLOADS = ("cold",), ("gru", "private-cnn")  # left out of the quick form


def write_data(load, folder):
    """Writes the data for fedrig, and for the peers the very shards that fedrig will make of it.

    Returns fedrig's options, and the number of test examples.
    """
    trained = load.edges * load.rows
    if load.test_rows:
        x, y = load.examples(trained + load.test_rows)
        parts = {"x_train": x[:trained], "y_train": y[:trained]}
        np.savez(file := Path(folder, "data.npz"), **parts, x_test=x[trained:], y_test=y[trained:])
        given = {"data": str(file)}
    else:
        x, y = load.examples(trained * 5 // 4)
        file = Path(folder, "data.csv")
        pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv(file, index=False)
        given = {"data": str(file), "target": "y"}
    given |= {
        "edges": load.edges,
        "fraction": load.fraction,
        "rounds": load.rounds,
        "epochs": load.epochs,
        "batch_size": load.batch,
        "optimizer": load.optimizer,
        "learning_rate": load.rate,
        "model": f"{HERE}/workloads.py:{load.model}",
    }
    settings = loading.load(None, given)
    plan = planning.plan_for(settings, planning.table_for(settings))
    shards = {
        f"{edge}-{use}-{part}": array
        for edge in plan.edges
        for use, rows in plan.rows_of(edge).items()
        for part, array in (("x", rows.values), ("y", rows.labels))
    }
    size = sample_size(settings.fraction, load.edges)
    chosen = [
        [plan.edges.index(edge) for edge in sample_edges(settings, at + 1, plan.edges, size)]
        for at in range(load.rounds)
    ]
    np.savez(Path(folder, "shards.npz"), chosen=chosen, **shards)
    options = [f"--{key.replace('_', '-')}={value}" for key, value in given.items()]
    if load.noise:
        options.append(f"--set=noise_multiplier={load.noise}")
    return options, len(plan.split.test)


def once(name, side, options, folder, peers):
    """Whole seconds, round seconds, gigabytes and accuracy."""
    cache = tempfile.mkdtemp(dir=folder) if side == "cold" else folder
    command = [*FEDRIG, "run", "--json", *options]
    if side == "packed":
        command.append(f"--processes={cores()}")
    elif side in PEERS:
        command = [Path(peers).absolute(), HERE / SCRIPTS[side], name]
    run = measured(command, cwd=folder, env=os.environ | {"FEDRIG_CACHE": cache})
    seconds, test = run.result["seconds"], run.result["test"]
    return run.seconds, seconds["round_median"], run.gigabytes, test["accuracy"]


def _spread(values, digits):
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    between = f" ({low:.{digits}f} to {high:.{digits}f})" if len(values) > 1 else ""
    return f"{middle:.{digits}f} s{between}"


def compare(name, load, sides, repeats, peers):
    """Prints a workload's rows. Returns whether all sides' accuracies agree."""
    with tempfile.TemporaryDirectory() as folder:
        options, tested = write_data(load, folder)
        once(name, "packed", [*options, "--rounds=1"], folder, peers)  # fills the cache
        found = {side: [] for side in sides}
        for side in sides * repeats:
            found[side].append(once(name, side, options, folder, peers))
    runs = {side: np.transpose(figures) for side, figures in found.items()}
    medians = {side: np.median(figures, axis=1) for side, figures in runs.items()}
    for side, (*_, memory, accuracy) in medians.items():
        times = _spread(runs[side][0], 1), _spread(runs[side][1], 3)
        row(name, SIDES[side], *times, f"{memory:.2f} GB", f"{accuracy:.3f}")
    for peer in (side for side in sides if side in PEERS):
        for ours in (side for side in sides if side in ("fedrig", "packed")):
            ratios = [f"**{ratio:.1f}×**" for ratio in (medians[peer] / medians[ours])[:3]]
            row(name, f"{SIDES[peer]} over {SIDES[ours]}", *ratios, "")
    accuracies = np.array([figures[3] for figures in medians.values()])
    return np.ptp(accuracies) <= 2 * np.sqrt(accuracies.max() * (1 - accuracies.max()) / tested)


@click.command()
@click.argument("peers", type=click.Path(exists=True))
@click.option("--workload", "names", multiple=True, type=click.Choice(WORKLOADS))
@click.option("--side", "sides", multiple=True, type=click.Choice(SIDES))
@click.option("--repeats", type=int, help="Default: 3, or 1 with --quick.")
@click.option(
    "--quick", is_flag=True, help="A quarter of the rounds, and no gru, private-cnn or cold cache."
)
def main(peers, names, sides, repeats, quick):
    """PEERS is the Python of an environment that has Flower, PyTorch and Opacus. The sides take
    turns."""
    heading("Workload", "Side", "Whole run", "Round", "Peak memory", "Accuracy", left=2)
    sides = sides or [side for side in SIDES if not (quick and side in SLOW_SIDES)]
    unlike = []
    for name in names or [name for name in WORKLOADS if not (quick and name in SLOW_WORKLOADS)]:
        load = WORKLOADS[name]
        load = replace(load, rounds=load.rounds // 4) if quick else load
        own = [side for side in load.sides if side in sides]
        if own and not compare(name, load, own, repeats or (1 if quick else 3), peers):
            unlike.append(name)
    if unlike and not quick:  # its models are still far from their end, each in its own way
        raise click.ClickException(f"Accuracies are over two standard errors apart in {unlike}.")


if __name__ == "__main__":
    main()
