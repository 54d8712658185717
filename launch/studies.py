"""Studies: a grid of experiments, each repeated on the same splits."""

import hashlib
import json
import re
import time
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from itertools import count, product
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedrig.launch.frames import as_file
from fedrig.launch.hosting import local_host
from fedrig.launch.runs import StrPath
from fedrig.protocols import experiment as experiments
from fedrig.protocols import plugins
from fedrig.protocols.errors import BadInput, RunFailed
from fedrig.protocols.settings import GRAPHS, Experiment
from fedrig.protocols.version import VERSION

if TYPE_CHECKING:
    import pandas as pd

    from fedrig.coordinator.comparison import Cell
    from fedrig.coordinator.coordinating import Onlooker
    from fedrig.datasets.table import Table

DEFAULT_SEEDS = 5
MAX_CELLS = 10_000
Variants = Mapping[str, Mapping[str, Any]]


class Study:
    """A study's folder.

    Example:
        study = fedrig.compare(vary={"strategy": ["fedavg", "scaffold"]}, seeds=10)
        study.summary[["variant", "accuracy", "accuracy_low", "accuracy_high"]]
    """

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder).absolute()
        if not (self.folder / "study.json").is_file():
            raise BadInput(f"{folder} holds no study. Give a folder that `fedrig compare` made.")

    def __repr__(self) -> str:
        return f"fedrig.Study({str(self.folder)!r})"

    @cached_property
    def result(self) -> dict[str, Any]:
        """What `study.json` holds."""
        return dict(json.loads((self.folder / "study.json").read_text(encoding="utf-8")))

    @cached_property
    def summary(self) -> "pd.DataFrame":
        """One row per variant."""
        from fedrig.coordinator.study_sheets import summary_records

        return _frame(summary_records(self.result))

    @cached_property
    def tests(self) -> "pd.DataFrame":
        """One row per metric and pair of variants."""
        from fedrig.coordinator.study_sheets import test_records

        return _frame(test_records(self.result))

    @cached_property
    def cells(self) -> "pd.DataFrame":
        """One row per run, with its folder, or the error that ended it."""
        return _frame(self.result["cells"])


def _frame(records: list[dict[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(records)


def grid(vary: Mapping[str, Iterable[Any]]) -> dict[str, dict[str, Any]]:
    """Every combination, under a label. With one key, a value that is a word is its own label."""
    choices = {key: [v] if isinstance(v, str) else list(v) for key, v in vary.items()}
    variants = {}
    for values in product(*choices.values()):
        chosen = dict(zip(choices, values, strict=True))
        label = ", ".join(f"{key}={value}" for key, value in chosen.items()) or "as given"
        if len(values) == 1 and isinstance(values[0], str) and values[0][:1].isalpha():
            label = values[0]
        variants[label] = chosen
        if len(variants) > MAX_CELLS:
            break
    return variants


def compare(
    experiment: StrPath | None = None,
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    variants: Variants | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    target_accuracy: float | None = None,
    all_pairs: bool = False,
    out: StrPath | None = None,
    progress: bool = True,
    **settings: Any,
) -> Study:
    """Runs every combination of `vary`, or the named `variants`, over seeds or folds.

    Each is tested against the first, or against every other with `all_pairs`. Runs that an earlier
    call finished are not repeated. A run that fails is recorded in `cells`, and the others go on.

    Example:
        fedrig.compare(variants={"star": {}, "ring": {"topology": "mesh", "graph": "ring"}})
    """
    local_host()
    if not isinstance(settings.get("data", ""), str | PathLike):
        with as_file(settings["data"]) as data:
            return compare(
                experiment,
                vary=vary,
                variants=variants,
                seeds=seeds,
                folds=folds,
                target_accuracy=target_accuracy,
                all_pairs=all_pairs,
                out=out,
                progress=progress,
                **settings | {"data": data},
            )
    if vary and variants:
        raise BadInput("Give vary or variants, not both.")
    chosen = variants or grid(vary or {})
    file = Path(experiment) if experiment else None
    base = experiments.load(file, settings)
    repeats = _repeats(base, seeds, folds, chosen)
    if target_accuracy is not None and not 0 < target_accuracy <= 1:
        raise BadInput("The target accuracy is a share, such as 0.8.")
    loaded = {label: experiments.load(file, settings, own) for label, own in chosen.items()}

    from fedrig.coordinator import comparison, study_sheets
    from fedrig.coordinator.folder import write_json, write_whole
    from fedrig.coordinator.sheets import as_csv
    from fedrig.launch.display import Bar

    bench = _Grid(loaded, next(iter(repeats.values())))
    root = bench.folder(out, base, "folds" if folds else "seeds")
    cells: list[Cell] = []
    bar = Bar(len(loaded) * len(repeats), progress)
    with bar.progress:
        for (repeat, keys), label in product(repeats.items(), loaded):
            onlooker = bar.within(f"{len(cells) + 1} of {bar.total}, {label}, {repeat}", len(cells))
            cells.append(bench.cell(root, label, repeat, keys, onlooker))
    summary = comparison.summarise(cells, root, target_accuracy, all_pairs)
    sheets = study_sheets.sheets(summary)
    write_whole(root / "summary.csv", as_csv(study_sheets.summary_records(summary)))
    write_whole(root / "tests.csv", as_csv(study_sheets.test_records(summary)))
    write_whole(root / "cells.csv", as_csv(summary["cells"]))
    write_whole(root / "tables.md", "\n".join(sheet.markdown() for sheet in sheets))
    write_whole(root / "tables.tex", "\n".join(sheet.latex() for sheet in sheets))
    write_json(root / "study.json", summary)
    return Study(root)


def _repeats(
    base: Experiment, seeds: int | None, folds: int | None, variants: Variants
) -> dict[str, dict[str, int]]:
    if seeds is not None and folds is not None:
        raise BadInput("Repeat over --seeds or over --folds, not both.")
    if any(key in own for own in variants.values() for key in ("seed", "fold")):
        raise BadInput("Seeds and folds are what a study repeats over. Use --seeds or --folds.")
    count = next((n for n in (folds, seeds) if n is not None), DEFAULT_SEEDS)
    if not 0 < count * len(variants) <= MAX_CELLS:
        raise BadInput(f"A study has from 1 to {MAX_CELLS:,} runs. Check the values and repeats.")
    if folds is not None:
        return {f"fold-{fold}": {"folds": folds, "fold": fold} for fold in range(folds)}
    return {f"seed-{seed}": {"seed": seed} for seed in range(base.seed, base.seed + count)}


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


class _Grid:
    """The variants, each checked before any runs, and all giving up the same validation rows."""

    def __init__(self, variants: Mapping[str, Experiment], first: Mapping[str, int]) -> None:
        from fedrig.coordinator.result import data_hash
        from fedrig.launch import planning

        tables: dict[str, tuple[Table, str]] = {}
        self._tables: dict[str, tuple[Table, str]] = {}
        resolved = []
        for label, settings in variants.items():
            key = settings.model_dump_json(include=planning.TABLE_KEYS)
            if key not in tables:
                tables[key] = (table := planning.table_for(settings)), data_hash(table)
            self._tables[label] = tables[key]
            plan = planning.plan_for(experiments.changed(settings, first), tables[key][0])
            resolved.append(plan.settings)
        most = {key: max(getattr(s, key) for s in resolved) for key in planning.VALIDATION_KEYS}
        self._variants = {
            label: experiments.changed(s, {k: v for k, v in most.items() if getattr(s, k) is None})
            for label, s in variants.items()
        }

    def folder(self, out: StrPath | None, base: Experiment, repeats: str) -> Path:
        """Named after the study if no name is given, so that a second start finds it."""
        from fedrig.coordinator.folder import RUNS, fresh_folder

        identity = _digest(base.model_dump_json(exclude={"data"}), Path(base.data).name, repeats)
        root = Path(out) if out else RUNS / f"compare-{_digest(identity, list(self._variants))}"
        marker = root / ".study"
        if not marker.is_file():
            fresh_folder(root, "compare")
            marker.write_text(identity)
        elif marker.read_text() != identity:
            raise BadInput(f"{root} holds a study with other settings. Choose another --out.")
        return root.absolute()

    def cell(
        self, root: Path, label: str, repeat: str, keys: Mapping[str, int], onlooker: "Onlooker"
    ) -> "Cell":
        from fedrig.coordinator.comparison import Cell
        from fedrig.coordinator.folder import RunFolder
        from fedrig.launch import planning, running

        variant, (table, data_hash) = self._variants[label], self._tables[label]
        code = [plugins.digest(file) for file in experiments.own_code(variant).values()]
        if variant.graph not in GRAPHS and Path(variant.graph).is_file():
            code.append(_digest(Path(variant.graph).read_bytes()))
        # A finished run is reused only if all that decides it is the same.
        identity = _digest(
            VERSION, variant.model_dump_json(exclude={"data"}), keys.get("folds"), code, data_hash
        )
        parent = root / "runs" / f"{re.sub(r'[^A-Za-z0-9.=-]+', '_', label)[-60:]}-{identity}"
        for attempt in count(1):
            path = parent / (repeat if attempt == 1 else f"{repeat}-try-{attempt}")
            if not path.exists():
                break
            result = path / "result.json"
            if result.is_file() and json.loads(result.read_bytes())["status"] == "finished":
                return Cell(label, repeat, path)
        try:
            began = time.monotonic()
            plan = planning.plan_for(experiments.changed(variant, keys), table)
            folder = RunFolder.create(path, plan.settings)
            running.in_own_loop(partial(running.conduct, plan, folder, onlooker, began))
        except (BadInput, RunFailed) as error:
            return Cell(label, repeat, path if path.exists() else None, str(error))
        return Cell(label, repeat, path)
