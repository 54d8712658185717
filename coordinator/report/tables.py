"""A table of text with a caption, and its Markdown and LaTeX forms. Users' text stays text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tabulate import LATEX_ESCAPE_RULES, tabulate

from fedrig.protocols.text import printable

# What tabulate does not escape for LaTeX. After a line's end, [ and * would be read as options.
_MORE_LATEX = str.maketrans(
    {"|": "$|$", "–": "--", "µ": r"$\mu$", "×": r"$\times$", "[": "{[}", "]": "{]}", "*": "{*}"}
)


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are already text."""

    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1  # columns of names, before those of figures

    def markdown(self) -> str:
        """The caption as a paragraph, and the table."""

        def escaped(text: str) -> str:
            return re.sub(r"([\\|*_`<\[\]&])", r"\\\1", _one_line(text))

        return f"{escaped(self.caption)}\n\n{self._laid_out('pipe', escaped)}\n"

    def latex(self) -> str:
        """A floating table, which needs the booktabs package."""
        caption = "".join(LATEX_ESCAPE_RULES.get(each, each) for each in _one_line(self.caption))
        body = f"\\caption{{{caption}}}\n{self._laid_out('latex_booktabs', _one_line)}"
        opening = "\\begin{table*}\n\\centering\\footnotesize\n"
        return opening + body.translate(_MORE_LATEX) + "\n\\end{table*}\n"

    def _laid_out(self, form: str, prepare: Callable[[str], str]) -> str:
        headings, *rows = ([prepare(cell) for cell in row] for row in (self.headings, *self.rows))
        sides = ["left" if index < self.left else "right" for index in range(len(headings))]
        return tabulate(
            rows, headings, form, colalign=sides if rows else None, disable_numparse=True
        )


def _one_line(text: str) -> str:
    return printable(" ".join(text.splitlines()))
