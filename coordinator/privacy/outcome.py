"""What a private run has spent, as `result.json` has it."""

from fedrig.coordinator.plan import Plan
from fedrig.coordinator.privacy.budget import PrivacyBudget
from fedrig.coordinator.results.result import EdgePrivacy, PrivacyResult, SampledSteps
from fedrig.datasets.private.patients import patients_of
from fedrig.protocols.privacy.accountant import DELTA_FOR_NAMES, NoisySteps
from fedrig.protocols.privacy.noise import has_secret_noise


def privacy_result(budget: PrivacyBudget | None, plan: Plan) -> PrivacyResult | None:
    """None without privacy, or if the run ended before its budget was planned."""
    if not budget or not (epsilons := budget.epsilons()):
        return None
    settings, edges = budget.settings, {}
    for edge in plan.edges:
        spent = budget.spending(account := budget.account_of(edge))
        edges[edge] = EdgePrivacy(
            **vars(_steps(spent.training)),
            epsilon=epsilons[account],
            sat_out_from=budget.sat_out.get(edge),
            summary_noise_multiplier=spent.precision**-0.5 if spent.precision else None,
            gan=_steps(spent.gan) if spent.gan.count else None,
        )
    assert settings.privacy_unit
    people = patients_of(plan.table)
    return PrivacyResult(
        unit=settings.privacy_unit,
        epsilon=max(epsilons.values()),
        delta=settings.delta,
        delta_for_names=settings.delta * DELTA_FOR_NAMES * budget.surveyor.findings.spent.has_names,
        budget=settings.epsilon,
        is_spent=budget.is_spent(),
        planned_rounds=plan.settings.rounds,
        is_simulated=not has_secret_noise(settings),
        patient_column=people.column if people else settings.group,
        has_own_data=plan.split is None,
        edges=edges,
    )


def _steps(steps: NoisySteps) -> SampledSteps:
    return SampledSteps(
        sampling_rate=steps.sampling_rate,
        steps=steps.count,
        noise_multiplier=steps.noise_multiplier,
    )
