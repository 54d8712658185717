"""A roster, arranged for what nodes look up in every round. A process has one for all its nodes."""

from collections import defaultdict
from collections.abc import Container, Sequence
from functools import cache, lru_cache, partial

from fedrig.node.runtime.context import NodeContext
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.control import ROSTER_ENTRIES, Roster, StartRound
from fedrig.protocols.topologies.base import Topology
from fedrig.protocols.topologies.names import from_mask, in_order, with_role
from fedrig.protocols.topologies.sampling import aggregation_shares, resting_edges
from fedrig.protocols.wire.connection import Address


class Neighbours:
    """Who is linked to whom, as of one roster. Nodes share it, so it must not be changed.

    Attributes:
        members: By name, in node order.
        dials: For each node, the peers whose links it opens.
        dialed_by: For each node, the peers that open their links to it.
        linked: Given a node's name, both kinds of peer as the keys of a dict, in node order.
        neighbours: Given a role and a node's name, its peers of that role.
        shares: How much each edge counts in a mean.
        costs: Seconds by unit of work.
    """

    def __init__(self, roster: Roster, settings: Experiment, topology: Topology) -> None:
        self.members = {each.name: each for each in ROSTER_ENTRIES.validate_json(roster.members)}
        names, self.costs = list(self.members), roster.costs
        self.lost = frozenset(name for name in names if not self.members[name].is_alive)
        self.dials: dict[str, list[str]] = defaultdict(list)
        self.dialed_by: dict[str, list[str]] = defaultdict(list)
        for dialer, listener in zip(
            roster.dialers.tolist(), roster.listeners.tolist(), strict=True
        ):
            self.dials[names[dialer]].append(names[listener])
            self.dialed_by[names[listener]].append(names[dialer])
        self.linked = cache(lambda of: dict.fromkeys(in_order(self.dials[of] + self.dialed_by[of])))
        self.neighbours = cache(lambda role, of: with_role(role, self.linked(of)))
        self.shares = aggregation_shares(
            settings, {name: member.rows for name, member in self.members.items() if member.rows}
        )
        self._attendance = lru_cache(2)(partial(Attendance, settings, topology, names))

    def attendance(self, order: StartRound) -> Attendance:
        """Who has a part in a round."""
        masks = order.absent, order.newcomers, order.chosen, order.out_of_step
        return self._attendance(order.round, *masks)

    def to_dial(self, context: NodeContext, but_for: Container[str] = ()) -> dict[str, Address]:
        """The peers whose links a node opens, and where they listen."""
        peers = (self.members[peer] for peer in self.dials[context.name] if peer not in but_for)
        return {peer.name: context.address(peer.host, peer.port) for peer in peers}


class Attendance:
    """Who has a part in one round.

    Attributes:
        absent: The nodes that are lost, unavailable, or still busy with an earlier round.
        resting: The edges that are not sampled and have nothing to do. They are not started.
        out_of_step: The nodes that may have missed a compressed message.
        edges, fogs, chosen, newcomers: As a program's `Node` has them.
    """

    def __init__(
        self,
        settings: Experiment,
        topology: Topology,
        names: Sequence[str],
        round: int,
        absent: str,
        newcomers: str,
        chosen: str,
        out_of_step: str,
    ) -> None:
        self.absent, self.newcomers = set(from_mask(names, absent)), from_mask(names, newcomers)
        present = [name for name in names if name not in self.absent]
        self.edges, self.fogs = with_role("edge", present), with_role("fog", present)
        self.chosen = [edge for edge in from_mask(names, chosen) if edge not in self.absent]
        self.out_of_step = set(from_mask(names, out_of_step))
        self.resting = resting_edges(settings, topology, round, self.edges, self.chosen)
        self.is_chosen = set(self.chosen).__contains__
        self.is_newcomer = set(self.newcomers).__contains__
