"""A federated-learning testbed made of real processes and real sockets.

Example:
    run = fedrig.run(topology="mesh", edges=8)
    run.result["test"]["accuracy"]
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedrig.errors import BadInput as BadInput
    from fedrig.errors import RunFailed as RunFailed
    from fedrig.launch.api.client import Client as Client
    from fedrig.launch.api.data import data as data
    from fedrig.launch.api.inference import predict as predict
    from fedrig.launch.api.latency import latency as latency
    from fedrig.launch.api.reports import report as report
    from fedrig.launch.api.runs import Run as Run
    from fedrig.launch.api.runs import resume as resume
    from fedrig.launch.api.runs import run as run
    from fedrig.launch.api.studies import Study as Study
    from fedrig.launch.api.studies import compare as compare
    from fedrig.launch.api.synthesis import synth as synth
    from fedrig.node.strategies.base import Aggregator as Aggregator
    from fedrig.node.strategies.base import Edge as Edge
    from fedrig.node.strategies.base import Needs as Needs
    from fedrig.node.strategies.base import Strategy as Strategy
    from fedrig.protocols.messages.base import Message as Message
    from fedrig.protocols.messages.training import Model as Model
    from fedrig.protocols.messages.training import Update as Update
    from fedrig.protocols.topologies.base import Node as Node
    from fedrig.protocols.topologies.base import State as State
    from fedrig.protocols.topologies.base import Topology as Topology

# Loaded on first use, so that importing fedrig costs nothing.
_NAMES = {
    "launch.api.runs": ("run", "resume", "Run"),
    "launch.api.reports": ("report",),
    "launch.api.latency": ("latency",),
    "launch.api.inference": ("predict",),
    "launch.api.client": ("Client",),
    "launch.api.studies": ("compare", "Study"),
    "launch.api.data": ("data",),
    "launch.api.synthesis": ("synth",),
    "node.strategies.base": ("Strategy", "Needs", "Edge", "Aggregator"),
    "errors": ("BadInput", "RunFailed"),
    "protocols.messages.training": ("Model", "Update"),
    "protocols.topologies.base": ("Topology", "Node", "State"),
    "protocols.messages.base": ("Message",),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("fedrig.protocols.version").VERSION
    if name not in _HOMES:
        raise AttributeError(f"module 'fedrig' has no attribute {name!r}")
    return getattr(import_module(f"fedrig.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
