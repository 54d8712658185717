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

    @property
    def first_bit(self) -> float:
        """When it begins to arrive, on the modelled clock."""
        return self.packet.first_bit

    @property
    def last_bit(self) -> float:
        """When it would be in if it had the receiver's interface to itself."""
        return self.packet.first_bit + self.packet.upload_seconds

    def through(self, interfaces: Interfaces) -> float:
        """Passes it through a node's modelled interfaces, and returns when it is in."""
        return interfaces.receive(self.link, self.first_bit, self.last_bit, self.size)


class Peers:
    """Sends to other nodes, and sorts what they send by round, topic and sender.

    A message for a later round is kept for it. One for an earlier round, or for a wait that has
    ended, is discarded as late, unless it is `carried` over.

    Attributes:
        changed: Wakes whoever waits, whenever a message comes or a link opens, drains or closes.
        carried: By topic and sender, the round of each message that is awaited beyond its round.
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
        self._ended: dict[str, tuple[int, float]] = {}  # the round and time of its `RoundEnded`
        self.carried: dict[tuple[str, str], int] = {}
        self._shaper = Shaper()
        self._cut_until = -1.0
        self.fault_round = 0  # the latest in which a peer saw a fault, and said so
        self.on_peer_fault: Callable[[], None] = lambda: None
        self._round = self.sent_bytes = 0
        self._closed_topics: set[tuple[str, str]] = set()  # with the sender: no longer waited for
        self.modelled = Interfaces()

    def begin(self, round: int, dialed_by: Iterable[str]) -> None:
        """Starts a round: resets the counts, and discards what is left from earlier ones."""
        self._round = round
        for peer in dialed_by:
            if peer not in self._connections and peer not in self.lost:
                self._loop.call_later(REDIAL_SECONDS, self._give_up_on, peer, round)
        self.modelled, self.sent_bytes = Interfaces(), 0
        self._closed_topics.clear()
        self._unsent.clear()
        for key in [key for key in self._mail if key[0] < round]:
            for sender, arrival in self._mail.pop(key).items():
                self._sort(sender, arrival)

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

    def send(
        self, peers: Iterable[str], topic: str, body: Message, ready: Callable[[int], float]
    ) -> None:
        """Queues a message for these peers. `ready` is given the size of its frame, and says when
        it can leave, in modelled seconds into the round."""
        self._check_export(body)
        if not (peers := [peer for peer in peers if peer not in self.lost]):
            return
        packet = Packet(round=self._round, topic=topic, body=body, sent=0.0)
        clock = ready(encode(packet).size)  # which does not depend on the times
        packet = packet.model_copy(update={"sent": clock, "first_bit": clock})
        frame, written = encode(packet), BYTES_A_TURN if self._outbox else 0  # a link keeps order
        for peer in peers:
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

    def signal(self, peers: Iterable[str], body: RoundEnded | PeerFault, clock: float) -> None:
        """Sends word of a fault, behind all else. It is on no meter, since whether it is needed
        depends on who really finishes first."""
        frame = encode(Packet(round=self._round, topic="", body=body, sent=clock))
        for peer in (peer for peer in peers if peer not in self.lost):
            link = self.link(self._role, role_of(peer))
            write = self._write_later if self._outbox else self._write
            self._shaper.send(peer, link, 0, link.delay, partial(write, peer, frame))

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

    def ended_at(self, peer: str) -> float:
        """When a peer's program ended on its modelled clock, if it has said so. Otherwise 0."""
        round, clock = self._ended.get(peer, (0, 0.0))
        return clock if round == self._round else 0.0

    def take(self, topic: str, senders: Iterable[str]) -> dict[str, Arrival]:
        """What has come from these senders. Whatever they send on this topic later is late."""
        box, taken = self._mail[self._round, topic], {}
        for sender in senders:
            self._closed_topics.add((topic, sender))
            self.carried.pop((topic, sender), None)
            if sender in box:
                taken[sender] = box.pop(sender)
        return taken

    def discard(self, topic: str, left: Mapping[str, Arrival | None]) -> None:
        """These senders' messages are late, whether they are given, are here or are yet to come."""
        for sender, arrival in {**left, **self.take(topic, left)}.items():
            if arrival:
                self._on_late(sender, arrival.packet)

    def _deliver(self, sender: str, arrival: Arrival) -> None:
        packet = arrival.packet
        if isinstance(packet.body, RoundEnded):
            self._done_with[sender], self._ended[sender] = packet.round, (packet.round, packet.sent)
            self._expect_nothing_from(sender, packet.round)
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
        else:
            self._sort(sender, arrival)
        self.changed.notify()

    def _sort(self, sender: str, arrival: Arrival) -> None:
        packet, key = arrival.packet, (arrival.packet.topic, sender)
        if self.carried.get(key) == packet.round:
            self._mail[self._round, packet.topic][sender] = arrival
        elif packet.round < self._round or (
            packet.round == self._round and key in self._closed_topics
        ):
            self._on_late(sender, packet)
        else:
            self._mail[packet.round, packet.topic][sender] = arrival

    def _expect_nothing_from(self, peer: str, up_to_round: int) -> None:
        """Ends the wait for what is carried over from that round or before, unless it is here."""
        for topic in {topic for topic, _ in self.carried}:
            round = self.carried.get((topic, peer), up_to_round + 1)
            if round <= up_to_round and peer not in self._mail[self._round, topic]:
                del self.carried[topic, peer]
                self._done_with[peer] = self._round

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
        self._expect_nothing_from(connection.peer, self._round)
        self.changed.notify()
