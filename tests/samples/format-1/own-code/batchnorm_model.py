"""A model of your own: fedrig run --model examples/batchnorm_model.py:build"""

import keras
from keras import layers


def build(n_features: int, n_classes: int) -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((n_features,)),
            layers.Dense(32, "relu"),
            layers.BatchNormalization(momentum=0.9),
            layers.Dropout(0.2),
            layers.Dense(1, "sigmoid") if n_classes == 2 else layers.Dense(n_classes, "softmax"),
        ]
    )
