"""Which runs a study has: its variants, and the seeds or folds that each is repeated over."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from fedrig.errors import BadInput
from fedrig.launch.api import Variants

DEFAULT_SEEDS = 5
MAX_CELLS = 10_000


@dataclass(frozen=True)
class StudyDesign:
    """The arguments of `fedrig.compare` that are about the study, and not about one run."""

    vary: Mapping[str, Iterable[Any]] | None
    variants: Variants | None
    seeds: int | None
    folds: int | None
    target_accuracy: float | None
    all_pairs: bool

    def __post_init__(self) -> None:
        if self.vary and self.variants:
            raise BadInput("Give vary or variants, not both.")
        if self.seeds is not None and self.folds is not None:
            raise BadInput("Repeat over --seeds or over --folds, not both.")
        if self.target_accuracy is not None and not 0 < self.target_accuracy <= 1:
            raise BadInput("The target accuracy is a share, such as 0.8.")

    @cached_property
    def overrides(self) -> Variants:
        """Each variant's own settings, under its label."""
        return self.variants or grid(self.vary or {})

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
    for values in product(*choices.values()):
        chosen = dict(zip(choices, values, strict=True))
        label = ", ".join(f"{key}={value}" for key, value in chosen.items()) or "as given"
        if len(values) == 1 and isinstance(values[0], str) and values[0][:1].isalpha():
            label = values[0]
        variants[label] = chosen
        if len(variants) > MAX_CELLS:
            break
    return variants
