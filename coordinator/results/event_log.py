"""The listener that writes a run's events into `events.jsonl`."""

import time
from contextlib import suppress

from fedrig.coordinator.results.folder import RunFolder
from fedrig.coordinator.results.totals import Totals
from fedrig.protocols.events.node import MessageDiscarded, MessageLate
from fedrig.protocols.events.run import NodeReported, RoundStarted
from fedrig.protocols.events.stream import Event


class EventLog:
    """An event sink. It also notes in the totals what was discarded, and what cannot repeat."""

    def __init__(self, folder: RunFolder, totals: Totals) -> None:
        self._folder, self._totals = folder, totals
        self._round, self._began = totals.rounds, time.monotonic()

    def __call__(self, event: Event) -> None:
        if isinstance(event, RoundStarted):
            self._round = event.round
        if reason := (event.event if isinstance(event, NodeReported) else event).irreproducible:
            self._totals.mark_irreproducible(reason)
        if isinstance(event, NodeReported) and isinstance(
            event.event, MessageDiscarded | MessageLate
        ):
            defect = event.event.defect if isinstance(event.event, MessageDiscarded) else "late"
            by_defect = self._totals.updates.discarded.setdefault(event.event.sender, {})
            by_defect[defect] = by_defect.get(defect, 0) + 1
        if entry := event.log_entry():
            seconds = round(time.monotonic() - self._began, 4)
            with suppress(OSError):  # a full disk ends the run after this round, in one place
                self._folder.log(
                    {"seconds": seconds, "round": self._round, "event": entry["event"]} | entry
                )
