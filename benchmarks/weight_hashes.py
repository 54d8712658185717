"""Shows that a change to the code changes no result.

    python benchmarks/weight_hashes.py before.json     # with the old code: records
    python benchmarks/weight_hashes.py before.json     # with the new code: compares

It runs every strategy on every topology that takes it, and then the models, partitions and
augmentations. Hashes depend on the CPU model and the libraries, so record and compare on one
machine. It uses public names only, so that it runs against any version.
"""

import json
import sys
import tempfile
from itertools import product
from pathlib import Path

import fedrig

EXAMPLES = Path(__file__).parents[1] / "examples"
TOPOLOGIES = {
    "star": {},
    "full mesh": {"topology": "mesh"},
    "ring": {"topology": "mesh", "graph": "ring"},
    "fog": {"topology": "fog"},
    "fog, inner rounds": {"topology": "fog", "fog_rounds": 2},
    "cloud": {"topology": "cloud"},
    "local": {"topology": "local"},
}
STRATEGIES = (
    *("fedavg", "fedsgd", "fedprox", "scaffold", "fedavgm", "fedadam", "fedyogi"),
    *("median", "trimmed-mean", "krum", "pso-server", "pso-client", "pso-dual"),
)
SMALL_SWARM = {"model": "cnn", "pso": {"particles": 6, "iterations": 2}}
SMALL_GAN = {"augment": "gan", "edges": 2, "synthetic.steps": 250}
OTHERS = {
    "logistic, sampled": {"model": "logistic", "edges": 6, "fraction": 0.5},
    "gru": {"model": "gru", "edges": 2},
    "lstm, one step": {"model": "lstm", "edges": 2, "one_step": True},
    "dropout, dirichlet": {"dropout": 0.3, "partition": "dirichlet", "weighting": "equal"},
    "folds, flipped labels": {"folds": 3, "fold": 1, "flip_labels": [0], "partition": "iid"},
    "column groups": {"data": "hemodialysis", "strategy": "pso-dual", **SMALL_SWARM},
    "union of columns": {"data": "hemodialysis", "layout": "union"},
    "oversampling": {"augment": "oversample"},
    "a GAN on each edge": SMALL_GAN,
    "a pooled GAN": SMALL_GAN | {"synthetic.pooled": True},
    "the GFL paper's mesh": {"topology": "mesh", "mesh.mixing": "neighbours", "links": "wifi"},
    "hierarchical": {"topology": "fog", "fog.aggregator": "cloud", "fog.resource_aware": True},
    "own model": {"model": f"{EXAMPLES}/batchnorm_model.py:build"},
    "own strategy": {"strategy": f"{EXAMPLES}/clipping_strategy.py:CLIPPED"},
    "own topology": {"topology": f"{EXAMPLES}/relay_topology.py:RELAY"},
}


def experiments():
    for (label, topology), strategy in product(TOPOLOGIES.items(), STRATEGIES):
        swarm = SMALL_SWARM if strategy.startswith("pso") else {}
        yield f"{strategy} on {label}", {"strategy": strategy, **topology, **swarm}
    yield from OTHERS.items()


def outcome(settings):
    """All that a run's experiment decides, which leaves out times and joules."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            result = fedrig.run(out=folder, rounds=3, progress=False, **settings).result
        except fedrig.BadInput:
            return "refused"
    decided = ("weights_sha256", "test", "personalised", "bytes", "elections", "spread")
    return {key: result[key] for key in decided} | {"paper": result["papers"]["fedhealthfog"]}


if __name__ == "__main__":
    path = Path(sys.argv[1])
    found = {label: outcome(settings) for label, settings in experiments()}
    ran = sum(result != "refused" for result in found.values())
    if not path.exists():
        path.write_text(json.dumps(found, indent=1))
        print(f"Recorded {ran} runs and {len(found) - ran} refusals.")
    elif changed := [k for k, was in json.loads(path.read_text()).items() if found[k] != was]:
        sys.exit("These differ: " + "; ".join(changed))
    else:
        print(f"All {ran} runs and {len(found) - ran} refusals are as recorded.")
