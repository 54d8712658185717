"""The manual's study of personalised models.

    python benchmarks/studies/personalisation.py uci_har.npz

Each person is an edge. Whole runs of overlapping windows, which the array `segment` marks, are held
out from every person, so that no test window shares a reading with a training window.
"""

import sys

import fedrig

VARIANTS = {
    "fedavg": {},
    "fine-tuning": {"finetune_epochs": 5},
    "fedper": {"strategy": "fedper"},
    "ditto": {"strategy": "ditto"},
}

if __name__ == "__main__":
    split = {"site": "subject", "group": "segment", "drop": "split"}
    study = fedrig.compare(data=sys.argv[1], variants=VARIANTS, seeds=5, processes=2, **split)
    print((study.folder / "tables.md").read_text())
