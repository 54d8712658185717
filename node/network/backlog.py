"""The updates that an asynchronous aggregator has asked for, and has not yet taken.

With the modelled clock such an update is really here already, since its edge trained in the round
in which it was sent the model. It stays here until its modelled time has come, and so is a part of
every checkpoint. With the measured clock its edge may still be training.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fedrig.node.network.peers import Arrival
from fedrig.protocols.arrays import Array, Floats
from fedrig.protocols.emulation.links import LinkProfile
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.training import Packet, Update


@dataclass(frozen=True)
class Outstanding:
    """One edge's update that has not been taken.

    Attributes:
        round: In which the edge was sent its model.
        base: That model's weights.
        decode: Undoes compression, as the aggregator would have in that round.
        arrival: If it is here and sound: decoded, and with its times counted from the run's start.
    """

    round: int
    base: Floats
    decode: Callable[[Message], Message] | None = None
    arrival: Arrival | None = None


def shifted(arrival: Arrival, seconds: float, not_before: float = -np.inf) -> Arrival:
    """The same message so much later. Its first bit waits for an interface that is busy."""
    first_bit = max(arrival.first_bit, not_before)
    times = {
        "sent": max(0.0, arrival.packet.sent + seconds),
        "first_bit": first_bit + seconds,
        "upload_seconds": max(0.0, arrival.last_bit - first_bit),
    }
    return replace(arrival, packet=arrival.packet.model_copy(update=times))


class Backlog:
    """What is outstanding, by topic and then by edge."""

    def __init__(self) -> None:
        self.by_topic: dict[str, dict[str, Outstanding]] = {}

    @property
    def edges(self) -> list[str]:
        """Those that are not to be sent another model yet."""
        return [edge for waiting in self.by_topic.values() for edge in waiting]

    def as_arrays(self) -> dict[str, Array]:
        """The updates that are here, for a checkpoint. Each model that they share is kept once."""
        arrays: dict[str, Array] = {}
        for topic, waiting in self.by_topic.items():
            for edge, each in waiting.items():
                if not (arrival := each.arrival) or not isinstance(arrival.packet.body, Update):
                    continue
                packet, update = arrival.packet, arrival.packet.body
                times = packet.sent, packet.first_bit, packet.upload_seconds
                facts = np.array([each.round, arrival.size, update.share, *times])
                named = {"facts": facts, "weights": update.weights}
                named |= {f"extra {key}": extra for key, extra in update.extras.items()}
                arrays |= {f"{topic}\n{edge}\n{key}": array for key, array in named.items()}
                arrays[f"{topic}\n\n{each.round}"] = each.base
        return arrays

    def restore(self, arrays: Mapping[str, Array], link: LinkProfile) -> None:
        """The inverse of `as_arrays`. `link` is the one from an edge to this node."""
        parts: dict[tuple[str, str], dict[str, Array]] = {}
        for name, array in arrays.items():
            topic, edge, key = name.split("\n", 2)
            parts.setdefault((topic, edge), {})[key] = array
        self.by_topic = {}
        for (topic, edge), named in parts.items():
            if not edge:
                continue
            round, size, share, sent, first_bit, upload = named.pop("facts").tolist()
            weights = named.pop("weights")
            extras = {key.removeprefix("extra "): extra for key, extra in named.items()}
            packet = Packet(
                round=int(round),
                topic=topic,
                body=Update(weights=weights, share=share, edges=[edge], extras=extras),
                sent=sent,
                first_bit=first_bit,
                upload_seconds=upload,
            )
            self.by_topic.setdefault(topic, {})[edge] = Outstanding(
                packet.round,
                parts[topic, ""][str(packet.round)],
                arrival=Arrival(packet, int(size), link),
            )
