"""A topology of your own: fedrig run --topology examples/relay_topology.py:RELAY

The model goes from the cloud through every edge in turn, and back.
"""

from itertools import pairwise

from fedrig import Model, Node, State, Topology, Update


async def cloud(node: Node, state: State) -> State:
    node.send(node.edges[0], "model", state.model.for_edges())
    last = await node.receive(node.edges[-1], "update", Update, patience=len(node.edges))
    everyones = Update(weights=last.weights, share=1, edges=node.edges)
    return state.holding(await node.aggregate(state.model, [everyones]))


async def edge(node: Node, state: State) -> State:
    path = ["cloud", *node.edges, "cloud"]
    at = path.index(node.name)
    update = await node.train(await node.receive(path[at - 1], "model", Model, patience=at))
    if path[at + 1] == "cloud":
        node.send("cloud", "update", update)
    else:
        node.send(path[at + 1], "model", Model(weights=update.weights))
    return state


def links(settings, names):
    edges = [name for name in names if name.startswith("edge")]
    return [(edges[0], "cloud"), *pairwise(edges), (edges[-1], "cloud")]


RELAY = Topology(links=links, cloud=cloud, edge=edge)
