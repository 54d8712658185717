"""From what the surveys left of a budget to the sampling rate, steps and noise of training."""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil, inf

from fedrig.coordinator.privacy.surveyor import EPSILON_FOR_SURVEYS, SurveyFindings
from fedrig.datasets.private.scales import UNKNOWN
from fedrig.datasets.tabular.table import Column
from fedrig.errors import BadInput
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.privacy import GanPlan
from fedrig.protocols.privacy.accountant import NoisySteps, Spending, noise_for, whole_precision

GAN_BATCH, GAN_STEPS = 128, 1000
FOR_A_GAN = 0.4  # of what the surveys left, if the real rows are trained on too
FOR_HISTOGRAMS, FOR_MOMENTS = 0.55, 0.3  # of a GAN's share. Its discriminator gets the rest.


def with_training(
    before: Spending, rate: float, planned_steps: int, settings: Experiment
) -> Spending:
    """With the rate and the noise of so many steps to come, of which none is taken yet."""
    noise = settings.noise_multiplier
    if noise is None:
        assert settings.epsilon
        noise = noise_for(before, rate, planned_steps, settings.epsilon, settings.delta)
    if noise == inf:
        raise BadInput(f"An ε of {settings.epsilon:g} is too little for so many steps. Raise it.")
    training = NoisySteps(sampling_rate=rate, noise_multiplier=noise)
    return before.model_copy(update={"training": training})


def with_gan(
    findings: SurveyFindings,
    patients: int,
    columns: Sequence[Column],
    share: float,
    settings: Experiment,
) -> tuple[Spending, GanPlan]:
    """What has been spent once a GAN has had this share of what the surveys left, and its plan."""
    epsilon, rate = settings.epsilon or EPSILON_FOR_SURVEYS, 1 / ceil(patients / GAN_BATCH)
    steps = settings.synthetic.steps or GAN_STEPS
    spent, noises = _gan_costs(findings.spent, rate, steps, share, epsilon, settings.delta)
    scales = [findings.scales.get(column.name) or UNKNOWN for column in columns]
    return spent, GanPlan(
        patients=patients,
        histogram_noise=noises[0],
        moment_noise=noises[1],
        ranges=[list(scale.likely_range) for scale in scales],
    )


@lru_cache(maxsize=256)
def _gan_costs(
    before: Spending, rate: float, steps: int, share: float, epsilon: float, delta: float
) -> tuple[Spending, list[float]]:
    precision = share * (whole_precision(epsilon, delta) - before.precision)
    noises = [(part * precision) ** -0.5 for part in (FOR_HISTOGRAMS, FOR_MOMENTS)]
    spent = before.with_release(noises[0]).with_release(noises[1])
    noise = noise_for(
        spent, rate, steps, before.with_release(precision**-0.5).epsilon(delta), delta
    )
    gan = NoisySteps(sampling_rate=rate, noise_multiplier=noise, count=steps)
    return spent.model_copy(update={"gan": gan}), noises
