"""Which strategy can run on which topology."""

from fedrig.node.strategies.parts import Strategy
from fedrig.protocols.errors import BadInput
from fedrig.protocols.rounds import Topology
from fedrig.protocols.settings import Experiment


def check_pairing(settings: Experiment, strategy: Strategy, topology: Topology) -> None:
    if strategy.needs.full_batch and settings.optimizer == "adam":
        raise BadInput(
            f"{settings.strategy} takes one plain gradient step a round. Use --optimizer sgd."
        )
