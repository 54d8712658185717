"""A strategy of your own: fedrig run --strategy examples/clipping_strategy.py:CLIPPED

FedAvg, except that no round may move the model further than `options.limit`.
"""

import numpy as np

from fedrig import Aggregator, Model, Strategy, Update


def step(aggregator: Aggregator, model: Model, combined: Update) -> Model:
    limit = float(aggregator.settings.options.get("limit", 0.1))
    change = combined.weights - model.weights
    length = float(np.linalg.norm(change))
    aggregator.log("step", {"length": length})
    return Model(weights=model.weights + change * (limit / max(limit, length)))


CLIPPED = Strategy(step=step)
