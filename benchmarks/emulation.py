"""How true the emulated links and the modelled clock are."""

import tempfile
from itertools import count

import numpy as np
import pandas as pd

import fedrig

SCRATCH, NUMBERS = tempfile.TemporaryDirectory(), count()


def run(**settings):
    return fedrig.run(out=f"{SCRATCH.name}/{next(NUMBERS)}", progress=False, **settings)


def shards(edges, rows):
    features = np.random.default_rng(0).normal(size=(edges * rows * 5 // 4, 13))
    frame = pd.DataFrame(features).add_prefix("x").assign(y=features[:, :3].sum(axis=1) > 0)
    return {"data": frame, "target": "y", "edges": edges}


plain, delayed = (run(edges=1, rounds=40, **{"links.cloud.delay_ms": ms}) for ms in (0, 20))
added = (delayed.rounds.seconds.median() - plain.rounds.seconds.median()) / 2
print(f"A 20 ms link adds {1e3 * added:.1f} ms each way")

narrow = run(hidden=[256, 128], rounds=4, **{"links.cloud.down_mbps": 10})
sent = narrow.meters.query("node == 'cloud' and round == 2").bytes_sent.sum()
print(f"A 10 Mb/s interface carries {8e-6 * sent / narrow.rounds.seconds[1]:.2f} Mb/s to 4 edges")

for rows, epochs in ((512, 1), (4096, 20)):
    few, many = (run(**shards(n, rows), epochs=epochs).result["seconds"] for n in (2, 16))
    print(
        f"{rows:,} rows × {epochs} epochs: 16 edges take {many['modelled'] / few['modelled']:.2f} "
        f"times the modelled time of 2, and {many['round_median'] / few['round_median']:.1f} times "
        "the measured"
    )
