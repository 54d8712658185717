"""FedProx: Li et al., "Federated Optimization in Heterogeneous Networks".

Each local step is also pulled towards the model that the edge received, by `mu`.
"""

from fedrig.node.strategies.base import Edge, Needs, Strategy, TrainOutput
from fedrig.protocols.config.section import OwnSettings, setting
from fedrig.protocols.messages.training import Model


class FedProxSettings(OwnSettings):
    """The key that FedProx adds to an experiment."""

    mu: float = setting(
        0.01,
        "In fedprox, how strongly local training is pulled towards the global model.",
        ge=0,
        le=1e6,
    )


def train(edge: Edge, model: Model) -> TrainOutput:
    """Local steps with the proximal term."""
    return edge.fit(model.weights, mu=FedProxSettings.of(edge.settings).mu).weights, {}


STRATEGIES = {
    "fedprox": Strategy(train=train, needs=Needs(proximal=True), settings=FedProxSettings)
}
