"""The star: Algorithms 2 and 3 of "Generative Federated Learning for Smart Prediction and
Recommendation Applications".

Unlike the paper, only the sampled edges are sent the model, and edges count by their rows
unless `weighting` is "equal".
"""

from fedrig.protocols.messages.training import Model
from fedrig.protocols.topologies.base import Node, State, Topology
from fedrig.protocols.topologies.names import CLOUD
from fedrig.protocols.topologies.shared_steps import edges_to_cloud


async def cloud(node: Node, state: State) -> State:
    """Sends the model to the sampled edges, and aggregates what comes back."""
    node.send(node.chosen, "model", state.model.for_edges())
    updates = await node.gather_updates(node.chosen, "update")
    model = await node.aggregate(state.model, updates)
    if node.is_last_round:
        node.send(node.edges, "final", Model(weights=model.weights), lossless=True)
    return state.holding(model)


async def edge(node: Node, state: State) -> State:
    """Trains on the cloud's model, if it is sampled."""
    if node.is_chosen:
        model = await node.receive(CLOUD, "model", Model)
        node.send(CLOUD, "update", await node.train(model))
    if node.is_last_round:
        return state.holding(await node.receive(CLOUD, "final", Model, patience=2))
    return state


STAR = Topology(
    links=edges_to_cloud,
    cloud=cloud,
    edge=edge,
    sees_all=lambda settings: True,
    unsampled_edges_rest=True,
    sums_updates=True,
)
TOPOLOGIES = {"star": STAR}
