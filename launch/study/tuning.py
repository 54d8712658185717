"""`compare --tune`: each variant tries several values, and validation rows alone choose one."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fedrig.coordinator.analysis.study import Cell
from fedrig.coordinator.report.format import listing
from fedrig.coordinator.results.result import RESULT_FILE, RunResult


def chosen_cells(
    cells: Sequence[Cell], trials: Mapping[str, tuple[str, str]]
) -> tuple[list[Cell], list[str]]:
    """For each variant and repeat its best trial, and notes on what was chosen.

    `trials` gives the variant and the tried values for each label in `cells`. A repeat chooses by
    its own validation rows, since another's may be this one's test rows.
    """
    tried: dict[tuple[str, str], list[Cell]] = defaultdict(list)
    for cell in cells:
        tried[trials[cell.variant][0], cell.repeat].append(cell)
    chosen, choices, notes = [], defaultdict[str, Counter[str]](Counter), []
    for (variant, _), candidates in tried.items():
        best = max(candidates, key=_merit)
        chosen.append(replace(best, variant=variant))
        if not best.error:
            choices[variant][trials[best.variant][1]] += 1
    for variant, counts in choices.items():
        listed = listing([f"{values} ({count})" for values, count in counts.most_common()], 6)
        notes.append(f'For "{variant}", validation rows chose, in so many runs: {listed}.')
    if failed := sum(bool(cell.error) for cell in cells):
        notes.append(f"{failed} of the {len(cells)} trials failed, and could not be chosen.")
    return chosen, [*notes, "The costs are those of the chosen runs, without the other trials."]


def _merit(cell: Cell) -> tuple[float, float]:
    """The validation rows' headline metric, and between equals the lower loss."""
    if cell.error or not cell.folder:
        return -2.0, 0.0
    result = RunResult.read(cell.folder / RESULT_FILE)
    if not (scores := result.validation):
        return -1.0, 0.0
    return getattr(scores, result.headline_metric) or 0.0, -(scores.loss or 0.0)
