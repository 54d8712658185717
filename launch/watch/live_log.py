"""`live.jsonl`: what the live page shows of a run, beyond its tables and `events.jsonl`.

Each line is one `LiveEvent`, with the name of its class and the round in which it came. Nothing but
the page reads the file, and a run that lacks it is shown from its other files.
"""

from contextlib import suppress

from fedrig.coordinator.results.folder import EVENTS_FILE, LIVE_FILE, RunFolder
from fedrig.launch.terminal.wording import status_of
from fedrig.protocols.events.live import LauncherStarted, LiveEvent, LobbyOpened, StageReached
from fedrig.protocols.events.run import JoinCodeIssued, NodesAwaited, RoundStarted, StartRefused
from fedrig.protocols.events.stream import Event


class LiveLog:
    """The event sink that writes the file, for a run that has done so many rounds."""

    def __init__(self, folder: RunFolder, rounds_done: int) -> None:
        self._folder, self._round = folder, rounds_done
        events = folder.path / EVENTS_FILE
        before = events.read_bytes().count(b"\n") if events.exists() else 0
        self(LauncherStarted(events_before=before))

    def __call__(self, event: Event) -> None:
        if isinstance(event, RoundStarted):
            self._round = event.round
        elif isinstance(event, JoinCodeIssued):
            self(
                LobbyOpened(addresses=event.addresses, ports=event.ports, is_manual=event.has_lobby)
            )
        elif isinstance(event, StartRefused):
            self(StageReached(text=f"The run cannot start yet. {event.reason}", is_waiting=True))
        elif text := status_of(event):
            self(StageReached(text=text, is_waiting=isinstance(event, NodesAwaited)))
        elif isinstance(event, LiveEvent):
            entry = {"event": type(event).__name__, "round": self._round} | event.model_dump()
            with suppress(OSError):  # a full disk ends the run after this round, in one place
                self._folder.log(entry, LIVE_FILE)
