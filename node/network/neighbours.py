"""A roster, arranged for what a node looks up in every round."""

from functools import cache

from fedrig.node.runtime.context import NodeContext
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.control import Roster
from fedrig.protocols.topologies.names import in_order, with_role
from fedrig.protocols.topologies.sampling import aggregation_shares
from fedrig.protocols.wire.connection import Address


class Neighbours:
    """Who is linked to whom, as of one roster.

    Attributes:
        to_dial: The peers whose links this node opens, and where they listen.
        dialed_by: The peers that open their links to this node.
        linked: Both, in node order.
        neighbours: Given a role and any node's name, that node's peers of that role.
        shares: How much each edge counts in a mean.
    """

    def __init__(self, roster: Roster, settings: Experiment, context: NodeContext) -> None:
        names = [member.name for member in roster.members]
        self.edges, self.fogs = with_role("edge", names), with_role("fog", names)
        self.to_dial: dict[str, Address] = {}
        self.dialed_by: list[str] = []
        linked: dict[str, list[str]] = {name: [] for name in names}
        for first, second in zip(roster.dialers.tolist(), roster.listeners.tolist(), strict=True):
            dialer, listener = roster.members[first], roster.members[second]
            linked[dialer.name].append(listener.name)
            linked[listener.name].append(dialer.name)
            if dialer.name == context.name:
                self.to_dial[listener.name] = context.address(listener.host, listener.port)
            elif listener.name == context.name:
                self.dialed_by.append(dialer.name)
        self.linked = in_order(linked[context.name])
        self.neighbours = cache(lambda role, of: in_order(with_role(role, linked[of])))
        self.shares = aggregation_shares(
            settings, {m.name: m.rows for m in roster.members if m.rows}
        )
