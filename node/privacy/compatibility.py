"""What differential privacy and secure aggregation cannot go with, and what to do instead."""

from collections import Counter
from collections.abc import Sequence

from fedrig.datasets.form import ExampleForm
from fedrig.errors import BadInput
from fedrig.node.strategies.base import Strategy, weighted_mean
from fedrig.protocols.config.schema import PIPELINE_KEYS, Experiment
from fedrig.protocols.messages.masking import FEWEST_IN_A_SUM
from fedrig.protocols.privacy.own_data import rows_leave_edges
from fedrig.protocols.topologies.base import Topology
from fedrig.protocols.topologies.names import role_of, with_role
from fedrig.protocols.topologies.sampling import sample_size


def check_privacy(
    settings: Experiment,
    strategy: Strategy,
    topology: Topology,
    names: Sequence[str],
    form: ExampleForm,
) -> None:
    """Raises `BadInput` for settings under which a promise of privacy would not hold."""
    unit = settings.privacy_unit
    if unit and not (settings.epsilon or settings.noise_multiplier):
        raise BadInput(f"--privacy {unit} needs a budget. Add --epsilon, such as --epsilon 3.")
    reasons = {
        f"--privacy {unit}": unit
        and (
            _against_both(settings, strategy, topology)
            or (
                _against_patients(settings, topology, form)
                if unit == "patient"
                else _against_edges(settings, strategy, topology)
            )
        ),
        "--secure-aggregation": settings.secure_aggregation
        and _against_masks(settings, strategy, topology, names),
    }
    for option, reason in reasons.items():
        if reason:
            raise BadInput(f"{option} cannot be used here: {reason}.")


def _against_both(settings: Experiment, strategy: Strategy, topology: Topology) -> str | None:
    needs = strategy.needs
    if reason := rows_leave_edges(settings, topology):
        return f"rows must stay on their edges, and {reason}"
    if settings.batch_norm:
        return "BatchNorm keeps statistics of the rows, without noise. Leave batch_norm out"
    if needs.edge_validation or needs.aggregator_validation:
        return f"{settings.strategy} chooses by scores on patients' rows, without noise. Use fedavg"
    if strategy.select:
        return "edges would be selected by losses that they may not send. Sample with --fraction"
    if settings.selection != "random":
        return "the noise is planned for a random sample. Leave --selection out"
    return None


def _against_patients(settings: Experiment, topology: Topology, form: ExampleForm) -> str | None:
    if form.task == "survival":
        return (
            "Cox's loss compares patients, so no gradient is one patient's own. Predict as a class "
            "whether the event comes by a fixed time, or use --privacy edge"
        )
    if settings.fraction < 1 and (topology.buffer or settings.availability):
        return "the noise is planned for samples that are known ahead. Leave --fraction out"
    if settings.augment == "oversample":
        return "a patient whose rows are repeated would count several times. Use --augment gan"
    return None


def _against_edges(settings: Experiment, strategy: Strategy, topology: Topology) -> str | None:
    is_one_sum = topology.sums_updates and topology.trainings(settings) == 1
    if not is_one_sum or topology.aggregators != ("cloud",):
        return "one cloud must add noise to the sum of all updates. Use --topology star"
    if strategy.needs.all_updates:
        return f"{settings.strategy} sends more than the clipped weights. Use fedavg or fedadam"
    if settings.compress != "none":
        return "a compressed update may be longer than its clipped one. Leave --compress out"
    return _against_sums(settings, strategy)


def _against_sums(settings: Experiment, strategy: Strategy) -> str | None:
    if strategy.combine is not weighted_mean or strategy.needs.individual_updates:
        return (
            f"{settings.strategy} looks at single updates, and only their sum may be used. Choose "
            "a strategy that takes their mean, such as fedavg"
        )
    if strategy.local:
        return (
            f"{settings.strategy} shows each edge's own layers to the coordinator. Personalise "
            "with ditto or --finetune-epochs"
        )
    return None


def _against_masks(
    settings: Experiment, strategy: Strategy, topology: Topology, names: Sequence[str]
) -> str | None:
    if not topology.sums_updates:
        return "edges must send their updates to an aggregator. Use --topology star or fog"
    if settings.selection == "surplus":
        return "every edge's keys are waited for before any update. Leave --selection out"
    if settings.has_pooled_gan:
        return "a pooled GAN needs the edges' rows. Unset synthetic.pooled"
    if reason := _against_sums(settings, strategy):
        return reason
    for key in PIPELINE_KEYS:
        if getattr(settings, key) != "none":
            return f"masked weights are summed as they are. Leave --{key.replace('_', '-')} out"
    edges = len(with_role("edge", names))
    sampled = sample_size(settings.fraction, edges) / edges
    under = Counter(to for edge, to in topology.links(settings, names) if role_of(edge) == "edge")
    for aggregator, count in under.items():
        if round(count * sampled, 9) < FEWEST_IN_A_SUM:
            return (
                f"a sum of under {FEWEST_IN_A_SUM} updates hides none of them, and {aggregator} "
                f"would get {count * sampled:.2g}. Use more --edges, or a higher --fraction"
            )
    return None
