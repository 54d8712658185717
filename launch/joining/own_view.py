"""What the person at a node sees while it runs: its messages, and its figures beside everyone's."""

import sys
import time
from math import inf

from fedrig.coordinator.report.findings import in_sentence
from fedrig.coordinator.report.format import count_of, number, quantity
from fedrig.launch.joining.site import SiteRecorder
from fedrig.launch.terminal.streams import say
from fedrig.launch.terminal.wording import message_of, status_of
from fedrig.protocols.events.owner import NodePrepared, StandingsReceived
from fedrig.protocols.events.stream import Event
from fedrig.protocols.messages.control import Standings
from fedrig.protocols.text import printable

LINE_SECONDS = 0.5  # rounds that follow each other faster than this do not each get a line


def show_to_owner(event: Event) -> None:
    """The sink for messages and progress."""
    if message := message_of(event):
        say(message, err=True)
    elif sys.stderr.isatty() and (status := status_of(event)):
        print(printable(status), end="\r", file=sys.stderr, flush=True)


class OwnView:
    """An event sink that prints a table, with a line for each round that the node was in."""

    def __init__(self, recorder: SiteRecorder) -> None:
        self._recorder = recorder
        self._node: NodePrepared | None = None
        self._last_line_at = -inf

    def __call__(self, event: Event) -> None:
        if isinstance(event, NodePrepared):
            self._node, self._last_line_at = event, -inf
        elif isinstance(event, StandingsReceived) and self._node:
            if self._last_line_at == -inf:
                say(_heading(self._node, event.standings), err=True)
            if event.standings.is_last or time.monotonic() > self._last_line_at + LINE_SECONDS:
                self._last_line_at = time.monotonic()
                say(self._line(self._node, event.standings), err=True)

    def _line(self, node: NodePrepared, run: Standings) -> str:
        own = getattr(self._recorder.scores_after(run.round), run.metric, None)
        return _columns(
            f"{run.round:,}",
            (f"{node.train_rows:,}", number(own), quantity(run.own_bytes, "B")),
            (
                _whole(run.rows),
                number(run.score),
                quantity(run.bytes, "B"),
            ),
            _whole(run.updates),
        )


def _whole(count: int | None) -> str:
    return "–" if count is None else f"{count:,}"


def _heading(node: NodePrepared, run: Standings) -> str:
    noun = node.encoding.form.noun
    titles = f"{noun.capitalize()}s", "Score", "Sent"
    tested = count_of(len(node.test.labels), f"test {noun}")
    return "\n".join(
        [
            f"The score is the model's {in_sentence(run.metric)}: yours on your {tested}, and "
            "everyone's on all.",
            "Sent is what edges have sent so far, and Updates how many of them counted in the "
            "round.",
            f"{'':5}{'You':>28}{'Everyone':>28}",
            _columns("Round", titles, titles, "Updates"),
        ]
    )


def _columns(round: str, own: tuple[str, ...], everyone: tuple[str, ...], updates: str) -> str:
    return (
        f"{round:>5}"
        + "".join(f"{a:>11}{b:>8}{c:>9}" for a, b, c in (own, everyone))
        + f"{updates:>9}"
    )
