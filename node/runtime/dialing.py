"""How a node asks for its place, and how long it keeps trying. Nothing here needs TensorFlow."""

import asyncio
import time
from dataclasses import dataclass
from math import inf

from fedrig.errors import RunFailed
from fedrig.protocols.events.owner import CoordinatorAwaited, PlaceAwaited
from fedrig.protocols.events.stream import Event, EventSink
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import NoFreePlace

RETRY_SECONDS = 1.0


@dataclass(frozen=True)
class Visit:
    """How a node that was started by hand asks for its place.

    Attributes:
        ticket: See `Membership.enrol`.
        waits_for_place: In a run that is full, rather than giving up.
    """

    ticket: str = ""
    waits_for_place: bool = False


class Retries:
    """Paces a node's tries to reach its coordinator, and ends them after so many seconds."""

    def __init__(
        self, coordinator: Address, seconds: float, emit: EventSink, has_answered: bool = False
    ) -> None:
        self._coordinator, self._seconds, self._emit = coordinator, seconds, emit
        self._give_up, self.has_answered = inf, has_answered
        self._said: type[Event] | None = None

    async def after(self, error: OSError | NoFreePlace) -> None:
        """Says why once, and returns when it is time for another try. Raises `RunFailed`."""
        event: Event = PlaceAwaited()
        if isinstance(error, OSError):
            event = CoordinatorAwaited(self._coordinator, None if self.has_answered else error)
        if type(event) is not self._said:
            self._said, self._give_up = type(event), time.monotonic() + self._seconds
            self._emit(event)
        if time.monotonic() > self._give_up:
            what = f"No coordinator answered at {self._coordinator}"
            raise RunFailed(
                f"No place came free in {self._seconds:g} s."
                if isinstance(error, NoFreePlace)
                else f"{what} for {self._seconds:g} s ({str(error) or 'timed out'}). Check the "
                "address, and any firewall."
            )
        await asyncio.sleep(RETRY_SECONDS)
