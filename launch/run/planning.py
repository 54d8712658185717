"""From settings to a plan: every default worked out, and every check made that needs no node."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace

import numpy as np

from fedrig.coordinator.plan import Plan
from fedrig.datasets.partition import partition_rows
from fedrig.datasets.split import Indices, set_aside, split
from fedrig.datasets.tabular.loader import ReadOptions, read_table
from fedrig.datasets.tabular.table import DataError, Rows, Table, folded
from fedrig.launch.run.defaults import with_defaults
from fedrig.launch.run.relevance import idle_keys
from fedrig.node.strategies.compatibility import check_pairing
from fedrig.node.strategies.registry import strategy_of
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import OWN_DATA, Experiment
from fedrig.protocols.emulation.devices import check_devices
from fedrig.protocols.errors import BadInput, suggestion
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.base import Topology, rows_leave_edges
from fedrig.protocols.topologies.mesh import graphs
from fedrig.protocols.topologies.names import CLOUD, role_of, with_role
from fedrig.protocols.topologies.registry import topology_of

TABLE_KEYS = {field.name for field in fields(ReadOptions)}  # all that reading depends on


@contextmanager
def as_bad_input() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise BadInput(str(error)) from None


def table_for(settings: Experiment, least_classes: int = 2) -> Table:
    with as_bad_input():
        return read_table(ReadOptions(**settings.model_dump(include=TABLE_KEYS)), least_classes)


def plan_if_known(given: Experiment, by_hand: int) -> tuple[Experiment, Plan | None]:
    """The plan, unless edges that join by hand may yet turn out to bring their own rows."""
    if by_hand > (given.edges or by_hand):
        raise BadInput(f"--wait {by_hand} is more than the run's {given.edges} edges.")
    if by_hand:
        all_by_hand = by_hand == (given.edges or by_hand)
        is_open = all_by_hand and ("data" not in given.model_fields_set or given.data == OWN_DATA)
        given = given.model_copy(update={"edges": given.edges or by_hand})
        if is_open:  # what is wrong whatever the table is said now, and not when all have joined
            stand_in = given.model_copy(update=Experiment().model_dump(include=TABLE_KEYS))
            plan_for(stand_in, table_for(stand_in))
            return given, None
    if given.data == OWN_DATA:
        raise BadInput(
            "The edges of this run bring their own rows. Add --listen, and --wait for all of them."
        )
    plan = plan_for(given, table_for(given))
    return plan.settings, plan


def plan_for(given: Experiment, whole_table: Table) -> Plan:
    settings = with_defaults(given, whole_table)
    assert settings.edges
    table = _with_column_groups(whole_table, settings)
    topology = topology_of(settings)
    names = topology.names(settings.edges, settings.fogs)
    edges = with_role("edge", names)
    with plugins.blaming(plugins.own_code(settings).values()):
        list(topology.links(settings, names))  # a graph that cannot be made is refused here
        check_pairing(settings, strategy_of(settings), topology)
    check_devices(settings, names)
    if strangers := [edge for edge in settings.flip_labels if edge not in edges]:
        raise BadInput(
            f"flip_labels names {strangers[0]}, but the edges are edge-0 to {edges[-1]}."
        )
    for fault in settings.faults:
        if fault.node not in names or fault.round > settings.rounds:
            raise BadInput(
                f"This run has no {fault.node} in round {fault.round} for a fault to strike."
            )
    is_pooled = settings.augment == "gan" and settings.synthetic.pooled
    if is_pooled and table.schema.column_groups:
        raise BadInput(
            "One pooled GAN cannot serve edges with different columns. Unset synthetic.pooled."
        )
    with as_bad_input():
        rows, sites = (
            _own(settings, topology, names)
            if table.reported
            else _dealt(settings, table, topology, names)
        )
    if is_pooled:
        rows[CLOUD]["pooled"] = np.concatenate([rows[edge]["train"] for edge in edges])
    notes = list(table.notes)
    notes += [f"{key} does nothing without {need}." for key, need in idle_keys(settings).items()]
    tested, (low, high) = (
        sum(len(uses.get("test", ())) for uses in rows.values()),
        settings.test_stretch,
    )
    if len(table.rows) >= 100 and abs(tested / len(table.rows) / (high - low) - 1) > 0.15:
        why = (
            "groups stay whole"
            if table.groups
            else (
                "identical rows stay together. If they are different cases, add --set "
                "copies=separate"
            )
        )
        notes.append(
            f"{tested / len(table.rows):.0%} of the rows are for testing, not "
            f"{high - low:.0%}, because {why}."
        )
    if settings.topology == "mesh" and graphs.never_settles(settings):
        notes.append(
            "This graph has two sides that link only to each other, so with mesh.mixing = "
            '"neighbours" the models swing between them and never agree.'
        )
    groups = len(table.schema.column_groups)
    column_group_ids = {edge: index * groups // len(edges) for index, edge in enumerate(edges)}
    return Plan(settings, topology, names, table, rows, sites, notes, column_group_ids)


def _own(
    settings: Experiment, topology: Topology, names: list[str]
) -> tuple[dict[str, dict[str, Indices]], dict[str, str]]:
    if reason := rows_leave_edges(settings, topology):
        raise BadInput(f"These edges keep their rows to themselves, and {reason}.")
    if settings.aggregator_validation or settings.column_groups or settings.flip_labels:
        raise BadInput(
            "Server PSO, column groups and flipped labels need rows that the coordinator deals."
        )
    return {name: {} for name in names}, {}


def _dealt(
    settings: Experiment, table: Table, topology: Topology, names: list[str]
) -> tuple[dict[str, dict[str, Indices]], dict[str, str]]:
    assert settings.edges and settings.partition
    seed, stretch = settings.seed, settings.test_stretch
    parted = split(table, stretch, settings.copies == "together", keyed(seed, "split"))
    train, public = set_aside(
        table,
        parted.units,
        parted.train,
        settings.aggregator_validation or 0,
        keyed(seed, "public"),
    )
    rule = settings.edges, settings.partition, settings.dirichlet_alpha
    shards = partition_rows(table, replace(parted, train=train), *rule, keyed(seed, "deal"))
    rows: dict[str, dict[str, Indices]] = {name: {} for name in names}
    sites = {}
    for edge, shard in zip(with_role("edge", names), shards, strict=True):
        share, random = settings.edge_validation or 0, keyed(seed, "validation", edge)
        train, own = set_aside(table, parted.units, shard.train, share, random)
        rows[edge] = {"train": train, "test": shard.test} | (
            {"edge_validation": own} if share else {}
        )
        if shard.site is not None:
            sites[edge] = shard.site
    for name in names if strategy_of(settings).needs.aggregator_validation else ():
        if role_of(name) in topology.aggregators:
            rows[name]["aggregator_validation"] = public
    return rows, sites


def _with_column_groups(table: Table, settings: Experiment) -> Table:
    """The table with only the columns that some group has."""
    if settings.layout == "all" or not settings.column_groups:
        return table
    known = {folded(column.name): column.name for column in table.schema.columns}
    groups = {}
    for group, columns in settings.column_groups.items():
        for column in columns:
            if folded(column) not in known:
                hint = suggestion(column, known.values())
                raise BadInput(f'The group {group} names "{column}", which is no input. {hint}')
        if not columns:
            raise BadInput(f"The group {group} has no columns. Name some, or remove it.")
        groups[group] = list(dict.fromkeys(known[folded(column)] for column in columns))
    if (settings.edges or 0) < len(groups):
        raise BadInput(f"Each of the {len(groups)} column groups needs an edge. Raise --edges.")
    grouped = {name for columns in groups.values() for name in columns}
    kept = [at for at, column in enumerate(table.schema.columns) if column.name in grouped]
    schema = table.schema.model_copy(
        update={"columns": [table.schema.columns[at] for at in kept], "column_groups": groups}
    )
    unused = [name for name in known.values() if name not in grouped]
    notes = [f"Left out, being in no column group: {', '.join(unused)}."] if unused else []
    rows = Rows(table.rows.values[:, kept], table.rows.labels)
    return replace(table, schema=schema, rows=rows, notes=(*table.notes, *notes))
