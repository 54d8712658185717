"""The run folder. It is never overwritten, and its tables grow as the run goes."""

import csv
import json
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, Self, TextIO

from filelock import FileLock, Timeout

from fedrig.coordinator.results.files import remove_partial_files, write_whole
from fedrig.coordinator.results.identity import IDENTITY_FILE, RunIdentity, copies_of
from fedrig.errors import BadInput
from fedrig.protocols.config import plugins
from fedrig.protocols.config.files import KEPT_DATA, as_toml
from fedrig.protocols.config.schema import Experiment

RUNS = Path("runs")
LOCK_FILE = ".lock"
GROWING = ("rounds.csv", "meters.csv")
EVENTS_FILE, LIVE_FILE = LOGS = ("events.jsonl", "live.jsonl")
LOCK_FILE = ".lock"
REPLACED = (
    "checkpoint.npz",
    "experiment.toml",
    "inputs.json",
    "nodes.csv",
    "profiles.json",
    "privacy.json",
    "made-rows.npz",
    "encoding.json",
    "synthetic.json",
    "predictions.csv",
    "patients.csv",
    "result.json",
)


def check_unused(path: Path) -> None:
    """Raises `BadInput` unless the path is free, or an empty folder."""
    try:
        is_used = path.exists() and (not path.is_dir() or any(path.iterdir()))
    except OSError as error:
        raise BadInput(f"Cannot use {path}: {error.strerror}. Choose another --out.") from None
    if is_used:
        raise BadInput(f"{path} is in use, and fedrig overwrites nothing. Choose another --out.")


def fresh_folder(out: Path | None, kind: str) -> Path:
    """Makes `out`, or else a new dated folder under runs/."""
    try:
        if out:
            check_unused(out)
            out.mkdir(parents=True, exist_ok=True)
            return out.absolute()
        stem = f"{datetime.now():%Y-%m-%d-%H%M%S}-{kind}"
        RUNS.mkdir(exist_ok=True)
        for attempt in count(1):
            with suppress(FileExistsError):
                (path := RUNS / (stem if attempt == 1 else f"{stem}-{attempt}")).mkdir()
                break
    except OSError as error:
        raise BadInput(
            f"Cannot make {out or RUNS}: {error.strerror}. Choose another --out."
        ) from None
    return path.absolute()


def is_in_use(path: Path) -> bool:
    """Whether a run is going on in this folder. A killed one leaves its lock file, but no lock."""
    if not (path / LOCK_FILE).exists():
        return False
    try:
        with FileLock(path / LOCK_FILE, blocking=False):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


class RunFolder:
    """The folder of a run that is going on. It is locked against other runs until it is closed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files: dict[str, TextIO] = {}
        self._widths: dict[str, int] = {}  # each CSV file's number of columns
        self.identity: RunIdentity | None = None
        self._is_ours = False  # whether this run made the folder itself
        self._written: list[Path] = []  # beside the files of fixed names
        # It waits a moment, since `is_in_use` holds the lock while it looks.
        self._lock = FileLock(path / LOCK_FILE, timeout=0.3, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise BadInput(f"{path} is in use by a run that is still going.") from None
        except OSError as error:
            raise BadInput(
                f"Cannot write in {path}: {error.strerror}. Choose another --out."
            ) from None

    @classmethod
    def create(cls, out: Path | None, settings: Experiment, data_sha256: str | None) -> Self:
        """A new folder with the run's inputs in it: `out`, or else a dated one under runs/."""
        existed = out is not None and out.exists()
        folder = cls(
            fresh_folder(out, "run" if plugins.split(settings.topology) else settings.topology)
        )
        folder._is_ours = not existed
        try:
            folder._copy_files(settings)
            folder.record_inputs(settings, data_sha256)
        except OSError as error:
            folder.discard()
            raise BadInput(
                f"Cannot write in {folder.path}: {error.strerror}. Choose another --out."
            ) from None
        return folder

    def _copy_files(self, settings: Experiment) -> None:
        for copy in copies_of(settings).values():
            for name, content in copy.contents.items():
                path = self.path / copy.path.parent / name
                path.parent.mkdir(parents=True, exist_ok=True)
                self._written.append(path)
                path.write_bytes(content)
        if (name := Path(settings.data).name) in KEPT_DATA:
            self._written.append(self.path / name)
            shutil.copyfile(settings.data, self.path / name)

    def record_inputs(self, settings: Experiment, data_sha256: str | None) -> None:
        """Writes the run's identity, and the experiment file that repeats it."""
        identity = self.record_identity(settings, data_sha256)
        write_whole(self.path / "experiment.toml", as_toml(identity.settings))

    def record_costs(self, costs: Mapping[str, float], of_model: str) -> None:
        """Adds the unit costs to both, once the nodes have been asked for any that were missing."""
        assert self.identity
        self.identity.settings |= {"costs_of_model": of_model, "costs": dict(costs)}
        self.identity.write(self.path / IDENTITY_FILE)
        write_whole(self.path / "experiment.toml", as_toml(self.identity.settings))

    def record_identity(self, settings: Experiment, data_sha256: str | None) -> RunIdentity:
        """Writes `inputs.json` alone, as when another version of fedrig takes a run over."""
        self.identity = RunIdentity.of(settings, data_sha256)
        self.identity.write(self.path / IDENTITY_FILE)
        return self.identity

    @property
    def has_logs(self) -> bool:
        """Whether any node printed anything."""
        return (self.path / "logs").exists()

    def file_bytes(self) -> dict[str, int]:
        """How long the tables are, once that much is safely on the disk."""
        for name in GROWING:
            os.fsync(self._file(name).fileno())
        return {name: self._file(name).tell() for name in GROWING}

    def cut_back(self, file_bytes: Mapping[str, int]) -> None:
        """Forgets the rounds since a checkpoint. Their events stay, up to the last whole line."""
        remove_partial_files(self.path, REPLACED)
        for half_saved in self.path.glob(".saving-*"):
            shutil.rmtree(half_saved)
        lengths = {name: file_bytes.get(name, 0) for name in GROWING}
        for log in (self.path / name for name in LOGS):
            lengths[log.name] = log.read_bytes().rfind(b"\n") + 1 if log.exists() else 0
        for name, length in lengths.items():
            if (self.path / name).exists():
                os.truncate(self.path / name, min(length, (self.path / name).stat().st_size))

    def _file(self, name: str) -> TextIO:
        if name not in self._files:
            self._files[name] = (self.path / name).open("a", encoding="utf-8", newline="")
        return self._files[name]

    def append(self, name: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Adds rows to a CSV file, after its header if it is new.

        New columns go last, so a file that an earlier release began gets only those that it has.
        """
        file = self._file(name)
        writer = csv.writer(file, lineterminator="\n")
        if file.tell() == 0:
            writer.writerow(columns)
            self._widths[name] = len(columns)
        elif name not in self._widths:
            with (self.path / name).open(encoding="utf-8", newline="") as begun:
                self._widths[name] = len(next(csv.reader(begun)))
        writer.writerows(row[: self._widths[name]] for row in rows)
        file.flush()

    def log(self, event: Mapping[str, object], name: str = EVENTS_FILE) -> None:
        """Adds a line to one of the `LOGS`."""
        file = self._file(name)
        file.write(json.dumps(event, ensure_ascii=False) + "\n")
        file.flush()

    def keep_log(self, name: str, text: str) -> None:
        """Keeps what a node printed, under `logs/`."""
        if text.strip():
            (self.path / "logs").mkdir(exist_ok=True)
            self._written.append(path := self.path / "logs" / f"{name}.log")
            with path.open("a", encoding="utf-8") as file:
                file.write(text)

    def close(self) -> None:
        """Closes the files and gives up the lock."""
        while self._files:
            with suppress(OSError):  # every line was flushed, so a full disk was reported then
                self._files.popitem()[1].close()
        if self._lock.is_locked:
            self._lock.release()
            (self.path / LOCK_FILE).unlink(missing_ok=True)

    def discard(self) -> None:
        """For a run that never began, so that the same command can be given again.

        Only what the run wrote is removed: the user may have put files here in the meantime.
        """
        self.close()
        for path in [
            *self._written,
            *(self.path / n for n in (*GROWING, *REPLACED, *LOGS, "privacy-steps.jsonl")),
        ]:
            path.unlink(missing_ok=True)
        folders = {
            self.path / inner
            for path in self._written
            for inner in path.relative_to(self.path).parents[:-1]
        }
        for folder in sorted(folders | ({self.path} if self._is_ours else set()), reverse=True):
            with suppress(OSError):  # it is not empty
                folder.rmdir()
