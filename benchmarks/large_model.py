"""A 500 MB model through stars of two and of four. It needs Linux, 20 GB and 3 GB of disk."""

import csv
import re
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from measuring import FEDRIG, heading, measured, row

RUN = "run --json --set hidden=11180,11180 --rounds 2 --epochs 1 --batch-size 512 --partition iid"


def watch(folder, peaks, is_over):
    """The kernel keeps each process's highest resident memory."""
    while not is_over.wait(0.1):
        with suppress(OSError, TypeError), Path(folder, "nodes.csv").open() as file:
            for node in csv.DictReader(file):
                status = Path(f"/proc/{node['pid']}/status").read_text()
                peaks[node["name"]] = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e9


heading("Edges", "Whole", "Start", "Round", "Cloud's peak", "An edge's peak", "All processes")
for edges in (2, 4):
    with tempfile.TemporaryDirectory() as folder:
        peaks, is_over = {}, threading.Event()
        threading.Thread(target=watch, args=(folder, peaks, is_over), daemon=True).start()
        run = measured([*FEDRIG, *RUN.split(), "--edges", str(edges), "--out", folder])
        is_over.set()
    times = run.seconds, run.result["seconds"]["startup"], run.result["seconds"]["round_median"]
    memory = peaks["cloud"], peaks["edge-0"], run.gigabytes
    row(str(edges), *(f"{x:.1f} s" for x in times), *(f"{x:.2f} GB" for x in memory))
