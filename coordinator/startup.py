"""From admitted nodes to ready ones: deal rows, agree an encoding, compile, and open links."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fedrig.coordinator.plan import Plan
from fedrig.coordinator.roll import Roll
from fedrig.datasets.augmenting import apportioned
from fedrig.datasets.encoding import Encoding, Summary
from fedrig.protocols import control
from fedrig.protocols.errors import BadInput, RunFailed
from fedrig.protocols.rounds import Link, M, role_of
from fedrig.protocols.wire.message import Message

JOIN_SECONDS = 600.0  # TensorFlow's first import on a slow disk, and a thousand forks
STEP_SECONDS = 3600.0  # for a node that is alive, to compile or to score a large model


@dataclass
class Startup:
    """What the coordinator learns about the nodes before round 1."""

    plan: Plan
    roll: Roll
    say: Callable[[str], None]
    summarised: dict[str, control.Summarised] = field(default_factory=dict)
    prepared: dict[str, control.Prepared] = field(default_factory=dict)
    encoding: Encoding = field(init=False)

    async def run(self) -> None:
        plan, roll = self.plan, self.roll
        self.say(f"Starting {len(plan.names)} nodes")
        await roll.until(lambda: roll.lost or len(roll.hellos) == len(plan.names), JOIN_SECONDS)
        for name in plan.names:
            if name not in roll.hellos and not roll.lost:
                roll.drop(name, f"it did not join within {JOIN_SECONDS:g} s")
        self._need_everyone()
        self._deal()
        self.summarised = await self._answers(plan.names, control.Summarised)
        summaries = [Summary.model_validate_json(self.summarised[e].summary) for e in plan.edges]
        self.encoding = Encoding.merged(
            plan.table.schema, summaries, plan.settings.layout == "union"
        )
        await self._prepare()
        roll.tell(plan.names, self.roster())
        for name, linked in (await self._answers(plan.names, control.Linked)).items():
            for peer, reason in linked.unreachable.items():
                where = self.summarised[peer]
                raise RunFailed(
                    f"{name} cannot reach {peer} at {where.host}, port {where.port}: {reason}. "
                    "Check that address, and that no firewall closes the port."
                )

    def _need_everyone(self) -> None:
        for name, reason in self.roll.lost.items():
            raise RunFailed(f"{name} was lost before round 1: {reason}.")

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
            self.roll.tell([name], order)
        return await self._answers(list(orders), kind)

    async def _answers(self, names: Sequence[str], kind: type[M]) -> dict[str, M]:
        roll = self.roll
        await roll.until(lambda: roll.lost or all(map(roll.has_answered, names)), STEP_SECONDS)
        self._need_everyone()
        answers = await roll.answers(names, kind, 0)
        self._need_everyone()
        return answers

    def _links(self, names: Sequence[str]) -> list[Link]:
        """The topology's links among these nodes, each pair once."""
        known, links = set(names), dict[frozenset[str], Link]()
        for link in self.plan.topology.links(self.plan.settings, names):
            if len(ends := frozenset(link)) != 2 or not ends <= set(self.plan.names):
                raise BadInput(f"The topology links {link}, which is not a pair of its nodes.")
            if ends <= known:
                links.setdefault(ends, link)
        return list(links.values())

    def _deal(self) -> None:
        plan, hosts = self.plan, set[str]()
        listening = {role_of(listener) for _, listener in self._links(plan.names)}
        if plan.topology.fog:  # a fog that has no edge now may inherit some
            listening.add("fog")
        settings, schema = plan.settings.model_dump_json(), plan.table.schema.model_dump_json()
        for name in plan.names:
            setup = control.Setup(
                settings=settings,
                listen=role_of(name) in listening,
                reads_counters=self.roll.hellos[name].host not in hosts,
                table=schema,
                rows={use: control.RawRows(**vars(p)) for use, p in plan.dealt_to(name).items()},
            )
            hosts.add(self.roll.hellos[name].host)
            self.roll.tell([name], setup)

    async def _prepare(self) -> None:
        """A host compiles on as many nodes at once as it has cores, or heartbeats would be late.

        The first node of each kind goes ahead of its twins, and fills the cache for them.
        """
        encoding, extra = self.encoding.model_dump_json(), self.to_make()
        most_rows = {edge: self.summarised[edge].rows + extra[edge] for edge in extra}
        all_rows = sum(most_rows.values())
        hellos = self.roll.hellos
        slots = {hello.host: asyncio.Semaphore(max(1, hello.cores)) for hello in hellos.values()}
        twins: dict[object, list[str]] = defaultdict(list)
        for name in reversed(self.plan.names):  # edges first, since they take longest
            size = max(10, (most_rows.get(name, 1) - 1).bit_length())
            twins[hellos[name].host, role_of(name), size].append(name)

        async def prepare(name: str) -> None:
            async with slots[hellos[name].host]:
                order = control.Prepare(encoding=encoding, most_rows=most_rows.get(name, all_rows))
                self.prepared |= await self.ask({name: order}, control.Prepared)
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
        pairs = [(position[a], position[b]) for a, b in self._links(self.roll.alive())]
        dialers, listeners = np.array(pairs, np.int32).reshape(-1, 2).T
        members = [
            control.Member(
                name=name,
                is_alive=name not in self.roll.lost,
                rows=self.summarised[name].rows,
                host=self.summarised[name].host,
                port=self.summarised[name].port,
            )
            for name in names
        ]
        return control.Roster(members=members, dialers=dialers, listeners=listeners)
