from math import comb, exp, log

import numpy as np
import pytest
from scipy import stats

from fedrig.protocols.messages.privacy import Survey, Surveyed
from fedrig.protocols.privacy.accountant import ORDERS, NoisySteps, Spending, noise_for
from fedrig.protocols.privacy.noise import KeyStream
from fedrig.protocols.privacy.surveys import names_in, with_noise

# By sampling rate and noise multiplier: ε after 1, 300 and 20,000 steps at δ = 1e-5, as Opacus 1.6
# gives it at the same orders.
OPACUS = {
    (0.001, 0.7): (1.33241, 1.56861, 2.30717),
    (0.001, 1.3): (0.323459, 0.340676, 0.53608),
    (0.001, 6.0): (0.0128086, 0.014349, 0.0807853),
    (0.03, 0.7): (2.87275, 8.98261, 97.707),
    (0.03, 1.3): (0.74901, 2.29966, 24.3977),
    (0.03, 6.0): (0.0322581, 0.330152, 3.22172),
    (0.5, 0.7): (6.24829, 173.346, 7153.19),
    (0.5, 1.3): (2.73509, 58.864, 1874.48),
    (0.5, 6.0): (0.362817, 7.35776, 124.518),
    (1.0, 0.7): (7.16278, 422.208, 22560.8),
    (1.0, 1.3): (3.50672, 150.949, 6620.65),
    (1.0, 6.0): (0.651986, 16.9462, 388.195),
}


def spent(rate, noise, steps):
    return Spending(training=NoisySteps(sampling_rate=rate, noise_multiplier=noise, count=steps))


@pytest.mark.parametrize(("rate", "noise"), OPACUS)
def test_epsilon_agrees_with_opacus(rate, noise):
    found = [spent(rate, noise, steps).epsilon(1e-5) for steps in (1, 300, 20_000)]
    assert found == pytest.approx(OPACUS[rate, noise], rel=1e-4)


@pytest.mark.parametrize(("rate", "noise", "order"), [(0.01, 1, 2), (0.3, 0.8, 7), (0.1, 4, 40)])
def test_a_whole_order_has_the_binomial_sum(rate, noise, order):
    terms = (
        comb(order, k) * rate**k * (1 - rate) ** (order - k) * exp((k * k - k) / (2 * noise**2))
        for k in range(order + 1)
    )
    [found] = spent(rate, noise, 1).training.divergences()[np.isclose(ORDERS, order)]
    assert found == pytest.approx(log(sum(terms)) / (order - 1), rel=1e-9)


@pytest.mark.parametrize("noise", [0.5, 2.0, 20.0])
def test_one_release_is_never_claimed_more_private_than_the_gaussian_mechanism_is(noise):
    epsilon, cdf = Spending().with_release(noise).epsilon(1e-5), stats.norm.cdf
    near, far = 0.5 / noise, epsilon * noise
    assert 1e-7 < cdf(near - far) - exp(epsilon) * cdf(-near - far) <= 1e-5


def test_the_noise_is_the_least_that_keeps_within_the_budget():
    before = Spending().with_release(8, has_names=True)
    noise = noise_for(before, 0.05, 500, 2.0, 1e-5)

    def epsilon(noise):
        steps = spent(0.05, noise, 500).training
        return before.model_copy(update={"training": steps}).epsilon(1e-5)

    assert epsilon(noise) <= 2 < epsilon(noise * 0.999)
    assert noise > noise_for(Spending(), 0.05, 500, 2.0, 1e-5)


def test_the_cipher_gives_independent_standard_normal_numbers():
    numbers = KeyStream(bytes(32)).normal(200_001)
    assert stats.kstest(numbers, "norm").pvalue > 0.001
    assert abs(np.corrcoef(numbers[:16384], numbers[16384:32768])[0, 1]) < 0.03
    assert not np.array_equal(KeyStream.secret().normal(8), KeyStream.secret().normal(8))


def test_a_surveys_noise_grows_with_its_columns_and_a_single_patients_name_stays_out():
    order = Survey(of="names", noise_multiplier=5, columns=["a", "b", "c", "d"])
    rare = ", ".join(f'"rare {number}": 1' for number in range(20_000))
    exact = Surveyed(counts=np.zeros(20_000), names=f'{{"a": {{"common": 200, {rare}}}}}')
    found = with_noise(order, exact, KeyStream(bytes(32)), 1e-5)
    assert found.counts.std() == pytest.approx(5 * 4**0.5, rel=0.03)
    assert list(names_in(found)["a"]) == ["common"]
