"""Checkpoints: arrays and JSON in one file, which is replaced whole or not at all."""

import json
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedrig.coordinator.results.files import replacing
from fedrig.errors import BadInput
from fedrig.protocols.arrays import Array

FILE, FORMAT = "checkpoint.npz", 1


@dataclass(frozen=True)
class Checkpoint:
    data_sha256: str
    rows: dict[str, int]  # that each edge trains on
    totals: dict[str, Any]  # the ledger's, with the round
    file_bytes: dict[str, int]  # how long the folder's tables were
    round_seconds: float  # the median so far
    nodes: dict[str, dict[str, Array]]

    def write(self, folder: Path) -> None:
        keys = [(name, key) for name, arrays in self.nodes.items() for key in arrays]
        facts = vars(self) | {"format": FORMAT, "nodes": keys}
        index = np.frombuffer(json.dumps(facts).encode(), np.uint8)
        with replacing(folder / FILE) as partial, partial.open("wb") as file:
            np.savez(file, *(self.nodes[name][key] for name, key in keys), index=index)
            file.flush()
            os.fsync(file.fileno())

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint | None":
        if not (folder / FILE).exists():
            return None
        try:
            with np.load(folder / FILE, allow_pickle=False) as file:
                facts = json.loads(file["index"].tobytes())
                if facts.pop("format") != FORMAT:
                    raise BadInput(f"{folder} was written by a newer fedrig. Upgrade to resume it.")
                nodes: dict[str, dict[str, Array]] = {}
                for number, (name, key) in enumerate(facts["nodes"]):
                    nodes.setdefault(name, {})[key] = file[f"arr_{number}"]
            return cls(**facts | {"nodes": nodes})
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
            if isinstance(error, BadInput):
                raise
            raise BadInput(
                f"{folder / FILE} is damaged ({error}). Remove it to start from round 1."
            ) from None
