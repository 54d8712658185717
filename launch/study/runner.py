"""Running a study's cells, reusing those that are finished, and writing its tables."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import count, product
from pathlib import Path
from typing import Any

from fedrig.coordinator.analysis.metric_kinds import check_metric
from fedrig.coordinator.analysis.study import Cell, summarise_study
from fedrig.coordinator.analysis.study_result import MARKER_FILE, STUDY_FILE, StudyResult
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.report import html, study_tables
from fedrig.coordinator.report.charts.style import drawing
from fedrig.coordinator.report.format import listing
from fedrig.coordinator.report.pages.study import study_page
from fedrig.coordinator.results.files import as_csv, write_whole
from fedrig.coordinator.results.folder import RUNS, RunFolder, fresh_folder
from fedrig.coordinator.results.identity import RunIdentity, digest
from fedrig.coordinator.results.result import RESULT_FILE, RunResult
from fedrig.coordinator.setup.unit_costs import CostFile
from fedrig.datasets.split import VALIDATION_SHARE, SplitRule
from fedrig.datasets.tabular.table import Table
from fedrig.errors import BadInput, RunFailed
from fedrig.launch.cluster.cluster import Cluster
from fedrig.launch.cluster.placement import Placement
from fedrig.launch.run import inheriting, loading, planning
from fedrig.launch.run.defaults import VALIDATION_KEYS
from fedrig.launch.run.executor import RunExecutor
from fedrig.launch.run.relevance import varied_in_vain
from fedrig.launch.study.design import StudyDesign
from fedrig.launch.study.stored import Study
from fedrig.launch.study.tuning import chosen_cells
from fedrig.launch.tables.dataframes import data_as_file
from fedrig.launch.terminal.progress import ProgressBar
from fedrig.protocols.config.files import TomlTable
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.events.run import Note

COSTS_FILE = "costs.json"  # the unit costs that they share

# Since the first release:
_NEW_DEFAULTS = ("conventions", "class_weights", "layout", "pooling", "clock")


def run_study(
    file: Path | None,
    overrides: Mapping[str, Any],
    design: StudyDesign,
    out: Path | None,
    placement: Placement,
    progress: bool,
) -> Study:
    """Checks every variant, runs what is missing, and sums the runs up in the study's folder."""
    with data_as_file(overrides) as given:
        base = inheriting.load(file, given)
        if design.tune and base.validation is None:
            base = inheriting.load(file, given := given | {"validation": VALIDATION_SHARE})
        repeats = design.repeats(base.seed)
        variants = {
            label: placement.with_clock(inheriting.load(file, given, own))
            for label, own in design.overrides.items()
        }
        runner = StudyRunner(variants, repeats)
        if design.tune and not runner.has_validation_rows:
            raise BadInput(
                "--tune chooses by validation rows, and there are none. Raise --validation."
            )
        check_metric(design.metric, runner.task)
        root = runner.open_folder(out, base)
        cells = runner.run(root, placement, progress)
    cells, tuned = chosen_cells(cells, design.trials) if design.tune else (cells, [])
    notes = [*runner.notes, *tuned]
    _write(
        summarise_study(
            cells, root, design.target_accuracy, design.all_pairs, notes, design.metric
        ),
        root,
    )
    return Study(root)


class StudyRunner:
    """The variants of a study, each checked before any runs.

    If one variant needs validation rows, all give those rows up, so that they train on the same.
    And rows that are identical in any variant's columns stay together in all, so that all are
    tested on the same.

    Attributes:
        notes: The settings that differ among the variants without having been varied.
    """

    def __init__(
        self, variants: Mapping[str, Experiment], repeats: Mapping[str, Mapping[str, int]]
    ) -> None:
        self._repeats, self._first = repeats, next(iter(repeats.values()))
        self._variants = dict(variants)
        self._tables: dict[str, Table] = {}  # by variant
        read: dict[str, Table] = {}
        for label, settings in variants.items():
            if (key := settings.model_dump_json(include=planning.TABLE_KEYS)) not in read:
                read[key] = planning.table_for(settings)
            self._tables[label] = read[key]
        resolved, unused = [], set[tuple[str, ...]]()
        for label in variants:
            plan = self._plan(label, self._first)
            inputs = {column.name for column in plan.table.schema.columns}
            resolved.append(plan.settings)
            self.has_validation_rows = bool(plan.split and len(plan.split.validation))
            unused.add(tuple(name for name in plan.table.measured if name not in inputs))
        if len({table.schema.form.task for table in self._tables.values()}) > 1:
            raise BadInput("The variants have different tasks, so no score compares them.")
        self.task = plan.table.schema.form.task
        self.notes = _differing_defaults(variants, resolved)
        cuts = {label: t.schema.form.windows for label, t in self._tables.items()}
        strides = {
            label: cut.stride for label, cut in cuts.items() if cut and not variants[label].stride
        }
        if len(set(strides.values())) > 1:
            listed = listing([f"{stride} for {label}" for label, stride in strides.items()], 6)
            self.notes.append(f"The variants also differ in stride, by default: {listed}.")
        if in_vain := varied_in_vain(resolved):
            key, need = next(iter(in_vain.items()))
            raise BadInput(f"Varying {key} changes nothing without {need}. Add that.")
        most = {key: max(getattr(each, key) for each in resolved) for key in VALIDATION_KEYS}
        if share := max(SplitRule.of(each).validation_share for each in resolved):
            most["validation"] = share
        for label, settings in variants.items():
            unset = {key: share for key, share in most.items() if getattr(settings, key) is None}
            if len(unused) > 1:
                unset["copies_without"] = [*settings.copies_without, *sorted(unused - {()})]
            self._variants[label] = loading.changed(settings, unset)

    def open_folder(self, out: Path | None, base: Experiment) -> Path:
        """Makes the study's folder, or finds it again. Without `out`, it is named by a hash."""
        given = base.model_dump(mode="json", exclude_defaults=True) | {"data": Path(base.data).name}
        identity = digest(given, self._first)[:8]
        root = out or RUNS / f"compare-{digest(identity, list(self._variants))[:8]}"
        marker, text = root / MARKER_FILE, f"format 2: {identity}"
        if not marker.is_file():
            fresh_folder(root, "compare")
        elif marker.read_text() != text and not self._continues_format_1(root):
            raise BadInput(f"{root} holds a study with other settings. Choose another --out.")
        marker.write_text(text)
        return root.absolute()

    def run(self, root: Path, placement: Placement, progress: bool) -> list[Cell]:
        """Runs every cell that has no finished run. One that fails does not stop the others."""
        cells: list[Cell] = []
        reused = 0
        bar, cluster = ProgressBar(len(self._variants) * len(self._repeats), progress), None
        with bar, ExitStack() as stack:
            for (repeat, keys), label in product(self._repeats.items(), self._variants):
                path, error = self._path(root, label, repeat, placement), None
                if not path.exists():
                    cluster = cluster or stack.enter_context(Cluster(placement))
                    sink = bar.for_one_run(
                        f"{len(cells) + 1} of {bar.total}, {label}, {repeat}", len(cells)
                    )
                    try:
                        plan = self._plan(label, keys)
                        folder = RunFolder.create(path, plan.settings, plan.table.sha256)
                        costs = CostFile(root / COSTS_FILE)
                        RunExecutor(plan.settings, plan, folder, sink, shared_costs=costs).run(
                            cluster
                        )
                    except (BadInput, RunFailed) as failure:
                        error = str(failure)
                else:
                    reused += 1
                cells.append(Cell(label, repeat, path if path.exists() else None, error))
            if reused:
                bar(
                    Note(
                        f"{reused} of the {len(cells)} runs had been made before, from the same "
                        "inputs."
                    )
                )
        return cells

    def _plan(self, label: str, repeat: Mapping[str, int]) -> Plan:
        return planning.plan_for(
            loading.changed(self._variants[label], repeat), self._tables[label]
        )

    def _path(self, root: Path, label: str, repeat: str, placement: Placement) -> Path:
        """The folder of a finished run with the same identity and placement, or else a new one."""
        identity = RunIdentity.of(self._variants[label], self._tables[label].sha256)
        name = re.sub(r"[^A-Za-z0-9.=-]+", "_", label)[-60:]
        parent = root / "runs" / f"{name}-{digest(identity.sha256, repr(placement))[:8]}"
        for attempt in count(1):
            path = parent / (repeat if attempt == 1 else f"{repeat}-try-{attempt}")
            result = path / RESULT_FILE
            if not path.exists() or (
                result.is_file() and _went_as_planned(RunResult.read(result), self._variants[label])
            ):
                break
        return path

    def _continues_format_1(self, root: Path) -> bool:
        """Whether the folder is from the first release, and has a run in common with this study.

        That release's marker is a hash of a layout of the settings that no longer exists.
        """
        if (root / MARKER_FILE).read_text().startswith("format"):
            return False

        def comparable(settings: Experiment) -> TomlTable:
            stored = RunIdentity.of(settings, None).settings
            return {key: value for key, value in stored.items() if key not in _NEW_DEFAULTS}

        ours = [comparable(self._plan(label, self._first).settings) for label in self._variants]
        stored = list(root.glob("runs/*/*/experiment.toml"))
        return not stored or any(comparable(loading.load(file)) in ours for file in stored)


def _went_as_planned(result: RunResult, settings: Experiment) -> bool:
    """Whether a run finished, was not extended, and lost no node but to its own faults."""
    staged = {fault.node for fault in settings.faults}
    return (
        result.status == "finished"
        and result.rounds <= settings.rounds
        and result.lost.keys() <= staged
    )


def _differing_defaults(
    variants: Mapping[str, Experiment], resolved: Sequence[Experiment]
) -> list[str]:
    notes = []
    for key in ("pooling", "optimizer", "learning_rate", "partition", "edges"):
        values = {label: getattr(each, key) for label, each in zip(variants, resolved, strict=True)}
        is_left_open = all(getattr(given, key) is None for given in variants.values())
        if is_left_open and len(set(values.values()) - {None}) > 1:
            listed = listing(
                [f"{value} for {label}" for label, value in values.items() if value], 6
            )
            notes.append(f"The variants also differ in {key}, by default: {listed}.")
    return notes


def _write(study: StudyResult, root: Path) -> None:
    tables = study_tables.tables(study)
    write_whole(root / "summary.csv", as_csv(study_tables.summary_records(study)))
    write_whole(root / "tests.csv", as_csv(study_tables.test_records(study)))
    write_whole(root / "cells.csv", as_csv(study_tables.cell_records(study)))
    write_whole(root / "tables.md", "\n".join(table.markdown() for table in tables))
    write_whole(root / "tables.tex", "\n".join(table.latex() for table in tables))
    study.write(root / STUDY_FILE)
    with drawing():
        html.write(study_page(root), root / "report.html")
