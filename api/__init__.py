"""A federated-learning testbed made of real processes and real sockets.

Example:
    run = fedrig.run(topology="mesh", edges=8)
    run.result["test"]["accuracy"]
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedrig.launch.client import Client as Client
    from fedrig.launch.latency import latency as latency
    from fedrig.launch.reporting import report as report
    from fedrig.launch.runs import Run as Run
    from fedrig.launch.runs import resume as resume
    from fedrig.launch.runs import run as run
    from fedrig.launch.studies import Study as Study
    from fedrig.launch.studies import compare as compare
    from fedrig.launch.tables import data as data
    from fedrig.launch.tables import synth as synth
    from fedrig.launch.trained import predict as predict
    from fedrig.node.strategies.parts import Aggregator as Aggregator
    from fedrig.node.strategies.parts import Edge as Edge
    from fedrig.node.strategies.parts import Needs as Needs
    from fedrig.node.strategies.parts import Strategy as Strategy
    from fedrig.protocols.errors import BadInput as BadInput
    from fedrig.protocols.errors import RunFailed as RunFailed
    from fedrig.protocols.messages import Model as Model
    from fedrig.protocols.messages import Update as Update
    from fedrig.protocols.rounds import Node as Node
    from fedrig.protocols.rounds import State as State
    from fedrig.protocols.rounds import Topology as Topology
    from fedrig.protocols.wire.message import Message as Message

# Loaded on first use, so that importing fedrig costs nothing.
_NAMES = {
    "launch.runs": ("run", "resume", "Run"),
    "launch.reporting": ("report",),
    "launch.latency": ("latency",),
    "launch.trained": ("predict",),
    "launch.client": ("Client",),
    "launch.studies": ("compare", "Study"),
    "launch.tables": ("data", "synth"),
    "node.strategies.parts": ("Strategy", "Needs", "Edge", "Aggregator"),
    "protocols.errors": ("BadInput", "RunFailed"),
    "protocols.messages": ("Model", "Update"),
    "protocols.rounds": ("Topology", "Node", "State"),
    "protocols.wire.message": ("Message",),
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
