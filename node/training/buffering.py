"""The verb of asynchronous training: taking the earliest updates, and leaving the rest for
later."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import cast

from fedrig.node.network.backlog import Outstanding, shifted
from fedrig.node.network.peers import Arrival
from fedrig.node.network.waits import Wait
from fedrig.node.training.exchange import RoundExchange
from fedrig.protocols.emulation.units import DECOMPRESS, MODEL_SUMMED, unit
from fedrig.protocols.events.node import UpdatesTaken
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.training import Model, Update
from fedrig.protocols.topologies.base import Buffered
from fedrig.protocols.topologies.names import in_order


class BufferingExchange(RoundExchange):
    """Adds `gather_earliest` to the verbs that pass messages."""

    async def gather_earliest(
        self, edges: Iterable[str], topic: str, count: int, *, sent: Model
    ) -> list[Buffered]:
        if count < 1:
            raise ValueError(f"gather_earliest takes 1 or more updates, and not {count}")
        await self.send_encoded()
        waiting, began = self._still_outstanding(topic), self._order.elapsed
        shared = self._learner.programs.pipeline.shared
        base = shared.joined(shared.of(sent.weights))  # like the updates, without local layers
        for edge in self._linked(edges):
            if edge in waiting:
                raise ValueError(f"{edge} has an update outstanding. Ask only those in node.chosen")
            decode = partial(self._decoded, edge, topic, since=None) if self._coder else None
            waiting[edge] = Outstanding(self.round, base, decode)
        here = {
            edge: shifted(arrival, -began)
            for edge in in_order(waiting)
            if (arrival := waiting[edge].arrival)
        }
        awaited = in_order(waiting.keys() - here.keys())
        outcome = await self._wait(Wait(senders=awaited, topic=topic, most=count, earlier=here))

        arrivals = {edge: each for edge, each in (outcome.left | outcome.taken).items() if each}
        work = partial(self._sound_updates, arrivals, waiting)
        updates = await self._in_worker(work, len(arrivals)) if self._coder else work()
        self._resources.backlog.by_topic[topic] = left = {}
        for edge, arrival in outcome.left.items():
            if not arrival:
                self._peers.carried[topic, edge], left[edge] = waiting[edge].round, waiting[edge]
            elif edge in updates:
                packet = arrival.packet.model_copy(update={"body": updates[edge]})
                busy_until = self._peers.modelled.receiving_until(arrival.link)
                kept = shifted(replace(arrival, packet=packet), began, busy_until)
                left[edge] = Outstanding(waiting[edge].round, waiting[edge].base, arrival=kept)

        trainable = self._learner.net.trainable_size
        taken = {
            edge: Buffered(
                updates[edge], self.round - waiting[edge].round, waiting[edge].base, trainable
            )
            for edge in in_order(outcome.taken)
            if edge in updates
        }
        self._work.count(unit(DECOMPRESS, self.settings.compress), len(outcome.taken))
        self._work.count(MODEL_SUMMED, len(taken))  # each is moved onto the latest model
        self._emit(UpdatesTaken(staleness={edge: each.staleness for edge, each in taken.items()}))
        self.saw_fault |= len(taken) < min(count, len(waiting))
        await self.seed_global_generators()
        return list(taken.values())

    def _still_outstanding(self, topic: str) -> dict[str, Outstanding]:
        """From earlier rounds, but for the updates of edges that are lost or have given up."""
        peers = self._peers
        return {
            edge: each
            for edge, each in self._resources.backlog.by_topic.get(topic, {}).items()
            if edge not in peers.lost and (each.arrival or (topic, edge) in peers.carried)
        }

    def _sound_updates(
        self, arrivals: Mapping[str, Arrival], waiting: Mapping[str, Outstanding]
    ) -> dict[str, Update]:
        sound: dict[str, Message] = {}
        for edge, arrival in arrivals.items():
            body, asked = arrival.packet.body, waiting[edge]
            if asked.arrival:  # decoded and checked in an earlier round
                sound[edge] = body
            elif found := self._decoded_if_sound(edge, body, Update, asked.decode):
                sound[edge] = found
        return cast(dict[str, Update], sound)
