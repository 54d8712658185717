"""The settings of differential privacy and of secure aggregation."""

from math import inf
from typing import Annotated, Literal

from pydantic import BeforeValidator

from fedrig.protocols.config.section import Section, setting

LEAST_NOISE = 0.1  # a multiplier below this leaves an ε in the hundreds after a single step
type PrivacyUnit = Literal["patient", "edge"]


def _none_if_unlimited(value: object) -> object:
    """So that a study can have a run without privacy beside the others."""
    return None if value in ("none", "inf", inf) else value


class PrivacySettings(Section):
    """The part of an `Experiment` that says what is protected, and how well."""

    privacy: Literal["none", "patient", "edge"] | None = setting(
        None,
        "What differential privacy protects: each patient, or each whole edge. patient adds noise "
        "in every training step (DP-SGD), and edge adds it at the aggregator (DP-FedAvg). Default: "
        "patient with --epsilon, else none.",
    )
    epsilon: Annotated[float | None, BeforeValidator(_none_if_unlimited)] = setting(
        None,
        "Turn on differential privacy, with this privacy budget (ε). Lower is more private: 1 is "
        "strong, and 8 is weak.",
        ge=0.05,
        le=1000,
    )
    delta: float = setting(
        1e-5,
        "The δ of differential privacy: the probability with which the guarantee of ε may fail. "
        "Keep it under one over the number of patients.",
        ge=1e-12,
        le=0.01,
    )
    clip: float = setting(
        1.0,
        "With differential privacy, the L2 norm to which each patient's gradient is clipped. With "
        "--privacy edge, each edge's change to the model is clipped instead.",
        ge=1e-6,
        le=1e6,
    )
    noise_multiplier: float | None = setting(
        None,
        "With differential privacy, the noise's standard deviation divided by `clip`. Default: the "
        "least that stays within epsilon.",
        ge=LEAST_NOISE,
        le=1e4,
    )
    rows_per_patient: int = setting(
        8,
        "With --privacy patient, the most rows or windows of one patient that a training step "
        "uses.",
        ge=1,
        le=256,
    )
    secret_noise: bool = setting(
        False,
        "Draw the noise of differential privacy from the operating system, not from the seed. Set "
        "it for a model that you will give out. Sites with their own data always do this.",
    )
    secure_aggregation: bool = setting(
        False, "Have the edges mask their updates, so that an aggregator learns only their sum."
    )

    @property
    def privacy_unit(self) -> PrivacyUnit | None:
        """What differential privacy protects in this run, if it is on."""
        if self.privacy is None:
            return "patient" if self.epsilon or self.noise_multiplier else None
        return None if self.privacy == "none" else self.privacy

    def falls_short_of(self, demands: PrivacySettings) -> str | None:
        """What a node's owner demands and these settings do not give, in words."""
        if demands.secure_aggregation and not self.secure_aggregation:
            return "--secure-aggregation, and the run does without it"
        if not (unit := demands.privacy_unit):
            return None
        if self.privacy_unit != unit:
            return f"--privacy {unit}, and the run has {self.privacy_unit or 'none'}"
        if (self.epsilon or inf) > (demands.epsilon or inf):
            return f"an ε of at most {demands.epsilon:g}, and the run's is {self.epsilon or inf:g}"
        if self.delta > demands.delta:
            return f"a δ of at most {demands.delta:g}, and the run's is {self.delta:g}"
        return None
