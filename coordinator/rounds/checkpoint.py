"""Checkpoints: all that a run needs to go on, as arrays and JSON in one file."""

import asyncio
import json
import os
import zipfile
from collections.abc import Iterable
from math import ceil
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from fedrig.coordinator.membership.states import ACTIVE
from fedrig.coordinator.results.files import replacing
from fedrig.coordinator.results.identity import RunIdentity
from fedrig.coordinator.results.recorder import Recorder
from fedrig.coordinator.results.totals import Totals
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.errors import BadInput
from fedrig.protocols.arrays import Array, Floats
from fedrig.protocols.messages import control

CHECKPOINT_FILE = "checkpoint.npz"
FORMAT = 2
CHECKPOINT_SECONDS = 2.0
CHECKPOINT_SHARE = 0.05  # of a run's time, at most: large models are saved less often
NodeArrays = dict[str, dict[str, Array]]  # by node, then by the array's name


class Checkpoint(BaseModel):
    """A run as it stood between two rounds."""

    identity: RunIdentity | None  # None in format 1
    data_sha256: str
    rows: dict[str, int]  # that each edge trains on
    totals: Totals
    file_bytes: dict[str, int]  # how long the folder's tables were
    round_seconds: float  # the median so far
    nodes: NodeArrays
    best_weights: Floats | None = None  # with early stopping
    owners: dict[str, str] = {}  # see `Membership.owners`

    def write(self, folder: Path) -> None:
        """Replaces the folder's checkpoint whole, or not at all."""
        keys = [(name, key) for name, arrays in self.nodes.items() for key in arrays]
        facts = self.model_dump(exclude={"nodes", "best_weights"}) | {
            "format": FORMAT,
            "nodes": keys,
        }
        index = np.frombuffer(json.dumps(facts).encode(), np.uint8)
        with replacing(folder / CHECKPOINT_FILE) as path, path.open("wb") as file:
            named: dict[str, Any] = {} if self.best_weights is None else {"best": self.best_weights}
            np.savez(file, *(self.nodes[name][key] for name, key in keys), index=index, **named)
            file.flush()
            os.fsync(file.fileno())

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """The folder's checkpoint, in any format so far. None if it has none."""
        if not (path := folder / CHECKPOINT_FILE).exists():
            return None
        try:
            with np.load(path, allow_pickle=False) as file:
                facts = json.loads(file["index"].tobytes())
                if facts["format"] <= FORMAT:
                    nodes: NodeArrays = {}
                    for number, (name, key) in enumerate(facts["nodes"]):
                        nodes.setdefault(name, {})[key] = file[f"arr_{number}"]
                    return cls.model_validate(
                        _migrated(facts) | {"nodes": nodes, "best_weights": file.get("best")}
                    )
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise BadInput(
                f"{path} is damaged ({error!s:.200}). Remove it to start from round 1."
            ) from None
        raise BadInput(f"{folder} was written by a newer fedrig. Upgrade to resume it.")


def _migrated(facts: dict[str, Any]) -> dict[str, Any]:
    if facts["format"] == 1:  # no identity, and one paper's sums under a name of their own
        facts["identity"] = None
        facts["totals"]["paper_sums"] = {"fedhealthfog": facts["totals"].pop("fog_paper")}
    return facts


class Checkpointer:
    """Decides when a checkpoint is due, and collects the nodes' state for it."""

    def __init__(self, handshake: Handshake, recorder: Recorder) -> None:
        self._handshake, self._recorder = handshake, recorder
        self._now = asyncio.get_running_loop().time
        self._due_at = self._now() + CHECKPOINT_SECONDS
        self._last_saved: NodeArrays | None = None

    @property
    def is_due(self) -> bool:
        """Whether enough time has passed since the last one. Under privacy, a round that is lost
        cannot be had again, so it is also due after every twentieth of the rounds."""
        rounds = self._handshake.plan.settings.rounds
        if self._handshake.budget and self._recorder.totals.rounds % ceil(rounds / 20) == 0:
            return True
        return self._now() >= self._due_at

    def last_saved(self) -> NodeArrays:
        """From the disk, since it is seldom needed and holds a model for each edge.

        It is then kept until the next checkpoint, as thousands of edges may be coming back.
        """
        if self._last_saved is None:
            last = Checkpoint.read(self._recorder.folder.path)
            self._last_saved = last.nodes if last else {}
        return self._last_saved

    async def save(
        self, played: Iterable[str], round_seconds: float, best_weights: Floats | None
    ) -> None:
        """Writes a checkpoint if one can be collected. Otherwise the last one stands."""
        began = self._now()
        if checkpoint := await self.collect(played, round_seconds, best_weights):
            checkpoint.write(self._recorder.folder.path)
            self._last_saved = None
            took = self._now() - began
            self._due_at = self._now() + max(CHECKPOINT_SECONDS, took / CHECKPOINT_SHARE)

    async def collect(
        self,
        played: Iterable[str],
        round_seconds: float,
        best_weights: Floats | None,
        with_personal: bool = True,
    ) -> Checkpoint | None:
        """The run as it stands. None if one of the nodes that `played` this round is lost over it.

        Some of the round's work would then be missing. A node that was absent from the round keeps
        the state that it had in the last checkpoint.
        """
        plan, nodes, folder = self._handshake.plan, self._handshake.nodes, self._recorder.folder
        order = control.SaveState(with_personal=with_personal)
        saved = await nodes.ask(nodes.membership.having(ACTIVE), order, control.StateSaved)
        if not saved.keys() >= set(played):
            return None
        arrays = {name: answer.arrays for name, answer in saved.items()}
        if len(arrays) < len(plan.names):
            arrays = self.last_saved() | arrays
        return Checkpoint(
            identity=folder.identity,
            data_sha256=plan.table.sha256,
            rows={edge: self._handshake.setups[edge].rows for edge in plan.edges},
            totals=self._recorder.totals,
            file_bytes=folder.file_bytes(),
            round_seconds=round_seconds,
            nodes=arrays,
            best_weights=best_weights,
            owners=nodes.membership.owners(),
        )
