"""The books of a private run, which outlast its checkpoints.

A resumed run forgets the rounds since its last checkpoint, but what was released in them has been
seen. So steps are booked on the disk before any edge is told to take them, and stay booked.
"""

import json
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from fedrig.coordinator.privacy.surveyor import SurveyFindings
from fedrig.coordinator.results.files import StoredFile
from fedrig.errors import BadInput
from fedrig.protocols.messages.privacy import PrivacyPlan

PLANS_FILE, STEPS_FILE = "privacy.json", "privacy-steps.jsonl"


class StoredPlans(StoredFile):
    """What `privacy.json` holds."""

    findings: SurveyFindings
    plans: dict[str, PrivacyPlan] = {}  # by account, as they were before round 1
    awaits_rows: bool = False  # private GANs may have sent rows that are not stored yet


class Ledger:
    """A run folder's two files on privacy. An account is an edge's, or that of all edges together.

    Attributes:
        steps: Those that are booked, by account.
        last_round: The latest for which any are.
    """

    def __init__(self, folder: Path, has_begun: bool) -> None:
        self._folder, self.steps, self.last_round = folder, Counter[str](), 0
        self.stored = StoredPlans(format=StoredPlans.FORMAT, findings=SurveyFindings())
        if not has_begun and not (folder / PLANS_FILE).exists():
            return
        if all((folder / name).exists() for name in (PLANS_FILE, STEPS_FILE)):
            self.stored = StoredPlans.read(folder / PLANS_FILE)
        if not self.stored.plans or self.stored.awaits_rows:
            raise BadInput(
                f"The run in {folder} ended before round 1, or has lost its {PLANS_FILE} or "
                f"{STEPS_FILE}. Nobody knows how much privacy it has spent. Start a new run."
            )
        for line in (folder / STEPS_FILE).read_bytes().splitlines():
            with suppress(ValueError):  # it was cut short, so its round never began
                entry = json.loads(line)
                self.steps.update(entry["steps"])
                self.last_round = max(self.last_round, entry["round"])

    def save(self) -> None:
        """Writes the findings and plans as they now stand."""
        (self._folder / STEPS_FILE).touch()
        self.stored.write(self._folder / PLANS_FILE)

    def await_rows(self, awaits: bool) -> None:
        """Around the making of rows. A run that is cut short there cannot be resumed."""
        self.stored.awaits_rows = awaits
        self.save()

    def book(self, round: int, steps: Mapping[str, int]) -> None:
        """Returns once these steps are safely on the disk."""
        with (self._folder / STEPS_FILE).open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps({"round": round, "steps": steps}))
            file.flush()
            os.fsync(file.fileno())
        self.steps.update(steps)
