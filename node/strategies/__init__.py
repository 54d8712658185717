"""The built-in strategies, one to a file."""

from fedrig.node.strategies.parts import Needs, Strategy
from fedrig.protocols import plugins
from fedrig.protocols.settings import Experiment

# Both are from McMahan et al., "Communication-Efficient Learning of Deep Networks from
# Decentralized Data". FedSGD's mean of one-step models is one step along the mean gradient.
BUILT_IN = {
    "fedavg": Strategy(),
    "fedsgd": Strategy(needs=Needs(full_batch=True)),
}


def strategy_of(settings: Experiment) -> Strategy:
    return plugins.choose(settings.strategy, BUILT_IN, Strategy)
