"""Studies: a grid of experiments, each repeated on the same splits."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedrig.coordinator.results.files import read_json
from fedrig.errors import BadInput
from fedrig.launch.api.dataframes import as_file
from fedrig.launch.api.runs import StrPath
from fedrig.launch.cluster.placement import Placement
from fedrig.launch.forkserver.client import local_forkserver
from fedrig.launch.run import loading
from fedrig.protocols.config.schema import Experiment

if TYPE_CHECKING:
    import pandas as pd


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
        return read_json(self.folder / "study.json")

    @cached_property
    def summary(self) -> "pd.DataFrame":
        """One row per variant."""
        from fedrig.coordinator.report.study_tables import summary_records

        return _frame(summary_records(self.result))

    @cached_property
    def tests(self) -> "pd.DataFrame":
        """One row per metric and pair of variants."""
        from fedrig.coordinator.report.study_tables import test_records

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
    hosts: StrPath | None = None,
    slurm: bool | str = False,
    progress: bool = True,
    **settings: Any,
) -> Study:
    """Runs every combination of `vary`, or the named `variants`, over seeds or folds.

    Each is tested against the first, or against every other with `all_pairs`. Runs that an earlier
    call finished are not repeated. A run that fails is recorded in `cells`, and the others go on.

    Example:
        fedrig.compare(variants={"star": {}, "ring": {"topology": "mesh", "graph": "ring"}})
    """
    local_forkserver()
    with as_file(settings.pop("data", None)) as data:
        settings |= {"data": data} if data else {}
        chosen = _variants(vary, variants)
        file = Path(experiment) if experiment else None
        base = loading.load(file, settings)
        repeats = _repeats(base, seeds, folds, chosen)
        if target_accuracy is not None and not 0 < target_accuracy <= 1:
            raise BadInput("The target accuracy is a share, such as 0.8.")
        loaded = {label: loading.load(file, settings, own) for label, own in chosen.items()}
        placement = Placement.chosen(hosts, slurm)

        from fedrig.launch.study.runner import StudyRunner

        planned = StudyRunner(loaded, repeats)
        root = planned.folder(out, base)
        planned.run(root, placement, progress, target_accuracy, all_pairs)
    return Study(root)


def _variants(vary: Mapping[str, Iterable[Any]] | None, variants: Variants | None) -> Variants:
    if vary and variants:
        raise BadInput("Give vary or variants, not both.")
    return variants or grid(vary or {})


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
