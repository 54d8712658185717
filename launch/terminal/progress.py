"""What the terminal shows: progress on standard error, and a run's summary on standard output."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from fedrig.coordinator.coordinator import ProgressListener
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.report.format import (
    count_of,
    data_name,
    number,
)
from fedrig.coordinator.results.recorder import Row
from fedrig.launch.terminal.output import console
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.topologies.names import with_role


class Bar:
    """A progress bar that is gone when it is done, and shows nothing where there is no terminal."""

    def __init__(self, total: int, shown: bool) -> None:
        self.total, self._shown, errors = total, shown, console(stderr=True)
        self.progress = Progress(
            SpinnerColumn(),
            BarColumn(bar_width=20),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=errors,
            transient=True,
            refresh_per_second=5,
            redirect_stdout=False,
            disable=not shown or not (errors.is_terminal or errors.is_jupyter),
        )
        self._task = self.progress.add_task("", total=total)

    def stage(self, text: str, done: int | None = None) -> None:
        self.progress.update(self._task, description=text, completed=done)

    def tell(self, text: str) -> None:
        if self._shown or "Join code" in text:
            self.progress.console.print(text)

    def round(self, row: Row) -> None:
        scores = f"accuracy {number(row['accuracy'])}, loss {number(row['loss'])}"
        self.stage(f"Round {row['round']} of {self.total}: {scores}", int(row["round"] or 0))

    def within(self, title: str, done: int) -> ProgressListener:
        """An onlooker for one run among the many that this bar counts."""
        self.stage(title, done)
        return _Within(self, title)


@dataclass
class _Within:
    bar: Bar
    title: str

    def stage(self, text: str) -> None:
        self.bar.stage(f"{self.title}: {text}")

    def tell(self, text: str) -> None:
        if not text.startswith("To go on"):  # a study goes on by being started again
            self.bar.tell(f"{self.title}: {text}")

    def round(self, row: Row) -> None:
        self.stage(f"round {row['round']}")


@contextmanager
def watching(settings: Experiment, plan: Plan | None, shown: bool) -> Iterator[ProgressListener]:
    bar = Bar(settings.rounds, shown)
    if shown and plan:
        nodes = count_of(len(plan.edges), "edge")
        if fogs := with_role("fog", plan.names):
            nodes += f" and {count_of(len(fogs), 'fog')}"
        topology, strategy, model = map(
            os.path.basename, (settings.topology, settings.strategy, settings.model)
        )
        bar.tell(
            f"{data_name(plan.table.name, plan.table.simulated)}, {len(plan.table.rows):,} rows: "
            f"{topology} of {nodes}, {strategy}, {model}, {count_of(settings.rounds, 'round')}"
        )
        for note in plan.notes:
            bar.tell(f"Note: {note}")
    with bar.progress:
        yield bar
