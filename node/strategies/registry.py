"""The built-in strategies, one to a file."""

from fedrig.node.strategies import fedopt, fedprox, robust, scaffold
from fedrig.node.strategies.base import Needs, Strategy
from fedrig.node.strategies.pso import strategy
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import Experiment

# The first two are from McMahan et al., "Communication-Efficient Learning of Deep Networks from
# Decentralized Data". FedSGD's mean of one-step models is one step along the mean gradient.
BUILT_IN = {
    "fedavg": Strategy(),
    "fedsgd": Strategy(needs=Needs(full_batch=True)),
    "fedprox": fedprox.FEDPROX,
    "scaffold": scaffold.SCAFFOLD,
    "fedavgm": fedopt.FEDAVGM,
    "fedadam": fedopt.FEDADAM,
    "fedyogi": fedopt.FEDYOGI,
    "median": robust.MEDIAN,
    "trimmed-mean": robust.TRIMMED_MEAN,
    "krum": robust.KRUM,
    "pso-server": strategy.PSO_SERVER,
    "pso-client": strategy.PSO_CLIENT,
    "pso-dual": strategy.PSO_DUAL,
}


def strategy_of(settings: Experiment) -> Strategy:
    return plugins.choose(settings.strategy, BUILT_IN, Strategy)
