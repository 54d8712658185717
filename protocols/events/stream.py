"""The base of all events, and the stream that hands each one to every listener."""

from collections.abc import Callable
from typing import Any, ClassVar

Detail = None | bool | int | float | str | list[Any] | dict[str, Any]


class Event:
    """Something that happened. Listeners tell events apart by their class, never by any wording.

    Attributes:
        logged_as: Its name in `events.jsonl`. None for progress that is shown but not kept.
        not_logged: Its fields that are left out of that file.
        irreproducible: If the final weights depend on timing after it, the result's reason why.
    """

    logged_as: ClassVar[str | None] = None
    not_logged: ClassVar[tuple[str, ...]] = ()
    irreproducible: ClassVar[str | None] = None

    def log_entry(self) -> dict[str, Detail] | None:
        """Its line in `events.jsonl`, less the time and the round."""
        if self.logged_as is None:
            return None
        kept = {key: value for key, value in vars(self).items() if key not in self.not_logged}
        if kept.get("label") == "":
            del kept["label"]
        return {"event": self.logged_as, **kept}


EventSink = Callable[[Event], None]


class EventStream:
    """A sink that passes each event on to other sinks, in the order in which they were added."""

    def __init__(self, *sinks: EventSink) -> None:
        self.sinks = list(sinks)

    def __call__(self, event: Event) -> None:
        for sink in self.sinks:
            sink(event)
