"""The built-in topologies, one to a file."""

from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.topologies.base import Topology
from fedrig.protocols.topologies.baselines import CLOUD_ONLY, LOCAL
from fedrig.protocols.topologies.fog.program import FOG
from fedrig.protocols.topologies.mesh.program import MESH
from fedrig.protocols.topologies.star import STAR

BUILT_IN = {"star": STAR, "mesh": MESH, "fog": FOG, "cloud": CLOUD_ONLY, "local": LOCAL}


def topology_of(settings: Experiment) -> Topology:
    return plugins.choose(settings.topology, BUILT_IN, Topology)
