"""A table of text with a caption, and its Markdown, LaTeX and CSV forms. Users' text stays text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "–": "--",
    "µ": r"$\mu$",
    "×": r"$\times$",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
}


@dataclass(frozen=True)
class TextTable:
    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1  # columns of names, before those of figures

    def markdown(self) -> str:
        def escaped(text: str) -> str:
            return re.sub(r"([\\|*_`<\[\]&])", r"\\\1", text).replace("\n", " ")

        rule = ["---" if index < self.left else "---:" for index in range(len(self.headings))]
        lines = [map(escaped, self.headings), rule, *(map(escaped, row) for row in self.rows)]
        return f"{escaped(self.caption)}\n\n" + "".join(f"| {' | '.join(x)} |\n" for x in lines)

    def latex(self) -> str:
        """Needs the booktabs package."""
        escapes = str.maketrans(_LATEX)

        def line(cells: Sequence[str]) -> str:
            return " & ".join(cell.translate(escapes) for cell in cells) + r" \\"

        columns = "l" * self.left + "r" * (len(self.headings) - self.left)
        lines = [
            *(r"\begin{table*}", r"\centering\footnotesize"),
            rf"\caption{{{self.caption.translate(escapes)}}}",
            *(rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(self.headings), r"\midrule"),
            *map(line, self.rows),
            *(r"\bottomrule", r"\end{tabular}", r"\end{table*}"),
        ]
        return "\n".join(lines) + "\n"
