"""Events inside a round. A node collects them, and sends them with its report on the round."""

import json
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from fedrig.protocols.events.stream import Detail, Event
from fedrig.protocols.messages.base import Message, from_plain, to_plain

Defect = Literal["wrong kind", "misshapen", "not finite", "out of step", "not unmasked"]


class NodeEvent(Message, Event):
    """An event that travels from a node to the coordinator."""


class DeadlineMissed(NodeEvent):
    """The node stopped waiting for some of its peers."""

    logged_as: ClassVar[str] = "deadline"
    irreproducible: ClassVar[str | None] = "a deadline fired"

    missing: list[str]
    topic: str
    waited_seconds: float


class ModelledDeadlineMissed(DeadlineMissed):
    """The same on the modelled clock, where it happens again in every repeat."""

    irreproducible: ClassVar[str | None] = None


class ArrivalOrderUsed(NodeEvent):
    """The node went on with the messages that really came first."""

    irreproducible: ClassVar[str] = "updates were taken in the order in which they really came"


class UpdatesTaken(NodeEvent):
    """An asynchronous aggregator has filled its buffer."""

    logged_as: ClassVar[str] = "buffer"

    staleness: dict[str, int]  # by edge: the server steps since the model that it trained on


class MessageDiscarded(NodeEvent):
    """A message, or the node's own result, could not be used."""

    logged_as: ClassVar[str] = "discarded"
    not_logged: ClassVar[tuple[str, ...]] = ("defect",)

    sender: str
    defect: Defect
    reason: str  # the defect, in detail


class MessageLate(NodeEvent):
    """A message came after the wait for it had ended."""

    logged_as: ClassVar[str] = "discarded"

    sender: str
    reason: Literal["late"] = "late"
    topic: str
    sent_in_round: int


class FaultInjected(NodeEvent):
    """One of the experiment's `faults` took effect."""

    logged_as: ClassVar[str] = "fault"
    irreproducible: ClassVar[str | None] = "a fault was staged"

    do: str
    phase: str
    for_seconds: float | None


class DelayModelled(FaultInjected):
    """A node was slowed on the modelled clock alone."""

    irreproducible: ClassVar[str | None] = None


class StateLost(NodeEvent):
    """An edge's part of a checkpoint was sealed on another machine, so it starts afresh."""

    logged_as: ClassVar[str] = "state lost"
    irreproducible: ClassVar[str] = "an edge could not open what it had sealed on another machine"


class _Measured(NodeEvent):
    """A topology's program looked at the real machine."""

    logged_as: ClassVar[str] = "measured"
    irreproducible: ClassVar[str] = "measured load or round trips were used"


class LoadMeasured(_Measured):
    """A program asked for its host's CPU load."""

    load: float


class RoundTripsMeasured(_Measured):
    """A program timed the round trip to its peers."""

    round_trip_seconds: dict[str, float]


class RowsAugmented(NodeEvent):
    """The node made synthetic rows, or was given some."""

    logged_as: ClassVar[str] = "augmented"

    rows: int


class GanRowsAugmented(RowsAugmented):
    """The node made synthetic rows with a GAN of its own."""

    steps: int
    kept_copies: bool


def _plain(details: object) -> dict[str, Detail]:
    """Whatever JSON can hold, with NumPy's numbers and arrays as Python's."""

    def converted(value: object) -> object:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        raise ValueError(f"log takes numbers, text, lists and dicts, and no {type(value).__name__}")

    if not isinstance(plain := json.loads(json.dumps(details, default=converted)), dict):
        raise ValueError("log takes the details as a dict")
    return plain


class PluginEvent(NodeEvent):
    """What a strategy or topology passed to `log`, such as an election or a swarm's choice."""

    name: str
    details: Annotated[dict[str, Detail], PlainValidator(_plain), PlainSerializer(lambda d: d)]

    def log_entry(self) -> dict[str, Detail]:
        """The name and details as they were given."""
        return {"event": self.name, **self.details}


def _node_event(value: object) -> NodeEvent:
    if not isinstance(event := from_plain(value), NodeEvent):
        raise ValueError("expected an event")
    return event


def _unpacked(value: object) -> list[NodeEvent]:
    if isinstance(value, np.ndarray):
        value = json.loads(value.tobytes())
    if not isinstance(value, list):
        raise ValueError("expected a list of events")
    return list(map(_node_event, value))


def _packed(events: list[NodeEvent]) -> object:
    if not events:
        return []
    return np.frombuffer(json.dumps(list(map(to_plain, events))).encode(), np.uint8)


# They travel in the payload, so that long lists in them do not count against the header's limit.
NodeEvents = Annotated[list[NodeEvent], PlainValidator(_unpacked), PlainSerializer(_packed)]
