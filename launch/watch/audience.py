"""What a run does for those who watch it: a live page, and a pace that they can follow."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from fedrig.coordinator.audience.pace import Pace
from fedrig.launch.watch.client import LivePage
from fedrig.protocols.events.run import JoinCodeIssued, PageServed
from fedrig.protocols.events.stream import Event, EventStream


@dataclass(frozen=True)
class Audience:
    """By default there is no page, and rounds follow each other at once."""

    page: LivePage | None = None
    pace: Pace = field(default_factory=Pace)

    @property
    def options(self) -> tuple[str, ...]:
        """The same, for a command line."""
        pace = ("--pace", f"{self.pace.seconds:g}") if self.pace.seconds else ()
        if not self.page:
            return pace
        return *(("--watch-on", self.page.listen) if self.page.listen else ("--watch",)), *pace

    def attend(self, folder: Path, events: EventStream) -> None:
        """Turns the page to a run that is about to start, and hands it the controls."""
        if not (page := self.page):
            return

        def pass_on_code(event: Event) -> None:
            if isinstance(event, JoinCodeIssued):
                page.tell_code(event.code)

        events.sinks.append(pass_on_code)
        page.follow(folder, self.pace)
        events(PageServed(page.url, page.control_url))


@contextmanager
def audience_for(watch: bool | str | LivePage, pace: float) -> Iterator[Audience]:
    """From the arguments of `fedrig.run`. A page that is made here ends with the run."""
    checked = Pace.of(pace)
    if isinstance(watch, LivePage) or not watch:
        yield Audience(watch or None, checked)
    else:
        with LivePage(None if watch is True else watch) as page:
            yield Audience(page, checked)
