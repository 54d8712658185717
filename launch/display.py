"""What the terminal shows: progress on standard error, and a run's summary on standard output."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from fedrig.coordinator.coordinating import Onlooker
from fedrig.coordinator.ledger import Row
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.result import Result
from fedrig.coordinator.sheets import Sheet
from fedrig.coordinator.wording import count_of, data_name, number, quantity, seconds, with_interval
from fedrig.protocols.rounds import with_role
from fedrig.protocols.settings import Experiment

MOST_SITES = 12  # more are left to result.json


def console(stderr: bool = False) -> Console:
    """Users' text stays text, and paths stay on one line."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def plain_table(*headings: str, left: int = 1) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="left" if index < left else "right", overflow="fold")
    return table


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

    def within(self, title: str, done: int) -> Onlooker:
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


def show_sheets(sheets: Iterable[Sheet]) -> None:
    out = console()
    if not out.is_terminal:
        out.width = 1000  # a file or a pipe has no edge to wrap at
    for sheet in sheets:
        table = plain_table(*sheet.headings, left=sheet.left)
        for row in sheet.rows:
            table.add_row(*row)
        if out.measure(table, options=out.options.update(width=1000)).maximum > out.width:
            table = plain_table(*sheet.headings, left=sheet.left)
            for row in sheet.rows:  # intervals go under their means
                table.add_row(*(re.sub(r" \((\S+) to (\S+)\)$", r"\n\1,\2", cell) for cell in row))
        out.print(f"\n{sheet.caption}\n", style="bold", soft_wrap=False)
        out.print(table, soft_wrap=False)


@contextmanager
def watching(settings: Experiment, plan: Plan | None, shown: bool) -> Iterator[Onlooker]:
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


def show_summary(result: Result) -> None:
    out = console()
    out.print()
    out.print(_accuracy_table(result))
    out.print()
    test, time, energy = result["test"], result["seconds"], result["energy"]
    intervals = result["test_details"]["intervals"] or {}
    crowded = "; nodes shared cores" if result["nodes_outnumber_cores"] else ""
    lines = {
        "Test": f"accuracy {with_interval(test['accuracy'], intervals.get('accuracy'))}, "
        f"AUC {number(test['auc'])}, F1 {number(test['f1'])}, loss {number(test['loss'])}"
        + (", on simulated data" if result["simulated_data"] else ""),
        "Time": f"{seconds(time['total'])} measured: {seconds(time['startup'])} to start, then "
        f"{seconds(time['round_median'])} a round{crowded}",
        "": f"{seconds(time['modelled'])} modelled, with one device per node and "
        f"{result['links']} links",
        "Bytes": f"{quantity(result['bytes']['total'], 'B')} measured, "
        f"{quantity(result['bytes']['cloud'], 'B')} of it to or from the cloud",
    }
    if energy["source"] != "none":
        lines["Energy"] = f"{quantity(energy['joules'], 'J')} modelled"
    if result["elections"]:
        lines["Elected"] = ", ".join(f"{n} ×{t}" for n, t in sorted(result["elections"].items()))
    if result["spread"] is not None:
        lines["Spread"] = f"{result['spread']:.3g} between the edges' weights and their mean"
    if not result["model"]["compiled"]:
        lines["Speed"] = "XLA could not compile this model, so it ran as a plain graph"
    if result["lost"]:
        lines["Lost"] = "; ".join(f"{name}: {reason}" for name, reason in result["lost"].items())
    if not result["reproducible"]:
        lines["Repeats"] = f"not exactly: {', '.join(result['not_reproducible_because'])}"
    lines["Folder"] = shown_path(result["folder"])
    for label, text in lines.items():
        out.print(f"{label:<8}{text}")


def shown_path(path: str | os.PathLike[str]) -> str:
    here = os.getcwd() + os.sep
    return os.fspath(path).removeprefix(here)


def _accuracy_table(result: Result) -> Table:
    is_local = result["test_details"]["model"] == "personalised"
    kinds = {} if is_local else {"global": "Accuracy"}
    if result["personalised"]:
        kinds["personalised"] = "Accuracy" if is_local else "Personalised"
    table = plain_table(
        "Site" if result["sites"] else "Edge", "Train rows", "Test rows", *kinds.values()
    )

    def add(name: str, part: Mapping[str, Any], **style: Any) -> None:
        scores = [part[kind] or {} for kind in kinds]
        rows = max(score.get("rows", 0) for score in scores)
        accuracies = [number(score.get("accuracy")) for score in scores]
        table.add_row(name, f"{part['train_rows']:,}", f"{rows:,}", *accuracies, **style)

    parts = result["sites"] or result["edges"]
    for name in list(parts)[:MOST_SITES]:
        add(name, parts[name])
    if len(parts) > MOST_SITES:
        table.add_row(f"and {len(parts) - MOST_SITES} more")
    overall = {
        "train_rows": sum(part["train_rows"] for part in parts.values()),
        "global": result["test"] | {"rows": result["test_details"]["rows"]},
        "personalised": result["personalised"],
    }
    add("Overall", overall, style="bold")
    return table
