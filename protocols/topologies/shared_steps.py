"""Steps that several topologies have in common."""

from collections.abc import Sequence

from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.training import Model
from fedrig.protocols.topologies.base import Link, Node, State
from fedrig.protocols.topologies.names import CLOUD, with_role


def edges_to_cloud(settings: Experiment, names: Sequence[str]) -> list[Link]:
    """A link from each edge to the cloud."""
    return [(edge, CLOUD) for edge in with_role("edge", names)] if CLOUD in names else []


async def hand_out(node: Node, state: State) -> State:
    """On the cloud: gives its model to the newcomers among its neighbours."""
    linked = {*node.neighbours("fog"), *node.neighbours("edge")}
    newcomers = [name for name in node.newcomers if name in linked]
    node.send(newcomers, "first", state.model.for_edges(), lossless=True)
    return state


async def held_or_first(node: Node, state: State) -> Model:
    """The model that this node holds, or else the one that the cloud hands out."""
    return state.held or await node.receive(CLOUD, "first", Model)
