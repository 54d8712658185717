"""The network of TensorFlow Privacy's MNIST tutorial. It takes pixels from 0 to 255."""

import keras
from keras import layers


def build(shape, n_classes):
    return keras.Sequential(
        [
            keras.Input(shape),
            layers.Rescaling(1 / 255),
            layers.Conv2D(16, 8, strides=2, padding="same", activation="relu"),
            layers.MaxPooling2D(2, strides=1),
            layers.Conv2D(32, 4, strides=2, activation="relu"),
            layers.MaxPooling2D(2, strides=1),
            layers.Flatten(),
            layers.Dense(32, "relu"),
            layers.Dense(n_classes, "softmax"),
        ]
    )
