"""The modelled clock beside the CPU time that the same rounds take. Run it on a quiet machine.

python benchmarks/clock.py [PART OF A NAME ...]
"""

import os
import sys
import tempfile
from pathlib import Path

from measuring import heading, row

import fedrig

TABLE = {"data": "hemodialysis", "rounds": 10}
SERIES = {"data": "smartwatch", "rounds": 3, "epochs": 1, "edges": 4}
CASES = {
    "logistic, table": TABLE | {"model": "logistic", "epochs": 50},
    "mlp, table": TABLE | {"model": "mlp", "epochs": 20},
    "mlp 512-256, table": TABLE | {"model": "mlp", "hidden": [512, 256]},
    "gru, table": TABLE | {"model": "gru"},
    "lstm, table": TABLE | {"model": "lstm"},
    "cnn, table": TABLE | {"model": "cnn", "epochs": 5},
    "mlp, series": SERIES | {"model": "mlp", "epochs": 10},
    "gru, series": SERIES | {"model": "gru"},
    "lstm, series": SERIES | {"model": "lstm"},
    "cnn, series": SERIES | {"model": "cnn"},
    "mlp 512-256, scaffold": TABLE | {"hidden": [512, 256], "strategy": "scaffold"},
    "mlp 512-256, median, int8": TABLE
    | {"hidden": [512, 256], "strategy": "median", "compress": "int8"},
    "mlp 512-256, masks": TABLE | {"hidden": [512, 256], "secure_aggregation": True},
    "mlp, DP-SGD": TABLE | {"epochs": 5, "epsilon": 3},
    "cnn, pso-dual": TABLE | {"model": "cnn", "strategy": "pso-dual", "rounds": 3},
    "mlp, GAN": TABLE | {"augment": "gan", "synthetic": {"steps": 1000}},
    "mlp, the default run": {},
}


def compared(settings, folder):
    """Milliseconds a round, summed over the nodes: measured, and counted."""
    run = fedrig.run(**settings, devices="none", out=folder, progress=False)
    meters = run.meters[(run.meters["round"] > 0) | (run.meters.phase == "augmentation")]
    busy = meters[meters.phase != "waiting"]
    return [
        1e3 * each.sum() / len(run.rounds) for each in (busy.cpu_seconds, busy.modelled_seconds)
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FEDRIG_CACHE"] = scratch  # so that every cost is measured now
        heading("Run", "CPU, ms a round", "Modelled", "Ratio")
        for number, (name, settings) in enumerate(CASES.items()):
            if any(part in name for part in sys.argv[1:] or [""]):
                cpu, modelled = compared(settings, Path(scratch, str(number)))
                row(name, f"{cpu:.1f}", f"{modelled:.1f}", f"{modelled / cpu:.2f}")
