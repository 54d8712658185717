"""Ditto: Li et al., "Ditto: Fair and Robust Federated Learning Through Personalization".

The global model is FedAvg's. Beside it each edge trains a model of its own, which it never sends,
and which is pulled towards the global one. An edge's own model starts as the first global model
that it is sent, where the paper leaves that open.
"""

from fedrig.node.strategies.base import Edge, Needs, Strategy, TrainOutput
from fedrig.protocols.config.section import OwnSettings, setting
from fedrig.protocols.messages.training import Model


class DittoSettings(OwnSettings):
    """The key that Ditto adds to an experiment."""

    ditto_lambda: float = setting(
        0.1,
        "In ditto, how strongly each edge's personalised model is pulled towards the global model.",
        ge=0,
        le=1e6,
    )


def train(edge: Edge, model: Model) -> TrainOutput:
    """Algorithm 2: the local steps twice, for the global model and for the edge's own."""
    update = edge.fit(model.weights)
    own = model.weights if edge.kept is None else edge.kept
    pull = DittoSettings.of(edge.settings).ditto_lambda
    edge.keep(edge.fit(own, mu=pull, anchor=model.weights).weights)
    return update.weights, {}


_NEEDS = Needs(proximal=True, anchor=True, fits=2, aggregation=True)
STRATEGIES = {"ditto": Strategy(train=train, needs=_NEEDS, settings=DittoSettings)}
