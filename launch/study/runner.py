"""Running a study's cells, skipping those that are finished, and writing its tables."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import count, product
from pathlib import Path

from fedrig.coordinator.analysis.study import Cell, summarise
from fedrig.coordinator.report import html, study_tables
from fedrig.coordinator.report.charts.style import drawing
from fedrig.coordinator.report.study_page import study_page
from fedrig.coordinator.results.files import as_csv, read_json, write_json, write_whole
from fedrig.coordinator.results.folder import RUNS, RunFolder, fresh_folder
from fedrig.datasets.tabular.table import Table
from fedrig.errors import BadInput, RunFailed
from fedrig.launch.api.runs import StrPath
from fedrig.launch.cluster.cluster import Cluster
from fedrig.launch.cluster.placement import Placement
from fedrig.launch.run import loading, planning
from fedrig.launch.run.defaults import VALIDATION_KEYS
from fedrig.launch.run.executor import RunExecutor
from fedrig.launch.run.relevance import varied_in_vain
from fedrig.launch.terminal.progress import Bar
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.config.section import file_keys
from fedrig.protocols.version import VERSION


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


class StudyRunner:
    """The variants, each checked before any runs, and all giving up the same validation rows."""

    def __init__(
        self, variants: Mapping[str, Experiment], repeats: Mapping[str, Mapping[str, int]]
    ) -> None:
        self._repeats, self._first = repeats, next(iter(repeats.values()))
        tables: dict[str, Table] = {}
        self._tables: dict[str, Table] = {}
        resolved = []
        for label, settings in variants.items():
            if (key := settings.model_dump_json(include=planning.TABLE_KEYS)) not in tables:
                tables[key] = planning.table_for(settings)
            self._tables[label] = tables[key]
            resolved.append(
                planning.plan_for(loading.changed(settings, self._first), tables[key]).settings
            )
        for key, need in varied_in_vain(resolved).items():
            raise BadInput(f"Varying {key} changes nothing without {need}. Add that.")
        most = {key: max(getattr(s, key) for s in resolved) for key in VALIDATION_KEYS}
        self._variants = {
            label: loading.changed(s, {k: v for k, v in most.items() if getattr(s, k) is None})
            for label, s in variants.items()
        }

    def folder(self, out: StrPath | None, base: Experiment) -> Path:
        """Named after the study if no name is given, so that a second start finds it."""
        identity = _digest(
            base.model_dump_json(exclude={"data"}), Path(base.data).name, self._first
        )
        root = Path(out) if out else RUNS / f"compare-{_digest(identity, list(self._variants))}"
        marker = root / ".study"
        if not marker.is_file():
            fresh_folder(root, "compare")
            marker.write_text(identity)
        elif marker.read_text() != identity:
            raise BadInput(f"{root} holds a study with other settings. Choose another --out.")
        return root.absolute()

    def run(
        self,
        root: Path,
        placement: Placement,
        progress: bool,
        target: float | None,
        all_pairs: bool,
    ) -> None:
        cells: list[Cell] = []
        bar, cluster = Bar(len(self._variants) * len(self._repeats), progress), None
        with bar.progress, ExitStack() as closing:
            for (repeat, keys), label in product(self._repeats.items(), self._variants):
                path, error = self._path(root, label, repeat, placement), None
                if not path.exists():
                    cluster = cluster or closing.enter_context(Cluster(placement))
                    listener = bar.within(
                        f"{len(cells) + 1} of {bar.total}, {label}, {repeat}", len(cells)
                    )
                    try:
                        plan = planning.plan_for(
                            loading.changed(self._variants[label], keys), self._tables[label]
                        )
                        RunExecutor(
                            plan.settings, plan, RunFolder.create(path, plan.settings), listener
                        ).on(cluster)
                    except (BadInput, RunFailed) as failure:
                        error = str(failure)
                cells.append(Cell(label, repeat, path if path.exists() else None, error))
        summary = summarise(cells, root, target, all_pairs)
        sheets = study_tables.sheets(summary)
        write_whole(root / "summary.csv", as_csv(study_tables.summary_records(summary)))
        write_whole(root / "tests.csv", as_csv(study_tables.test_records(summary)))
        write_whole(root / "cells.csv", as_csv(summary["cells"]))
        write_whole(root / "tables.md", "\n".join(sheet.markdown() for sheet in sheets))
        write_whole(root / "tables.tex", "\n".join(sheet.latex() for sheet in sheets))
        write_json(root / "study.json", summary)
        with drawing():
            html.write(study_page(root), root / "report.html")

    def _path(self, root: Path, label: str, repeat: str, placement: Placement) -> Path:
        """The folder of a finished run in which all that decides it was the same, or a new one."""
        variant = self._variants[label]
        code = [plugins.digest(file) for file in plugins.own_code(variant).values()]
        for key, mark in file_keys(type(variant)).items():
            if (value := getattr(variant, key)) not in mark.names and Path(value).is_file():
                code.append(_digest(Path(value).read_bytes()))
        settings = variant.model_dump_json(exclude={"data"})
        identity = _digest(VERSION, settings, code, self._tables[label].sha256, placement)
        parent = root / "runs" / f"{re.sub(r'[^A-Za-z0-9.=-]+', '_', label)[-60:]}-{identity}"
        for attempt in count(1):
            path = parent / (repeat if attempt == 1 else f"{repeat}-try-{attempt}")
            result = path / "result.json"
            if not path.exists() or (
                result.is_file() and read_json(result)["status"] == "finished"
            ):
                break
        return path
