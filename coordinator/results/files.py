"""Writing and reading the text files of a run or a study."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel

from fedrig.errors import BadInput

LogEntry = dict[str, Any]  # a line of `events.jsonl`; plug-ins add keys of their own


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a partial file to write, which then takes the place of `path` in one step.

    So a reader finds the old file or the new one, never a part.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path, names: Iterable[str]) -> None:
    """Removes what `replacing` left of these files when its process was killed."""
    for name in names:
        (folder / f".{name}.partial").unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    """Writes a text file whole or not at all."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object) -> None:
    """Writes a JSON file whole or not at all."""
    write_whole(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """A JSON file's top-level object."""
    return dict(json.loads(path.read_bytes()))


def read_events(path: Path) -> list[LogEntry]:
    """The entries of `events.jsonl`, without a last line that was cut short."""
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.endswith("\n")]


_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def as_csv(records: Iterable[Mapping[str, object]]) -> str:
    """CSV text, with the first record's keys as its header."""
    rows, text = list(records), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for values in [list(row) for row in rows[:1]] + [list(row.values()) for row in rows]:
        writer.writerow(as_text(value) if isinstance(value, str) else value for value in values)
    return text.getvalue()


class StoredFile(BaseModel):
    """The base of a JSON file that fedrig writes and reads back, with its layout as a type."""

    FORMAT: ClassVar[int] = 1  # the newest version of the layout
    format: int

    @classmethod
    def read(cls, path: Path) -> Self:
        """The file's contents, or `BadInput` if it is damaged or from a newer fedrig."""
        try:
            values = read_json(path)
            if values.get("format", 0) <= cls.FORMAT:
                return cls.model_validate(values)
        except (ValueError, TypeError) as error:
            raise BadInput(f"{path} is damaged: {error!s:.300}") from None
        raise BadInput(f"{path} was written by a newer fedrig. Upgrade fedrig to read it.")

    def plain(self) -> dict[str, Any]:
        """As the file holds it."""
        return self.model_dump(mode="json", by_alias=True)

    def write(self, path: Path) -> None:
        """Writes the file whole or not at all."""
        write_json(path, self.plain())
