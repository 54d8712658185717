"""What nodes send one another inside a round. Only these count as the experiment's bytes."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fedrig.protocols.arrays import Array, Doubles, Floats, Ints
from fedrig.protocols.messages.base import AnyMessage, Message

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
FEWEST_TO_OUTVOTE = 3  # updates, among which a robust rule can tell a bad one from the rest


class Model(Message):
    """A model as one vector: trainable weights first, then running statistics."""

    weights: Floats
    hints: dict[str, Array] = {}  # what a strategy's edge half needs, such as a control variate
    state: dict[str, Array] = {}  # what only its aggregator half needs, such as momentum

    def for_edges(self) -> Model:
        """The model without the state that only an aggregator needs."""
        return self.model_copy(update={"state": {}}) if self.state else self


class Update(Message):
    """Trained weights from one edge, or from several combined."""

    weights: Floats
    share: Amount  # how much it counts in a mean: its part of all the training rows
    edges: list[str] = []  # whose training is in it
    extras: dict[str, Array] = {}  # added up whenever updates are combined

    def counting(self, share: float) -> Update:
        """The same update with another share."""
        return self.model_copy(update={"share": share})


class UpdateBundle(Update):
    """Several updates combined, for a rule that must still see each edge's own higher up.

    A median of the fogs' medians is no median: one bad edge can be all or half of a small fog.
    """

    parts: list[Update]

    def parts_only(self) -> UpdateBundle:
        """Without the combined weights, which the next aggregator has no use for."""
        return self.model_copy(update={"weights": self.weights[:0]})


class Coded(Message):
    """A `Model` or an `Update` on the wire, compressed or without the layers that stay local.

    `node/pipeline/coder.py` explains the bases. No field gives a size to allocate: the receiver
    knows the model's.
    """

    body: AnyMessage  # the message itself, with no weights in it
    base: Literal["whole", "zero", "model", "common", "copy"]  # what the change is from
    exact: Floats  # all shared weights if "whole"; otherwise the running statistics that changed
    changed: list[int] = []  # which those are, counting the shared statistics from 0
    checksum: int = 0  # of the base
    stages: list[dict[str, Array]] = []  # what each stage made of the trainable weights' change
    lengths: list[int] = []  # of the vector that each stage but the first was given
    is_copied: bool = False  # the receiver is to keep the result, as the next one's base
    parts: list[Coded] = []  # of an `UpdateBundle`


class Examples(Message):
    """An edge's examples, as the model reads them. Only cloud-only learning sends these."""

    features: Array  # a row for each example, or for each reading of a series
    labels: Ints
    targets: Doubles | None = None  # numbers or times, if the task has them
    ends: Ints | None = None  # of a series: each window's last reading
    length: int = 1  # and how many readings a window has

    def inputs(self, start: int, stop: int) -> Array:
        """A flat row for each of these examples. Windows are cut only now."""
        if self.ends is None:
            return self.features[start:stop]
        readings = self.ends[start:stop, None] + np.arange(1 - self.length, 1)
        return np.reshape(self.features[readings], (-1, self.length * self.features.shape[1]))


class RoundEnded(Message):
    """After a fault: nothing more will come from the sender in this round.

    `node/training/runner.py` explains this message and the next.
    """


class PeerFault(Message):
    """After a fault: the sender may be waiting in vain, and asks for `RoundEnded`."""


class Ping(Message):
    """Answered at once by the daemon, whatever its program is doing."""


class Packet(Message):
    """The envelope of every message between nodes.

    Times are seconds into the round, on the sender's modelled clock.
    """

    round: int
    topic: str
    body: AnyMessage
    sent: Amount
    first_bit: Amount = 0.0  # when it would reach the receiver, and how long the rest would take
    upload_seconds: Amount = 0.0
