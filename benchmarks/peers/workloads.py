"""Stars with FedAvg on made-up data, and their Keras models. Importing this needs only NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

FEATURES, CLASSES = 13, 10


def table(count):
    random = np.random.default_rng(0)
    features = random.normal(size=(count, FEATURES)).round(4)
    signal = features @ np.linspace(-1, 1, FEATURES) + features[:, 0] * features[:, 1]
    return features, (signal + random.normal(size=count) > 0).astype(int)


def images(count):
    """28 × 28 bytes: a class's blocky pattern under noise."""
    random = np.random.default_rng(0)
    patterns = np.kron(random.random((CLASSES, 7, 7), np.float32), np.ones((4, 4), np.float32))
    labels = random.integers(CLASSES, size=count)
    pixels = 127 * patterns[labels] + 128 * random.random((count, 28, 28), np.float32)
    return pixels.astype(np.uint8), _a_tenth_redrawn(labels, random)


def windows(count):
    """128 readings of 9 channels: waves of a class's frequencies, under noise."""
    random = np.random.default_rng(0)
    frequencies = random.uniform(0.1, 1.5, (CLASSES, 1, 9))
    labels = random.integers(CLASSES, size=count)
    angles = frequencies[labels] * np.arange(128)[:, None] + random.uniform(0, 7, (count, 1, 9))
    readings = np.sin(angles) + random.normal(size=angles.shape)
    return readings.astype(np.float32), _a_tenth_redrawn(labels, random)


def _a_tenth_redrawn(labels, random):
    """So that no model can get every example right."""
    count = len(labels)
    return np.where(random.random(count) < 0.1, random.integers(CLASSES, size=count), labels)


@dataclass(frozen=True)
class Workload:
    model: str  # a function below, and for PyTorch one in torch_side.py
    edges: int
    rows: int  # that each edge trains on
    rounds: int
    sides: tuple[str, ...]  # the names are those of side_by_side.py
    epochs: int = 1
    batch: int = 32
    fraction: float = 1.0
    optimizer: str = "sgd"
    rate: float = 0.05
    examples: Callable = table
    test_rows: int | None = None  # in all; a table has a quarter as many as it trains on
    noise: float | None = None  # the multiplier of DP-SGD, with a clip of 1


_FLOWER = {"sides": ("fedrig", "flower"), "optimizer": "adam", "rate": 0.001}
_IMAGES = Workload("mlp", 100, 600, 100, ("fedrig", "loop"), fraction=0.1, examples=images)
WORKLOADS = {
    "mlp": replace(_IMAGES, batch=10, rate=0.02, test_rows=10_000),
    "conv2d": replace(_IMAGES, model="conv2d", rounds=20, test_rows=10_000),
    "conv1d": Workload(
        "conv1d",
        30,
        256,
        20,
        ("fedrig", "packed", "loop"),
        2,
        rate=0.2,
        examples=windows,
        test_rows=3000,
    ),
    "many": Workload(
        "many", 20, 512, 100, **_FLOWER | {"sides": ("fedrig", "cold", "packed", "flower")}
    ),
    "wide": Workload("wide", 4, 64, 20, **_FLOWER),
    "wide96": Workload("wide", 4, 96, 20, **_FLOWER),
    "private-mlp": Workload("many", 10, 2048, 20, ("fedrig", "opacus"), noise=1.0),
    "private-cnn": Workload(
        "small_cnn",
        4,
        2560,
        8,
        ("fedrig", "opacus"),
        batch=256,
        rate=0.25,
        examples=images,
        test_rows=2000,
        noise=1.0,
    ),
    "gru": Workload("gru", 4, 2496, 5, epochs=50, **_FLOWER),
}


def _model(shape, n_classes, make_layers):
    import keras

    layers = keras.layers
    last = layers.Dense(1, "sigmoid") if n_classes == 2 else layers.Dense(n_classes, "softmax")
    first = keras.Input(shape if isinstance(shape, tuple) else (shape,))
    return keras.Sequential([first, *make_layers(layers), last])


def many(*sizes):
    return _model(*sizes, lambda layers: [layers.Dense(64, "relu"), layers.Dense(32, "relu")])


def wide(*sizes):
    return _model(*sizes, lambda layers: [layers.Dense(2048, "relu") for _ in range(2)])


def gru(*sizes):
    return _model(*sizes, lambda layers: [layers.Reshape((FEATURES, 1)), layers.GRU(64)])


def mlp(*sizes):
    return _model(
        *sizes, lambda layers: [layers.Flatten(), *(layers.Dense(200, "relu") for _ in range(2))]
    )


def conv2d(*sizes):
    return _model(
        *sizes,
        lambda layers: [
            *(layers.Conv2D(32, 5, activation="relu"), layers.MaxPooling2D()),
            *(layers.Conv2D(64, 5, activation="relu"), layers.MaxPooling2D()),
            *(layers.Flatten(), layers.Dense(512, "relu")),
        ],
    )


def small_cnn(*sizes):
    """That of TensorFlow Privacy's MNIST tutorial."""
    return _model(
        *sizes,
        lambda layers: [
            *(layers.Conv2D(16, 8, 2, "same", activation="relu"), layers.MaxPooling2D(2, 1)),
            *(layers.Conv2D(32, 4, 2, activation="relu"), layers.MaxPooling2D(2, 1)),
            *(layers.Flatten(), layers.Dense(32, "relu")),
        ],
    )


def conv1d(*sizes):
    return _model(
        *sizes,
        lambda layers: [
            *(layers.Conv1D(32, 9, activation="relu"), layers.MaxPooling1D()),
            *(layers.Conv1D(64, 9, activation="relu"), layers.GlobalAveragePooling1D()),
            layers.Dense(64, "relu"),
        ],
    )
