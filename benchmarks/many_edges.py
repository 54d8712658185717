"""Thousands of edges on one machine: python benchmarks/many_edges.py [EDGES...]

The data and the model are those of the workload "mlp". Each round samples 1% of the edges.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
from measuring import FEDRIG, heading, measured, row
from peers.side_by_side import write_data
from peers.workloads import WORKLOADS

heading("Edges", "Whole", "Start", "Round", "Last round", "Peak memory", "Folder")
for edges in map(int, sys.argv[1:] or (1000, 10_000)):
    load = replace(WORKLOADS["mlp"], edges=edges, rows=60_000 // edges, fraction=0.01)
    with tempfile.TemporaryDirectory() as folder:
        options, out = write_data(load, folder)[0], Path(folder, "run")
        run = measured([*FEDRIG, "run", "--json", *options, "--out", out])
        if run.result["lost"]:
            sys.exit(f"{len(run.result['lost'])} nodes were lost.")
        seconds, last = run.result["seconds"], pd.read_csv(out / "rounds.csv").seconds.iloc[-1]
        size = sum(file.stat().st_size for file in out.rglob("*"))
        row(
            f"{edges:,}",
            *(f"{each:.1f} s" for each in (run.seconds, seconds["startup"])),
            *(f"{seconds['round_median']:.3f} s", f"{last:.1f} s", f"{run.gigabytes:.1f} GB"),
            f"{size / 1e6:.0f} MB",
        )
