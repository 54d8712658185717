"""FedProx: Li et al., "Federated Optimization in Heterogeneous Networks".

Each local step is also pulled towards the model that the edge received, by `mu`.
"""

from fedrig.node.strategies.parts import Edge, Needs, Strategy, Trained
from fedrig.protocols.messages import Model


def train(edge: Edge, model: Model) -> Trained:
    return edge.fit(model.weights, mu=edge.settings.mu).weights, {}


FEDPROX = Strategy(train=train, needs=Needs(proximal=True))
