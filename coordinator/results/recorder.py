"""The books of a run: its events, each round's row and meter readings, and their totals."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrig.coordinator.analysis.metrics import Evaluation
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.results import paper_totals
from fedrig.coordinator.results.folder import RunFolder
from fedrig.coordinator.rounds.checkpoint import Checkpoint
from fedrig.protocols.config.schema import METRICS
from fedrig.protocols.emulation import devices
from fedrig.protocols.emulation.readings import (
    COMPUTE,
    IDLE,
    MODELLED,
    PHASES,
    READINGS,
    SENT,
    WAITING,
    WALL,
)
from fedrig.protocols.messages.control import Compiled, Detail, RoundReport
from fedrig.protocols.topologies.names import CLOUD

Row = dict[str, int | float | str | None]
METER_COLUMNS = ("node", "round", "phase", *READINGS, "joules", "memory_bytes")
# Events after which the bits depend on timing, and how a result says so.
_CHANCE = {
    "lost": "a node was lost",
    "deadline": "a deadline fired",
    "fault": "a fault was staged",
    "measured": "measured load or round trips were used",
}


@dataclass(frozen=True)
class RoundRecord:
    """One round as the bench saw it."""

    round: int
    seconds: float
    done: Mapping[str, RoundReport]  # from those who finished in time
    participants: set[str]
    evaluation: Evaluation | None
    spread: float | None


@dataclass
class Totals:
    rounds: int = 0
    modelled_seconds: float = 0.0
    readings: dict[str, NDArray[np.float64]] = field(default_factory=dict)  # by node
    peak_memory: dict[str, int] = field(default_factory=dict)
    host_joules: dict[str, float] = field(default_factory=dict)  # by the node that read them
    elections: dict[str, int] = field(default_factory=dict)
    fog_paper: NDArray[np.float64] = field(default_factory=lambda: np.zeros(3))
    not_reproducible: list[str] = field(default_factory=list)
    spread: float | None = None
    augmentation: dict[str, float] | None = None

    def plain(self) -> dict[str, Any]:
        readings = {name: table.tolist() for name, table in self.readings.items()}
        return vars(self) | {"readings": readings, "fog_paper": self.fog_paper.tolist()}

    @classmethod
    def read(cls, plain: Mapping[str, Any]) -> "Totals":
        readings = {name: np.array(table) for name, table in plain["readings"].items()}
        return cls(**{**plain, "readings": readings, "fog_paper": np.array(plain["fog_paper"])})


class Recorder:
    def __init__(self, plan: Plan, folder: RunFolder, start: Checkpoint | None) -> None:
        self._plan, self.folder = plan, folder
        self.totals = Totals.read(start.totals) if start else Totals()
        self.round = self.totals.rounds
        self._began = time.monotonic()
        self._idle_watts = {n: devices.device_of(plan.settings, n).idle_watts for n in plan.names}

    def log(self, event: str, details: Mapping[str, Detail]) -> None:
        seconds = round(time.monotonic() - self._began, 4)
        with suppress(OSError):  # a full disk ends the run at the next barrier, in one place
            self.folder.log({"seconds": seconds, "round": self.round, "event": event, **details})
        reason = _CHANCE.get(event)
        if reason and reason not in self.totals.not_reproducible:
            self.totals.not_reproducible.append(reason)

    def log_events(self, name: str, done: RoundReport) -> None:
        for event in done.events:
            self.log(event.event, {"round": done.round, "node": name, **event.details})

    def enter_startup(self, prepared: Mapping[str, Compiled]) -> None:
        """Building and compiling are booked as round 0, and are not on the modelled clock."""
        nothing = [0] * (len(READINGS) - 1)
        rows = [
            (
                name,
                0,
                PHASES[0],
                round(p.wall_seconds, 6),
                round(p.cpu_seconds, 6),
                *nothing,
                p.memory_bytes,
            )
            for name in self._plan.names
            if (p := prepared.get(name))
        ]
        self.folder.append("meters.csv", METER_COLUMNS, rows)

    def enter_meters(
        self, done: Mapping[str, RoundReport], seconds: float = 0.0, modelled: float = 0.0
    ) -> NDArray[np.float64]:
        """Books nodes' readings, and returns their sums. Who finished early waited for the rest."""
        rows, sums = [], np.zeros((len(done), len(READINGS)))
        for index, (name, answer) in enumerate(done.items()):
            table = answer.meters.copy()
            idle = max(0.0, modelled - answer.clock)
            table[WAITING, WALL] += max(0.0, seconds - table[:, WALL].sum())
            table[WAITING, MODELLED] += idle
            table[WAITING, IDLE] += idle * self._idle_watts[name]
            self.totals.readings[name] = self.totals.readings.get(name, 0) + table
            sums[index] = table.sum(0)
            peak = self.totals.peak_memory
            peak[name] = max(peak.get(name, 0), answer.memory_bytes)
            if answer.host_joules is not None:
                counted = self.totals.host_joules
                counted[name] = counted.get(name, 0.0) + answer.host_joules
            for phase, values in zip(PHASES, table.round(9).tolist(), strict=True):
                if any(values):
                    values[SENT : SENT + 2] = map(int, values[SENT : SENT + 2])
                    joules = round(sum(values[COMPUTE:]), 9)
                    rows.append((name, answer.round, phase, *values, joules, answer.memory_bytes))
        self.folder.append("meters.csv", METER_COLUMNS, rows)
        return sums

    def enter_augmentation(self, done: Mapping[str, RoundReport]) -> None:
        """On the modelled clock, before round 1. Only the nodes that made rows are metered."""
        modelled = max(answer.clock for answer in done.values())
        self.enter_meters(done, modelled=modelled)
        self.totals.modelled_seconds += modelled
        self.totals.augmentation = {
            "seconds": max(float(answer.meters[:, WALL].sum()) for answer in done.values()),
            "modelled_seconds": modelled,
            "joules": float(
                sum(table[:, COMPUTE:].sum() for table in self.totals.readings.values())
            ),
        }
        for name, answer in done.items():
            self.log_events(name, answer)

    def enter_round(self, played: RoundRecord, model_bits: int) -> Row:
        done, totals = played.done, self.totals
        modelled = max(answer.clock for answer in done.values())
        sums = self.enter_meters(done, played.seconds, modelled)
        aggregators = [name for name, answer in done.items() if answer.participants is not None]
        aggregator = aggregators[0] if len(aggregators) == 1 else "edges"
        if self._plan.topology.fog and len(aggregators) == 1:
            totals.elections[aggregator] = totals.elections.get(aggregator, 0) + 1
        totals.rounds, totals.spread = played.round, played.spread
        totals.modelled_seconds += modelled
        totals.fog_paper += paper_totals.fedhealthfog_round(self._plan.settings, done, model_bits)
        losses = [(a.train_loss, a.row_bits) for a in done.values() if a.train_loss is not None]
        metrics = played.evaluation.metrics() if played.evaluation else dict.fromkeys(METRICS)
        at_cloud = sums[list(done).index(CLOUD), SENT : SENT + 2].sum() if CLOUD in done else 0
        row: Row = {
            "round": played.round,
            "seconds": played.seconds,
            "modelled_seconds": modelled,
            "participants": len(played.participants),
            "aggregator": aggregator if self._plan.topology.aggregators else "none",
            **{name: metrics[name] for name in ("accuracy", "loss", *METRICS)},
            "test_rows": played.evaluation.rows if played.evaluation else 0,
            "train_loss": _weighted_mean(losses),
            "spread": played.spread,
            "bytes": int(sums[:, SENT].sum()),
            "cloud_bytes": int(at_cloud),
            "joules": float(sums[:, COMPUTE:].sum()),
        }
        shown = [float(f"{v:.9g}") if isinstance(v, float) else v for v in row.values()]
        self.folder.append("rounds.csv", list(row), [shown])
        return row


def _weighted_mean(pairs: list[tuple[float, int]]) -> float | None:
    return sum(value * n for value, n in pairs) / sum(n for _, n in pairs) if pairs else None
