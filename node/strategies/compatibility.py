"""Which strategy can run with which topology and model."""

from fedrig.errors import BadInput
from fedrig.node.strategies.base import Strategy
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.training import FEWEST_TO_OUTVOTE
from fedrig.protocols.topologies.base import Topology


def misfit(settings: Experiment, strategy: Strategy, topology: Topology) -> str | None:
    """Why the strategy cannot work on this topology, if it cannot."""
    needs = strategy.needs
    if strategy.needs_aggregation and not topology.aggregators:
        return "nothing is aggregated there. Use fedavg, or a topology that federates"
    if needs.edge_validation and topology.trainer != "edge":
        return "it searches on each edge's rows, and there the edges do not train. Use a star"
    if needs.all_updates and not topology.sees_all(settings):
        return (
            "its control variate must hear from every edge once a round. Use a star, a full mesh "
            "with Metropolis weights, or fogs that count by rows with --fog-rounds 1"
        )
    if (
        needs.individual_updates
        and topology.fewest_updates
        and topology.fewest_updates(settings) < FEWEST_TO_OUTVOTE <= (settings.edges or 0)
    ):
        return (
            f"some edge would mix fewer than {FEWEST_TO_OUTVOTE} updates, too few to outvote a bad "
            "one. Give every edge more neighbours"
        )
    return None


def check_pairing(settings: Experiment, strategy: Strategy, topology: Topology) -> None:
    """Raises `BadInput` if the strategy cannot work with this topology or these settings."""
    name, needs = settings.strategy, strategy.needs
    if reason := misfit(settings, strategy, topology):
        raise BadInput(f'{name} cannot run on this "{settings.topology}" topology: {reason}.')
    if needs.full_batch and settings.optimizer == "adam":
        raise BadInput(f"{name} takes one plain gradient step a round. Use --optimizer sgd.")
    if settings.momentum and settings.optimizer == "adam":
        raise BadInput("--momentum is for sgd, and adam has its own. Add --optimizer sgd.")
    strategy.check(settings)
    for key in ("edge_validation", "aggregator_validation"):
        if getattr(needs, key) and not getattr(settings, key):
            raise BadInput(f"{name} scores models on validation rows. Set {key} above 0.")
