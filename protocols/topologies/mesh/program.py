"""The mesh: Algorithm 4 of "Generative Federated Learning for Smart Prediction and
Recommendation Applications".

The paper averages a node's neighbours and leaves the node itself out, which makes two nodes swap
models for ever. That is `mesh.mixing = "neighbours"`. The default is Metropolis weights.
"""

from collections.abc import Iterable, Sequence

from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.training import Update
from fedrig.protocols.topologies.base import Link, Node, State, Topology
from fedrig.protocols.topologies.mesh.graphs import (
    edge_links,
    fewest_neighbours,
    is_bipartite,
    is_complete,
)
from fedrig.protocols.topologies.mesh.settings import MeshSettings
from fedrig.protocols.topologies.names import in_order
from fedrig.protocols.topologies.shared_steps import edges_to_cloud, hand_out, held_or_first


async def edge(node: Node, state: State) -> State:
    """Trains if it is sampled, swaps models with its neighbours, and mixes them."""
    model = await held_or_first(node, state)
    if node.is_chosen:
        own = await node.train(model)
    else:
        own = Update(weights=model.weights, share=node.share(node.name))
    node.send(node.neighbours("edge"), "update", own)
    heard = await node.gather(node.neighbours("edge"), "update", Update)

    if MeshSettings.of(node.settings).mesh.mixing == "neighbours" and heard:
        shares = dict.fromkeys(heard, 1.0)
    else:
        shares = metropolis(node, heard)
    updates = heard | {node.name: own}
    mixed = [updates[name].counting(shares[name]) for name in in_order(shares)]
    return state.holding(await node.aggregate(model, mixed))


def metropolis(node: Node, heard: Iterable[str]) -> dict[str, float]:
    """Mixing weights that keep the row-weighted mean of all models unchanged, on any graph.

    With equal shards a neighbour counts 1 / (1 + the larger of the two degrees). On a full graph
    these are FedAvg's weights. The node itself gets the rest, that of silent neighbours too.
    """

    def rows_around(name: str) -> float:
        return node.share(name) + node.share(*node.neighbours("edge", of=name))

    here = rows_around(node.name)
    shares = {name: node.share(name) / max(here, rows_around(name)) for name in heard}
    return shares | {node.name: max(0.0, 1 - sum(shares.values()))}


def links(settings: Experiment, names: Sequence[str]) -> list[Link]:
    """The graph's links, and one from each edge to the cloud for the first model."""
    between = list(filter(set(names).issuperset, edge_links(settings)))
    return between + edges_to_cloud(settings, names)


def sees_all(settings: Experiment) -> bool:
    """Only on a full graph, with Metropolis weights, does every edge compute FedAvg's mean."""
    return MeshSettings.of(settings).mesh.mixing == "metropolis" and is_complete(settings)


def fewest_updates(settings: Experiment) -> int:
    """An edge mixes its neighbours' updates, and with Metropolis weights its own."""
    return fewest_neighbours(settings) + int(MeshSettings.of(settings).mesh.mixing == "metropolis")


def notes(settings: Experiment) -> list[str]:
    """Without the node itself in the mean, models swing between a bipartite graph's two sides."""
    if MeshSettings.of(settings).mesh.mixing == "neighbours" and is_bipartite(settings):
        return [
            "This graph has two sides that link only to each other, so with mesh.mixing = "
            '"neighbours" the models swing between them and never agree.'
        ]
    return []


MESH = Topology(
    links=links,
    cloud=hand_out,
    edge=edge,
    holder="edge",
    aggregators=("edge",),
    sees_all=sees_all,
    fewest_updates=fewest_updates,
    notes=notes,
    settings=MeshSettings,
)
TOPOLOGIES = {"mesh": MESH}
