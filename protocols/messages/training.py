"""What nodes send one another inside a round. Only these count as the experiment's bytes."""

from typing import Annotated

from pydantic import Field

from fedrig.protocols.arrays import Array, FloatRows, Floats, Ints
from fedrig.protocols.messages.base import AnyMessage, Message

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
FEWEST_TO_OUTVOTE = 3  # updates, among which a robust rule can tell a bad one from the rest


class Model(Message):
    """A model as one vector: trainable weights first, then running statistics."""

    weights: Floats
    hints: dict[str, Array] = {}  # what a strategy's edge half needs, such as a control variate
    state: dict[str, Array] = {}  # what only its aggregator half needs, such as momentum

    def for_edges(self) -> "Model":
        """The model without the state that only an aggregator needs."""
        return self.model_copy(update={"state": {}}) if self.state else self


class Update(Message):
    """Trained weights from one edge, or from several combined."""

    weights: Floats
    share: Amount  # how much it counts in a mean: its part of all the training rows
    edges: list[str] = []  # whose training is in it
    extras: dict[str, Array] = {}  # added up whenever updates are combined

    def counting(self, share: float) -> "Update":
        """The same update with another share."""
        return self.model_copy(update={"share": share})


class UpdateBundle(Update):
    """Several updates combined, for a rule that must still see each edge's own higher up.

    A median of the fogs' medians is no median: one bad edge can be all or half of a small fog.
    """

    parts: list[Update]

    def parts_only(self) -> "UpdateBundle":
        """Without the combined weights, which the next aggregator has no use for."""
        return self.model_copy(update={"weights": self.weights[:0]})


class Examples(Message):
    """An edge's training rows, as the model reads them. Only cloud-only learning sends these."""

    features: FloatRows
    labels: Ints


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
