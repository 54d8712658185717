"""Standard output and error, such that a reader's going away does not end a run."""

import io
import os
import sys
from typing import Any

import click

from fedrig.protocols.text import printable


def say(text: str, err: bool = False, nl: bool = True) -> None:
    """Prints text that may hold a user's own."""
    click.echo(printable(text), err=err, nl=nl)


class _Forgiving(io.FileIO):
    """Throws away what cannot be written for one of these reasons."""

    def __init__(self, descriptor: int, harmless: type[OSError]) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._harmless = harmless

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except self._harmless:
            return memoryview(data).nbytes


def outlive_readers() -> None:
    """For the command's own process. A result that cannot be written to a file is still an error.

    A stream that was closed from the start is opened on the null device, or else a socket would get
    its number, and be sent whatever is printed.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    if sys.platform == "win32":  # whose console is no plain file
        return
    for name, descriptor, harmless in (("stdout", 1, BrokenPipeError), ("stderr", 2, OSError)):
        encoding = getattr(getattr(sys, name), "encoding", "utf-8")
        buffer = io.BufferedWriter(_Forgiving(descriptor, harmless))
        setattr(
            sys, name, io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True)
        )
