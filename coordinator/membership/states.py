"""Who is in the run: one state machine for each node. Nothing here does I/O or reads a clock.

A node gets in through three steps. It *enrols*: it proves the join code and is given a certificate
with a name, which is then reserved for it. It *connects* with that certificate. And it is
*admitted*, once its version, code and table have been checked.

    EXPECTED --enrol--> ENROLLED --connect--> JOINING --admit--> ACTIVE <--------------------+
                                                                  |  ^                       |
                                                    miss deadline |  | catch up              |
                                                                  v  |                       |
                                                               STRAGGLING            readmit |
                                                                                             |
    LOST --enrol--> RE_ENROLLED --connect--> REJOINING --admit--> RETURNED ------------------+

    drop, from any state, leads to LOST. leave, before the start, leads back to EXPECTED.

An *order* is a message from the coordinator that a node must answer. While it joins or rejoins, a
node gets only those that set it up. Only an ACTIVE node is told to play a round or to evaluate.

A STRAGGLING node is alive, but a peer has stopped waiting for it, so the round was closed without
it. It is still running that round's program, and since a node does one order at a time, it sits
out further rounds until its late report arrives.

A node is dropped when its connection closes, its heartbeats stop, it fails or it breaks the
protocol. The way back is the way in again, with one more step: a RETURNED node has been set up and
checked while rounds went on, and waits for the gap between two rounds to be readmitted. Until then
the other nodes go on treating it as lost. It needs states of its own because a node that fails on
its way back must stay lost for its first reason, and must not be announced as lost twice.

There is one exception. Until the run has started, the places of edges that are started by hand
belong to nobody in particular. If such a node is dropped, it *leaves*: its place is EXPECTED
again, and the next to come takes it. A lobby can start a run with such places still empty. They are
then *vacant*: LOST as far as the other nodes know, though nobody is missed, until a latecomer gets
in by the way back.

Beside its state, each node has two facts that decide what it is told next:

- whether it is *up to date*, having seen the last round to its end. Otherwise it is a newcomer in
  the next round, and the topology hands it a model.
- whether it *knows the roster*, the list of who is alive, where, and linked to whom. Every loss and
  readmission changes it, and a straggler or a resting edge is told only before its next round.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from fedrig.protocols.topologies.names import CLOUD, with_role

log = logging.getLogger(__name__)


class NodeStatus(Enum):
    """Where a node stands in the run. The module's text explains each."""

    EXPECTED = auto()
    ENROLLED = auto()
    JOINING = auto()
    ACTIVE = auto()
    STRAGGLING = auto()
    LOST = auto()
    RE_ENROLLED = auto()
    REJOINING = auto()
    RETURNED = auto()


class Trigger(Enum):
    """What can happen to a node."""

    ENROL = auto()
    CONNECT = auto()
    ADMIT = auto()
    MISS_DEADLINE = auto()
    CATCH_UP = auto()
    READMIT = auto()
    DROP = auto()
    LEAVE = auto()


EXPECTED, ENROLLED, JOINING, ACTIVE, STRAGGLING, LOST, RE_ENROLLED, REJOINING, RETURNED = NodeStatus

TRANSITIONS: dict[Trigger, dict[NodeStatus, NodeStatus]] = {
    # A name whose reservation has run out can be given again.
    Trigger.ENROL: {
        EXPECTED: ENROLLED,
        ENROLLED: ENROLLED,
        LOST: RE_ENROLLED,
        RE_ENROLLED: RE_ENROLLED,
    },
    Trigger.CONNECT: {ENROLLED: JOINING, RE_ENROLLED: REJOINING},
    Trigger.ADMIT: {JOINING: ACTIVE, REJOINING: RETURNED},
    Trigger.MISS_DEADLINE: {ACTIVE: STRAGGLING},
    Trigger.CATCH_UP: {STRAGGLING: ACTIVE},
    Trigger.READMIT: {RETURNED: ACTIVE},
    Trigger.DROP: dict.fromkeys(NodeStatus, LOST),
    Trigger.LEAVE: dict.fromkeys((EXPECTED, ENROLLED, JOINING, ACTIVE), EXPECTED),
}
RESERVATION_SECONDS = (
    60.0  # between enrolling and connecting, on a host that is starting many nodes
)


class IllegalTransition(RuntimeError):
    """The coordinator's own mistake: no input from a node can cause it."""


@dataclass
class _Member:
    """What is known about one node."""

    status: NodeStatus = EXPECTED
    reserved_until: float = 0.0
    is_up_to_date: bool = False
    knows_roster: int = -1  # the number of the last that it was given
    ticket: str = ""  # of whoever last enrolled for this place


class Membership:
    """The state of every node of a run. Lists of names are in node order.

    Attributes:
        names: All nodes.
        by_hand: The edges that people start themselves, with `fedrig node`.
        lost: Why each node was lost, until it is readmitted. It has those on their way back too.
        vacant: Those of them that are places for latecomers, which nobody has taken yet.
        has_lobby: Whether the run starts with whoever is there. A lost node's place is then kept.
        has_started: Whether the wait for nodes to join is over.
        roster_number: Counts the changes to the roster.
        resting: The edges that have nothing to do in this round, and are told nothing of it.
    """

    def __init__(self, names: Sequence[str], by_hand: Sequence[str] = ()) -> None:
        self._by_hand = dict.fromkeys(by_hand)
        self.names, self.by_hand = names, self._by_hand.keys()
        self.roster_number, self.resting = 0, set[str]()
        self.lost: dict[str, str] = {}
        self.vacant: set[str] = set()
        self._taken_before: set[str] = set()
        self.has_started = self.has_lobby = False
        self._members = {name: _Member() for name in names}
        self._fogs, self._edges = with_role("fog", names), len(with_role("edge", names))

    def _fire(self, name: str, trigger: Trigger) -> NodeStatus:
        member = self._members[name]
        if (after := TRANSITIONS[trigger].get(member.status)) is None:
            raise IllegalTransition(f"{trigger.name} on {name}, which is {member.status.name}")
        log.debug("%s: %s --%s--> %s", name, member.status.name, trigger.name, after.name)
        member.status = after
        return after

    # Looking

    def status(self, name: str) -> NodeStatus:
        """One node's state."""
        return self._members[name].status

    def having(self, *statuses: NodeStatus) -> list[str]:
        """The nodes that are in any of these states."""
        return [name for name, member in self._members.items() if member.status in statuses]

    def alive(self) -> list[str]:
        """The nodes that the others have links to."""
        return self.having(ACTIVE, STRAGGLING)

    def losses(self) -> dict[str, str]:
        """As `lost`, without the vacant places."""
        return {name: reason for name, reason in self.lost.items() if name not in self.vacant}

    def has_lost_too_many(self, quorum: float | None) -> bool:
        """Whether the cloud is lost, or less than that share of the edges is left. With no quorum,
        any loss is too many."""
        if not self.lost or quorum is None:
            return bool(self.lost)
        left = self._edges - len(self.lost) + sum(fog in self.lost for fog in self._fogs)
        return CLOUD in self.lost or left < round(quorum * (self._edges - len(self.vacant)), 9)

    def idle_edges(self) -> list[str]:
        """Between rounds: those that can be given an order."""
        return with_role("edge", self.having(ACTIVE))

    def newcomers(self) -> list[str]:
        """The active nodes that did not see the last round to its end."""
        return [name for name in self.having(ACTIVE) if not self._members[name].is_up_to_date]

    # Getting in

    def enrol(self, wanted: str, now: float, ticket: str = "") -> str | None:
        """Reserves the wanted name, or else the first free place for an edge started by hand.

        A `ticket` stands for the person at a node. It stays the same when their laptop wakes, or
        they start the node again under the same name, and so leads them to the place that they had.
        """
        for name in self._places_for(wanted, ticket):
            member = self._members.get(name)
            if (
                member
                and member.status in TRANSITIONS[Trigger.ENROL]
                and member.reserved_until <= now
            ):
                self._fire(name, Trigger.ENROL)
                member.reserved_until, member.ticket = now + RESERVATION_SECONDS, ticket
                return name
        return None

    def _places_for(self, wanted: str, ticket: str) -> list[str]:
        """The places that a node may have, best first. Nobody's comes before somebody's."""
        tickets = {name: self._members[name].ticket for name in self.by_hand} if ticket else {}
        own = [name for name, known in tickets.items() if known == ticket]
        is_exact = not ticket or wanted in own or (self.has_started and not self.has_lobby)
        if wanted and is_exact and (wanted in self._members or not self.has_lobby):
            return [wanted]
        are_kept = self.has_started and self.has_lobby
        free = [name for name in self.by_hand if name in self.vacant or not are_kept]
        free.sort(key=lambda name: (bool(tickets.get(name)), name != wanted))
        return own + free

    def owners(self) -> dict[str, str]:
        """The ticket of each place that a node started by hand has had in this run."""
        return {name: self._members[name].ticket for name in self.by_hand - self.never_taken()}

    def remember(self, owners: Mapping[str, str]) -> None:
        """For a run that is resumed: these were the `owners`."""
        self._taken_before = set(owners)
        for name in self.by_hand & owners.keys():
            self._members[name].ticket = owners[name]

    def never_taken(self) -> set[str]:
        """The vacant places, but for those whose owners were there before the run was resumed."""
        return self.vacant - self._taken_before

    def resize(self, names: Sequence[str]) -> None:
        """Before the start of a run whose edges all join by hand: it has these nodes now."""
        self.names = names
        self._members = {name: self._members.get(name) or _Member() for name in names}
        self._by_hand.clear()
        self._by_hand.update(dict.fromkeys(with_role("edge", names)))
        self._edges = len(self._by_hand)

    def vacate(self, name: str) -> None:
        """The run is to start with this place empty."""
        self._fire(name, Trigger.DROP)
        self.lost[name] = "nobody has taken this place"
        self.vacant.add(name)

    def connect(self, name: str) -> bool:
        """Takes up a reservation. False if there is none, as for a certificate used twice."""
        member = self._members.get(name)
        if not member or member.status not in TRANSITIONS[Trigger.CONNECT]:
            return False
        self._fire(name, Trigger.CONNECT)
        member.reserved_until = 0.0
        return True

    def admit(self, name: str) -> NodeStatus:
        """The node has passed every check. Returns ACTIVE, or RETURNED for one that was lost."""
        return self._fire(name, Trigger.ADMIT)

    def start(self) -> None:
        """The wait for nodes is over. From now on every place belongs to its node."""
        self.has_started = True

    def outdate(self, names: Collection[str]) -> None:
        """These nodes may hold a model that is not the run's, so they become newcomers."""
        for name in names:
            self._members[name].is_up_to_date = False

    def readmit(self) -> list[str]:
        """Between rounds: the nodes that have returned take part again."""
        returned = self.having(RETURNED)
        for name in returned:
            self._fire(name, Trigger.READMIT)
            del self.lost[name]
            self.vacant.discard(name)
        if returned:
            self.roster_number += 1
        return returned

    # Falling out

    def drop(self, name: str, reason: str) -> Literal["left", "lost", "still lost"]:
        """The node is gone. Says whether that is news, and of which kind."""
        self._members[name].reserved_until = 0.0
        if name in self.by_hand and not self.has_started:
            self._fire(name, Trigger.LEAVE)
            return "left"
        self._fire(name, Trigger.DROP)
        if name in self.lost:
            return "still lost"
        self.lost[name] = reason
        self.roster_number += 1
        return "lost"

    def miss_deadline(self, name: str) -> None:
        """A round was closed without this node."""
        self._fire(name, Trigger.MISS_DEADLINE)

    def catch_up(self, name: str) -> None:
        """A straggler's late report has come, so it is idle again."""
        self._fire(name, Trigger.CATCH_UP)

    # What the nodes know

    def end_round(self, up_to_date: Mapping[str, bool], holders: Collection[str]) -> None:
        """Records, for each node that finished a round, whether it saw the round to its end.

        A node that did not finish has missed the new global model, and becomes a newcomer. The
        exception is the `holders`, such as the edges of a mesh: each has a model of its own, which
        it keeps while it straggles, and is given back when it rejoins. A resting edge has missed
        nothing.
        """
        for name, member in self._members.items():
            stays = name in self.resting or (member.is_up_to_date and name in holders)
            member.is_up_to_date = up_to_date.get(name, stays)

    def uninformed(self) -> list[str]:
        """The nodes that are to play the next round, and lack the latest roster."""
        return [
            name
            for name in self.having(ACTIVE)
            if self._members[name].knows_roster != self.roster_number and name not in self.resting
        ]

    def inform(self, names: Collection[str], roster_number: int) -> None:
        """These nodes have been given a roster."""
        for name in names:
            self._members[name].knows_roster = roster_number
