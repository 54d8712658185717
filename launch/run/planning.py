"""From settings and a table to a plan: which nodes there are, and which rows each one gets."""

from dataclasses import fields, replace
from functools import partial

import numpy as np

from fedrig.coordinator.plan import Plan
from fedrig.coordinator.report.format import listing
from fedrig.coordinator.results.totals import PaperTotals
from fedrig.datasets.partition import PartitionRule, partition_rows
from fedrig.datasets.reading.options import ReadOptions
from fedrig.datasets.sources import read_table
from fedrig.datasets.split import Indices, Split, SplitRule, split_for_testing, with_validation
from fedrig.datasets.tabular.column_groups import with_column_groups
from fedrig.datasets.tabular.table import Table
from fedrig.errors import BadInput
from fedrig.launch.calibration.slowdowns import with_slowdowns
from fedrig.launch.papers import totals
from fedrig.launch.run.checks import check_experiment, check_scales, privacy_notes
from fedrig.launch.run.defaults import with_defaults
from fedrig.launch.run.relevance import idle_keys
from fedrig.launch.run.warm_start import StartingPoint
from fedrig.node.strategies.registry import strategy_of
from fedrig.protocols.config.discovery import discover
from fedrig.protocols.config.schema import OWN_DATA, Experiment
from fedrig.protocols.emulation.devices import device_of
from fedrig.protocols.emulation.links import link_between
from fedrig.protocols.emulation.settings import HOUR
from fedrig.protocols.messages.training import FEWEST_TO_OUTVOTE
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.base import Topology
from fedrig.protocols.topologies.names import CLOUD, role_of, with_role
from fedrig.protocols.topologies.registry import topology_of
from fedrig.protocols.topologies.sampling import SELECTORS, sample_edges, sample_size

TABLE_KEYS = {field.name for field in fields(ReadOptions)}  # all that reading depends on
PAPER_TOTALS: dict[str, PaperTotals] = discover(totals.__name__, "PAPER_TOTALS")
RowsByNode = dict[str, dict[str, Indices]]


def table_for(settings: Experiment, least_classes: int = 2) -> Table:
    """Reads the table that the settings name."""
    return read_table(ReadOptions(**settings.model_dump(include=TABLE_KEYS)), least_classes)


def may_bring_rows(given: Experiment) -> bool:
    """Whether the settings leave it to edges that join by hand to bring the data."""
    return "data" not in given.model_fields_set or given.data == OWN_DATA


def plan_if_known(given: Experiment, by_hand: int) -> tuple[Experiment, Plan | None]:
    """The plan, unless edges that join by hand may yet turn out to bring their own rows."""
    if by_hand > (given.edges or by_hand):
        raise BadInput(f"--wait {by_hand} is more than the run's {given.edges} edges.")
    if by_hand:
        all_by_hand = by_hand == (given.edges or by_hand)
        is_open = all_by_hand and may_bring_rows(given)
        given = given.model_copy(update={"edges": given.edges or by_hand})
        if is_open:  # what is wrong whatever the table is said now, and not when all have joined
            plain = Experiment().model_dump(include={*TABLE_KEYS, "init", "loss"})
            stand_in = given.model_copy(update=plain).with_files(
                {key: file for key, file in given.files.items() if key not in plain}
            )
            if given.window and "model" not in given.model_fields_set:
                stand_in = stand_in.model_copy(update={"model": "cnn"})
            plan_for(stand_in, table_for(stand_in))
            return given, None
    if given.data == OWN_DATA:
        raise BadInput(
            "The edges of this run bring their own rows. Add --listen, and --wait for all of them."
        )
    plan = plan_for(given, table_for(given))
    return plan.settings, plan


def plan_again(settings: Experiment, data_sha256: str) -> Plan | None:
    """A stored run's plan. None if its table, which had this hash, has changed since."""
    plan = plan_for(settings, table_for(settings))
    return plan if plan.table.sha256 == data_sha256 else None


def plan_for(given: Experiment, table: Table) -> Plan:
    """Works out the defaults, checks the settings, and decides which rows go to which node."""
    settings = with_slowdowns(with_defaults(given, table))
    assert settings.edges
    if settings.column_groups and table.schema.form.shape:
        raise BadInput("Column groups are for tables and series. Arrays have no columns.")
    if settings.column_groups and settings.layout != "all":
        table = with_column_groups(table, settings.column_groups)
    topology, strategy = topology_of(settings), strategy_of(settings)
    names = topology.names(settings.edges, settings.fogs)
    edges = with_role("edge", names)
    check_experiment(settings, topology, names, table)
    rows: RowsByNode = {name: {} for name in names}
    sites: dict[str, str] = {}
    parts, start = None, StartingPoint.of(settings)
    if start:
        start.check(settings, table)
    split_notes: list[str] = []
    if not table.reported:
        rule, random = SplitRule.of(settings), keyed(settings.seed, "split")
        parts = split_for_testing(table, rule, random)
        if start:
            parts, split_notes = start.respected(table, parts)
        split_notes += check_scales(settings, table, parts, start.encoding if start else None)
        parts = with_validation(parts, rule, random)
        rows, sites = _assign_rows(settings, table, parts, topology, names)
    notes = [
        *table.notes,
        *(f"{key} does nothing without {need}." for key, need in idle_keys(settings).items()),
        *(
            _test_share_notes(settings, table, rows)
            if table.uses is None
            else _leak_notes(table, parts)
        ),
        *split_notes,
        *_by_time_notes(table, parts),
        *topology.notes(settings),
        *_sampling_notes(settings, topology, edges),
        *_clock_notes(settings, topology, edges),
        *privacy_notes(settings, table, [rows[edge].get("train") for edge in edges]),
    ]
    if strategy.needs.individual_updates and len(edges) < FEWEST_TO_OUTVOTE:
        notes.append(f"With under {FEWEST_TO_OUTVOTE} edges, no rule can outvote a bad one.")
    if strategy.local and table.reported:
        notes.append(
            "No site is shown another's local layers, so each scores the model with its own. "
            "The model.keras that is saved here has their mean, which no site has scored."
        )
    groups = len(table.schema.column_groups)
    column_group_of = {edge: index * groups // len(edges) for index, edge in enumerate(edges)}
    return Plan(
        settings,
        topology,
        names,
        table,
        parts,
        rows,
        sites,
        notes,
        column_group_of,
        PAPER_TOTALS,
        (start.weights, start.encoding) if start else None,
        strategy.select or SELECTORS.get(settings.selection),
        strategy.local is not None,
        strategy.needs.full_batch,
        strategy.needs.fits,
        FEWEST_TO_OUTVOTE if strategy.needs.individual_updates else 1,
    )


def _assign_rows(
    settings: Experiment, table: Table, parts: Split, topology: Topology, names: list[str]
) -> tuple[RowsByNode, dict[str, str]]:
    """Each node's rows by use, and each edge's site."""
    assert settings.edges and settings.partition
    random, edges = partial(keyed, settings.seed), with_role("edge", names)
    train, public = parts.hold_out(
        parts.train, settings.aggregator_validation or 0, random("public")
    )
    rule = PartitionRule(settings.partition, settings.dirichlet_alpha, settings.shards_per_edge)
    shards = partition_rows(
        table, replace(parts, train=train), settings.edges, rule, random("deal")
    )
    rows: RowsByNode = {name: {} for name in names}
    sites = {}
    for edge, shard in zip(edges, shards, strict=True):
        train, held = parts.hold_out(
            shard.train, settings.edge_validation or 0, random("validation", edge)
        )
        rows[edge] = {"train": train, "test": shard.test}
        if len(shard.validation):
            rows[edge]["validation"] = shard.validation
        if settings.edge_validation:
            rows[edge]["edge_validation"] = held
        if shard.site is not None:
            sites[edge] = shard.site
    if strategy_of(settings).needs.aggregator_validation:
        for name in names:
            if role_of(name) in topology.aggregators:
                rows[name]["aggregator_validation"] = public
    if settings.has_pooled_gan:
        rows[CLOUD]["pooled"] = np.concatenate([rows[edge]["train"] for edge in edges])
    return rows, sites


def _test_share_notes(settings: Experiment, table: Table, rows: RowsByNode) -> list[str]:
    """Says so if keeping rows together left the test set far from the size that was asked for."""
    if len(table.rows) < 100 or table.reported or settings.init:
        return []
    low, high = SplitRule.of(settings).test_stretch
    share = sum(len(uses.get("test", ())) for uses in rows.values()) / len(table.rows)
    if abs(share / (high - low) - 1) <= 0.15:
        return []
    if table.timeline and table.timeline.tests_later_part:
        return []
    why = "identical rows stay together. If they are different cases, add --set copies=separate"
    if table.groups or table.together is not None:
        why = "groups stay whole"
    return [f"{share:.0%} of the rows are for testing, not {high - low:.0%}, because {why}."]


def _sampling_notes(settings: Experiment, topology: Topology, edges: list[str]) -> list[str]:
    """What follows from sampling, and would otherwise pass unseen."""
    is_drawn_otherwise = (
        strategy_of(settings).select
        or settings.privacy_unit == "edge"
        or settings.selection != "random"
        or settings.availability
        or topology.buffer
    )
    if settings.fraction == 1 or not topology.aggregators or is_drawn_otherwise:
        return []
    notes = []
    for fault in settings.faults:
        needs_work = fault.phase == "training" or (
            fault.phase != "start" and topology.unsampled_edges_rest
        )
        chosen = sample_edges(
            settings, fault.round, edges, sample_size(settings.fraction, len(edges))
        )
        if needs_work and role_of(fault.node) == "edge" and fault.node not in chosen:
            notes.append(
                f"{fault.node} is not sampled in round {fault.round}, unless a loss changes the "
                f"sample, so the fault in its {fault.phase} may not happen. These are: "
                f"{listing(chosen, 8)}."
            )
    exchanged = 2 * sample_size(settings.fraction, len(edges)) * settings.rounds
    if topology.unsampled_edges_rest and (share := len(edges) / (len(edges) + exchanged)) > 0.2:
        notes.append(
            f"The last round sends the final model to all {len(edges):,} edges. That is about "
            f"{share:.0%} of the bytes, and a large part of the time and energy. rounds.csv "
            "has it apart."
        )
    return notes


def _clock_notes(settings: Experiment, topology: Topology, edges: list[str]) -> list[str]:
    """A deadline that the links alone use up, or devices that the wall clock does not see."""
    far = link_between(settings.links, "edge", "edge" if topology.holder == "edge" else "cloud")
    if topology.aggregators and 2 * far.delay > settings.deadline:
        return [
            f"A message takes {2 * far.delay:.3g} s there and back, which is over the deadline."
        ]
    decides = settings.deadline != HOUR or topology.buffer or settings.selection == "surplus"
    if settings.is_clock_modelled or not decides:
        return []
    if len({device_of(settings, edge).slowdown for edge in edges}) == 1:
        return []
    return [
        "With the measured clock, who is late goes by the wall clock, on which the edges' unequal "
        "slow-downs do not show. To study them, use --clock modelled."
    ]


def _leak_notes(table: Table, parts: Split | None) -> list[str]:
    """The user's own split is kept, but they should know if it parts what belongs together."""
    if not parts or not (
        count := int(np.isin(parts.units[parts.test], parts.units[parts.train]).sum())
    ):
        return []
    how = (
        f'have the same "{table.groups.column}" as, or are copies of,'
        if table.groups
        else "are copies of"
    )
    if not table.groups and table.together is not None:
        how = "share a person, a recording or their values with"
    return [f"In your split, {count:,} of the {len(parts.test):,} test rows {how} a training row."]


def _by_time_notes(table: Table, parts: Split | None) -> list[str]:
    if not parts or not parts.by_time or table.uses is not None:
        return []
    notes = [
        "The test windows are the later part of each recording, and share no reading with a "
        "training window. To test on new people, hold them out with --test-sites."
    ]
    recordings, labels = parts.by_time.recordings, parts.labels
    if not (np.diff(labels)[np.diff(recordings) == 0]).any():
        notes.append(
            "Each recording has one label throughout, so a model can score well just by knowing "
            "the recording again. Only --test-sites shows what it has learnt beyond that."
        )
    untested = np.setdiff1d(parts.labels[parts.train], parts.labels[parts.test])
    if table.schema.classes and len(untested):
        names = ", ".join(table.schema.classes[label] for label in untested[:10])
        notes.append(
            f"No test window is of the class {names}. If a recording holds one activity after "
            f"another, add --series {table.schema.target} to split each by itself."
        )
    return notes
