"""The launcher's end of a fork server. Light to import, so that the server can start first."""

import atexit
import json
import logging
import os
import shlex
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from fedrig.launch.forkserver.server import ACKNOWLEDGEMENT, SERVER_ARGUMENTS
from fedrig.node.engine.tf_setup import BANNER
from fedrig.protocols.version import build

CLOSE_SECONDS = 5.0
# How long a request may go unacknowledged. The first waits for TensorFlow's import.
FROZEN_SECONDS, FIRST_ANSWER_SECONDS = 30, 600
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobExit:
    """How a child of the fork server ended, and the end of what it printed."""

    code: int  # negative for a signal
    log: str

    def __str__(self) -> str:
        how = f"was killed by signal {-self.code}" if self.code < 0 else "ended"
        last_line = self.log.strip().rpartition("\n")[2]
        return f"its process {how}" + (
            f" ({last_line:.300})" if last_line and self.code > 0 else ""
        )


@dataclass(frozen=True)
class Job:
    """A child of a fork server."""

    server: ForkServerClient
    id: int
    ended: Future[JobExit]

    def kill(self) -> None:
        """Ends the child, if it is still running."""
        self.server.request({"do": "kill", "id": self.id})


class ForkServerClient:
    """Starts a fork server by a command, which may go through ssh or srun, and sends it jobs.

    The server's standard input is its lifeline: however this process ends, that one follows.
    It acknowledges each request. One that stays silent is killed, which ends its jobs.
    """

    def __init__(self, command: Sequence[str]) -> None:
        log.debug("Starting a fork server: %s", shlex.join(command))
        self._errors = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,  # Ctrl-C is for the launcher to handle
        )
        self._ids = count()
        self._running: dict[int, Future[JobExit]] = {}
        self._lock = threading.Lock()
        self._gone: JobExit | None = None
        self._greeted, self._acknowledged = threading.Event(), threading.Event()
        self._unacknowledged, self._patience = 0, FIRST_ANSWER_SECONDS
        self._writing = threading.Lock()
        self.version = self.hostname = ""
        self.cores = 1
        self._reader = threading.Thread(target=self._read_reports, daemon=True)
        self._reader.start()

    @property
    def is_alive(self) -> bool:
        """Whether the server is still running."""
        return self._gone is None and self._process.poll() is None

    def trouble(self, seconds: float) -> str:
        """Waits for its greeting. Says what is wrong, if it gives none or is another fedrig."""
        self._greeted.wait(seconds)
        if not self.version:
            return (
                (self._gone.log or "it ended without a word")
                if self._gone
                else f"no answer within {seconds:g} s"
            )
        if self.version != build():
            return f"it has fedrig {self.version}, and this machine has {build()}"
        return ""

    def printed(self) -> str:
        """What its command has written to standard error so far."""
        if self._gone:
            return self._gone.log
        with suppress(OSError, ValueError):  # it has just ended
            return self._read_errors()
        return ""

    def _read_errors(self) -> str:
        self._errors.seek(0)
        return BANNER.sub(b"", self._errors.read()).decode(errors="replace")

    def start(self, what: str, **arguments: object) -> Job:
        """Starts one of the jobs in `jobs.py`."""
        job = Job(self, next(self._ids), Future())
        job.ended.set_running_or_notify_cancel()
        with self._lock:
            if self._gone:
                job.ended.set_result(self._gone)
            else:
                self._running[job.id] = job.ended
        self.request({"do": what, "id": job.id, "with": arguments})
        return job

    def request(self, request: Mapping[str, object]) -> None:
        """Sends one request."""
        assert self._process.stdin
        with self._lock:
            self._unacknowledged += 1
            if self._unacknowledged == 1:
                threading.Thread(target=self._kill_if_frozen, daemon=True).start()
        unsent = memoryview(json.dumps(request).encode() + b"\n")
        # A server that is gone is reported by the reader. Unbuffered, so that `close` never waits.
        with self._writing, suppress(OSError, ValueError):
            while unsent:
                unsent = unsent[os.write(self._process.stdin.fileno(), unsent) :]

    def _kill_if_frozen(self) -> None:
        """Silence is counted in short waits, so that our own pause is not held against it."""
        silent = 0
        while self._unacknowledged > 0 and not self._gone:
            silent = 0 if self._acknowledged.wait(1) else silent + 1
            self._acknowledged.clear()
            if silent >= self._patience:
                self._process.kill()
                return

    def _read_reports(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines, self._errors:
            for line in lines:
                if line == ACKNOWLEDGEMENT.encode():
                    with self._lock:
                        self._unacknowledged, self._patience = (
                            self._unacknowledged - 1,
                            FROZEN_SECONDS,
                        )
                    self._acknowledged.set()
                    continue
                with suppress(ValueError, KeyError, TypeError):  # a login script's greeting
                    report = json.loads(line)
                    if "hello" in report:
                        self.version, self.hostname = report["hello"], report["hostname"]
                        self.cores = report.get("cores", 1)  # another fedrig may not say
                        self._greeted.set()
                    self._running.pop(report["id"]).set_result(
                        JobExit(report["code"], report["log"])
                    )
            code = self._process.wait()
            gone = JobExit(code or 1, self._read_errors())
        with self._lock:
            self._gone = gone
        self._greeted.set()
        self._acknowledged.set()
        for ended in self._running.values():
            ended.set_result(gone)

    def close(self) -> None:
        """Ends the server, and with it its children."""
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        self._reader.join(CLOSE_SECONDS)
        if self._reader.is_alive():
            self._process.kill()
            self._reader.join(CLOSE_SECONDS)


_local: ForkServerClient | None = None
_making = threading.Lock()


def local_forkserver() -> ForkServerClient:
    """This machine's fork server. It is kept, so that later runs need not import TensorFlow."""
    global _local
    with _making:
        if _local is None or not _local.is_alive:
            _local = ForkServerClient([sys.executable, *SERVER_ARGUMENTS])
            atexit.register(_local.close)
        return _local
