"""A run's folder as a report reads it, and what is said first of a run that did not finish."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd

from fedrig.coordinator.analysis.metric_kinds import METRICS_OF, check_metric
from fedrig.coordinator.report.format import count_of
from fedrig.coordinator.report.html import Notice
from fedrig.coordinator.results.folder import is_in_use
from fedrig.coordinator.results.identity import RunIdentity
from fedrig.coordinator.results.result import RESULT_FILE, RunResult, headline_for
from fedrig.errors import BadInput
from fedrig.protocols.config.files import TomlTable, read_experiment
from fedrig.protocols.config.schema import OWN_DATA

SETTINGS_FILE = "experiment.toml"


def stored_settings(folder: Path) -> TomlTable:
    """Those that the run had, even if its experiment file has been edited. It loads no code."""
    identity = RunIdentity.in_folder(folder)
    return identity.settings if identity else read_experiment(folder / SETTINGS_FILE)


@dataclass(frozen=True)
class OpenedRun:
    """A run in any state: finished, stopped, killed, or still going.

    `result` is None unless the run has ended in an orderly way since its latest round.
    """

    folder: Path
    settings: TomlTable
    result: RunResult | None
    rounds: pd.DataFrame  # the lines of rounds.csv

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Raises `BadInput` if the folder is not a run's."""
        file = folder / "rounds.csv"
        if not RunIdentity.in_folder(folder) and not (
            (folder / "nodes.csv").is_file() or file.is_file()
        ):
            raise BadInput(
                f"{folder} holds no run, and no study. Name a folder that fedrig run or fedrig "
                "compare made."
            )
        rounds = pd.read_csv(file) if file.is_file() and file.stat().st_size else pd.DataFrame()
        result = RunResult.read(folder / RESULT_FILE) if (folder / RESULT_FILE).is_file() else None
        if result and result.rounds < len(rounds):  # it was resumed, and has got further since
            result = None
        return cls(folder, stored_settings(folder), result, rounds)

    @property
    def is_finished(self) -> bool:
        """Whether its figures are final."""
        return self.result is not None and self.result.status == "finished"

    @cached_property
    def task(self) -> str:
        """What it learns. With no result, that is told by the scores that its rounds have."""
        if self.result:
            return self.result.form.task
        scored = (task for task in METRICS_OF if self.has_scores(headline_for(task)))
        return next(scored, self.settings.get("task", "classification"))

    def has_scores(self, metric: str) -> bool:
        """Whether any round has a figure for this metric."""
        return metric in self.rounds and bool(self.rounds[metric].notna().any())

    def curve(self, column: str) -> list[float]:
        """A column of rounds.csv. It is empty if an earlier release did not write it."""
        return self.rounds[column].tolist() if column in self.rounds else []

    def metric(self, chosen: str | None) -> str:
        """The metric that the user chose, if the run has it, or else the run's own."""
        if not chosen:
            return self.result.headline_metric if self.result else headline_for(self.task)
        if self.has_scores("loss"):
            check_metric(chosen, self.task)
            if not self.has_scores(chosen):
                raise BadInput(
                    f"{self.folder} has no figure for {chosen}. Choose another --metric."
                )
        return chosen

    def notice(self, name: str = "This run", in_study: bool = False) -> Notice | None:
        """That it did not finish, why, and how to go on. None if it did finish."""
        if self.is_finished:
            return None
        if is_in_use(self.folder):
            done = f"{len(self.rounds):,} of {count_of(self.settings['rounds'], 'round')}"
            return Notice(f"{name} is still going, and has done {done}. Report on it again later.")
        found = self.folder, self.settings, self.result, len(self.rounds)
        return unfinished_notice(*found, name, in_study)


def unfinished_notice(
    folder: Path,
    settings: TomlTable,
    result: RunResult | None,
    rounds: int,
    name: str = "This run",
    in_study: bool = False,
) -> Notice:
    """For a run that ended after so many rounds. `folder` is as the command is to show it."""
    why = "It was cut short, as by a kill or a power cut."
    if result:
        why = result.error or "It stopped since it was interrupted."
    done = f"{rounds:,} of {count_of(settings['rounds'], 'round')}"
    text = f"{name} did not finish: it has done {done}. {why}"
    if rounds and not in_study:
        text += " Its figures are not final."
    if (options := result.resume_options if result else []) is None:
        return Notice(f"{text} Resuming would end the same way, so mend that and start anew.")
    if settings["data"] == OWN_DATA and not options:
        text += (
            " Its sites must join again, so add the --listen, and --wait or --lobby, that it had."
        )
    return Notice(f"{text} To finish it:", shlex.join(["fedrig", "resume", str(folder), *options]))
