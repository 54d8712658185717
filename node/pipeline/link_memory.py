"""What a node's pipeline keeps from round to round. `coder.py` explains the copies."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from fedrig.node.pipeline.changes import Base
from fedrig.protocols.arrays import Array


@dataclass
class LinkMemory:
    """One node's error feedback and copies. A kind is "model" or "update".

    Attributes:
        feedback: What the stages have left out of this node's updates so far.
        sent: By kind, the copy that this node's peers hold, and which peers those are.
        received: By kind and sender, the copies that this node holds.
    """

    feedback: dict[str, Array] = field(default_factory=dict)
    sent: dict[str, tuple[Base, set[str]]] = field(default_factory=dict)
    received: dict[tuple[str, str], Base] = field(default_factory=dict)

    def begin_round(self, out_of_step: Collection[str], name: str, was_away: bool) -> None:
        """Those that are out of step may no longer hold the latest copies.

        If this node is among them and has missed a round, it cannot know who else was meanwhile.
        """
        if was_away and name in out_of_step:
            self.sent.clear()
        for _, holders in self.sent.values():
            holders.difference_update(out_of_step)

    def copies(self) -> dict[str, Array]:
        """`sent` and `received` as named arrays, for a checkpoint."""
        arrays = dict[str, Array]()
        for kind, (base, holders) in self.sent.items():
            arrays[f"sent {kind}"] = base.weights
            arrays[f"holders {kind}"] = np.frombuffer(" ".join(sorted(holders)).encode(), np.uint8)
        return arrays | {f"received {k} {s}": b.weights for (k, s), b in self.received.items()}

    @classmethod
    def of(cls, feedback: dict[str, Array], arrays: Mapping[str, Array]) -> LinkMemory:
        """From a checkpoint."""
        memory = cls(feedback)
        for name, array in arrays.items():
            match name.split():
                case ["sent", kind]:
                    holders = arrays[f"holders {kind}"].tobytes().decode().split()
                    memory.sent[kind] = Base(array), set(holders)
                case ["received", kind, sender]:
                    memory.received[kind, sender] = Base(array)
        return memory
