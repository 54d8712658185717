"""Writes each lab's notebook from its Markdown. Run `python docs/labs/notebooks.py` after an edit.

A `python` or `sh` block becomes a cell. A `console` block stays text, so it suits a command that
waits for a person or needs a second machine.
"""

import re
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

LABS = sorted(Path(__file__).parent.glob("[1-9]*.md"))
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
CODE_BLOCK = re.compile(r"^(```(?:python|sh)\n.*?)\n```$", re.DOTALL | re.MULTILINE)
SET_UP = """\
# Run this cell first. It moves to the checkout's top folder, and lets cells find `fedrig`.
import os
import sys

if os.path.basename(os.getcwd()) == "labs":
    os.chdir("../..")
os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]"""


def cell_of(part: str) -> nbformat.NotebookNode:
    """The cell for a code block, which comes with its opening fence, or for the text around one."""
    fence, _, code = part.partition("\n")
    if fence == "```python":
        return new_code_cell(code)
    if fence == "```sh":
        # With -e, the cell fails at its first failing command, not only if the last one fails.
        return new_code_cell(f"%%bash -e\n{code}")
    return new_markdown_cell(part)


def notebook_text(lab: Path) -> str:
    """The lab as a notebook with no outputs. The same Markdown always gives the same text."""
    parts = CODE_BLOCK.split(lab.read_text(encoding="utf-8"))
    cells = [cell_of(part.strip()) for part in parts if part.strip()]
    cells.insert(1, new_code_cell(SET_UP))
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"
    return nbformat.writes(new_notebook(cells=cells, metadata={"kernelspec": KERNEL})) + "\n"


if __name__ == "__main__":
    for lab in LABS:
        lab.with_suffix(".ipynb").write_text(notebook_text(lab), encoding="utf-8")
