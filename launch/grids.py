"""Running a study's cells, skipping those that are finished, and writing its tables."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import count, product
from pathlib import Path

from fedrig.coordinator import comparison, study_sheets
from fedrig.coordinator.comparison import Cell
from fedrig.coordinator.folder import RUNS, RunFolder, fresh_folder
from fedrig.coordinator.records import read_json, write_json, write_whole
from fedrig.coordinator.report import page, pages
from fedrig.coordinator.sheets import as_csv
from fedrig.datasets.table import Table
from fedrig.launch import planning
from fedrig.launch.display import Bar
from fedrig.launch.fleet import Fleet
from fedrig.launch.places import Places
from fedrig.launch.relevance import varied_in_vain
from fedrig.launch.running import Conduct
from fedrig.launch.runs import StrPath
from fedrig.protocols import experiment, plugins
from fedrig.protocols.errors import BadInput, RunFailed
from fedrig.protocols.settings import GRAPHS, Experiment
from fedrig.protocols.version import VERSION


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


class Grid:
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
                planning.plan_for(experiment.changed(settings, self._first), tables[key]).settings
            )
        for key, need in varied_in_vain(resolved).items():
            raise BadInput(f"Varying {key} changes nothing without {need}. Add that.")
        most = {key: max(getattr(s, key) for s in resolved) for key in planning.VALIDATION_KEYS}
        self._variants = {
            label: experiment.changed(s, {k: v for k, v in most.items() if getattr(s, k) is None})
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
        self, root: Path, places: Places, progress: bool, target: float | None, all_pairs: bool
    ) -> None:
        cells: list[Cell] = []
        bar, fleet = Bar(len(self._variants) * len(self._repeats), progress), None
        with bar.progress, ExitStack() as closing:
            for (repeat, keys), label in product(self._repeats.items(), self._variants):
                path, error = self._path(root, label, repeat, places), None
                if not path.exists():
                    fleet = fleet or closing.enter_context(Fleet(places))
                    onlooker = bar.within(
                        f"{len(cells) + 1} of {bar.total}, {label}, {repeat}", len(cells)
                    )
                    try:
                        plan = planning.plan_for(
                            experiment.changed(self._variants[label], keys), self._tables[label]
                        )
                        Conduct(
                            plan.settings, plan, RunFolder.create(path, plan.settings), onlooker
                        ).on(fleet)
                    except (BadInput, RunFailed) as failure:
                        error = str(failure)
                cells.append(Cell(label, repeat, path if path.exists() else None, error))
        summary = comparison.summarise(cells, root, target, all_pairs)
        sheets = study_sheets.sheets(summary)
        write_whole(root / "summary.csv", as_csv(study_sheets.summary_records(summary)))
        write_whole(root / "tests.csv", as_csv(study_sheets.test_records(summary)))
        write_whole(root / "cells.csv", as_csv(summary["cells"]))
        write_whole(root / "tables.md", "\n".join(sheet.markdown() for sheet in sheets))
        write_whole(root / "tables.tex", "\n".join(sheet.latex() for sheet in sheets))
        write_json(root / "study.json", summary)
        with page.drawing():
            page.write(pages.study_page(root), root / "report.html")

    def _path(self, root: Path, label: str, repeat: str, places: Places) -> Path:
        """The folder of a finished run in which all that decides it was the same, or a new one."""
        variant = self._variants[label]
        code = [plugins.digest(file) for file in experiment.own_code(variant).values()]
        if variant.graph not in GRAPHS and Path(variant.graph).is_file():
            code.append(_digest(Path(variant.graph).read_bytes()))
        settings = variant.model_dump_json(exclude={"data"})
        identity = _digest(VERSION, settings, code, self._tables[label].sha256, places)
        parent = root / "runs" / f"{re.sub(r'[^A-Za-z0-9.=-]+', '_', label)[-60:]}-{identity}"
        for attempt in count(1):
            path = parent / (repeat if attempt == 1 else f"{repeat}-try-{attempt}")
            result = path / "result.json"
            if not path.exists() or (
                result.is_file() and read_json(result)["status"] == "finished"
            ):
                break
        return path
