"""The modelled clock beside the CPU time that the same rounds take. Run it on a quiet machine.

The edges share one process, so that one computes at a time, as on a device of its own.

python benchmarks/clock.py [PART OF A NAME ...]
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from measuring import heading, row

import fedrig

REPEATS = 3
TABLE = {"data": "hemodialysis", "edges": 4, "rounds": 10}
SERIES = {"data": "smartwatch", "rounds": 3, "epochs": 1, "edges": 4}
CASES = {
    "logistic, table": TABLE | {"model": "logistic", "epochs": 100},
    "mlp, table": TABLE | {"model": "mlp", "epochs": 50},
    "mlp 512-256, table": TABLE | {"model": "mlp", "hidden": [512, 256]},
    "gru, table": TABLE | {"model": "gru"},
    "lstm, table": TABLE | {"model": "lstm"},
    "cnn, table": TABLE | {"model": "cnn", "epochs": 10},
    "mlp, series": SERIES | {"model": "mlp", "epochs": 10},
    "gru, series": SERIES | {"model": "gru"},
    "lstm, series": SERIES | {"model": "lstm"},
    "cnn, series": SERIES | {"model": "cnn"},
    "mlp 512-256, scaffold": TABLE | {"hidden": [512, 256], "strategy": "scaffold"},
    "mlp 512-256, median, int8": TABLE
    | {"hidden": [512, 256], "strategy": "median", "compress": "int8"},
    "mlp 512-256, masks": TABLE | {"hidden": [512, 256], "secure_aggregation": True},
    "mlp, DP-SGD": TABLE | {"epochs": 20, "epsilon": 3},
    "cnn, pso-dual": TABLE | {"model": "cnn", "strategy": "pso-dual", "rounds": 2},
    "mlp, GAN": TABLE | {"augment": "gan", "synthetic": {"steps": 1000}},
    "mlp, the default run": {},
}


def compared(settings, folder):
    """Milliseconds a round, summed over the nodes: measured, and counted."""
    run = fedrig.run(**settings, devices="none", processes=1, out=folder, progress=False)
    meters = run.meters[(run.meters["round"] > 0) | (run.meters.phase == "augmentation")]
    busy = meters[meters.phase != "waiting"]
    return [
        1e3 * each.sum() / len(run.rounds) for each in (busy.cpu_seconds, busy.modelled_seconds)
    ]


if __name__ == "__main__":
    cases = {n: s for n, s in CASES.items() if any(part in n for part in sys.argv[1:] or [""])}
    found = {name: [] for name in cases}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FEDRIG_CACHE"] = scratch
        for number, name in enumerate([*cases] * REPEATS):
            shutil.rmtree(Path(scratch, "costs"), ignore_errors=True)  # so each is measured anew
            found[name].append(compared(cases[name], Path(scratch, str(number))))
    heading("Run", "CPU time of a round", "Modelled over measured")
    for name, pairs in found.items():
        ratios = sorted(modelled / cpu for cpu, modelled in pairs)
        spread = f"{median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        row(name, f"{median(cpu for cpu, _ in pairs):.0f} ms", spread)
