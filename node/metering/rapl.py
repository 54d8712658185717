"""A host's own energy counters (Intel's RAPL, which AMD has too), where Linux lets us read them."""

from contextlib import suppress
from pathlib import Path

POWERCAP = Path("/sys/class/powercap")


class Rapl:
    """Call `read` at least once a minute, since a counter wraps around in a few."""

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
