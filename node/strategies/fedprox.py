"""FedProx: Li et al., "Federated Optimization in Heterogeneous Networks".

Each local step is also pulled towards the model that the edge received, by `mu`.
"""

from fedrig.node.strategies.base import Edge, Needs, Strategy, TrainOutput
from fedrig.protocols.messages.training import Model


def train(edge: Edge, model: Model) -> TrainOutput:
    return edge.fit(model.weights, mu=edge.settings.mu).weights, {}


FEDPROX = Strategy(train=train, needs=Needs(proximal=True))
