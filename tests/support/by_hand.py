"""Rounds worked out in plain NumPy, on the toy model and the four hospitals."""

import numpy as np
import toy

from fedrig.launch.run import loading, planning

RATE = 0.5
# One batch holds all of an edge's rows, so that no draw decides a step.
WHOLE_BATCHES = {"batch_size": 1024, "learning_rate": RATE}


def hospitals():
    """Each edge's scaled rows and labels, and each one's share."""
    settings = loading.load()
    plan = planning.plan_for(settings, planning.table_for(settings))
    parts = [plan.table.rows.take(plan.rows[edge]["train"]) for edge in plan.edges]
    values = np.concatenate([part.values for part in parts])
    mean, deviation = np.nanmean(values, 0), np.nanstd(values, 0)
    shards = [(np.nan_to_num((part.values - mean) / deviation), part.labels) for part in parts]
    return shards, np.array([len(part.labels) / len(values) for part in parts])


def descended(weights, shard, steps=2, pull=0.0, anchor=0.0):
    for _ in range(steps):
        weights = weights - RATE * (toy.gradient(weights, *shard) + pull * (weights - anchor))
    return weights


def largest(vector, count):
    """The vector with all but its largest values set to zero."""
    return np.where(np.abs(vector) >= np.sort(np.abs(vector))[-count], vector, 0)
