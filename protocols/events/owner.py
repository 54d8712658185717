"""Events for the person who started a node by hand. They stay on that machine."""

from dataclasses import dataclass
from pathlib import Path

from fedrig.protocols.events.stream import Event


@dataclass(frozen=True)
class CoordinatorAwaited(Event):
    """Nothing answers at the coordinator's address yet."""

    address: str


@dataclass(frozen=True)
class JoinedRun(Event):
    """The node has its certificate, and so its name."""

    name: str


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
class ModelsSaved(Event):
    """The global and personalised models are in the folder that the owner named."""

    folder: Path


@dataclass(frozen=True)
class RunEnded(Event):
    """The coordinator has dismissed the node."""

    finished: bool
