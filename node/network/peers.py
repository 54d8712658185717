"""A node's links to other nodes: dialling, shaping, and the mailbox for their messages."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial

from fedrig.errors import PeerError
from fedrig.node.network.shaper import Shaper
from fedrig.protocols.aio import Waiters
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation import links
from fedrig.protocols.emulation.links import Interfaces, LinkProfile
from fedrig.protocols.events.node import MessageLate, NodeEvent
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.training import Packet, PeerFault, Ping, RoundEnded
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.names import Role, role_of
from fedrig.protocols.wire.connection import Address, Connection, Network
from fedrig.protocols.wire.frames import Frame, encode

REDIAL_SECONDS = 10.0  # for a peer whose link is down to open it again, each round
# Sending pauses after this much, so that a model for thousands of peers holds up no heartbeat.
BYTES_A_TURN = 32 * 1024**2


@dataclass(frozen=True)
class Arrival:
    """A message in the mailbox, with its frame's size and the link that it came over."""

    packet: Packet
    size: int
    link: LinkProfile


class Peers:
    """Sends to other nodes, and sorts what they send by round, topic and sender.

    A message for a later round is kept for it. One for an earlier round, or for a wait that has
    ended, is discarded as late.

    Attributes:
        changed: Wakes whoever waits, whenever a message comes or a link opens, drains or closes.
        modelled: This node's interfaces on the modelled clock, which starts anew each round.
    """

    def __init__(
        self,
        name: str,
        settings: Experiment,
        network: Network,
        emit: Callable[[NodeEvent], None],
        check_export: Callable[[Message], None],
    ) -> None:
        self._check_export = check_export
        self.name, self._seed, self._network, self._emit = name, settings.seed, network, emit
        self.link: Callable[[Role, Role], LinkProfile] = cache(
            partial(links.link_between, settings.links)
        )
        self.changed = Waiters()
        self.lost: frozenset[str] = frozenset()  # declared so by the coordinator
        self._role = role_of(name)
        self._loop = asyncio.get_running_loop()
        self._connections: dict[str, Connection] = {}
        self._unsent: dict[str, list[Frame]] = defaultdict(list)  # until that peer has dialled
        self._outbox: deque[tuple[str, Frame]] = deque()  # for the loop's next turns
        self._backlogged: set[str] = set()  # the peers that have not yet taken all that was written
        self._mail: dict[tuple[int, str], dict[str, Arrival]] = defaultdict(dict)
        self._done_with: dict[str, int] = {}  # the last round in which a peer will send no more
        self._shaper = Shaper()
        self._cut_until = -1.0
        self.fault_round = 0  # the latest in which a peer saw a fault, and said so
        self.on_peer_fault: Callable[[], None] = lambda: None
        self._round = 0
        self._closed_topics: set[tuple[str, str]] = set()  # with the sender: no longer waited for
        self.modelled = Interfaces()
        self.sent_bytes = self.received_bytes = 0

    def begin(self, round: int, dialed_by: Iterable[str]) -> None:
        """Starts a round: resets the counts, and discards what is left from earlier ones."""
        self._round = round
        for peer in dialed_by:
            if peer not in self._connections and peer not in self.lost:
                self._loop.call_later(REDIAL_SECONDS, self._give_up_on, peer, round)
        self.modelled = Interfaces()
        self.sent_bytes = self.received_bytes = 0
        self._closed_topics.clear()
        self._unsent.clear()
        for key in [key for key in self._mail if key[0] < round]:
            for sender, arrival in self._mail.pop(key).items():
                self._on_late(sender, arrival.packet)

    def _on_late(self, sender: str, packet: Packet) -> None:
        self._emit(MessageLate(sender=sender, topic=packet.topic, sent_in_round=packet.round))

    def _give_up_on(self, peer: str, round: int) -> None:
        if peer not in self._connections and round == self._round:
            self._done_with[peer] = round
            self.changed.notify()

    def cut(self, seconds: float) -> None:
        """A staged fault: every link drops, and none opens for so long."""
        self._cut_until = self._loop.time() + seconds
        self.close()

    async def dial(self, addresses: Mapping[str, Address]) -> dict[str, str]:
        """Opens the links that are not open, and says why any could not be."""
        closed = [
            peer for peer in addresses if peer not in self._connections and peer not in self.lost
        ]
        if not closed:
            return {}
        dialling = (self._network.dial(peer, addresses[peer], self) for peer in closed)
        outcomes = zip(closed, await asyncio.gather(*dialling, return_exceptions=True), strict=True)
        failed = {peer: error for peer, error in outcomes if isinstance(error, Exception)}
        self._done_with.update(dict.fromkeys(failed, self._round))
        return {peer: str(error) or "no answer" for peer, error in failed.items()}

    def lose(self, lost: frozenset[str]) -> None:
        """These are now all that the coordinator has declared lost. None is sent to or awaited."""
        self.lost = lost
        for peer in [peer for peer in self._connections if peer in lost]:
            self._connections[peer].abort("lost")
        self.changed.notify()

    def close(self) -> None:
        """Ends every link."""
        self._outbox.clear()
        for connection in list(self._connections.values()):
            connection.abort("the run is over")

    # Sending

    def send(self, peers: Iterable[str], topic: str, body: Message, clock: float) -> None:
        """Queues a message for these peers. `clock` is this node's modelled time in the round."""
        self._check_export(body)
        packet = Packet(round=self._round, topic=topic, body=body, sent=clock, first_bit=clock)
        frame: Frame | None = None
        written = BYTES_A_TURN if self._outbox else 0  # a link keeps its order
        for peer in peers:
            if peer in self.lost:
                continue
            frame = frame or encode(packet)
            self.sent_bytes += frame.size
            link = self.link(self._role, role_of(peer))
            if not link.is_shaped:
                if written < BYTES_A_TURN:
                    self._write(peer, frame)
                    written += frame.size
                else:
                    self._write_later(peer, frame)
                continue
            delay = link.delay
            if link.jitter:
                delay = link.drawn_delay(
                    keyed(self._seed, f"jitter {topic} {peer}", self.name, self._round)
                )
            upload = frame.size / link.send_rate
            first_bit = self.modelled.send(link, clock, frame.size) + delay
            timed = packet.model_copy(update={"first_bit": first_bit, "upload_seconds": upload})
            self._shaper.send(
                peer, link, frame.size, delay, partial(self._write, peer, encode(timed))
            )

    async def flush(self, but_for: Collection[str], seconds: float) -> None:
        """Waits until all frames are written, and up to `seconds` more for peers to take them."""
        while self._outbox:
            await asyncio.sleep(0)
        await self.changed.until(lambda: self._backlogged.issubset(but_for), seconds)

    def _write_later(self, peer: str, frame: Frame) -> None:
        if not self._outbox:
            self._loop.call_soon(self._write_some)
        self._outbox.append((peer, frame))

    def _write_some(self) -> None:
        written = 0
        while self._outbox and written < BYTES_A_TURN:
            peer, frame = self._outbox.popleft()
            self._write(peer, frame)
            written += frame.size
        if self._outbox:
            self._loop.call_soon(self._write_some)

    def _on_drained(self, peer: str) -> None:
        if peer in self._backlogged:
            self._backlogged.remove(peer)
            self.changed.notify()

    def _write(self, peer: str, frame: Frame) -> None:
        if connection := self._connections.get(peer):
            connection.send(frame)
            if connection.backlog:
                self._backlogged.add(peer)
        elif peer not in self.lost:
            self._unsent[peer].append(frame)

    # Receiving

    def arrived(self, topic: str) -> dict[str, Arrival]:
        """What has come on a topic in this round, by sender. It grows as more comes."""
        return self._mail[self._round, topic]

    def may_yet_send(self, peer: str) -> bool:
        """Whether it is worth waiting for this peer in this round."""
        return peer not in self.lost and self._done_with.get(peer, -1) < self._round

    def take(self, topic: str, senders: Iterable[str]) -> dict[str, Arrival]:
        """What has come from these senders. Whatever they send on this topic later is late."""
        box = self._mail[self._round, topic]
        self._closed_topics.update((topic, sender) for sender in senders)
        taken = {sender: box.pop(sender) for sender in senders if sender in box}
        self.received_bytes += sum(arrival.size for arrival in taken.values())
        return taken

    def _deliver(self, sender: str, arrival: Arrival) -> None:
        packet = arrival.packet
        if isinstance(packet.body, RoundEnded):
            self._done_with[sender] = packet.round
        elif isinstance(packet.body, PeerFault):
            self.fault_round = max(self.fault_round, packet.round)
            self.on_peer_fault()
        elif isinstance(packet.body, Ping) and packet.topic == "ping":
            echo = packet.model_copy(update={"topic": "pong"})
            back, write = (
                self.link(self._role, role_of(sender)),
                partial(self._write, sender, encode(echo)),
            )
            self._shaper.send(sender, back, arrival.size, back.delay, write)
            self.sent_bytes += arrival.size
        elif packet.round < self._round or (
            packet.round == self._round and (packet.topic, sender) in self._closed_topics
        ):
            self._on_late(sender, packet)
        else:
            self._mail[packet.round, packet.topic][sender] = arrival
        self.changed.notify()

    # What connections report

    def opened(self, connection: Connection) -> None:
        """A link is open, so what was queued for it goes out."""
        if earlier := self._connections.get(connection.peer):
            earlier.abort("replaced")
        self._connections[connection.peer] = connection
        self._done_with.pop(connection.peer, None)
        connection.drained = partial(self._on_drained, connection.peer)
        if self._loop.time() < self._cut_until:
            connection.abort("cut")
            return
        for frame in self._unsent.pop(connection.peer, ()):
            self._write(connection.peer, frame)

    def received(self, connection: Connection, message: Message, size: int) -> None:
        """Passes a message through the link's shaping, and into the mailbox."""
        if not isinstance(message, Packet):
            raise PeerError(f"it sent a bare {type(message).__name__}")
        link = self.link(role_of(connection.peer), self._role)
        arrival = Arrival(message, size, link)
        self._shaper.receive(
            connection.peer, link, size, partial(self._deliver, connection.peer, arrival)
        )

    def closed(self, connection: Connection, reason: str) -> None:
        """Nothing more can come from this peer in this round, unless it dials again."""
        del self._connections[connection.peer]
        self._backlogged.discard(connection.peer)
        self._done_with[connection.peer] = self._round
        self.changed.notify()
