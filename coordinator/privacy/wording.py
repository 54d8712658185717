"""What a run's privacy comes to, in sentences and a table."""

from math import ceil

from fedrig.coordinator.report.format import count_of, listing
from fedrig.coordinator.report.tables import TextTable
from fedrig.coordinator.results.result import PrivacyResult, RunResult

MOST_EDGES = 30


def shown_epsilon(epsilon: float) -> str:
    """Rounded up, so that no more privacy is claimed than there is."""
    return f"{ceil(round(epsilon * 100, 6)) / 100:.2f}"


def privacy_findings(result: RunResult) -> dict[str, str]:
    """As `findings`: what is protected, from whom, and what is not."""
    found = {}
    if privacy := result.privacy:
        found["Privacy"] = (
            f"ε = {shown_epsilon(privacy.epsilon)} at δ = {privacy.delta:g}, for each "
            f"{_unit(privacy, result.form.noun)}. Figures from test and validation rows are "
            "outside it."
        )
        if privacy.unit == "edge":
            found["Trust"] = (
                "The cloud adds the noise. It and the coordinator are trusted, and must keep to "
                "themselves which edges were sampled, as meters.csv shows."
            )
        if privacy.is_simulated:
            found["Noise"] = (
                "This ε is that of a simulation: anyone who knows the seed can take the noise "
                "away. For a model that is to be given out, add --set secret_noise=true."
            )
        elif not privacy.has_own_data:
            found["Noise"] = (
                "It is secret. ε holds for the edges' training rows as they were divided, and for "
                "the model, but not for this run's folder."
            )
        else:
            found["Counts"] = (
                "The sites' numbers of training rows are not known."
                if privacy.unit == "edge"
                else "The sites' numbers of training rows are noisy counts of their patients."
            )
        if privacy.unit == "patient" and result.test_details.has_rare_class:
            found["Rare"] = (
                "Clipping makes a rare class's probabilities too low, so it is predicted too "
                "seldom. Go by the AUC, and choose a lower threshold on validation rows."
            )
        if spent := [
            f"{name} (from round {at:,})"
            for name, e in privacy.edges.items()
            if (at := e.sat_out_from)
        ]:
            found["Spent"] = f"These had no budget left, and sat out: {listing(spent, 6)}."
        if privacy.is_spent and result.rounds < privacy.planned_rounds:
            found["Stopped"] = (
                f"After {result.rounds:,} of {count_of(privacy.planned_rounds, 'round')}, since "
                f"another would have spent more than an ε of {privacy.budget:g}."
            )
    if result.secure_aggregation:
        found["Masked"] = "Aggregators saw only sums of three updates or more."
    return found


def _unit(privacy: PrivacyResult, noun: str) -> str:
    if privacy.unit == "edge":
        return "edge, with all its rows"
    if privacy.patient_column:
        return f'"{privacy.patient_column}", with all their {noun}s'
    if privacy.has_own_data:
        return f"patient, or each {noun} at a site whose table names none"
    return f"patient, taking each {noun} as one"


def privacy_table(result: RunResult) -> TextTable | None:
    """The figures from which any accountant can work ε out again."""
    if not (privacy := result.privacy):
        return None
    edges = list(privacy.edges.items())
    if privacy.unit == "edge":
        edges = [("All edges", edges[0][1])]
    rows = [
        [
            name,
            f"{each.sampling_rate:.4g}",
            f"{each.steps:,}",
            f"{each.noise_multiplier:.4g}" if each.steps else "",
            shown_epsilon(each.epsilon),
        ]
        for name, each in edges[:MOST_EDGES]
    ]
    caption = "Training steps. ε also covers the scaling, the categories and any GAN."
    if len(edges) > MOST_EDGES:
        caption += f" These are the first {MOST_EDGES} of {len(edges):,} edges."
    return TextTable(caption, ["", "Sampling rate", "Steps", "Noise multiplier", "ε"], rows)
