"""Summing up a study's finished runs as a `StudyResult`."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Self

import numpy as np

from fedrig.coordinator.analysis.metric_kinds import bounds_of, check_metric, merit
from fedrig.coordinator.analysis.statistics import holm, mean_interval, paired_test
from fedrig.coordinator.analysis.study_result import (
    COSTS,
    PERSONAL_KEYS,
    CellResult,
    CostsToTarget,
    Estimate,
    StudyResult,
    VariantResult,
    VariantTest,
)
from fedrig.coordinator.results.result import JUDGED_BY, RESULT_FILE, VIEWS, RunResult, headline_for
from fedrig.protocols.config.schema import METRICS

NEAR_BEST = 0.02  # unless a target is given, it falls short of the best score by this share of it


@dataclass(frozen=True)
class Cell:
    """One run of a study, finished or not."""

    variant: str
    repeat: str  # such as "seed-3" or "fold-3": equal repeats have the same split
    folder: Path | None
    error: str | None = None


@dataclass(frozen=True)
class _FinishedRun:
    """What a study needs from one run's folder."""

    result: RunResult
    rounds: list[dict[str, str]]  # the lines of rounds.csv
    spent_by_round: dict[str, list[float]]  # each cost, from the start to the end of each round

    @classmethod
    def read(cls, folder: Path) -> Self:
        result = RunResult.read(folder / RESULT_FILE)
        with (folder / "rounds.csv").open(encoding="utf-8", newline="") as file:
            rounds = list(csv.DictReader(file))
        spent = {
            name: np.cumsum(
                [getattr(result.augmentation, name, 0), *(float(row[name]) for row in rounds)]
            )[1:].tolist()
            for name in COSTS
        }
        return cls(result, rounds, spent)

    def curve(self, metric: str) -> list[float]:
        """A metric after each round."""
        return [float(row.get(metric) or "nan") for row in self.rounds]

    def first_to_reach(self, metric: str, target: float) -> int | None:
        """The round, from 0, whose model first reached the target and beat a constant answer."""
        reached = np.array([merit(metric, value) for value in self.curve(metric)]) >= merit(
            metric, target
        )
        if (to_beat := self.result.test_details.to_beat) is not None:
            reached &= np.array(self.curve(JUDGED_BY[self.result.form.task])) > to_beat
        return int(reached.argmax()) if reached.any() else None

    @property
    def test_rows(self) -> object:
        """Equal for runs whose figures are of exactly the same rows."""
        return self.result.test_details.rows_sha256, self.result.test_details.rows

    @cached_property
    def figures(self) -> dict[str, float | None]:
        """Its final metrics and its whole costs."""
        costs = {name: sums[-1] for name, sums in self.spent_by_round.items()}
        sent = {"bytes_from_edges": self.result.bytes.from_edges}
        return vars(self.result.test) | costs | sent | self.personalisation

    @property
    def personalisation(self) -> dict[str, float | None]:
        """Its figures for `PERSONAL_KEYS`."""
        if not (found := self.result.personalisation):
            return dict.fromkeys(PERSONAL_KEYS)
        pairs = {view: getattr(found, view).model_dump(by_alias=True) for view in VIEWS}
        return {f"{model}_{view}": pairs[view][model] for view in VIEWS for model in pairs[view]}


Repeats = Mapping[str, _FinishedRun]  # one variant's finished runs


def summarise_study(
    cells: Sequence[Cell],
    root: Path,
    target_accuracy: float | None,
    all_pairs: bool,
    notes: Sequence[str] = (),
    chosen_metric: str | None = None,
) -> StudyResult:
    """Each variant is tested against the first, or with `all_pairs` against every other.

    The curves and the target are of `chosen_metric`, if there is one.
    """
    runs = _finished_runs(cells)
    results = [run.result for repeats in runs.values() for run in repeats.values()]
    headline = max((result.headline_metric for result in results), default="accuracy")
    metric = target_metric = chosen_metric or headline
    if target_accuracy is None:
        target_accuracy = _near_best(runs, metric)
    elif results and not chosen_metric:
        target_metric = headline_for(results[0].form.task)
    names = list(runs)
    pairs = list(combinations(names, 2)) if all_pairs else [(names[0], name) for name in names[1:]]
    return StudyResult(
        format=StudyResult.FORMAT,
        status="failed" if any(cell.error for cell in cells) else "finished",
        folder=str(root),
        data_names=list(dict.fromkeys(result.data_name for result in results)),
        simulated_data=any(result.simulated_data for result in results),
        nodes_outnumber_cores=any(result.nodes_outnumber_cores for result in results),
        target_accuracy=target_accuracy,
        metric=metric,
        headline_metric=headline,
        target_metric=target_metric,
        notes=[*notes, *_notes(runs)],
        variants={
            name: _variant(
                repeats, metric, _costs_to_target(repeats, target_metric, target_accuracy), headline
            )
            for name, repeats in runs.items()
        },
        tests={
            metric: _tests(runs, pairs, metric) for metric in (*METRICS, "personalised_overall")
        },
        cells=[
            CellResult(
                variant=cell.variant,
                repeat=cell.repeat,
                folder=cell.folder.relative_to(root).as_posix() if cell.folder else None,
                error=cell.error,
                **(run.figures if (run := runs[cell.variant].get(cell.repeat)) else {}),
                personalisation=run.personalisation if run else {},
            )
            for cell in cells
        ],
    )


def judged_by(study: StudyResult, root: Path, metric: str) -> StudyResult:
    """A stored study, with its curves and its costs to a target worked out for another metric."""
    runs = _finished_runs(
        [
            Cell(c.variant, c.repeat, root / c.folder if c.folder else None, c.error)
            for c in study.cells
        ]
    )
    for run in (run for repeats in runs.values() for run in repeats.values()):
        check_metric(metric, run.result.form.task)
    target = study.target_accuracy if metric == study.target_metric else _near_best(runs, metric)
    variants = {
        name: _variant(
            repeats, metric, _costs_to_target(repeats, metric, target), study.headline_metric
        )
        for name, repeats in runs.items()
    }
    changes = {"metric": metric, "target_metric": metric, "target_accuracy": target}
    return study.model_copy(update=changes | {"variants": variants})


def _finished_runs(cells: Sequence[Cell]) -> dict[str, dict[str, _FinishedRun]]:
    runs: dict[str, dict[str, _FinishedRun]] = {cell.variant: {} for cell in cells}
    for cell in cells:
        if cell.folder and not cell.error:
            runs[cell.variant][cell.repeat] = _FinishedRun.read(cell.folder)
    return runs


def _near_best(runs: Mapping[str, Repeats], metric: str) -> float:
    """The default target. Variants that lack runs do not set it, unless all do."""
    most = max(map(len, runs.values()))
    means = (_estimate(repeats, metric).mean for repeats in runs.values() if len(repeats) == most)
    best = max((merit(metric, mean) for mean in means if mean is not None), default=0.0)
    return float(f"{merit(metric, best - NEAR_BEST * abs(best)):.3g}")


def _notes(runs: Mapping[str, Repeats]) -> list[str]:
    notes = []
    for name, repeats in runs.items():
        if short := sum(
            run.result.updates.counted < run.result.updates.planned for run in repeats.values()
        ):
            notes.append(
                f'In {short} of the {len(repeats)} runs of "{name}", some updates were lost.'
            )
    return notes


def _estimate(repeats: Repeats, key: str) -> Estimate:
    return mean_interval(
        [value for run in repeats.values() if (value := run.figures[key]) is not None]
    )


def _bounded(estimate: Estimate, metric: str) -> Estimate:
    if estimate.interval:
        estimate.interval = np.clip(estimate.interval, *bounds_of(metric)).tolist()
    return estimate


def _from_zero(estimate: Estimate) -> Estimate:
    """No cost is negative, however wide its interval."""
    estimate.interval = estimate.interval and [max(0.0, end) for end in estimate.interval]
    return estimate


def _variant(
    repeats: Repeats, drawn: str, to_target: CostsToTarget, headline: str
) -> VariantResult:
    estimates = {key: _from_zero(_estimate(repeats, key)) for key in (*COSTS, "bytes_from_edges")}
    estimates |= {metric: _bounded(_estimate(repeats, metric), metric) for metric in METRICS}
    details = [run.result.test_details for run in repeats.values() if run.result.test_details.rows]
    if len(details) == 1:  # no spread between runs to go by, so the test rows' own
        for metric, interval in (details[0].intervals or {}).items():
            estimates[metric].interval = interval
    longest = max((len(run.rounds) for run in repeats.values()), default=0)
    curves = [  # a run that stopped early stays at the model that it kept
        run.curve(drawn) + [np.nan if last is None else last] * (longest - len(run.rounds))
        for run in repeats.values()
        for last in [run.figures[drawn]]
    ]
    curve = np.mean(curves, 0).tolist() if repeats else []
    times = [run.spent_by_round["modelled_seconds"] for run in repeats.values()]
    times = [each + each[-1:] * (longest - len(each)) for each in times]
    spent = [run.result.privacy.epsilon for run in repeats.values() if run.result.privacy]
    return VariantResult(
        epsilon=max(spent, default=None),
        runs=len(repeats),
        **estimates,
        classes=next((list(run.result.data.classes) for run in repeats.values()), []),
        confusion=np.array([each.confusion for each in details]).sum(0).tolist()
        if details and details[0].confusion
        else None,
        to_target=to_target,
        curve_seconds=np.mean(times, 0).tolist() if repeats else [],
        personalisation={key: _bounded(_estimate(repeats, key), headline) for key in PERSONAL_KEYS},
        no_better_than_constant=sum(each.beats_constant is False for each in details),
        curve=[None if np.isnan(value) else value for value in curve],
    )


def _costs_to_target(repeats: Repeats, metric: str, target: float) -> CostsToTarget:
    reached = [
        (run, at)
        for run in repeats.values()
        if (at := run.first_to_reach(metric, target)) is not None
    ]
    costs = {
        name: _from_zero(mean_interval([run.spent_by_round[name][at] for run, at in reached]))
        for name in COSTS
    }
    return CostsToTarget(
        reached=len(reached),
        rounds=_from_zero(mean_interval([at + 1 for _, at in reached])),
        **costs,
    )


def _tests(
    runs: Mapping[str, Repeats], pairs: Sequence[tuple[str, str]], metric: str
) -> list[VariantTest]:
    tests, unlike = [], []
    for baseline, variant in pairs:
        ours, theirs = [], []
        both = [repeat for repeat in runs[variant] if repeat in runs[baseline]]
        alike = [r for r in both if runs[variant][r].test_rows == runs[baseline][r].test_rows]
        unlike.append(len(both) - len(alike))
        for repeat in alike:
            one, other = (runs[name][repeat].figures[metric] for name in (variant, baseline))
            if one is not None and other is not None:
                ours.append(one)
                theirs.append(other)
        tests.append(paired_test(ours, theirs))
    adjusted = holm([test.p for test in tests])
    return [
        VariantTest(**vars(test), variant=variant, against=baseline, p_holm=p, unlike_rows=n)
        for (baseline, variant), test, p, n in zip(pairs, tests, adjusted, unlike, strict=True)
    ]
