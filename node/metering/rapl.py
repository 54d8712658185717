"""A host's own energy counters (Intel's RAPL, which AMD has too), where Linux lets us read them."""

import asyncio
from contextlib import suppress
from pathlib import Path

POWERCAP = Path("/sys/class/powercap")
READ_SECONDS = 10.0  # a counter wraps around in a few minutes


class Rapl:
    """The sum of a host's energy counters. It must be read more often than they wrap around."""

    def __init__(self, root: Path = POWERCAP) -> None:
        self._zones: dict[Path, tuple[int, int]] = {}  # each counter's range and last value
        self._microjoules = 0
        for zone in sorted(root.glob("intel-rapl:*")):
            with suppress(OSError, ValueError):  # most systems show them to root alone
                name = (zone / "name").read_text().strip()
                # Cores are inside their package, and psys holds everything again. Memory is apart.
                if name.startswith("package") or name == "dram":
                    wraps_at = int((zone / "max_energy_range_uj").read_text())
                    self._zones[zone] = wraps_at, int((zone / "energy_uj").read_text())

    def read(self) -> float | None:
        """Joules since this object was made, or None where there are no counters."""
        for zone, (wraps_at, before) in self._zones.items():
            with suppress(OSError, ValueError):
                now = int((zone / "energy_uj").read_text())
                self._microjoules += now - before + (wraps_at if now < before else 0)
                self._zones[zone] = wraps_at, now
        return self._microjoules / 1e6 if self._zones else None


class HostEnergy:
    """Keeps the counters read from round 1 on, however long a round takes."""

    def __init__(self) -> None:
        self._rapl: Rapl | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._reported = 0.0

    def start(self) -> None:
        """Begins counting, unless it has begun."""
        if self._rapl is None:
            self._rapl = Rapl()
            self._read_now_and_then(self._rapl)

    def take_joules(self) -> float | None:
        """Joules since the last call, or None where there are no counters."""
        if self._rapl is None or (joules := self._rapl.read()) is None:
            return None
        new, self._reported = joules - self._reported, joules
        return new

    def stop(self) -> None:
        """Ends the reading."""
        if self._timer:
            self._timer.cancel()

    def _read_now_and_then(self, rapl: Rapl) -> None:
        if rapl.read() is not None:
            self._timer = asyncio.get_running_loop().call_later(
                READ_SECONDS, self._read_now_and_then, rapl
            )
