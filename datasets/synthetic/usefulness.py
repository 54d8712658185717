"""Whether made rows teach what real ones do, and whether they sit too close to them."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import pairwise_distances_argmin_min

from fedrig.datasets.tabular.encoding import Encoder, Encoding, TableSummary
from fedrig.datasets.tabular.table import Rows, Schema

MOST_ROWS = 5000  # of each part


def usefulness(schema: Schema, train: Rows, held_out: Rows, made: Rows) -> dict[str, float | None]:
    """`made` are from a GAN that saw `train` alone. Distances are between scaled rows."""
    encoder = Encoder(
        Encoding.merged(schema, [TableSummary.of(schema, train.values)]), schema.columns
    )
    parts = [
        rows.take(np.arange(0, len(rows), 1 + (len(rows) - 1) // MOST_ROWS))
        for rows in (train, held_out, made)
    ]
    (real_x, real_y), (new_x, new_y), (made_x, made_y) = (
        (encoder(p.values), p.labels) for p in parts
    )

    def accuracy(features: object, labels: object) -> float | None:
        forest = RandomForestClassifier(50, min_samples_leaf=5, random_state=0)
        return float(forest.fit(features, labels).score(new_x, new_y)) if schema.target else None

    def distance(features: object) -> float:
        return float(np.median(pairwise_distances_argmin_min(features, real_x)[1]))

    return {
        "accuracy_from_synthetic": accuracy(made_x, made_y),
        "accuracy_from_real": accuracy(real_x, real_y),
        "distance_of_synthetic": distance(made_x),
        "distance_of_held_out": distance(new_x),
    }
