"""From admitted nodes to ready ones: deal rows, agree an encoding, compile, and open links."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.coordinator.plan import Plan
from fedrig.datasets.synthetic.counts import apportioned
from fedrig.datasets.tabular.encoding import Encoding, TableSummary
from fedrig.errors import BadInput, RunFailed
from fedrig.protocols.arrays import shard_capacity
from fedrig.protocols.messages import control
from fedrig.protocols.messages.base import M, Message
from fedrig.protocols.topologies.base import Link
from fedrig.protocols.topologies.names import role_of

STEP_SECONDS = 3600.0  # for a node that is alive, to compile or to score a large model


@dataclass
class Handshake:
    """What the coordinator learns about the nodes before round 1."""

    plan: Plan
    nodes: NodeConnections
    say: Callable[[str], None]
    summarised: dict[str, control.SetupDone] = field(default_factory=dict)
    prepared: dict[str, control.Compiled] = field(default_factory=dict)
    encoding: Encoding = field(init=False)

    async def run(self) -> None:
        plan = self.plan
        self.summarised = await self.ask(
            {n: self.setup_for(n) for n in plan.names}, control.SetupDone
        )
        summaries = [
            TableSummary.model_validate_json(self.summarised[e].summary) for e in plan.edges
        ]
        self.encoding = Encoding.merged(
            plan.table.schema, summaries, plan.settings.layout == "union"
        )
        await self._prepare()
        await self._link()

    async def try_links(self) -> int:
        """Only opens the links, and returns how many there are."""
        bare = {
            name: self.setup_for(name).model_copy(update={"rows": {}}) for name in self.plan.names
        }
        self.summarised = await self.ask(bare, control.SetupDone)
        await self._link()
        return len(self.links(self.plan.names))

    async def _link(self) -> None:
        hellos, orders = self.nodes.hellos, dict.fromkeys(self.plan.names, self.roster())
        broken = [
            f"{name} on {hellos[name].host} cannot reach {peer} on {hellos[peer].host} at "
            f"{where.host or 'the address that it joined'}, port {where.port}: {reason}."
            for name, linked in (await self.ask(orders, control.Linked)).items()
            for peer, reason in linked.unreachable.items()
            if (where := self.summarised.get(peer))
        ]
        if broken:
            remedy = "Check the address, and open that port in the firewall or choose `ports`."
            raise RunFailed("\n".join([*broken[:10], remedy]))

    def to_make(self) -> dict[str, int]:
        """How many rows augmentation adds on each edge: its share of them, and at least one."""
        settings, edges = self.plan.settings, self.plan.edges
        if settings.augment == "none":
            return dict.fromkeys(edges, 0)
        real = np.array([self.summarised[edge].rows for edge in edges])
        shares = apportioned(settings.synthetic.rows or real.sum(), real).clip(1)
        return dict(zip(edges, shares.tolist(), strict=True))

    async def ask(self, orders: Mapping[str, Message], kind: type[M]) -> dict[str, M]:
        for name, order in orders.items():
            self.nodes.tell([name], order)
        return await self._answers(list(orders), kind)

    async def _answers(self, names: Sequence[str], kind: type[M]) -> dict[str, M]:
        nodes = self.nodes
        await nodes.until(lambda: nodes.lost or nodes.have_all_answered(names), STEP_SECONDS)
        nodes.need_everyone()
        answers = await nodes.answers(names, kind, 0)
        nodes.need_everyone()
        return answers

    def links(self, names: Sequence[str]) -> list[Link]:
        """The topology's links among these nodes, each pair once."""
        everyone, known, links = set(self.plan.names), set(names), dict[frozenset[str], Link]()
        for link in self.plan.topology.links(self.plan.settings, names):
            if len(ends := frozenset(link)) != 2 or not ends <= everyone:
                raise BadInput(f"The topology links {link}, which is not a pair of its nodes.")
            if ends <= known:
                links.setdefault(ends, link)
        return list(links.values())

    def setup_for(self, name: str) -> control.Setup:
        plan, hellos = self.plan, self.nodes.hellos
        first_on_host = next(n for n in plan.names if hellos[n].host == hellos[name].host)
        return control.Setup(
            settings=plan.settings.model_dump_json(),
            listen=role_of(name) in self._listening_roles,
            reads_counters=name == first_on_host,
            table=plan.table.schema.model_dump_json(),
            rows={use: control.RawRows(**vars(rows)) for use, rows in plan.rows_of(name).items()},
        )

    @cached_property
    def _listening_roles(self) -> set[str]:
        """Whole roles, since a fog that has no edge now may inherit some."""
        return {role_of(listener) for _, listener in self.links(self.plan.names)}

    @cached_property
    def _most_rows(self) -> dict[str, int]:
        return {edge: self.summarised[edge].rows + extra for edge, extra in self.to_make().items()}

    def prepare_for(self, name: str) -> control.Compile:
        most_rows = self._most_rows.get(name) or sum(self._most_rows.values())
        return control.Compile(encoding=self.encoding.model_dump_json(), most_rows=most_rows)

    async def _prepare(self) -> None:
        """A host compiles on as many nodes at once as it has cores, or heartbeats would be late.

        The first node of each kind goes ahead of its twins, and fills the cache for them.
        """
        hellos = self.nodes.hellos
        slots = {hello.host: asyncio.Semaphore(max(1, hello.cores)) for hello in hellos.values()}
        twins: dict[object, list[str]] = defaultdict(list)
        for name in reversed(self.plan.names):  # edges first, since they take longest
            size = shard_capacity(self._most_rows.get(name, 1))
            twins[hellos[name].host, role_of(name), size].append(name)

        async def prepare(name: str) -> None:
            async with slots[hellos[name].host]:
                self.prepared |= await self.ask({name: self.prepare_for(name)}, control.Compiled)
            self.say(f"Compiling: {len(self.prepared)} of {len(hellos)} nodes are ready")

        async def prepare_twins(first: str, *others: str) -> None:
            await prepare(first)
            await asyncio.gather(*map(prepare, others))

        self.say("Compiling")
        await asyncio.gather(*(prepare_twins(*names) for names in twins.values()))
        if len({answer.weights for answer in self.prepared.values()}) > 1:
            raise BadInput("The model has a different size on different nodes. Build it one way.")

    def roster(self) -> control.Roster:
        names = self.plan.names
        position = {name: index for index, name in enumerate(names)}
        pairs = [(position[a], position[b]) for a, b in self.links(self.nodes.alive())]
        dialers, listeners = np.array(pairs, np.int32).reshape(-1, 2).T
        members = [
            control.RosterEntry(
                name=name,
                is_alive=name not in self.nodes.lost,
                rows=self.summarised[name].rows,
                host=self.summarised[name].host,
                port=self.summarised[name].port,
            )
            for name in names
        ]
        return control.Roster(members=members, dialers=dialers, listeners=listeners)
