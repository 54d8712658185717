"""What is known about the machine that a node runs on."""

import hashlib
import os
import platform
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

import psutil


class HostMonitor:
    """What psutil knows about this process and its host."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        psutil.cpu_percent()  # starts the interval that `load` reports on

    @cached_property
    def cores(self) -> int:
        """See the function of this name."""
        return cores()

    def memory_bytes(self) -> int:
        """This process's resident size."""
        return int(self._process.memory_info().rss)

    def load(self) -> float:
        """The host's CPU use since the last call, from 0 to 1."""
        return psutil.cpu_percent() / 100


@cache
def cpu_model() -> str:
    """Names the processor closely enough that equal names mean equal arithmetic."""
    with suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        facts = {k.strip(): v.strip() for k, _, v in (x.partition(":") for x in first.splitlines())}
        features = facts.get("flags") or facts.get("Features", "")
        name = facts.get("model name") or platform.machine()
        return f"{name} ({hashlib.sha256(features.encode()).hexdigest()[:8]})"
    return f"{platform.machine()} {platform.processor()}"


def open_file_limit() -> int:
    """How many files and sockets this process may have open. Windows sets no such limit."""
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return limit if 0 < limit < 2**31 else 2**31


def cores() -> int:
    """How many cores this process may use, given its affinity and any container's quota."""
    from joblib import cpu_count

    return int(cpu_count())
