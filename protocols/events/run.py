"""Events in the course of a run, as its launcher and coordinator see them."""

from dataclasses import dataclass, field
from pathlib import Path

from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.events.node import NodeEvent
from fedrig.protocols.events.stream import Detail, Event


@dataclass(frozen=True)
class RunPlanned(Event):
    """The table is read and the settings are checked."""

    data_name: str
    is_simulated: bool
    rows: int
    settings: Experiment
    fogs: int  # none in a topology without that role
    noun: str = "row"  # what one example is


@dataclass(frozen=True)
class Note(Event):
    """Something that the user should know about their table or settings."""

    text: str


@dataclass(frozen=True)
class NodePrinted(Event):
    """A line that the user's code printed on a node."""

    node: str
    text: str


@dataclass(frozen=True)
class JoinCodeIssued(Event):
    """Edges can now be started by hand. The code is a secret, so this event is never logged."""

    addresses: list[str]  # the likeliest first
    ports: list[int]  # that a firewall must let through: the coordinator's, the cloud's, the fogs'
    code: str = field(repr=False)
    has_lobby: bool = False


@dataclass(frozen=True)
class PageServed(Event):
    """The live page is up. The second address has the token in it, so this is never logged."""

    url: str
    control_url: str = field(repr=False)


@dataclass(frozen=True)
class StartRefused(Event):
    """The run was asked to start, and cannot with those who are in its lobby."""

    reason: str


@dataclass(frozen=True)
class PlacesKept(Event):
    """The run starts with empty places, for latecomers."""

    logged_as = "places kept"
    irreproducible = "it started with empty places"

    places: list[str]


@dataclass(frozen=True)
class NodesAwaited(Event):
    """The coordinator is waiting for every node to join."""

    nodes: int
    by_hand: int


@dataclass(frozen=True)
class NodeJoined(Event):
    """A node was admitted for the first time."""

    logged_as = "joined"
    not_logged = ("has_data", "by_hand")

    node: str
    host: str
    pid: int
    has_data: bool
    # For a node that was started by hand: how many are in, and out of how many if that is known.
    by_hand: tuple[int, int | None] | None
    label: str = ""  # the name that its owner gave


@dataclass(frozen=True)
class NodeLeft(Event):
    """A node that was started by hand went away, or was refused, before the start."""

    logged_as = "left"

    node: str
    reason: str
    label: str = ""


@dataclass(frozen=True)
class TablesCompared(Event):
    """The sites' own tables have been set side by side."""

    table: list[list[str]]  # a heading, and then a row for each column
    differences: list[str]  # each with its remedy
    is_waiting: bool  # whether the run waits until one of the sites has mended its table
    may_be_real: list[str] = field(default_factory=list)  # the columns that `accept` can let pass


@dataclass(frozen=True)
class NodeLost(Event):
    """A node died, froze or broke the protocol."""

    logged_as = "lost"
    not_logged = ("is_news",)
    irreproducible = "a node was lost"

    node: str
    reason: str
    is_news: bool  # False if it keeps the run from starting, whose error then says it all
    label: str = ""


@dataclass(frozen=True)
class NodeRejoined(Event):
    """A node that was lost takes part again."""

    logged_as = "rejoined"

    node: str
    host: str
    pid: int
    label: str = ""


@dataclass(frozen=True)
class NodesCompiling(Event):
    """The nodes are building and compiling the model."""

    ready: int
    nodes: int


@dataclass(frozen=True)
class Augmenting(Event):
    """The nodes are making synthetic rows."""


@dataclass(frozen=True)
class RunResumed(Event):
    """The nodes have been given their state from a checkpoint."""

    logged_as = "resumed"


@dataclass(frozen=True)
class RoundStarted(Event):
    """A round is about to begin."""

    round: int


@dataclass(frozen=True)
class RoundFinished(Event):
    """A round's model has been evaluated and its figures written."""

    round: int
    metric: str  # such as accuracy
    score: float | None
    loss: float | None
    test_rows: int
    planned_test_rows: int


@dataclass(frozen=True)
class SavingModels(Event):
    """The rounds are over, and the models are being written as Keras files."""


@dataclass(frozen=True)
class RunResumable(Event):
    """The run has ended early, and `fedrig resume` can finish it."""

    folder: Path
    options: tuple[str, ...]  # that place its nodes where they were, and mend what stopped it


@dataclass(frozen=True)
class RunStopped(Event):
    """A round could not be finished, which ends the run."""

    logged_as = "failed"

    reason: str


@dataclass(frozen=True)
class TierLoadStarted(Event):
    """A response-time measurement is sending requests to one tier."""

    tier: str
    requests: int
    rate: float


@dataclass(frozen=True)
class NodeReported(Event):
    """An event from inside a round, with the node that reported it and the round that it was in."""

    node: str
    round: int
    event: NodeEvent

    def log_entry(self) -> dict[str, Detail] | None:
        """The node's own entry, if it has one, with its name and round."""
        own = self.event.log_entry()
        return own and {"round": self.round, "node": self.node, **own}
