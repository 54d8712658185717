"""Which runs a study has: its variants, and the seeds or folds that each is repeated over."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from fedrig.coordinator.analysis.metric_kinds import bounds_of
from fedrig.errors import BadInput
from fedrig.launch.api import Variants
from fedrig.protocols.config.objects import is_object

DEFAULT_SEEDS = 5
MAX_CELLS = 10_000
_NOT_TUNED = (
    "data",
    "target",
    "task",
    "event",
    "horizon",
    "bins",
    "group",
    "copies",
    "split",
    "validation",
    "test_data",
    "test_sites",
    "test_fraction",
)


@dataclass(frozen=True)
class StudyDesign:
    """The arguments of `fedrig.compare` that are about the study, and not about one run."""

    vary: Mapping[str, Iterable[Any]] | None
    variants: Variants | None
    seeds: int | None
    folds: int | None
    target_accuracy: float | None
    all_pairs: bool
    tune: Mapping[str, Iterable[Any]] | None = None
    metric: str | None = None

    def __post_init__(self) -> None:
        if self.vary and self.variants:
            raise BadInput("Give vary or variants, not both.")
        if self.seeds is not None and self.folds is not None:
            raise BadInput("Repeat over --seeds or over --folds, not both.")
        most = bounds_of(self.metric or "accuracy")[1]
        if self.target_accuracy is not None and not 0 < self.target_accuracy <= most:
            kind = "a share, such as 0.8" if most == 1 else "above 0"
            raise BadInput(f"The target {self.metric or 'accuracy'} is {kind}.")

    @cached_property
    def _variants(self) -> Variants:
        return self.variants or grid(self.vary or {})

    @cached_property
    def _candidates(self) -> Variants:
        return grid(self.tune) if self.tune else {}

    @cached_property
    def trials(self) -> dict[str, tuple[str, str]]:
        """With `tune`, for each label in `overrides`, its variant and the values that it tries."""
        if len(self._variants) * len(self._candidates) > MAX_CELLS:
            raise BadInput(f"A study has at most {MAX_CELLS:,} runs. Tune over fewer values.")
        pairs = product(self._variants, self._candidates)
        return {f"{variant}, {values}": (variant, values) for variant, values in pairs}

    @cached_property
    def overrides(self) -> Variants:
        """The settings of each variant, or of each of its trials, under a label."""
        for key in self.tune or ():
            if key.replace("-", "_") in _NOT_TUNED or any(
                key in own for own in self._variants.values()
            ):
                raise BadInput(
                    f"{key} cannot be tuned, as it is varied or decides which rows are scored."
                )
        if self.tune and not self.trials:
            raise BadInput("tune has a key with no values.")
        return {
            label: {**self._variants[variant], **self._candidates[values]}
            for label, (variant, values) in self.trials.items()
        } or self._variants

    def repeats(self, first_seed: int) -> dict[str, dict[str, int]]:
        """Each repeat's own settings, under a name such as "seed-3"."""
        if any(key in own for own in self.overrides.values() for key in ("seed", "fold")):
            raise BadInput("Seeds and folds are what a study repeats over. Use --seeds or --folds.")
        count = next((n for n in (self.folds, self.seeds) if n is not None), DEFAULT_SEEDS)
        if not 0 < count * len(self.overrides) <= MAX_CELLS:
            raise BadInput(
                f"A study has from 1 to {MAX_CELLS:,} runs. Check the values and repeats."
            )
        if self.folds is not None:
            return {f"fold-{fold}": {"folds": count, "fold": fold} for fold in range(count)}
        return {f"seed-{seed}": {"seed": seed} for seed in range(first_seed, first_seed + count)}


def grid(vary: Mapping[str, Iterable[Any]]) -> dict[str, dict[str, Any]]:
    """Every combination, under a label. With one key, a value that is a word is its own label."""
    choices = {key: [v] if isinstance(v, str) else list(v) for key, v in vary.items()}
    variants = {}
    for numbered in product(*(enumerate(values, 1) for values in choices.values())):
        pairs = dict(zip(choices, numbered, strict=True))
        chosen = {key: value for key, (_, value) in pairs.items()}
        shown = [
            f"own {key} {number}" if is_object(key, value) else f"{key}={value}"
            for key, (number, value) in pairs.items()
        ]
        label, (first, *others) = ", ".join(shown) or "as given", chosen.values() or [None]
        if not others and isinstance(first, str) and first[:1].isalpha():
            label = first
        variants[label] = chosen
        if len(variants) > MAX_CELLS:
            break
    return variants
