"""The lobby, in which edges gather until somebody starts the run with whoever is there.

Until then the run has a place for as many edges as may come. At the start it is cut down to those
that are in, and a few empty places for latecomers. An edge's name is in its certificate, so one
whose number is too high for the smaller run cannot be renamed. It is disconnected instead, comes
back by itself, and is given one of the lower places that others have left.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

from fedrig.coordinator.membership.connections import JOIN_SECONDS, NodeConnections
from fedrig.protocols.events.run import PlacesKept, StartRefused
from fedrig.protocols.events.stream import EventSink

LOOK_SECONDS = 0.1  # between two looks at whether the start is wanted
MOVING_SECONDS = 20.0  # for an edge to come back under another name
SPARE_SHARE = 0.1  # of the edges that are in; an empty place's rows are not trained on


@dataclass(frozen=True)
class LobbyRules:
    """When a run starts, and how large it is then.

    Attributes:
        is_start_wanted: True once for each time that somebody has asked for the start.
        enough: So many edges start the run unasked. 0 for no such number.
        spare: The places to keep for latecomers. None for `SPARE_SHARE`, rounded up.
        is_size_fixed: As when a run is resumed.
        is_private: Whether the run has differential privacy.
        names_for: All nodes of a run of so many edges.
        objection: Why the experiment cannot have so many edges, if it cannot.
    """

    is_start_wanted: Callable[[], bool]
    enough: int
    spare: int | None
    is_size_fixed: bool
    is_private: bool
    names_for: Callable[[int], list[str]]
    objection: Callable[[int], str | None]


class Lobby:
    """Holds back a run whose edges all join by hand."""

    def __init__(self, nodes: NodeConnections, rules: LobbyRules, emit: EventSink) -> None:
        self._nodes, self._members, self._rules, self._emit = nodes, nodes.membership, rules, emit
        self._capacity = len(self._members.by_hand)
        self._members.has_lobby = True

    async def wait(self) -> None:
        """Returns when the run has its final size, and each place is taken or vacant."""
        nodes, rules, tried_with = self._nodes, self._rules, -1
        while True:
            await nodes.until(lambda: False, LOOK_SECONDS)
            nodes.need_enough("before the start")
            count = len(self._present())
            is_full = 0 < rules.enough <= count and count != tried_with and self._tables_agree()
            if rules.is_start_wanted() or is_full:
                if not (reason := await self._start()):
                    return
                tried_with = count
                self._emit(StartRefused(reason))

    def _present(self) -> list[str]:
        return [name for name in self._members.by_hand if name in self._nodes.hellos]

    def _tables_agree(self) -> bool:
        return all(holds() for holds in self._nodes.admission.conditions)

    def _takes_latecomers(self) -> bool:
        """Own tables are reconciled, and a privacy budget is planned, once and for all edges."""
        hellos = self._nodes.hellos.values()
        return not self._rules.is_private and not any(hello.has_data for hello in hellos)

    async def _start(self) -> str | None:
        """Why the run cannot start, if it cannot."""
        nodes, rules, members = self._nodes, self._rules, self._members
        # The cloud and the fogs first. Nothing is then waited for between the opening of the spare
        # places and the set-up, which a latecomer must be taken through.
        servers = set(members.names) - members.by_hand
        await nodes.until(
            lambda: servers <= nodes.hellos.keys() | members.lost.keys(), JOIN_SECONDS
        )
        for settle in nodes.admission.last_calls:
            settle()
        if not (count := len(self._present())):
            return "Nobody has joined yet."
        if not self._tables_agree():
            return "The edges' tables differ. Those who were told so must mend theirs, or leave."
        spare = ceil(SPARE_SHARE * count) if rules.spare is None else rules.spare
        size = min(self._capacity, count + (spare if self._takes_latecomers() else 0))
        size = self._capacity if rules.is_size_fixed else size
        if objection := rules.objection(count) or (size > count and rules.objection(size)):
            return objection
        self._resize(size)
        if not rules.is_size_fixed:
            await self._nodes.until(lambda: len(self._present()) >= count, MOVING_SECONDS)
        empty = [name for name in self._members.by_hand if name not in self._nodes.hellos]
        if len(empty) == size or (empty and not self._takes_latecomers()):
            self._resize(self._capacity)
            return f"This run needs all of its {size} edges, and {size - len(empty)} are in."
        for name in empty:
            self._disconnect(name, "the run started first, so it joins as a latecomer")
            self._members.vacate(name)
        if empty:
            self._emit(PlacesKept(empty))
        return None

    def _resize(self, size: int) -> None:
        names = self._rules.names_for(size)
        for name in self._members.by_hand - set(names):
            self._disconnect(name, "it moves to a place with a lower number")
        self._members.resize(names)

    def _disconnect(self, name: str, reason: str) -> None:
        if self._nodes.is_connected(name):
            self._nodes.drop(name, reason)
