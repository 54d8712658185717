"""How a node asks for its place, and how long it keeps trying. Nothing here needs TensorFlow."""

import asyncio
import time
from dataclasses import dataclass

from fedrig.errors import RunFailed
from fedrig.protocols.events.owner import CoordinatorAwaited, PlaceAwaited
from fedrig.protocols.events.stream import EventSink
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import NoFreePlace

RETRY_SECONDS = 1.0


@dataclass(frozen=True)
class Visit:
    """How a node that was started by hand asks for its place.

    Attributes:
        ticket: See `Membership.enrol`.
        place_seconds: How long it waits for a place in a run that is full.
    """

    ticket: str = ""
    place_seconds: float = 0.0


@dataclass
class Retries:
    """Paces a node's tries to reach its coordinator, and ends them after so many `seconds`.

    Attributes:
        has_answered: Whether a coordinator ever has at this address, which is then the right one.
        place_seconds: In place of `seconds`, if it is longer, while the run has no free place.
    """

    coordinator: Address
    seconds: float
    emit: EventSink
    has_answered: bool = False
    place_seconds: float = 0.0
    _since: float = 0.0
    _was_full: bool | None = None

    async def after(self, error: OSError | NoFreePlace) -> None:
        """Says why once, and returns when it is time for another try. Raises `RunFailed`."""
        if (is_full := isinstance(error, NoFreePlace)) is not self._was_full:
            self._was_full, self._since = is_full, time.monotonic()
            cause = error if isinstance(error, OSError) and not self.has_answered else None
            self.emit(PlaceAwaited() if is_full else CoordinatorAwaited(self.coordinator, cause))
        limit = max(self.seconds, self.place_seconds) if is_full else self.seconds
        if time.monotonic() > self._since + limit:
            raise RunFailed(
                f"No place came free in {limit:g} s."
                if is_full
                else f"No coordinator answered at {self.coordinator} for {limit:g} s "
                f"({str(error) or 'timed out'}). Check the address, and any firewall."
            )
        await asyncio.sleep(RETRY_SECONDS)
