"""Three stars with FedAvg, 13 features, batches of 32 and Adam, on made-up rows."""

from dataclasses import dataclass

import numpy as np

FEATURES, BATCH, RATE = 13, 32, 0.001


@dataclass(frozen=True)
class Workload:
    edges: int
    rows: int  # that each edge trains on; it tests on a quarter as many
    rounds: int
    epochs: int

    def table(self):
        random = np.random.default_rng(0)
        features = random.normal(size=(self.edges * self.rows * 5 // 4, FEATURES)).round(4)
        signal = features @ np.linspace(-1, 1, FEATURES) + features[:, 0] * features[:, 1]
        return features, (signal + random.normal(size=len(signal)) > 0).astype(int)


WORKLOADS = {
    "many": Workload(edges=20, rows=512, rounds=100, epochs=1),
    "wide": Workload(edges=4, rows=64, rounds=20, epochs=1),
    "gru": Workload(edges=4, rows=2496, rounds=5, epochs=50),
}


def _model(n_features, make_layers):
    import keras

    hidden = make_layers(keras.layers)
    return keras.Sequential([keras.Input((n_features,)), *hidden, keras.layers.Dense(1, "sigmoid")])


def many(n_features, n_classes):
    return _model(n_features, lambda layers: [layers.Dense(64, "relu"), layers.Dense(32, "relu")])


def wide(n_features, n_classes):
    return _model(n_features, lambda layers: [layers.Dense(2048, "relu") for _ in range(2)])


def gru(n_features, n_classes):
    return _model(n_features, lambda layers: [layers.Reshape((n_features, 1)), layers.GRU(64)])
