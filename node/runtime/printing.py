"""Bringing what the user's code prints on a node to the terminal of whoever started the run.

A node that a launcher starts has its standard output in a log file, perhaps on another machine.
So each line also goes to the coordinator. One that is started by hand has a terminal of its own,
and sends nothing, since a line might quote its rows.
"""

import asyncio
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TextIO

from fedrig.protocols.messages.control import Printed

MOST_LINES = 2000  # from one node. Its log has the rest.
LONGEST_LINE = 2000


class PrintSender:
    """Sends one node's lines, from whichever thread prints them."""

    def __init__(self, send: Callable[[Printed], None]) -> None:
        self._send, self._unfinished, self._left = send, "", MOST_LINES
        self._loop, self._loops_thread = asyncio.get_running_loop(), threading.get_ident()

    def write(self, text: str) -> None:
        """Sends the lines that this text completes."""
        *lines, rest = (self._unfinished + text).split("\n")
        self._unfinished = rest[:LONGEST_LINE]
        for line in lines[: self._left]:
            self._left -= 1
            message = Printed(text=line[:LONGEST_LINE].encode(errors="replace").decode())
            if threading.get_ident() == self._loops_thread:
                self._send(message)
            else:
                self._loop.call_soon_threadsafe(self._send, message)

    def finish_line(self) -> None:
        """Sends what was printed without a line break."""
        if self._unfinished:
            self.write("\n")


# That of the node whose task is running. The worker thread runs work in its node's context.
SENDER: ContextVar[PrintSender | None] = ContextVar("sender", default=None)


class ForwardedOutput:
    """Stands in for `sys.stdout` in a process whose nodes are to send what is printed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        """Writes to the log, and to the current node's sender."""
        if sender := SENDER.get():
            sender.write(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
