"""Telling the nodes who is where, so that they open the topology's links."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.coordinator.plan import Plan
from fedrig.errors import BadInput, RunFailed
from fedrig.protocols.messages import control
from fedrig.protocols.topologies.base import Link
from fedrig.protocols.wire.connection import SPARE_FILES
from fedrig.protocols.wire.heartbeat import BEAT_SECONDS

Ask = Callable[[Mapping[str, control.OpenLinks]], Awaitable[dict[str, control.Linked]]]


class Linker:
    """Gives out the roster. `setups` has each node's address and rows, once it has been set up.

    Attributes:
        costs: Of each unit of work, which go out with it.
    """

    def __init__(
        self, plan: Plan, nodes: NodeConnections, setups: Mapping[str, control.SetupDone]
    ) -> None:
        self._plan, self._nodes, self._setups = plan, nodes, setups
        self.costs: dict[str, float] = {}
        self._given: dict[str, int] = {}  # by process, the number of the roster that it has

    @cached_property
    def all_links(self) -> list[Link]:
        """The topology's links while no node is lost."""
        return self._links(self._plan.names)

    @property
    def edges_with_rows(self) -> int:
        """How many the roster has. The size of each round's sample follows from this."""
        return sum(setup.rows > 0 for setup in self._setups.values())

    def check_open_files(self) -> None:
        """Raises `BadInput` if a process has more sockets to open than its system allows."""
        hellos, ends = self._nodes.hellos, Counter(end for link in self.all_links for end in link)
        sockets, nodes = Counter[str](), Counter(hello.process for hello in hellos.values())
        for name, hello in hellos.items():
            sockets[hello.process] += 1 + bool(self._setups[name].port) + ends[name]
        for name in self._nodes.one_of_each_process(hellos):
            hello = hellos[name]
            if (needed := sockets[hello.process] + SPARE_FILES) > hello.open_files:
                other = "raise --processes" if nodes[hello.process] > 1 else "use fewer edges"
                raise BadInput(
                    f"The process of {name} on {hello.host} needs {needed:,} open files for its "
                    f"links, and may have {hello.open_files:,}. Raise the limit there with "
                    f"`ulimit -n {needed}`, or {other}."
                )

    async def open_first_links(self) -> None:
        """Before round 1, where a link that cannot be opened ends the run, or in a class one
        node."""
        nodes, hellos, lost = self._nodes, self._nodes.hellos, self._nodes.membership.lost
        answers = await self._inform(partial(nodes.require, kind=control.Linked))
        unreached = {peer for linked in answers.values() for peer in linked.unreachable}
        await nodes.until(lambda: unreached <= lost.keys(), BEAT_SECONDS)  # one may just have died
        broken = {
            (name, peer): f"{name} on {hellos[name].host} cannot reach {peer} on "
            f"{hellos[peer].host} at {where.host or 'the address that it joined'}, port "
            f"{where.port}: {reason}."
            for name, linked in answers.items()
            for peer, reason in linked.unreachable.items()
            if peer not in lost and (where := self._setups.get(peer))
        }
        remedy = "Check the address, and open that port in the firewall or choose `ports`."
        members = nodes.membership
        blamed = {
            peer if peer in members.by_hand else name: text for (name, peer), text in broken.items()
        }
        is_few = 2 * len(blamed) < len(members.by_hand - lost.keys())
        if members.has_lobby and is_few and blamed.keys() <= members.by_hand:
            for name, text in blamed.items():  # one laptop's firewall must not stop a class
                if nodes.is_connected(name):
                    nodes.turn_away(name, f"{text} {remedy.removesuffix('.')}")
        elif broken:
            raise RunFailed("\n".join([*list(broken.values())[:10], remedy]))

    async def update_links(self) -> bool:
        """Between rounds. Says whether any node needed a newer roster."""
        if is_needed := bool(self._nodes.membership.uninformed()):
            await self._inform(partial(self._nodes.ask_each, kind=control.Linked))
        return is_needed

    async def _inform(self, ask: Ask) -> dict[str, control.Linked]:
        """The roster goes to one node of each process, and then the others are told to use it."""
        nodes, members = self._nodes, self._nodes.membership
        names, number, answers = (
            members.uninformed(),
            members.roster_number,
            dict[str, control.Linked](),
        )
        whole = control.OpenLinks(number=number, roster=self._roster(number))
        while lacking := [
            name
            for name in names
            if name not in members.lost and self._given.get(nodes.hellos[name].process) != number
        ]:
            answers |= (got := await ask(dict.fromkeys(nodes.one_of_each_process(lacking), whole)))
            self._given |= {nodes.hellos[name].process: number for name in got}
        rest = [name for name in names if name not in answers and name not in members.lost]
        answers |= await ask(dict.fromkeys(rest, control.OpenLinks(number=number, roster=None)))
        members.inform(answers, number)
        return answers

    def pairs(self) -> list[tuple[int, int]]:
        """The links among the nodes that are alive, as positions in the list of all nodes."""
        members = self._nodes.membership
        position = {name: at for at, name in enumerate(members.names)}
        links = self._links(members.alive()) if members.lost else self.all_links
        return [(position[dialer], position[listener]) for dialer, listener in links]

    def _roster(self, number: int) -> control.Roster | None:
        """Where every node is, and the links among those alive. None if every process has it."""
        members = self._nodes.membership
        hellos = self._nodes.hellos
        if all(self._given.get(hellos[name].process) == number for name in members.alive()):
            return None
        dialers, listeners = np.array(self.pairs(), np.int32).reshape(-1, 2).T
        entries = [
            control.RosterEntry(name, name not in members.lost, setup.rows, setup.host, setup.port)
            for name, setup in self._setups.items()
        ]
        as_json = control.ROSTER_ENTRIES.dump_json(entries).decode()
        return control.Roster(
            members=as_json, dialers=dialers, listeners=listeners, costs=self.costs
        )

    def _links(self, names: Sequence[str]) -> list[Link]:
        """The topology's links among these nodes, each pair once."""
        plan = self._plan
        everyone, known, links = set(plan.names), set(names), dict[frozenset[str], Link]()
        for link in plan.topology.links(plan.settings, names):
            if len(ends := frozenset(link)) != 2 or not ends <= everyone:
                raise BadInput(f"The topology links {link}, which is not a pair of its nodes.")
            if ends <= known:
                links.setdefault(ends, link)
        return list(links.values())
