"""fedrig's GAN beside CTGAN and TVAE: closeness to the real rows, usefulness, and seconds.

    python benchmarks/gan_quality.py TABLE.csv TARGET ROWS [PEERS_PYTHON]

ROWS rows train each generator, which then makes 5,000. A random forest trained on those is scored
on the table's other rows. Identical rows are dropped first, so that none is on both sides.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import fedrig

MADE_ROWS, FEW_VALUES = 5000, 12
PEER = """
import sys, time, ctgan, pandas as pd
kind, source, out, few, rows = sys.argv[1:]
real, began = pd.read_csv(source), time.monotonic()
model = getattr(ctgan, kind)()
model.set_random_state(0)
model.fit(real, [name for name in real if real[name].nunique() <= int(few)])
model.sample(int(rows)).to_csv(out, index=False)
print(time.monotonic() - began)
"""


def figures(real: pd.DataFrame, made: pd.DataFrame, held_out: pd.DataFrame, target: str) -> str:
    errors = [
        real[c].value_counts(True).sub(made[c].value_counts(True), fill_value=0).abs().sum() / 2
        if real[c].nunique() <= FEW_VALUES
        else ks_2samp(real[c], made[c]).statistic
        for c in real
    ]
    changes = (real.corr("spearman").fillna(0) - made.corr("spearman").fillna(0)).abs().to_numpy()
    forest = RandomForestClassifier(200, min_samples_leaf=5, random_state=0)
    forest.fit(made.drop(columns=target), made[target])
    auc = roc_auc_score(
        held_out[target], forest.predict_proba(held_out.drop(columns=target))[:, -1]
    )
    pairs = changes[np.triu_indices(len(changes), 1)].mean()
    return f"column error {np.mean(errors):.3f}  pair error {pairs:.3f}  AUC {auc:.3f}"


def main(file: str, target: str, rows: str, peers: str | None = None) -> None:
    table = pd.read_csv(file).dropna().drop_duplicates().sample(frac=1, random_state=0)
    real, held_out = table[: int(rows)], table[int(rows) :]
    print(f"real rows  {figures(real, real, held_out, target)}")
    began = time.monotonic()
    made = fedrig.synth(real, MADE_ROWS, target=target).astype(float)
    print(f"{len(made.merge(real)) / len(made):.1%} of fedrig's rows are copies of real ones")
    seconds = time.monotonic() - began
    print(f"fedrig     {figures(real, made, held_out, target)}  {seconds:.1f} s", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "real.csv"), Path(folder, "made.csv")
        real.to_csv(source, index=False)
        for kind in ("CTGAN", "TVAE") if peers else ():
            command = [peers, "-c", PEER, kind, source, out, str(FEW_VALUES), str(MADE_ROWS)]
            seconds = float(subprocess.check_output(command, stderr=subprocess.DEVNULL))
            found = figures(real, pd.read_csv(out), held_out, target)
            print(f"{kind:<10} {found}  {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
