"""The rule for nodes that bring their own data: their rows never leave them."""

from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.topologies.base import Topology


def rows_leave_edges(settings: Experiment, topology: Topology) -> str | None:
    """What in the experiment would send rows away from their edge, if anything."""
    if topology.trainer != "edge":
        return "this topology uploads them. Choose star, mesh, fog or local"
    if settings.has_pooled_gan:
        return "a pooled GAN would need them. Unset synthetic.pooled"
    return None
