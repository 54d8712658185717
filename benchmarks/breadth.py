"""Every command, on inputs other than the workloads: python benchmarks/breadth.py [WORD...]

Only the cases with one of the words in their name are run. One that had to compile is run again,
so all figures are with a warm cache.
"""

import glob
import os
import shlex
import shutil
import sys
import tempfile
import time
from contextlib import chdir

import numpy as np
import pandas as pd
from measuring import FEDRIG, heading, measured, row

import fedrig

TABLES = {  # rows, columns, classes
    "usual": (20_000, 20, 2),
    "long": (200_000, 20, 2),
    "classes": (20_000, 20, 100),
    "million": (1_000_000, 50, 2),
}
USUAL = "run --json --data usual.csv --target y --edges 10 --set hidden=256,128"
RUNS = {
    "The default run": "run --json",
    "The usual run": USUAL,
    "Ten times the edges": f"{USUAL} --edges 100",
    "Ten times the rows": f"{USUAL} --data long.csv",
    "Ten times the weights": f"{USUAL} --set hidden=800,460",
    "Ten times the rounds": f"{USUAL} --rounds 200",
    "Unequal shards": f"{USUAL} --partition dirichlet --set dirichlet_alpha=0.3",
    "100 classes": f"{USUAL} --data classes.csv",
    "Dropout": f"{USUAL} --set dropout=0.2",
    **{f"Topology {n}": f"{USUAL} --topology {n}" for n in ("mesh", "fog", "cloud", "local")},
    **{
        f"Strategy {name}": f"{USUAL} --strategy {name}"
        for name in ("fedsgd", "fedprox", "scaffold", "fedadam", "median", "krum", "pso-server")
    },
    **{f"Model {n}": f"{USUAL} --model {n} --set hidden=32" for n in ("gru", "lstm", "cnn")},
    "Strategy pso-dual, on hemodialysis": "run --json --data hemodialysis --model cnn "
    "--strategy pso-dual",
    "A GAN on each hospital": "run --json --augment gan",
    "A full mesh of 32 on the heart table": "run --json --topology mesh --edges 32",
    "40 edges under 4 fogs on the heart table": "run --json --topology fog --edges 40 --fogs 4",
    "One round on a million rows": "run --json --data million.csv --target y --rounds 1",
}
# Each kind of data at a usual size, and its settings. Ten edges train its default model for 5
# rounds.
KINDS = {
    "readings": (100_000, {"target": "y", "time": "second", "site": "person", "window": 100}),
    "images": (5000, {}),
    "numbers": (20_000, {"target": "y"}),
    "lifetimes": (20_000, {"target": "y", "event": "died"}),
}
COMMANDS = {
    "`--help`": "--help",
    "`data`, 920 rows": "data heart",
    "`data`, a million rows": "data million.csv --target y",
    "`predict`, 20,000 rows": "predict usual usual.csv",
    "`predict`, a million rows": "predict usual million.csv",
    "`synth`, 920 rows to 10,000": "synth heart --rows 10000 --out out",
    "`synth`, 20,000 rows to 200,000": "synth usual.csv --target y --rows 200000 --out out",
    "`latency`": "latency usual",
    "`compare`, 2 strategies by 5 seeds": "compare --vary strategy=fedavg,fedprox --seeds 5 "
    "--out out",
}
MADE_BY = {"usual": f"{USUAL} --out usual"}


def provide(arguments):
    """Makes the tables and runs that a command names."""
    for word in arguments:
        if word in MADE_BY and not os.path.exists(word):
            measured([*FEDRIG, *provide(shlex.split(MADE_BY[word])[:-1]), word])
        elif word.endswith(".csv") and not os.path.exists(word):
            rows, columns, classes = TABLES[word.removesuffix(".csv")]
            random = np.random.default_rng(1)
            features = random.normal(size=(rows, columns)).round(3)
            odds = features @ random.normal(size=(columns, classes))
            labels = np.char.add("c", (odds + random.gumbel(size=odds.shape)).argmax(1).astype(str))
            pd.DataFrame(features).add_prefix("x").assign(y=labels).to_csv(word, index=False)
    return arguments


def write_kind(kind, count):
    """Readings of 6 channels, 32 × 32 colour images, or rows of 20 columns. Returns the file."""
    random = np.random.default_rng(1)
    if kind == "images":
        labels = random.integers(4, size=count)
        pixels = random.integers(200, size=(count, 32, 32, 3), dtype=np.uint8)
        np.savez(
            "kind.npz", x=pixels + (10 * labels).astype(np.uint8)[:, None, None, None], y=labels
        )
        return "kind.npz"
    at, columns = np.arange(count), 6 if kind == "readings" else 20
    table = pd.DataFrame(random.normal(size=(count, columns))).add_prefix("x")
    if kind == "readings":
        moves = at // 500 % 2
        table = table.mul(1 + moves, axis=0).assign(second=at, person=at * 10 // count, y=moves)
    elif kind == "numbers":
        table["y"] = table.x0 * table.x1 + table.x2
    else:
        table = table.assign(y=1 + 500 * random.exponential(np.exp(table.x0)), died=at % 3 // 2)
    table.round(3).to_csv("kind.csv", index=False)
    return "kind.csv"


def kinds_of_data():
    heading("Data", "Command", "Start", "Round", "Peak memory", "In Python")
    fedrig.run(progress=False)  # so that the fork server is up, as from a second call on
    for kind, (usual, own) in KINDS.items():
        for count in (usual, 10 * usual):
            settings = own | {"data": write_kind(kind, count), "edges": 10, "rounds": 5}
            warm = warmed("run --json " + " ".join(f"--{k} {v}" for k, v in settings.items()))
            began, seconds = time.monotonic(), warm.result["seconds"]
            fedrig.run(progress=False, **settings)
            row(
                f"{count:,} {kind}",
                *(f"{each:.1f} s" for each in (warm.seconds, seconds["startup"])),
                *(f"{seconds['round_median']:.3f} s", f"{warm.gigabytes:.1f} GB"),
                f"{time.monotonic() - began:.1f} s",
            )


def warmed(text):
    command = [*FEDRIG, *provide(shlex.split(text))]
    for _ in range(2):
        compiled, run = glob.glob("cache/*/*"), measured(command)
        if os.path.exists("out"):
            shutil.rmtree("out") if os.path.isdir("out") else os.remove("out")
        if len(glob.glob("cache/*/*")) == len(compiled):
            break
    return run


def in_python():
    """What a second call takes, in a process that has made one."""
    provide(["usual.csv", "usual"])
    table = pd.read_csv("usual.csv")
    calls = {
        "`fedrig.run()`": lambda: fedrig.run(progress=False),
        "`fedrig.predict`, a DataFrame of 20,000 rows": lambda: fedrig.predict("usual", table),
        "`fedrig.synth`, 920 rows to 10,000": lambda: fedrig.synth("heart", 10_000),
    }
    heading("A second call in Python", "Whole", "Start")
    for name, call in calls.items():
        call()
        began, found = time.monotonic(), call()
        start = f"{found.result['seconds']['startup']:.1f} s" if name == "`fedrig.run()`" else ""
        row(name, f"{time.monotonic() - began:.1f} s", start)


def main(words):
    def chosen(cases):
        return {n: cases[n] for n in cases if not words or any(word in n for word in words)}

    heading("Run", "Whole", "Start", "Round", "Peak memory")
    for name, text in chosen(RUNS).items():
        warm = warmed(text)
        seconds = warm.result["seconds"]
        parts = f"{seconds['startup']:.1f} s", f"{seconds['round_median']:.3f} s"
        memory = f"{warm.gigabytes:.1f} GB"
        row(name, f"{warm.seconds:.1f} s", *parts, memory)
    heading("Command", "Whole", "Peak memory")
    for name, text in chosen(COMMANDS).items():
        warm = warmed(text)
        row(name, f"{warm.seconds:.1f} s", f"{warm.gigabytes:.1f} GB")
    if chosen({"Python": None}):
        in_python()
    if chosen({"Kinds": None}):
        kinds_of_data()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["FEDRIG_CACHE"] = os.path.abspath("cache")
        main(sys.argv[1:])
