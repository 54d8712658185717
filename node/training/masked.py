"""A round with secure aggregation. A topology's program is the same as without it.

Where an edge's program sends an update, the edge takes the protocol's four steps, before the
program next waits or computes. Where an aggregator's gathers updates, it takes the other side of
them, and the program gets their mean. `node/masking/protocol.py` has the steps themselves.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from fedrig.errors import BadInput
from fedrig.node.masking.protocol import Masker, SumAbandoned, Unmasker
from fedrig.node.training.round import RoundContext
from fedrig.protocols.emulation.readings import AGGREGATION, EXCHANGE
from fedrig.protocols.emulation.units import MASK, UNMASK
from fedrig.protocols.events.node import MessageDiscarded
from fedrig.protocols.messages import masking
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.training import Model, Update
from fedrig.protocols.topologies.names import role_of

_NOTHING = np.zeros(0, np.uint8)
# For each step: its name, what an edge sends, and what tells an edge that the sum is given up.
_STEPS: list[tuple[str, type[Message], Message | None]] = [
    ("keys", masking.PublicKeys, masking.NeighbourKeys(names=[], keys=_NOTHING, total_share=0)),
    ("shares", masking.SealedShares, masking.SealedShares(names=[], shares=_NOTHING)),
    ("masking", masking.MaskedUpdate, masking.Survivors(names=[])),
    ("unmasking", masking.RevealedShares, None),
]


class MaskedRound(RoundContext):
    """The `Node` of a run with secure aggregation."""

    _unsent: tuple[tuple[str, str, Update], ...] = ()  # to whom, on which topic, and what

    def send(
        self,
        to: str | Iterable[str],
        topic: str,
        message: Message,
        *,
        since: Model | None = None,
        lossless: bool = False,
    ) -> None:
        if role_of(self.name) == "edge" and isinstance(message, Update) and isinstance(to, str):
            self._unsent += ((to, topic, message),)
        else:
            super().send(to, topic, message, since=since, lossless=lossless)

    async def send_encoded(self) -> None:
        unsent, self._unsent = self._unsent, ()
        for aggregator, topic, update in unsent:
            try:
                await self._send_masked(aggregator, topic, update)
            except SumAbandoned:
                self.saw_fault = True

    async def gather[M: Message](
        self,
        senders: Iterable[str],
        topic: str,
        kind: type[M],
        patience: int = 1,
        *,
        since: Model | None = None,
    ) -> dict[str, M]:
        """A program's waits are longer, since each sum below them may take several deadlines."""
        senders = list(senders)
        if kind is Update and any(role_of(sender) == "edge" for sender in senders):
            raise BadInput("Edges' updates are masked, so a topology must use gather_updates.")
        patience *= masking.MASKING_STEPS
        return await super().gather(senders, topic, kind, patience, since=since)

    async def _send_masked(self, aggregator: str, topic: str, update: Update) -> None:
        side = Masker(self.name, update, self._learner.net.trainable_size)
        steps: list[Callable[..., Message]] = [side.keys, side.shares, side.masked, side.revealed]
        heard: list[Message] = []
        for make, (step, _, reply) in zip(steps, _STEPS, strict=True):
            await self.inject_faults(step)
            if heard and isinstance(heard[0], masking.SealedShares):  # for all four steps
                self._work.count(MASK, 1 + len(heard[0].names))
            self.send(aggregator, f"{topic}: {step}", await self._computed(EXCHANGE, make, *heard))
            if reply:
                found = await super().gather([aggregator], f"{topic}: {step}", type(reply), 2)
                if not (heard := list(found.values())):
                    return

    async def gather_updates(self, edges: Iterable[str], topic: str) -> list[Update]:
        net, left = self._learner.net, list(edges)
        side = Unmasker(net.trainable_size, net.size)
        steps: list[Any] = [side.neighbours, side.forwarded, side.survivors, side.unmasked]
        for take, (step, kind, gives_up) in zip(steps, _STEPS, strict=True):
            came = await super().gather(left, f"{topic}: {step}", kind)
            try:
                made = await self._computed(AGGREGATION, take, came)
            except SumAbandoned as reason:
                self._discard(came, str(reason))
                made = {}
            if not gives_up:
                self.meter.enter(AGGREGATION)
                self._work.count(UNMASK, len(came))
                self.meter.enter(EXCHANGE)
                return [made] if made else []
            for edge in left:  # also one that is late, which would otherwise wait in vain
                self.send(edge, f"{topic}: {step}", made.get(edge, gives_up))
            self._discard(came.keys() - made.keys() if made else (), "its message was misshapen")
            if not (left := list(made)):
                break
        return []

    async def _computed[T](self, phase: int, work: Callable[..., T], *given: object) -> T:
        self.meter.enter(phase)
        try:
            size = len(given[0]) if given and isinstance(given[0], Mapping) else 0
            return await self._in_worker(partial(work, *given), size)
        finally:
            self.meter.enter(EXCHANGE)

    def _discard(self, edges: Iterable[str], why: str) -> None:
        for edge in edges:
            reason, self.saw_fault = f"not unmasked, as {why}", True
            self._emit(MessageDiscarded(sender=edge, defect="not unmasked", reason=reason))
