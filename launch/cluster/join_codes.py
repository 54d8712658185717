"""The join codes of runs that follow one another on a port, so that nodes can stay.

Each run has an authority and a code of its own, made from a seed. The next run's seed is a hash of
this one's, and waits in a private file. A node that proves a run's code is told the codes of the
next few. So it can sleep through the end of a run, or through several, and still tell the teacher's
next run from a stranger's. The codes do not give the seeds away.
"""

import hashlib
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

from fedrig.protocols.wire.enrolment import Registrar

RUNS_AHEAD = 20
STAYING_SECONDS = 12 * 3600.0  # between two runs; then nodes give up, and their codes lapse


class RunSeries:
    """The runs on one port of this machine."""

    def __init__(self, port: int) -> None:
        self._file = Path(platformdirs.user_state_dir("fedrig")) / f"next-run-on-{port}"

    def next_run(self) -> tuple[Registrar, list[str]]:
        """A run's registrar, and the codes after it. There are none if the seed cannot be kept."""
        seeds = [secrets.token_bytes(32)]
        with suppress(OSError):
            if time.time() - self._file.stat().st_mtime < STAYING_SECONDS:
                seeds = [self._file.read_bytes() or seeds[0]]
        for _ in range(RUNS_AHEAD):
            seeds.append(hashlib.sha256(seeds[-1]).digest())
        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file.touch(mode=0o600)
            self._file.write_bytes(seeds[1])
        except OSError:
            return Registrar(), []
        return Registrar(seeds[0]), [Registrar(seed).code.spelled() for seed in seeds[1:]]

    def end_run(self) -> None:
        """The wait for the next run counts from now."""
        with suppress(OSError):
            os.utime(self._file)
