"""The accountant: how much privacy some noisy releases have spent, as one ε.

Everything that fedrig releases is a sum with Gaussian noise, over all patients or over a Poisson
sample of them. Two tables are neighbours if one has a patient, with all their rows, that the other
lacks. Each release's cost is its Rényi divergence between neighbours, at many orders. Those costs
add up, and the total is turned into an ε at the order that gives the least.

The divergence of a sampled release is that of Mironov, Talwar and Zhang, "Rényi Differential
Privacy of the Sampled Gaussian Mechanism", found here by numerical integration. The conversion is
that of Balle et al., "Hypothesis Testing Interpretations and Renyi Differential Privacy".
"""

from collections.abc import Callable
from functools import lru_cache
from math import inf, log, log1p
from statistics import NormalDist

import numpy as np
from pydantic import Field

from fedrig.protocols.arrays import Doubles
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.training import Amount
from fedrig.protocols.privacy.settings import LEAST_NOISE

# In groups, since a high order needs a much longer integral than a low one.
_ORDER_GROUPS = (np.arange(11, 110) / 10, np.arange(11.0, 64), 2 ** np.arange(6, 10.1, 0.5))
ORDERS = np.concatenate(_ORDER_GROUPS)
# The part of δ that is set aside for the chance that a name which only one patient has is released.
DELTA_FOR_NAMES = 0.1
_MOST_NOISE = 1e6
_TAIL = 12.0  # standard deviations, beyond which a Gaussian adds nothing to a float64


class NoisySteps(Message):
    """Steps that each release a clipped sum over a Poisson sample, with Gaussian noise."""

    sampling_rate: float = Field(1.0, gt=0, le=1)
    noise_multiplier: float = Field(1.0, ge=LEAST_NOISE, le=_MOST_NOISE)
    count: int = Field(0, ge=0)

    def divergences(self) -> Doubles:
        """What they cost together, at each of `ORDERS`."""
        if not self.count:
            return np.zeros(len(ORDERS))
        return self.count * _of_one_step(self.sampling_rate, self.noise_multiplier)


class Spending(Message):
    """All that has been released about one edge's patients, or about all edges.

    Attributes:
        precision: Of the releases without sampling, such as summaries: the sum of one over each
            one's squared noise multiplier. Together they cost as one release of that precision.
        has_names: Whether names of classes or categories were among those.
        gan, training: The steps of a GAN's discriminator, and those of the model.
    """

    precision: Amount = 0.0
    has_names: bool = False
    gan: NoisySteps = NoisySteps()
    training: NoisySteps = NoisySteps()

    def epsilon(self, delta: float) -> float:
        """The ε that holds with this δ."""
        total = ORDERS * self.precision / 2 + self.gan.divergences() + self.training.divergences()
        if not total.any():
            return 0.0
        delta *= 1 - DELTA_FOR_NAMES * self.has_names
        bounds = total + np.log1p(-1 / ORDERS) - np.log(delta * ORDERS) / (ORDERS - 1)
        return max(0.0, float(bounds.min()))

    def is_within(self, epsilon: float | None, delta: float) -> bool:
        """Whether it keeps to a budget, if there is one. Two machines may round differently."""
        return epsilon is None or self.epsilon(delta) <= epsilon * (1 + 1e-9)

    def with_release(self, noise_multiplier: float, has_names: bool = False) -> Spending:
        """After one more release without sampling."""
        precision = self.precision + noise_multiplier**-2
        return self.model_copy(
            update={"precision": precision, "has_names": self.has_names or has_names}
        )

    def with_steps(self, count: int) -> Spending:
        """After so many more training steps."""
        training = self.training.model_copy(update={"count": self.training.count + count})
        return self.model_copy(update={"training": training})


@lru_cache(maxsize=4096)
def _of_one_step(rate: float, noise: float) -> Doubles:
    """log E[(1 − q + q × likelihood ratio)^order] / (order − 1), over a standard normal variable.

    The integrand is smooth and dies away like a Gaussian, so a plain sum at even spacing is exact
    to rounding.
    """
    if rate == 1:
        return ORDERS / (2 * noise**2)
    spacing, found = min(0.5, noise / 2), []
    for orders in _ORDER_GROUPS:
        points = np.arange(-_TAIL, orders[-1] / noise + _TAIL, spacing)
        ratios = np.logaddexp(log1p(-rate), log(rate) + points / noise - 0.5 / noise**2)
        logs = orders[:, None] * ratios - points**2 / 2
        peaks = logs.max(axis=1)
        sums = np.exp(logs - peaks[:, None]).sum(axis=1) * spacing / np.sqrt(2 * np.pi)
        found.append((peaks + np.log(sums)) / (orders - 1))
    return np.asarray(np.maximum(np.concatenate(found), 1e-300))


def _least_noise(epsilon_with: Callable[[float], float], epsilon: float) -> float:
    """By bisection, rounded up to five digits so that every machine finds the same."""
    low, high = LEAST_NOISE, _MOST_NOISE
    if epsilon_with(high) > epsilon:
        return inf
    while high > low * (1 + 1e-5):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if epsilon_with(middle) > epsilon else (low, middle)
    return float(f"{high * (1 + 1e-4):.5g}")


@lru_cache(maxsize=4096)
def noise_for(before: Spending, rate: float, steps: int, epsilon: float, delta: float) -> float:
    """The least noise multiplier with which so many training steps keep the total within ε."""

    def epsilon_with(noise: float) -> float:
        training = NoisySteps(sampling_rate=rate, noise_multiplier=noise, count=steps)
        return before.model_copy(update={"training": training}).epsilon(delta)

    return _least_noise(epsilon_with, epsilon)


def whole_precision(epsilon: float, delta: float) -> float:
    """That of a single release which spends all of a budget. Shares of a budget are of this."""
    return noise_for(Spending(has_names=True), 1.0, 1, epsilon, delta) ** -2


def name_threshold(deviation: float, columns: int, delta: float) -> float:
    """The noisy count from which a name may be released, in one of a run's two surveys of names.

    A name that one patient alone has would not be in a neighbouring table at all, so no ε could
    cover its release. With this threshold the chance of that, in any column, is within its δ.
    """
    return 1 - deviation * NormalDist().inv_cdf(delta * DELTA_FOR_NAMES / 2 / columns)
