"""What secure aggregation adds to a round: python benchmarks/parts/masking.py [EDGES...]

Each edge takes one step on an MLP of about 200,000 weights. Runs with and without masks take turns.
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).absolute().parents[1]))  # for measuring.py
from measuring import FEDRIG, heading, measured, row

ROUNDS = 6
RUN = f"run --json --data digits --model mlp --set hidden=400,425 --local-steps 1 --rounds {ROUNDS}"

if __name__ == "__main__":
    heading("Edges", "Weights", "Plain round", "Masked round", "Added", "Bytes", left=0)
    for edges in sys.argv[1:] or ["10", "100"]:
        found = {"": [], "--secure-aggregation": []}
        with tempfile.TemporaryDirectory() as folder:
            for option in [*found] * 3:
                command = [*FEDRIG, *f"{RUN} --edges {edges} {option}".split()]
                found[option].append(measured(command, cwd=folder).result)
        plain, masked = (median(r["seconds"]["round_median"] for r in rs) for rs in found.values())
        before, after = (results[0]["bytes"]["total"] for results in found.values())
        times = (f"{seconds:.2f} s" for seconds in (plain, masked, masked - plain))
        weights = found[""][0]["model"]["weights"]
        row(edges, f"{weights:,}", *times, f"+{after / before - 1:.1%}")
