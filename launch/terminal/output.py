"""Printing tables and paths, so that users' text stays text."""

import os
import re
import sys
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedrig.coordinator.report.tables import TextTable
from fedrig.protocols.text import printable


class _Console(Console):
    """Prints no control character that it is given, and goes quiet if nobody reads any more."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)

    def on_broken_pipe(self) -> None:
        self.quiet = True


def console(stderr: bool = False) -> Console:
    """Users' text stays text, and paths stay on one line."""
    # A notebook sets FORCE_COLOR for its shell cells, which rich would take for a terminal.
    stream = sys.stderr if stderr else sys.stdout
    is_terminal = None if stream and stream.isatty() else False
    return _Console(
        stderr=stderr,
        force_terminal=is_terminal,
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
    )


def plain_table(*headings: str, left: int = 1) -> Table:
    """An empty table, whose first `left` columns hold names and the rest figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="left" if index < left else "right", overflow="fold")
    return table


def show_tables(text_tables: Iterable[TextTable], spaced: bool = True) -> None:
    """Prints tables under their captions, folded to fit the terminal."""
    out = console()
    if not out.is_terminal:
        out.width = 1000  # a file or a pipe has no edge to wrap at
    for text in text_tables:
        table = plain_table(*text.headings, left=text.left)
        for row in text.rows:
            table.add_row(*row)
        if out.measure(table, options=out.options.update(width=1000)).maximum > out.width:
            table = plain_table(*text.headings, left=text.left)
            for row in text.rows:  # intervals go under their means
                table.add_row(*(re.sub(r" \((\S+) to (\S+)\)$", r"\n\1,\2", cell) for cell in row))
        out.print(f"\n{text.caption}\n" if spaced else text.caption, style="bold", soft_wrap=False)
        out.print(table, soft_wrap=False)


def shown_path(path: str | os.PathLike[str]) -> str:
    """A path from the working folder, if it lies inside that."""
    here = os.getcwd() + os.sep
    return os.fspath(path).removeprefix(here)
