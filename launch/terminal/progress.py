"""Event sinks that show progress on standard error."""

from contextlib import suppress
from itertools import count
from typing import Any, Self

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from fedrig.coordinator.report.findings import in_sentence
from fedrig.coordinator.report.format import number
from fedrig.launch.terminal.output import console
from fedrig.launch.terminal.wording import message_of, status_of
from fedrig.protocols.events.run import (
    JoinCodeIssued,
    NodeLost,
    NodePrinted,
    PageServed,
    RoundFinished,
    RunResumable,
    StartRefused,
    TablesCompared,
)
from fedrig.protocols.events.stream import Event, EventSink
from fedrig.protocols.text import printable

MOST_LOSSES = 40  # that are shown one by one
MOST_PRINTED = 2000  # lines from the user's code


class ProgressBar:
    """An event sink, and a context manager in which its bar is drawn.

    The bar is gone when it is done, and is not drawn where there is no terminal. Unless `shown`,
    nothing is printed but what the run could not start without: a join code, the page's address,
    and how the sites' tables differ. What the user's own code prints is always shown.
    """

    def __init__(self, total: int, shown: bool) -> None:
        self.total, self._shown, errors = total, shown, console(stderr=True)
        self._progress = Progress(
            SpinnerColumn(),
            BarColumn(bar_width=20),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=errors,
            transient=True,
            refresh_per_second=5,
            redirect_stdout=False,
            disable=not shown or not (errors.is_terminal or errors.is_jupyter),
        )
        self._task = self._progress.add_task("", total=total)
        self._scores, self._losses, self._printed = "", count(), count()

    def __enter__(self) -> Self:
        self._progress.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._progress.__exit__(*error)

    def __call__(self, event: Event) -> None:
        if isinstance(event, RoundFinished):
            if event.test_rows:  # otherwise the round was not scored, and the last scores stay
                score = f"{in_sentence(event.metric)} {number(event.score)}"
                self._scores = f": {score}, loss {number(event.loss)}"
            if 0 < event.test_rows < event.planned_test_rows:
                self._scores += f", on {event.test_rows:,} of {event.planned_test_rows:,} test rows"
            self.update(f"Round {event.round} of {self.total}{self._scores}", event.round)
        else:
            self._show(event, "")

    def update(self, status: str, done: int | None = None) -> None:
        """Sets the text beside the bar, and how much of `total` is done."""
        self._progress.update(self._task, description=printable(status), completed=done)

    def for_one_run(self, title: str, done: int) -> EventSink:
        """A sink for one run among the many of a study, which are what the bar then counts."""
        self.update(title, done)
        self._losses, self._printed = count(), count()

        def sink(event: Event) -> None:
            if isinstance(event, RoundFinished):
                self.update(f"{title}: round {event.round}")
            elif not isinstance(event, RunResumable):  # a study goes on by being started again
                self._show(event, f"{title}: ")

        return sink

    def _show(self, event: Event, prefix: str) -> None:
        if status := status_of(event):
            self.update(prefix + status)
        elif (self._shown or _is_always_shown(event)) and (message := self._message(event)):
            with suppress(OSError, ValueError):  # a closed stream is no reason to end a run
                self._progress.console.print(prefix + message)

    def _message(self, event: Event) -> str | None:
        """A process that dies may take thousands of edges with it, which would flood the screen."""
        if isinstance(event, NodePrinted) and (lines := next(self._printed)) >= MOST_PRINTED:
            is_first = lines == MOST_PRINTED
            return "The nodes print more. The run's logs/ will have it." if is_first else None
        if not isinstance(event, NodeLost) or (losses := next(self._losses)) < MOST_LOSSES:
            return message_of(event)
        return (
            "More nodes are lost. events.jsonl lists them all." if losses == MOST_LOSSES else None
        )


def _is_always_shown(event: Event) -> bool:
    differs = isinstance(event, TablesCompared) and bool(event.differences)
    return differs or isinstance(event, JoinCodeIssued | StartRefused | PageServed | NodePrinted)
