"""How long the built-in stages take, on one core: python benchmarks/parts/stages.py

Compressing is all that an edge does between its training and the socket: checking the weights,
taking their change, encoding it and keeping what is fed back. Figures are medians of 15 rounds.
"""

import time
from statistics import median

import numpy as np
from tabulate import tabulate

from fedrig import Model, Update, WeightLayout
from fedrig.launch.run import loading
from fedrig.node.pipeline.changes import Pipeline
from fedrig.node.pipeline.coder import RoundCoder
from fedrig.node.pipeline.compressors import COMPRESSORS
from fedrig.node.pipeline.link_memory import LinkMemory
from fedrig.node.pipeline.shared_part import SharedPart
from fedrig.protocols.wire.frames import encode


def timed(stage, size):
    shared = SharedPart(WeightLayout([("dense/kernel", (size,))]))
    pipeline = Pipeline(loading.load(None, {"compress": stage}), shared)
    random, memory, packing, unpacking = np.random.default_rng(0), LinkMemory(), [], []
    model = Model(weights=random.standard_normal(size, np.float32))
    for round in range(1, 16):
        cloud = RoundCoder(pipeline, LinkMemory(), "cloud", round, True)
        edge = RoundCoder(pipeline, memory, "edge-0", round, True)
        [(_, sent)] = cloud.encode(["edge-0"], "model", model, None, False)
        edge.decode("cloud", "model", sent, None)
        weights = model.weights + random.standard_normal(size, np.float32) / 100
        update = Update(weights=weights, share=1, edges=["edge-0"])
        began = time.perf_counter()
        [(_, sent)] = edge.encode(["cloud"], "update", update, None, False)
        packing.append((between := time.perf_counter()) - began)
        cloud.decode("edge-0", "update", sent, None)
        unpacking.append(time.perf_counter() - between)
    smaller = encode(update).size / encode(sent).size
    return [f"{1e3 * median(each):.1f} ms" for each in (packing, unpacking)] + [f"{smaller:.2f}×"]


if __name__ == "__main__":
    rows = [
        [f"`{stage}`", f"{4 * size / 1e6:g} MB", *timed(stage, size)]
        for size in (200_000, 4_250_000, 42_500_000)
        for stage in COMPRESSORS
    ]
    print(tabulate(rows, ["Stage", "Model", "Compress", "Unpack", "Smaller"], "github"))
