"""Which strategy can run with which topology, model and pipeline."""

from fedrig.errors import BadInput
from fedrig.node.pipeline.chain import stages_of
from fedrig.node.strategies.base import Strategy
from fedrig.protocols.config.schema import ATTACK_KEYS, PIPELINE_KEYS, Experiment
from fedrig.protocols.messages.training import FEWEST_TO_OUTVOTE
from fedrig.protocols.topologies.base import Topology
from fedrig.protocols.topologies.sampling import may_sit_out, sample_size


def misfit(settings: Experiment, strategy: Strategy, topology: Topology) -> str | None:
    """Why the strategy cannot work on this topology, if it cannot."""
    needs = strategy.needs
    if strategy.needs_aggregation and not topology.aggregators:
        return "nothing is aggregated there. Use fedavg, or a topology that federates"
    if needs.edge_validation and topology.trainer != "edge":
        return "it searches on each edge's rows, and there the edges do not train. Use a star"
    if needs.all_updates and not topology.sees_all(settings):
        return (
            "its server step must hear from every edge once a round. Use a star, a full mesh "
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
    if needs.individual_updates and topology.fewest_updates and settings.availability:
        return (
            "an edge whose neighbours are away could not outvote a bad one. Leave availability out"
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
    if needs.positions and (settings.model, settings.pooling) != ("cnn", "weighted"):
        raise BadInput(
            f"{name} searches the weights that pool a convolution's positions. Use "
            '--model cnn, with pooling left at "weighted".'
        )
    edges = settings.edges or 0
    if (
        needs.individual_updates
        and topology.unsampled_edges_rest
        and not strategy.select
        and (sampled := sample_size(settings.fraction, edges)) < FEWEST_TO_OUTVOTE <= edges
    ):
        raise BadInput(
            f"{name} needs {FEWEST_TO_OUTVOTE} updates a round to outvote a bad one, and would get "
            f"{sampled}. Raise --fraction."
        )
    size = topology.buffer(settings) if topology.buffer else edges
    if needs.individual_updates and size < FEWEST_TO_OUTVOTE <= edges:
        raise BadInput(
            f"{name} needs {FEWEST_TO_OUTVOTE} updates a round to outvote a bad one, and would get "
            f"{size}. Raise --buffer."
        )
    if strategy.local and needs.aggregator_validation:
        raise BadInput(f"{name} keeps layers on the edges, so no aggregator has a model to score.")
    strategy.check(settings)
    for key in ("edge_validation", "aggregator_validation"):
        if getattr(needs, key) and not getattr(settings, key):
            raise BadInput(f"{name} scores models on validation rows. Set {key} above 0.")


def check_pipeline(settings: Experiment, strategy: Strategy, topology: Topology) -> None:
    """Raises `BadInput` for compression or attacks that cannot work here."""
    _, down = (stages_of(settings, key) for key in PIPELINE_KEYS)
    given = [key for key in PIPELINE_KEYS if getattr(settings, key) != "none"]
    given += [key for key in ATTACK_KEYS if getattr(settings, key)]
    if given and not topology.aggregators:
        raise BadInput(
            f"{given[0]} acts on the weights that nodes exchange, and on this topology "
            "they exchange none. Leave it out."
        )
    if may_sit_out(settings, topology, strategy.select) and not all(
        stage.suits_whole_models for stage in down
    ):
        raise BadInput(
            f"--compress-down {settings.compress_down} sends changes from the model of the round "
            "before, which a sampled edge seldom has. Use int8 or float16 there, or let every "
            "edge train in every round."
        )


def check_selection(settings: Experiment, strategy: Strategy, topology: Topology) -> None:
    """Raises `BadInput` for a `selection` that cannot work here."""
    if (name := settings.selection) == "random":
        return
    if strategy.select:
        raise BadInput(f"{settings.strategy} selects the edges itself. Leave --selection out.")
    if not topology.aggregators:
        raise BadInput("On this topology no edges are selected. Leave --selection out.")
    edges = settings.edges or 0
    if sample_size(settings.fraction, edges) == edges:
        raise BadInput(
            f"Every edge trains in every round, so --selection {name} has no choice to make. Add "
            "--fraction, such as --fraction 0.5."
        )
    if name == "surplus" and not topology.sums_updates:
        raise BadInput(
            "--selection surplus needs an aggregator that waits for a round's sample. Use "
            "--topology star or fog."
        )
