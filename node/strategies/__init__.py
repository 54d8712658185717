"""The built-in strategies, one to a file."""

from fedrig.node.strategies import fedprox, pso, robust, scaffold, server_optimizers
from fedrig.node.strategies.parts import Needs, Strategy
from fedrig.protocols import plugins
from fedrig.protocols.settings import Experiment

# The first two are from McMahan et al., "Communication-Efficient Learning of Deep Networks from
# Decentralized Data". FedSGD's mean of one-step models is one step along the mean gradient.
BUILT_IN = {
    "fedavg": Strategy(),
    "fedsgd": Strategy(needs=Needs(full_batch=True)),
    "fedprox": fedprox.FEDPROX,
    "scaffold": scaffold.SCAFFOLD,
    "fedavgm": server_optimizers.FEDAVGM,
    "fedadam": server_optimizers.FEDADAM,
    "fedyogi": server_optimizers.FEDYOGI,
    "median": robust.MEDIAN,
    "trimmed-mean": robust.TRIMMED_MEAN,
    "krum": robust.KRUM,
    "pso-server": pso.PSO_SERVER,
    "pso-client": pso.PSO_CLIENT,
    "pso-dual": pso.PSO_DUAL,
}


def strategy_of(settings: Experiment) -> Strategy:
    return plugins.choose(settings.strategy, BUILT_IN, Strategy)
