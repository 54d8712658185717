"""From admitted nodes to ready ones: send the rows, agree an encoding, compile, and open links."""

import asyncio
from collections import defaultdict
from functools import cached_property
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.privacy.budget import PrivacyBudget
from fedrig.coordinator.privacy.surveyor import CUT_OFF
from fedrig.coordinator.setup.linking import Linker
from fedrig.coordinator.setup.unit_costs import CostFile, model_fingerprint, settle_costs
from fedrig.datasets.private.patients import patient_numbers
from fedrig.datasets.synthetic.counts import apportioned, class_counts
from fedrig.datasets.tabular.encoding import Encoding, TableSummary
from fedrig.datasets.tabular.table import USES
from fedrig.errors import BadInput
from fedrig.protocols.arrays import Floats, Ints, shard_capacity
from fedrig.protocols.events.run import NodesCompiling, Note
from fedrig.protocols.events.stream import EventSink
from fedrig.protocols.messages import control
from fedrig.protocols.topologies.names import role_of
from fedrig.protocols.topologies.sampling import aggregation_shares


class Handshake:
    """The steps before round 1, and what the coordinator learns about the nodes in them.

    Attributes:
        setups: Each node's address and number of training rows.
        compiled: Each node's report on building the model.
    """

    def __init__(
        self,
        plan: Plan,
        nodes: NodeConnections,
        emit: EventSink,
        budget: PrivacyBudget | None = None,
        shared_costs: CostFile | None = None,
    ) -> None:
        self._shared_costs = shared_costs
        self.plan, self.nodes, self.emit, self.budget = plan, nodes, emit, budget
        self.setups: dict[str, control.SetupDone] = {}
        self.compiled: dict[str, control.Compiled] = {}
        self.linker = Linker(plan, nodes, self.setups)

    async def run(self) -> None:
        """Takes every node through all the steps. It goes on without a lost one, if it can."""
        orders = {name: self.setup_for(name) for name in self.nodes.membership.alive()}
        done = await self.nodes.require(orders, control.SetupDone)
        self.setups |= {
            name: done.get(name) or self._never_set_up(name) for name in self.plan.names
        }
        del orders  # they hold a copy of every row
        self.linker.check_open_files()
        if self.budget:
            await self._plan_privacy(self.budget)
        await self._compile()
        if self.plan.settings.is_clock_modelled:
            await self._settle_costs()
        await self.linker.open_first_links()

    @cached_property
    def costs_of_model(self) -> str:
        """See the setting of this name."""
        return model_fingerprint(self.plan.settings, self.encoding)

    async def _settle_costs(self) -> None:
        settings, given = self.plan.settings, self.plan.settings.costs
        if given and settings.costs_of_model not in (None, self.costs_of_model):
            self.emit(
                Note("The experiment's costs are of another model, so this machine's are used.")
            )
            given = {}
        self.linker.costs = await settle_costs(
            given, self.costs_of_model, self.compiled, self.nodes, self._shared_costs
        )

    async def _plan_privacy(self, budget: PrivacyBudget) -> None:
        await budget.survey(self.plan)
        self.setups |= {edge: self.as_known(edge, self.setups[edge]) for edge in self.plan.edges}
        budget.make_plans(self.rows_to_make())
        for note in budget.surveyor.notes(self.plan.table.schema):
            self.plan.notes.append(note)
            self.emit(Note(note))

    def as_known(self, name: str, setup: control.SetupDone) -> control.SetupDone:
        """Under privacy, an edge's answer has no sizes, and the surveys' take their place."""
        if not self.budget or role_of(name) != "edge":
            return setup
        classes = self.budget.class_counts(self.plan.table.schema.classes, name)
        return setup.model_copy(update={"rows": self.budget.size_of(name), "classes": classes})

    def _never_set_up(self, name: str) -> control.SetupDone:
        """What is known of a node that was lost before it could say.

        A place that waits for a latecomer counts in the scaling and the decision rule from the
        start. Otherwise a class that only its rows have could never be predicted.
        """
        schema, classes, summary = self.plan.table.schema, [], ""
        if name in self.nodes.membership.vacant:
            rows = self.plan.rows_for(name, "train")
            classes = rows.class_counts(len(schema.classes)).tolist()
            summary = TableSummary.of(schema, rows).model_dump_json()
        train, test, validation = (len(self.plan.rows[name].get(use, ())) for use in USES)
        own = self.plan.table.rows.take(self.plan.rows[name]["train"]) if train else None
        return control.SetupDone(
            readings=own.readings if own else 0,
            host="",
            port=0,
            rows=train,
            test_rows=test,
            validation_rows=validation,
            classes=classes,
            summary=summary,
        )

    async def try_links(self) -> int:
        """Only opens the links, and returns how many there are."""
        bare = {
            name: self.setup_for(name).model_copy(update={"rows": {}}) for name in self.plan.names
        }
        self.setups |= await self.nodes.require(bare, control.SetupDone)
        await self.linker.open_first_links()
        return len(self.linker.all_links)

    @cached_property
    def encoding(self) -> Encoding:
        """The scaling, categories and decision rule, merged from the edges' summaries."""
        plan = self.plan
        summaries = [
            TableSummary.model_validate_json(text)
            for edge in plan.edges
            if (text := self.setups[edge].summary)
        ]
        settings, schema = plan.settings, plan.table.schema
        if plan.first_model:  # its weights go with its scaling
            merged = plan.first_model[1].model_copy(update={"form": schema.form})
        else:
            summaries = [self.budget.surveyor.summary(schema)] if self.budget else summaries
            merged = Encoding.merged(schema, summaries, settings.layout == "union")
            cut_off = CUT_OFF if self.budget else merged.cut_off
            merged = merged.model_copy(
                update={"is_scaled": settings.scaling == "standard", "cut_off": cut_off}
            )
        with_shares = merged.model_copy(
            update={"class_shares": self._class_shares(), "written": plan.table.written}
        )
        return with_shares.deciding(settings.threshold, settings.class_weights)

    @cached_property
    def is_local_weight(self) -> NDArray[np.bool_]:
        """For each of the model's weights, whether the strategy keeps it on the edges."""
        compiled = next(iter(self.compiled.values()))
        is_local = np.zeros(compiled.weights, bool)
        for start, end in batched(compiled.local, 2, strict=True):
            is_local[start:end] = True
        return is_local

    def as_edges_may_see(self, weights: Floats) -> Floats:
        """The global model. Sites with their own data get it without the mean of the local layers,
        from which they could work out one another's."""
        if self.plan.split or not self.plan.has_local_layers:
            return weights
        return np.where(self.is_local_weight, np.float32(0), weights)

    def _class_shares(self) -> list[float]:
        """How common each class is to the model: with made rows, and with edges as they count."""
        settings, options = self.plan.settings, self.plan.settings.synthetic
        rows = {edge: self.setups[edge].rows for edge in self.plan.edges}
        total, made = np.zeros(len(self.plan.table.schema.classes)), self.rows_to_make()
        for edge, share in aggregation_shares(settings, rows).items():
            if (counts := np.array(self.setups[edge].classes, np.int64)).any():
                if made[edge]:
                    more = class_counts(counts, made[edge], options.balance, options.alone)
                    counts = more if options.alone else counts + more
                total += share * counts / counts.sum()
        return (total / total.sum()).tolist() if total.any() else []

    def rows_to_make(self) -> dict[str, int]:
        """How many rows augmentation adds on each edge: its share of them, and at least one."""
        settings, edges = self.plan.settings, self.plan.edges
        if settings.augment == "none":
            return dict.fromkeys(edges, 0)
        if settings.privacy_unit == "edge" and not settings.synthetic.rows:
            return dict.fromkeys(edges, 0)  # each makes as many as it has, and keeps that to itself
        real = np.array([self.setups[edge].rows for edge in edges])
        shares = apportioned(settings.synthetic.rows or real.sum(), real).clip(1)
        return dict(zip(edges, shares.tolist(), strict=True))

    def setup_for(self, name: str) -> control.Setup:
        """The order that gives a node the settings and its rows."""
        plan, (settings, schema) = self.plan, self._as_json
        return control.Setup(
            settings=settings,
            listen=role_of(name) in self._listening_roles,
            reads_counters=name in self._first_on_hosts,
            table=schema,
            rows={use: control.RawRows(**vars(rows)) for use, rows in plan.rows_of(name).items()},
            patients=self._patients_of(name),
        )

    def _patients_of(self, name: str) -> Ints | None:
        rows = self.plan.rows[name].get("train")
        found = patient_numbers(self.plan.table, rows) if self.budget and rows is not None else None
        return None if found is None else found.astype(np.int32)

    def compile_for(self, name: str) -> control.Compile:
        """The order to build the model. A node with no rows of its own may be sent everyone's."""
        most_rows = self._most_rows.get(name) or sum(self._most_rows.values())
        starts = self.plan.topology.starts_with_model(name) or self.plan.has_local_layers
        first = self.plan.first_model if starts else None
        return control.Compile(
            encoding=self._encoding_as_json,
            most_rows=most_rows,
            most_readings=self.setups[name].readings or self._all_readings,
            weights=first[0] if first else None,
            privacy=self.budget and self.budget.plan_for(name),
        )

    @cached_property
    def _as_json(self) -> tuple[str, str]:
        return self.plan.settings.model_dump_json(), self.plan.table.schema.model_dump_json()

    @cached_property
    def _encoding_as_json(self) -> str:
        return self.encoding.model_dump_json()

    @cached_property
    def _all_readings(self) -> int:
        return sum(each.readings for each in self.setups.values())

    @cached_property
    def _first_on_hosts(self) -> set[str]:
        hellos = self.nodes.hellos
        return set({hellos[n].host: n for n in reversed(self.plan.names) if n in hellos}.values())

    @cached_property
    def _listening_roles(self) -> set[str]:
        """Whole roles, since a fog that has no edge now may inherit some."""
        return {role_of(listener) for _, listener in self.linker.all_links}

    @cached_property
    def _most_rows(self) -> dict[str, int]:
        return {edge: self.setups[edge].rows + extra for edge, extra in self.rows_to_make().items()}

    async def _compile(self) -> None:
        """A host compiles in one process for each core at a time, or heartbeats would be late.

        Of the nodes in a process that need the same programs, one compiles them for the rest.
        """
        hellos = self.nodes.hellos
        slots = {hello.host: asyncio.Semaphore(max(1, hello.cores)) for hello in hellos.values()}
        alike: dict[object, list[str]] = defaultdict(list)
        for name in reversed(self.nodes.membership.alive()):  # edges first, since they take longest
            sizes = self._most_rows.get(name, 1), self.setups[name].readings
            alike[hellos[name].process, *map(shard_capacity, sizes)].append(name)

        async def compile_on(*names: str) -> None:
            orders = {name: self.compile_for(name) for name in names}
            self.compiled.update(await self.nodes.require(orders, control.Compiled))
            self.emit(NodesCompiling(len(self.compiled), len(hellos)))

        async def compile_alike(first: str, *others: str) -> None:
            async with slots[hellos[first].host]:
                await compile_on(first)
            if others:
                await compile_on(*others)

        self.emit(NodesCompiling(0, len(hellos)))
        await asyncio.gather(*(compile_alike(*names) for names in alike.values()))
        if len({answer.weights for answer in self.compiled.values()}) > 1:
            raise BadInput("The model has a different size on different nodes. Build it one way.")
