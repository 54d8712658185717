"""Logistic regression in NumPy, in place of the engine, so that a run takes milliseconds."""

from math import ceil
from types import SimpleNamespace

import numpy as np

from fedrig.node.engine.interface import Fit, FitOptions, Scores
from fedrig.node.engine.layout import WeightLayout
from fedrig.node.engine.training.trainer import Trainer


def chance(weights, features):
    return 1 / (1 + np.exp(-(features @ weights[:-1] + weights[-1]).clip(-30, 30)))


def gradient(weights, features, labels):
    error = chance(weights, features) - labels
    return np.append(features.T @ error, error.sum()) / len(labels)


class Net:
    def __init__(self, settings, spec):
        self.spec, features = spec, spec.size
        self.size = self.trainable_size = features + 1
        self.first_counts = []
        self.layout = WeightLayout([("body/kernel", (features,)), ("head/bias", (1,))])

    def drop_model(self):
        pass

    def changed_by_training(self):
        return []

    def start_from_shares(self, shares):
        pass

    def weights(self):
        return np.zeros(self.size, np.float32)


class ToyTrainer(Trainer):
    is_compiled = True

    def __init__(self, net, settings, needs, most_rows, most_readings=0, least_steps=0, term=None):
        self._layout = net and net.layout
        self._rate = settings.learning_rate
        self._batch = most_rows if needs.full_batch else settings.batch_size
        self._epochs = 1 if needs.full_batch else settings.epochs
        self._steps_given, self.counts = None if needs.full_batch else settings.local_steps, []

    def hold(self, examples, counts=None):
        self.rows, self._labels = len(examples.labels), examples.labels
        self._features = examples.inputs(0, self.rows)

    def fit(self, weights, batches, random, options=None):
        now, total, given = weights.astype(float), 0, options or FitOptions()
        rate = self._rate * given.decay if given.rate is None else given.rate
        anchor = weights if given.anchor is None else given.anchor
        moves = 1 if given.trained is None else np.repeat(given.trained, self._layout.sizes)
        for rows, real in zip(batches.rows, batches.real, strict=True):
            step = gradient(now, self._features[rows[:real]], self._labels[rows[:real]])
            total = total + step
            now = now - moves * rate * (
                step
                + given.mu * (now - anchor)
                + (0 if given.correction is None else given.correction)
            )
        steps = len(batches.real)
        return Fit(now.astype(np.float32), steps, 0.5, (total / steps).astype(np.float32))


class ToyPrivateTrainer(ToyTrainer):
    """Each step has all rows, and the noise of DP-SGD. It does not clip."""

    def __init__(self, net, settings, needs, most_rows, most_readings, depth, term):
        super().__init__(net, settings, needs, most_rows)

    def gradient(self, weights):
        return gradient(weights, self._features, self._labels)

    def fit_privately(self, weights, steps, options):
        for _ in range(steps.count):
            noise = steps.noise_multiplier * steps.stream.normal(len(weights))
            weights = weights - self._rate * (
                self.gradient(weights) + noise / steps.expected_sample
            )
        return Fit(weights.astype(np.float32), steps.count, np.nan, np.zeros(len(weights), "f4"))


class Predictor:
    is_compiled = True

    def __init__(self, net, piece):
        pass

    def outputs(self, weights, examples):
        positive = chance(weights, examples.inputs(0, len(examples.labels)))
        return np.column_stack([1 - positive, positive]).astype(np.float32)


class Scorer:
    def __init__(self, program, examples, class_weights):
        self.features, self.labels = examples.features, examples.labels
        self.room, self.pieces = program.room, max(1, ceil(len(self.labels) / program.room))

    def __call__(self, candidates):
        right = np.abs(1 - self.labels - np.array([chance(w, self.features) for w in candidates]))
        return Scores((right > 0.5).sum(1), -np.log(right + 1e-9).mean(1), len(self.labels))


ENGINE = {
    "NeuralNet": Net,
    "Scorer": Scorer,
    "Trainer": ToyTrainer,
    "PrivateTrainer": ToyPrivateTrainer,
    "Predictor": Predictor,
    "ScoringProgram": lambda net, room, candidates: SimpleNamespace(room=room, is_compiled=True),
}
