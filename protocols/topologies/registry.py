"""The built-in topologies. To add one, add a file here with a dict called `TOPOLOGIES`."""

from fedrig.protocols.config import plugins
from fedrig.protocols.config.discovery import discover
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.topologies.base import Topology

BUILT_IN: dict[str, Topology] = discover(__package__, "TOPOLOGIES")


def topology_of(settings: Experiment) -> Topology:
    """The built-in or user's topology that the settings name."""
    return plugins.choose(settings, "topology", BUILT_IN, Topology)
