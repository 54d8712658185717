"""A study's finished runs, summed up: what its `study.json` holds."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations
from pathlib import Path
from typing import Any

import numpy as np

from fedrig.coordinator.analysis.intervals import count_intervals
from fedrig.coordinator.analysis.statistics import holm, mean_interval, paired_test
from fedrig.coordinator.results.files import read_json
from fedrig.protocols.config.schema import METRICS

FORMAT = 1
NEAR_BEST = 0.98  # without a target accuracy, this share of the best variant's is the target
COSTS = ("seconds", "modelled_seconds", "bytes", "joules")  # columns of rounds.csv
Summary = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    variant: str
    repeat: str  # such as "seed-3" or "fold-3": equal repeats have the same split
    folder: Path | None
    error: str | None = None


def _figures(folder: Path) -> Summary:
    result = read_json(folder / "result.json")
    with (folder / "rounds.csv").open(encoding="utf-8", newline="") as file:
        rounds = list(csv.DictReader(file))
    before = result["augmentation"] or {}
    spent = {
        name: list(accumulate((float(row[name]) for row in rounds), initial=before.get(name, 0)))[
            1:
        ]
        for name in COSTS
    }
    return {
        **result["test"],
        **{name: sums[-1] for name, sums in spent.items()},
        "_result": result,
        "_spent": spent | {"rounds": list(range(1, len(rounds) + 1))},
        "_curve": [float(row["accuracy"] or "nan") for row in rounds],
    }


def summarise(
    cells: Sequence[Cell], root: Path, target_accuracy: float | None, all_pairs: bool
) -> Summary:
    runs: dict[str, dict[str, Summary]] = {cell.variant: {} for cell in cells}
    for cell in cells:
        if cell.folder and not cell.error:
            runs[cell.variant][cell.repeat] = _figures(cell.folder)
    if target_accuracy is None:
        means = [_over(repeats, "accuracy")["mean"] or 0 for repeats in runs.values()]
        target_accuracy = round(NEAR_BEST * max(means), 3)
    results = [run["_result"] for repeats in runs.values() for run in repeats.values()]
    names = list(runs)
    pairs = list(combinations(names, 2)) if all_pairs else [(names[0], name) for name in names[1:]]
    return {
        "format": FORMAT,
        "status": "failed" if any(cell.error for cell in cells) else "finished",
        "folder": str(root),
        "data_names": list(dict.fromkeys(result["data_name"] for result in results)),
        "simulated_data": any(result["simulated_data"] for result in results),
        "nodes_outnumber_cores": any(result["nodes_outnumber_cores"] for result in results),
        "target_accuracy": target_accuracy,
        "variants": {name: _variant(repeats, target_accuracy) for name, repeats in runs.items()},
        "tests": {metric: _tests(runs, pairs, metric) for metric in METRICS},
        "cells": [
            {
                "variant": cell.variant,
                "repeat": cell.repeat,
                "folder": cell.folder and cell.folder.relative_to(root).as_posix(),
                "error": cell.error,
                **{
                    key: runs[cell.variant].get(cell.repeat, {}).get(key)
                    for key in (*METRICS, *COSTS)
                },
            }
            for cell in cells
        ],
    }


def _over(repeats: Mapping[str, Summary], key: str) -> Summary:
    return mean_interval([run[key] for run in repeats.values() if run[key] is not None])


def _variant(repeats: Mapping[str, Summary], target: float) -> Summary:
    found = {key: _over(repeats, key) for key in (*METRICS, *COSTS)}
    for metric in METRICS:
        if interval := found[metric]["interval"]:
            found[metric]["interval"] = np.clip(
                interval, 0, None if metric == "loss" else 1
            ).tolist()
    matrices = [run["_result"]["test_details"]["confusion"] for run in repeats.values()]
    matrices = [matrix for matrix in matrices if matrix]
    if len(matrices) == 1:  # no spread between runs to go by, so the test rows' own
        for metric, interval in count_intervals(np.array(matrices[0], float)).items():
            found[metric]["interval"] = interval
    reached = []
    for run in repeats.values():
        first = next((at for at, accuracy in enumerate(run["_curve"]) if accuracy >= target), None)
        if first is not None:
            reached.append({name: sums[first] for name, sums in run["_spent"].items()})
    curves = np.array([run["_curve"] for run in repeats.values()])
    return {
        "runs": len(repeats),
        **found,
        "classes": next((list(run["_result"]["data"]["classes"]) for run in repeats.values()), []),
        "confusion": np.sum(matrices, axis=0).tolist() if matrices else None,
        "to_target": {
            "reached": len(reached),
            **{name: mean_interval([run[name] for run in reached]) for name in ("rounds", *COSTS)},
        },
        "curve": [None if x != x else x for x in curves.mean(0).tolist()] if repeats else [],
    }


def _tests(
    runs: Mapping[str, Mapping[str, Summary]], pairs: Sequence[tuple[str, str]], metric: str
) -> list[Summary]:
    tests = []
    for baseline, variant in pairs:
        shared = [
            (run, runs[baseline][r]) for r, run in runs[variant].items() if r in runs[baseline]
        ]
        scored = [pair for pair in shared if None not in (pair[0][metric], pair[1][metric])]
        ours, theirs = ([pair[side][metric] for pair in scored] for side in (0, 1))
        tests.append({"variant": variant, "against": baseline, **paired_test(ours, theirs)})
    for test, adjusted in zip(tests, holm([test["p"] for test in tests]), strict=True):
        test["p_holm"] = adjusted
    return tests
