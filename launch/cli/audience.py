"""The options of `run` and `resume` for a class or an audience, and keeping the page up."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import click

from fedrig.launch.terminal.streams import say

if TYPE_CHECKING:
    from fedrig.launch.watch.client import LivePage

_OPTIONS = [
    click.option(
        "--lobby",
        is_flag=True,
        help="With --listen, start when you say so, with whoever has joined. For a class.",
    ),
    click.option(
        "--spare",
        type=int,
        metavar="N",
        help="With --lobby, how many places to keep for latecomers.  "
        "[default: one for every ten edges, rounded up]",
    ),
    click.option("--watch", is_flag=True, help="Show the run on a live page, in your browser."),
    click.option(
        "--watch-on",
        metavar="HOST:PORT",
        help="Serve the live page at this address. With 0.0.0.0:7300, other machines can see it.",
    ),
    click.option(
        "--pace",
        type=float,
        default=0.0,
        metavar="SECONDS",
        help="Pause so that each round takes at least this long, for people to follow it.",
    ),
]


def audience_options[F: Callable[..., Any]](command: F) -> F:
    """Adds them all."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@contextmanager
def audience_in(given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """These options as the Python API's keywords. In a terminal, the page outlasts the run."""
    keywords = {key: given[key] for key in ("lobby", "spare", "pace")}
    if not (given["watch"] or given["watch_on"]):
        yield keywords
        return
    from fedrig.launch.watch.client import LivePage

    with LivePage(given["watch_on"]) as page:
        yield keywords | {"watch": page}
        if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
            keep_up(page)


def keep_up(page: LivePage) -> None:
    """Returns at Ctrl-C, which is how a page is meant to end."""
    with suppress(KeyboardInterrupt):
        say(f"The page is at {page.url} until you press Ctrl-C.", err=True)
        page.wait()
