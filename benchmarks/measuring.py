"""Timing a command, with the peak memory of all its processes."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

FEDRIG = (sys.executable, "-m", "fedrig")
LONGEST_SECONDS = 1800


@dataclass(frozen=True)
class Measured:
    seconds: float
    gigabytes: float  # the sum of PSS, which counts a shared page once
    printed: str

    @property
    def result(self):
        return json.loads(self.printed)


def measured(command, **options):
    began, peak, pause = time.monotonic(), 0, 0.25
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, **options
        ) as run,
    ):
        while True:
            with suppress(subprocess.TimeoutExpired):
                printed = run.communicate(timeout=pause)[0]
                break
            if time.monotonic() - began > LONGEST_SECONDS:
                run.terminate()
            looked = time.process_time()
            peak = max(peak, _bytes_under(run.pid))
            pause = max(0.25, 25 * (time.process_time() - looked))  # 4% of one core
        if run.returncode:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read()[-2000:]}")
    return Measured(time.monotonic() - began, peak / 1e9, printed)


def _bytes_under(pid):
    total = 0
    with suppress(psutil.Error):
        for process in [top := psutil.Process(pid), *top.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def heading(*names, left=1):
    row(*names)
    print("|" + "---|" * left + "---:|" * (len(names) - left))


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)
