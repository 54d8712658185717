"""Slowing a run down, so that people can follow it."""

import asyncio
from dataclasses import dataclass
from numbers import Real

from fedrig.errors import BadInput

LOOK_SECONDS = 0.1  # between two looks at whether the pace has been changed
SLOWEST_SECONDS = 3600.0
PACED = "The rounds are paced. The pauses are in the run's total time, but in no round's figures."


@dataclass
class Pace:
    """The least time from one round's start to the next's. The live page may change it."""

    seconds: float = 0.0

    @classmethod
    def of(cls, seconds: object) -> Pace:
        """From what a user gave."""
        if not isinstance(seconds, Real) or not 0 <= float(seconds) <= SLOWEST_SECONDS:
            raise BadInput(
                f"--pace takes seconds from 0 to {SLOWEST_SECONDS:g}, and not {seconds!r}."
            )
        return cls(float(seconds))

    async def wait(self, began: float) -> bool:
        """Waits out a round that began at this time on the loop's clock. Says if there was need."""
        now, has_waited = asyncio.get_running_loop().time, False
        while (left := began + self.seconds - now()) > 1e-3:
            has_waited = True
            await asyncio.sleep(min(left, LOOK_SECONDS))
        return has_waited
