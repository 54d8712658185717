"""Ways to live with slow edges, by modelled time to a target.

    python benchmarks/studies/stragglers.py FOLDER

The same command again goes on where it stopped.
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).absolute().parents[1]))  # for measuring.py
from measuring import heading, row

import fedrig

TARGET, SEEDS = 0.9, 10
SHARED = {
    "data": "digits",
    "model": "mlp",
    "edges": 20,
    "partition": "dirichlet",
    "epochs": 5,
    "speeds": "lognormal(1, 1)",
    "quorum": 0.1,
    "rounds": 40,
    "processes": 2,
}


def usual_seconds(folder):
    """That the median edge works for in a round."""
    run = (
        fedrig.Run(folder) if folder.exists() else fedrig.run(**SHARED | {"rounds": 2}, out=folder)
    )
    working = run.meters.query("round == 1 and phase != 'waiting' and node != 'cloud'")
    return working.groupby("node").modelled_seconds.sum().median()


if __name__ == "__main__":
    out = Path(sys.argv[1])
    deadline = float(f"{2 * usual_seconds(out / 'pilot'):.2g}")
    variants = {
        "Wait for all": {},
        f"Deadline of {1e3 * deadline:g} ms": {"deadline": deadline},
        "Wait for 10 of 13": {"fraction": 0.5, "selection": "surplus"},
        "FedBuff, buffer of 5": {"topology": "async", "buffer": 5, "rounds": 160},
        "FedAsync": {"topology": "async", "buffer": 1, "rounds": 400},
    }
    study = fedrig.compare(
        variants=variants, seeds=SEEDS, target_accuracy=TARGET, out=out / "study", **SHARED
    )
    heading("Method", "Reached it", "Seconds", "Joules", "Rounds", "Last accuracy")
    for name, found in study.typed_result.variants.items():
        cost = found.to_target
        figures = [
            "–"
            if each.mean is None
            else f"{each.mean:.3g}"
            + (" ({:.3g} to {:.3g})".format(*each.interval) if each.interval else "")
            for each in (cost.modelled_seconds, cost.joules, cost.rounds, found.accuracy)
        ]
        row(name, f"{cost.reached} of {SEEDS}", *figures)
