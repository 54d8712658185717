"""Writing each round into `rounds.csv` and `meters.csv`, and adding it to the run's totals."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean
from typing import NamedTuple

import numpy as np

from fedrig.coordinator.analysis.scoring import Scored
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.results.folder import RunFolder
from fedrig.coordinator.results.result import AugmentationCost, Metrics
from fedrig.coordinator.results.totals import Totals
from fedrig.protocols.arrays import DoubleRows
from fedrig.protocols.emulation.devices import device_of
from fedrig.protocols.emulation.readings import (
    IDLE,
    INITIALISATION,
    MODELLED,
    PHASES,
    READINGS,
    RECEIVED,
    SENT,
    SHAPE,
    WAITING,
    WALL,
    Reading,
    total,
)
from fedrig.protocols.events.node import UpdatesTaken
from fedrig.protocols.messages.control import Compiled, RoundReport
from fedrig.protocols.topologies.names import CLOUD, in_order

METER_COLUMNS = ("node", "round", "phase", *READINGS, "joules", "memory_bytes")


@dataclass(frozen=True)
class RoundRecord:
    """One round, as the coordinator saw it."""

    round: int
    seconds: float
    reports: Mapping[str, RoundReport]  # from those who finished in time
    late: Sequence[tuple[str, RoundReport]]  # stragglers' that came since the last line, by name
    participants: set[str]
    evaluation: Scored | None
    validation: Metrics | None
    spread: float | None
    update_bits: int
    planned_updates: int
    sat_out: int  # of those
    finetuning: Mapping[str, RoundReport]  # after the last round, on whose line it is counted
    epsilon: float | None  # spent so far
    idle: Mapping[str, float]  # modelled seconds, of edges that sat the round out and waited


class RoundRow(NamedTuple):
    """A line of `rounds.csv`."""

    round: int
    seconds: float
    modelled_seconds: float
    participants: int
    aggregator: str
    accuracy: float | None
    loss: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    auc: float | None
    test_rows: int
    train_loss: float | None
    spread: float | None
    bytes: int
    cloud_bytes: int
    joules: float
    balanced_accuracy: float | None
    specificity: float | None
    auprc: float | None
    brier: float | None
    validation_accuracy: float | None
    validation_loss: float | None
    rmse: float | None
    mae: float | None
    r2: float | None
    c_index: float | None
    epsilon: float | None
    staleness: float | None  # the mean, in asynchronous training
    most_staleness: int | None


class Recorder:
    """Keeps a run's tables and its totals in step with each other."""

    def __init__(self, plan: Plan, folder: RunFolder, totals: Totals) -> None:
        self._plan, self.folder, self.totals = plan, folder, totals
        topology = plan.topology
        self._needs_cloud = "cloud" in (topology.holder, topology.trainer, *topology.aggregators)
        self._idle_watts = {name: device_of(plan.settings, name).idle_watts for name in plan.names}

    def add_startup(self, compiled: Mapping[str, Compiled]) -> None:
        """Building and compiling are recorded as round 0, and are not on the modelled clock."""
        rows = []
        for name in in_order(compiled):
            cost = compiled[name]
            reading = Reading(round(cost.wall_seconds, 6), round(cost.cpu_seconds, 6))
            rows.append(_meter_row(name, 0, PHASES[INITIALISATION], reading, cost.memory_bytes))
        self.folder.append("meters.csv", METER_COLUMNS, rows)

    def add_meters(
        self, reports: Mapping[str, RoundReport], seconds: float = 0.0, modelled: float = 0.0
    ) -> dict[str, DoubleRows]:
        """Records nodes' readings, and returns them as they were recorded.

        `seconds` and `modelled` are the round's length on the two clocks. A node that finished
        sooner is charged the rest as waiting. But a system that needs no cloud, such as a mesh,
        would not keep one running, so there it is charged only for handing out a model.
        """
        rows, tables, totals = [], {}, self.totals
        for name, report in reports.items():
            table = tables[name] = report.meters.copy()
            if name != CLOUD or self._needs_cloud:
                idle = max(0.0, modelled - report.clock)
                table[WAITING, WALL] += max(0.0, seconds - table[:, WALL].sum())
                table[WAITING, MODELLED] += idle
                table[WAITING, IDLE] += idle * self._idle_watts[name]
            elif not total(table).bytes_both_ways and report.round:
                table[:] = 0
            totals.readings[name] = totals.readings.get(name, 0) + table
            totals.counted_seconds += report.busy_seconds
            if report.host_joules is not None:
                totals.host_joules[name] = totals.host_joules.get(name, 0.0) + report.host_joules
            for phase, values in zip(PHASES, table.round(9).tolist(), strict=True):
                if any(values):
                    rows.append(
                        _meter_row(name, report.round, phase, Reading(*values), report.memory_bytes)
                    )
        self.folder.append("meters.csv", METER_COLUMNS, rows)
        return tables

    def add_augmentation(self, reports: Mapping[str, RoundReport]) -> None:
        """On the modelled clock, before round 1. Only the nodes that made rows are metered."""
        modelled = max(report.clock for report in reports.values())
        tables = self.add_meters(reports, modelled=modelled)
        self.totals.modelled_seconds += modelled
        self.totals.augmentation = AugmentationCost(
            seconds=max(total(table).wall_seconds for table in tables.values()),
            modelled_seconds=modelled,
            joules=total(*tables.values()).joules,
        )

    def add_round(self, record: RoundRecord) -> RoundRow:
        """Records a finished round, and returns its line."""
        plan, reports, totals = self._plan, record.reports, self.totals
        modelled = max(report.clock for report in reports.values())
        tables = list(self.add_meters(reports, record.seconds, modelled).items())
        for name, report in record.late:  # its work is charged, though it was not used
            tables += self.add_meters({name: report}).items()
        waiting = {
            name: _idle_report(record.round, modelled - idle) for name, idle in record.idle.items()
        }
        tables += self.add_meters(waiting, modelled=modelled).items()
        seconds = record.seconds
        if record.finetuning:
            longest = max(report.clock for report in record.finetuning.values())
            tuned = self.add_meters(record.finetuning, modelled=longest)
            tables += tuned.items()
            seconds += max(total(table).wall_seconds for table in tuned.values())
            modelled += longest
        totals.updates.planned += max(record.planned_updates, len(record.participants))
        totals.updates.sat_out += record.sat_out
        totals.updates.counted += len(record.participants)
        aggregators = [name for name, report in reports.items() if report.participants is not None]
        if plan.topology.holder == "cloud" and CLOUD in aggregators:
            aggregators = [CLOUD]  # whatever a fog may have made as well
        aggregator = aggregators[0] if len(aggregators) == 1 else "edges"
        if plan.topology.fog and len(aggregators) == 1:
            totals.elections[aggregator] = totals.elections.get(aggregator, 0) + 1
        totals.rounds, totals.spread = record.round, record.spread
        totals.modelled_seconds += modelled
        for name, paper in plan.papers.items():
            terms = paper.per_round(plan.settings, reports, record.update_bits)
            pairs = zip_longest(totals.paper_sums.get(name, ()), terms, fillvalue=0.0)
            totals.paper_sums[name] = [before + term for before, term in pairs]
        staleness = _staleness(reports.values())
        for steps in staleness:
            totals.staleness[steps] = totals.staleness.get(steps, 0) + 1
        spent, evaluation = total(*(table for _, table in tables)), record.evaluation
        row = RoundRow(
            round=record.round,
            seconds=seconds,
            modelled_seconds=modelled,
            participants=len(record.participants),
            aggregator=aggregator if plan.topology.aggregators else "none",
            **vars(evaluation.metrics() if evaluation else Metrics()),
            test_rows=evaluation.rows if evaluation else 0,
            train_loss=_train_loss([*reports.values(), *(report for _, report in record.late)]),
            spread=record.spread,
            bytes=int(spent.bytes_sent),
            cloud_bytes=total(*(table for name, table in tables if name == CLOUD)).bytes_both_ways,
            joules=spent.joules,
            validation_accuracy=record.validation.accuracy if record.validation else None,
            validation_loss=record.validation.loss if record.validation else None,
            epsilon=record.epsilon,
            staleness=fmean(staleness) if staleness else None,
            most_staleness=max(staleness, default=None),
        )
        if row.loss is not None:
            now = row.loss, row.round
            totals.lowest_test_loss = min(totals.lowest_test_loss or now, now)
        shown = [float(f"{value:.9g}") if isinstance(value, float) else value for value in row]
        self.folder.append("rounds.csv", RoundRow._fields, [shown])
        return row


def _idle_report(in_round: int, since: float) -> RoundReport:
    """For a node that did nothing in a round, and was waiting from so many seconds into it."""
    return RoundReport(
        round=in_round, clock=max(0.0, since), meters=np.zeros(SHAPE), memory_bytes=0
    )


def _meter_row(
    name: str, in_round: int, phase: str, reading: Reading, memory_bytes: int
) -> list[object]:
    values = list(reading)
    values[SENT], values[RECEIVED] = int(reading.bytes_sent), int(reading.bytes_received)
    return [name, in_round, phase, *values, round(reading.joules, 9), memory_bytes]


def _staleness(reports: Iterable[RoundReport]) -> list[int]:
    """Of each update that an asynchronous aggregator took."""
    taken = (e for report in reports for e in report.events if isinstance(e, UpdatesTaken))
    return [steps for event in taken for steps in event.staleness.values()]


def _train_loss(reports: Iterable[RoundReport]) -> float | None:
    """The mean over the nodes that trained, each counting by the rows that it put through steps."""
    pairs = [(each.train_loss, each.row_bits) for each in reports if each.train_loss is not None]
    return sum(loss * n for loss, n in pairs) / sum(n for _, n in pairs) if pairs else None
