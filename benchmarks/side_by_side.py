"""fedrig and Flower on the same workloads and cores. `make bench` runs it."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import pandas as pd
import psutil
from workloads import BATCH, RATE, WORKLOADS

HERE = Path(__file__).absolute().parent
SIDES = ("cold", "warm", "tuned", "plain")
NAMES = dict(
    zip(SIDES, ("fedrig, cold cache", "fedrig", "Flower, tuned", "Flower, plain"), strict=True)
)


def measured(command, **options):
    """Wall seconds, round seconds, peak GB and accuracy. Shared pages are counted once, as PSS."""
    began, peak = time.monotonic(), 0
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, **options
    ) as run:
        while True:
            try:
                printed = run.communicate(timeout=1)[0]
                break
            except subprocess.TimeoutExpired:
                with suppress(psutil.Error):
                    family = [top := psutil.Process(run.pid), *top.children(recursive=True)]
                    peak = max(peak, sum(process.memory_full_info().pss for process in family))
    seconds, result = time.monotonic() - began, json.loads(printed)
    return seconds, result["seconds"]["round_median"], peak / 1e9, result["test"]["accuracy"]


def once(name, side, folder, peers):
    if side in ("tuned", "plain"):
        return measured([peers, HERE / "flower_side.py", name, side])
    load, cache = WORKLOADS[name], tempfile.mkdtemp(dir=folder) if side == "cold" else folder
    given = (
        f"--edges {load.edges} --rounds {load.rounds} --epochs {load.epochs} --batch-size {BATCH}"
    )
    given += f" --optimizer adam --learning-rate {RATE} --data rows.csv --target y --json"
    command = [
        sys.executable,
        "-m",
        "fedrig",
        "run",
        *given.split(),
        "--model",
        f"{HERE}/workloads.py:{name}",
    ]
    return measured(command, cwd=folder, env=os.environ | {"FEDRIG_CACHE": str(cache)})


@click.command()
@click.argument("peers", type=click.Path(exists=True))
@click.option(
    "--workload", "names", multiple=True, default=list(WORKLOADS), type=click.Choice(WORKLOADS)
)
@click.option("--side", "sides", multiple=True, default=SIDES, type=click.Choice(SIDES))
@click.option("--repeats", default=3)
def main(peers, names, sides, repeats):
    """PEERS is the Python of an environment that has Flower."""
    print(
        "| Workload | Side | Whole run | Round | Peak memory | Accuracy "
        "|\n|---|---|---:|---:|---:|---:|"
    )
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            features, labels = WORKLOADS[name].table()
            pd.DataFrame(features).add_prefix("x").assign(y=labels).to_csv(
                f"{folder}/rows.csv", index=False
            )
            if "warm" in sides:
                once(name, "warm", folder, peers)  # fills the cache
            runs = [
                {side: once(name, side, folder, peers) for side in sides} for _ in range(repeats)
            ]
        found = {
            s: [statistics.median(x) for x in zip(*(run[s] for run in runs), strict=True)]
            for s in sides
        }
        for side, (whole, round, memory, accuracy) in found.items():
            print(
                f"| {name} | {NAMES[side]} | {whole:.1f} s | {round:.3f} s | {memory:.1f} GB "
                f"| {accuracy:.3f} |"
            )
        if {"warm", "tuned"} <= set(sides):
            ratios = " | ".join(f"{found['tuned'][at] / found['warm'][at]:.1f}×" for at in range(3))
            print(f"| {name} | **Flower, tuned, over fedrig** | {ratios} | |", flush=True)


if __name__ == "__main__":
    main()
