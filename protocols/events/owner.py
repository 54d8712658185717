"""Events for the person who started a node by hand. They stay on that machine."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedrig.protocols.arrays import FloatRows, Floats
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.events.stream import Event
from fedrig.protocols.messages.control import Standings
from fedrig.protocols.tasks.base import Truth
from fedrig.protocols.wire.connection import Address


@dataclass(frozen=True)
class CoordinatorAwaited(Event):
    """Nothing answers at the coordinator's address yet."""

    address: Address
    error: OSError | None  # None if it has answered there before, so that the address is right


@dataclass(frozen=True)
class RunFound(Event):
    """The code is right, and the node has all that the run asks for. It loads TensorFlow next."""


@dataclass(frozen=True)
class PlaceAwaited(Event):
    """The run has no free place, so the node waits for one, or for the next run."""


@dataclass(frozen=True)
class PortsBlocked(Event):
    """The coordinator answers, but a firewall seems to guard the ports of its cloud or fogs."""

    host: str
    ports: list[int]


@dataclass(frozen=True)
class RunMissed(Event):
    """The node's run ended while the node was away, and another has begun."""


@dataclass(frozen=True)
class JoinedRun(Event):
    """The node has its certificate, and so its name."""

    name: str
    label: str = ""


@dataclass(frozen=True)
class CoordinatorLost(Event):
    """The connection to the coordinator ended, and the node will try to come back."""

    name: str
    reason: str


@dataclass(frozen=True)
class RoundPlayed(Event):
    """The node's part in a round is over."""

    round: int
    rounds: int


@dataclass(frozen=True)
class NodePrepared(Event):
    """An edge has built its model."""

    name: str
    settings: Experiment
    encoding: Any  # a `datasets.tabular.encoding.Encoding`
    train_rows: int
    test: Truth
    own: Any  # if it has its own table, the `node.training.local_data.OwnRows`


@dataclass(frozen=True)
class OwnRowsScored(Event):
    """An edge has scored models on its test rows, exactly. What it sends may be coarser."""

    round: int
    outputs: dict[str, FloatRows]  # of the "global" and the "personalised" model
    final_weights: dict[str, Floats]  # after the last round, by the names of their files
    epsilon: float | None = None  # that this edge has spent so far, by its own account


@dataclass(frozen=True)
class StandingsReceived(Event):
    """The coordinator has said how the whole run is doing."""

    standings: Standings


@dataclass(frozen=True)
class ModelsSaved(Event):
    """The global and personalised models are in the folder that the owner named."""

    folder: Path


@dataclass(frozen=True)
class RunEnded(Event):
    """The coordinator has dismissed the node."""

    finished: bool
