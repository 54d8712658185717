"""The built-in topologies, one to a file."""

from fedrig.protocols import plugins
from fedrig.protocols.rounds import Topology
from fedrig.protocols.settings import Experiment
from fedrig.protocols.topologies.baselines import CLOUD_ONLY, LOCAL
from fedrig.protocols.topologies.fog import FOG
from fedrig.protocols.topologies.mesh import MESH
from fedrig.protocols.topologies.star import STAR

BUILT_IN = {"star": STAR, "mesh": MESH, "fog": FOG, "cloud": CLOUD_ONLY, "local": LOCAL}


def topology_of(settings: Experiment) -> Topology:
    return plugins.choose(settings.topology, BUILT_IN, Topology)
