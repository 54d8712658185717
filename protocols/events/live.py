"""Events for the live page alone: what it shows, and the run's tables do not hold."""

from pydantic import BaseModel

from fedrig.protocols.events.stream import Event


class LiveEvent(BaseModel, Event):
    """An event that is kept in `live.jsonl`."""


class LauncherStarted(LiveEvent):
    """The run begins, or is resumed."""

    events_before: int  # the lines that `events.jsonl` had by then


class LobbyOpened(LiveEvent):
    """Edges can join by hand. The join code is not kept."""

    addresses: list[str]
    ports: list[int]
    is_manual: bool  # whether somebody starts the run


class StageReached(LiveEvent):
    """What goes on before and after the rounds, in words."""

    text: str
    is_waiting: bool  # for nodes to join


class EdgeData(BaseModel):
    """What the coordinator has been told of one edge's examples."""

    site: str | None = None
    rows: int = 0
    test_rows: int = 0
    classes: list[int] = []  # its training examples in each


class DataDescribed(LiveEvent):
    """The nodes are set up. A place that is kept for a latecomer is described too."""

    names: list[str]  # of all nodes, which the other events refer to by position
    edges: dict[str, EdgeData]
    data_name: str
    noun: str  # what one example is
    classes: list[str]
    metric: str  # that the run is judged by
    has_noisy_counts: bool = False  # as under differential privacy


class LinksChanged(LiveEvent):
    """The links among the nodes that are alive."""

    pairs: list[tuple[int, int]] | None  # None if there are too many to draw


class EdgesChosen(LiveEvent):
    """A round starts. Both sets are written by `names.as_mask`."""

    training: str
    behind: str  # still busy with an earlier round


class EdgesScored(LiveEvent):
    """The round's model on each edge's own test examples."""

    scores: dict[str, float]
    constant: dict[str, float]  # by metric, what a constant answer gets on all of them
