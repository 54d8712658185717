"""Writing and reading the text files of a run or a study. Light to import."""

import json
from pathlib import Path
from typing import Any


def write_whole(path: Path, text: str) -> None:
    """A reader finds the old file or the new one, never a part."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def write_json(path: Path, value: object) -> None:
    write_whole(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes()))


def read_events(path: Path) -> list[dict[str, Any]]:
    """Without a last line that was cut short."""
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.endswith("\n")]
