"""The two ways of not federating: all rows go to the cloud, or nothing goes anywhere."""

from fedrig.protocols.messages.training import Examples
from fedrig.protocols.topologies.base import Node, State, Topology
from fedrig.protocols.topologies.names import CLOUD, with_role
from fedrig.protocols.topologies.shared_steps import edges_to_cloud


async def upload(node: Node, state: State) -> State:
    """Cloud-only, on an edge: sends its rows, once."""
    if node.name in node.newcomers:
        node.send(CLOUD, "rows", node.examples())
    return state


async def train_on_all_rows(node: Node, state: State) -> State:
    """Cloud-only, on the cloud: takes in any new rows, and trains on all that it has."""
    if uploading := with_role("edge", node.newcomers):
        node.pool(await node.gather(uploading, "rows", Examples))
    return state.holding(await node.aggregate(state.model, [await node.train(state.model)]))


async def train_alone(node: Node, state: State) -> State:
    """Local, on an edge: trains its own model."""
    return state.holding(await node.aggregate(state.model, [await node.train(state.model)]))


async def rest(node: Node, state: State) -> State:
    """Local, on the cloud: nothing."""
    return state


CLOUD_ONLY = Topology(
    links=edges_to_cloud,
    cloud=train_on_all_rows,
    edge=upload,
    trainer="cloud",
    aggregators=(),
    is_new_until_counted=True,  # so rows that did not arrive are sent again
)
# Every edge makes the same first model from the seed, so not even that is sent.
LOCAL = Topology(
    links=lambda settings, names: [], cloud=rest, edge=train_alone, holder="edge", aggregators=()
)
TOPOLOGIES = {"cloud": CLOUD_ONLY, "local": LOCAL}
