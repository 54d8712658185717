"""All that a run's folder says so far, kept up to date by reading what is added to its files.

It changes nothing, and loads none of the user's code.
"""

import io
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import pyarrow.csv

from fedrig.coordinator.report.pages.opened_run import SETTINGS_FILE, stored_settings
from fedrig.coordinator.results.files import LogEntry
from fedrig.coordinator.results.folder import EVENTS_FILE, LIVE_FILE, is_in_use
from fedrig.coordinator.results.result import RESULT_FILE, RunResult
from fedrig.launch.watch.server.tail import Tail
from fedrig.protocols.events.live import LauncherStarted, LiveEvent

METERS = ("node", "round", "bytes_sent", "bytes_received", "joules")
_LIVE_EVENTS = {kind.__name__: kind for kind in LiveEvent.__subclasses__()}


class GrowingTable:
    """Some or all columns of a CSV file. All but `node` and `aggregator` are numbers."""

    def __init__(self, path: Path, columns: tuple[str, ...] = ()) -> None:
        self._tail, self._columns, self._header = Tail(path), columns, b""
        self.table: Any = None  # pyarrow's; None until there is a header

    def refresh(self) -> bool:
        """Says whether anything has changed."""
        new, was_cut = self._tail.read()
        if was_cut:
            self._header, self.table = b"", None
        if new:
            lines = self._header + new
            self._header = lines[: lines.index(b"\n") + 1]
            names = self._header.decode().strip().split(",")
            types = {n: pa.string() if n in ("node", "aggregator") else pa.float64() for n in names}
            options = pa.csv.ConvertOptions(column_types=types, include_columns=self._columns)
            part = pa.csv.read_csv(
                io.BytesIO(lines), pa.csv.ReadOptions(use_threads=False), convert_options=options
            )
            self.table = part if self.table is None else pa.concat_tables([self.table, part])
            if self.table.column(0).num_chunks > 100:
                self.table = self.table.combine_chunks()
        return bool(new) or was_cut


class RunHistory:
    """One run's folder.

    Attributes:
        settings: As a plain table.
        result: None while the run goes on, or if it was killed.
        status: "running", the result's status, or "stopped" if there is no word of how it ended.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.status = folder, ""
        self.settings: dict[str, Any] = {}
        self.result: RunResult | None = None
        self.last_event: LiveEvent | None = None
        self.events: list[LogEntry] = []
        self.rounds = GrowingTable(folder / "rounds.csv")
        self.meters = GrowingTable(folder / "meters.csv", METERS)
        self._live = defaultdict[type[LiveEvent], list[tuple[int, LiveEvent]]](list)
        self._tails = Tail(folder / EVENTS_FILE), Tail(folder / LIVE_FILE)
        self._read_at: dict[str, int | None] = {}  # when each whole file had last been written

    def refresh(self) -> bool:
        """Reads what is new, and says whether there was anything."""
        is_running = is_in_use(self.folder)  # first, since a run unlocks last of all
        changes = [self._read_logs(), self.rounds.refresh(), self.meters.refresh()]
        if self._is_new(SETTINGS_FILE):
            self.settings = stored_settings(self.folder)
            changes.append(True)
        if is_running:  # any result is of an earlier try
            self.result, self._read_at[RESULT_FILE] = None, None
        elif self._is_new(RESULT_FILE):
            result, table = RunResult.read(self.folder / RESULT_FILE), self.rounds.table
            self.result = result if table is None or result.rounds >= table.num_rows else None
            changes.append(True)
        status = "running" if is_running else self.result.status if self.result else "stopped"
        changes.append(status != self.status)
        self.status = status
        return any(changes)

    def all_of[E: LiveEvent](self, kind: type[E]) -> list[tuple[int, E]]:
        """The live events of a kind, each with its round, in the order in which they came."""
        return cast(list[tuple[int, E]], self._live[kind])

    def latest[E: LiveEvent](
        self, kind: type[E], round: float = float("inf")
    ) -> tuple[int, E] | None:
        """The last of them up to a round. A round that was done again hides its first try."""
        return next((each for each in reversed(self.all_of(kind)) if each[0] <= round), None)

    def _read_logs(self) -> bool:
        (events, events_cut), (live, live_cut) = (tail.read() for tail in self._tails)
        if events_cut:
            self.events.clear()
        if live_cut:
            self._live.clear()
        self.events += map(json.loads, events.splitlines())
        for entry in map(json.loads, live.splitlines()):
            if (kind := _LIVE_EVENTS.get(entry["event"])) is LauncherStarted:
                self._forget_after(entry["round"])
            if kind:
                self.last_event = kind.model_validate(entry)
                self._live[kind].append((entry["round"], self.last_event))
        return bool(events or live or events_cut or live_cut)

    def _forget_after(self, round: int) -> None:
        for found in self._live.values():
            found[:] = [each for each in found if each[0] <= round]

    def _is_new(self, name: str) -> bool:
        path, before = self.folder / name, self._read_at.get(name)
        self._read_at[name] = now = path.stat().st_mtime_ns if path.exists() else None
        return now is not None and now != before
