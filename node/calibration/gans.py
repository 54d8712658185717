"""The cost of training a GAN, and of drawing rows from it. Both are timed on random points."""

import numpy as np

from fedrig.node.calibration.timing import call_and_item, cpu_seconds
from fedrig.node.engine.gan import POOL_ROWS, STEPS, Gan
from fedrig.node.engine.private.gan import PrivateGan
from fedrig.protocols.arrays import FloatRows, Floats, Ints
from fedrig.protocols.privacy.accountant import NoisySteps
from fedrig.protocols.privacy.noise import KeyStream

POINTS = 1024  # every GAN has room for so many


def _trial_points(width: int, classes: int) -> tuple[FloatRows, Ints]:
    points = np.random.default_rng(0).standard_normal((POINTS, width), np.float32)
    return points, np.arange(POINTS, dtype=np.int32) % classes


def _row_cost(gan: Gan, generator: Floats) -> float:
    random = np.random.default_rng(0)
    return cpu_seconds(lambda: gan.sample(generator, 0, POOL_ROWS, random)) / POOL_ROWS


def gan_costs(gan: Gan, classes: int) -> tuple[float, float]:
    """Of a training step, and of a row that is drawn."""
    generators = gan.generators(*_trial_points(gan.used, classes), np.random.default_rng(0))
    return cpu_seconds(lambda: next(generators)) / STEPS, _row_cost(gan, next(generators))


def private_gan_costs(width: int, classes: int, sample: float) -> tuple[float, float]:
    """The same with differential privacy, for a sample of so many patients in a step."""
    gan = PrivateGan(np.full(width, -1, np.int32), classes, POINTS, POINTS)
    points = _trial_points(width, classes)

    def train(count: int) -> Floats:
        steps = NoisySteps(sampling_rate=min(1.0, sample / POINTS), count=count)
        return gan.trained(points, points, POINTS, 1.0, steps, KeyStream.secret())

    return call_and_item(lambda tens: train(10 * tens), 10)[1] / 10, _row_cost(gan, train(1))
