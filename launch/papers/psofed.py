"""The claims of "Dual-Layer PSO-Enhanced Federated Heterogeneous Data Fusion for Hemodialysis
Complication Prediction", on simulated treatments."""

from itertools import product
from typing import Any

import numpy as np

from fedrig.coordinator.analysis.statistics import holm, mean_interval, paired_test
from fedrig.coordinator.report.format import number, p_value
from fedrig.coordinator.report.tables import TextTable
from fedrig.launch.papers.claims import (
    FAILS,
    HOLDS,
    UNCHECKED,
    Claim,
    Reproduction,
    mean_of,
    runs_of,
    shown,
    values_of,
)
from fedrig.launch.study.stored import Study

# Accuracy from Table 5's confusion matrices, and Fig. 11's AUC.
PAPER = {
    "fedavg": (0.6524, 0.761),
    "pso-server": (0.7511, 0.855),
    "pso-client": (0.8197, 0.840),
    "pso-dual": (0.9056, 0.908),
    "scaffold": (0.7943, 0.81),
    "fedprox": (0.8021, 0.79),
    "central": (0.8970, None),
}
FULL = "pso-dual"
CONTROLS: dict[str, dict[str, Any]] = {
    "fedavg, flatten": {"pooling": "flatten"},
    "fedavg, learned pooling": {"pooling": "learned"},
    "fedavg, flatten, own columns": {"pooling": "flatten", "layout": "union"},
}
PRIVATE = "The paper's records are private, and ours are simulated."


def reproduce(work: Reproduction) -> None:
    """Runs the paper's experiments, and judges its claims."""
    work.title = (
        "Dual-Layer PSO-Enhanced Federated Heterogeneous Data Fusion for Hemodialysis "
        "Complication Prediction"
    )
    work.about = (
        f"{PRIVATE} So its levels cannot be checked, and its gains only on this simulation. Its "
        "baselines pool positions equally, which forgets the column that a value came from, so "
        "three controls without that handicap stand beside them."
    )
    small = {"rounds": 4, "edges": 4, "pso.particles": 30} if work.quick else {}
    variants: dict[str, dict[str, Any]] = {name: {"strategy": name} for name in PAPER}
    variants |= {"central": {"topology": "cloud"}, "local": {"topology": "local"}} | CONTROLS
    study = work.study(
        "methods", "Methods, on simulated data", variants, seeds=work.repeats, **small
    )
    found = study.typed_result.variants
    ours = f"accuracy {shown(found[FULL].accuracy)}, AUC {shown(found[FULL].auc)}"
    work.claims.append(
        Claim(
            "Table 5 and Fig. 10-11, full PSO",
            "accuracy 0.906, AUC 0.908",
            ours,
            UNCHECKED,
            PRIVATE,
        )
    )
    for one, other in [
        *((name, "fedavg") for name in ("pso-server", "pso-client", FULL)),
        *((FULL, name) for name in ("pso-client", "scaffold", "fedprox", "central")),
    ]:
        work.accuracy_gain(
            f"Table 5, accuracy of {one} over {other}",
            PAPER[one][0] - PAPER[other][0],
            study,
            one,
            other,
        )
    gains = np.subtract(values_of(study, FULL, "auc"), values_of(study, "fedavg", "auc"))
    work.gain("Fig. 11, AUC of pso-dual over fedavg", 0.908 - 0.761, gains.tolist())
    for control in CONTROLS:
        work.accuracy_gain(
            f"Accuracy of pso-dual over {control}",
            0,
            study,
            FULL,
            control,
            "A control that the paper lacks.",
        )
    _on_fitness_rows(work, study)
    _clients(work, study)
    curve = np.array(found[FULL].curve)
    flat = int(np.argmax(curve >= curve[-1] - 0.01)) + 1
    within = f"within 0.01 of its last value by round {flat}"
    work.claims.append(
        Claim(
            "Fig. 9, learning levels off",
            "after 10-12 rounds",
            within,
            HOLDS if flat <= 12 else FAILS,
        )
    )
    cpu = {
        name: np.array(
            [
                run.meters.query("phase == 'training'").modelled_seconds.sum()
                for run in runs_of(study, name)
            ]
        )
        for name in (FULL, "fedavg")
    }
    times_as_much = float(np.mean(cpu[FULL] / cpu["fedavg"]))
    why = f"With PSO the edges take {times_as_much:.1f} times the modelled CPU seconds."
    work.gain(
        "Fig. 12, share of the edges' CPU use that PSO saves",
        1 - 22.5 / 42.5,
        list(1 - cpu[FULL] / cpu["fedavg"]),
        why,
        1,
    )
    times = [values_of(study, name, "modelled_seconds") for name in (FULL, "fedavg")]
    ratio = mean_interval(np.divide(times[0], times[1]).tolist())
    verdict = FAILS if ratio.interval and ratio.interval[0] > 1.25 else UNCHECKED
    if mean_of(ratio) <= 1.25:
        verdict = HOLDS
    work.claims.append(
        Claim(
            "Fig. 13, run time with PSO over without",
            "about 1.1",
            shown(ratio, 1),
            verdict,
            "Modelled.",
        )
    )
    work.run_parts(
        "Fig. 6-7, pso-dual's first run", runs_of(study, FULL)[0], "Particle swarms", "Each edge"
    )

    folded = work.study(
        "folds", None, {FULL: {"strategy": FULL}}, folds=2 if work.quick else 11, **small
    )
    over = folded.typed_result.variants[FULL].accuracy
    ours = f"{shown(over)}, deviation {number(over.sd)}"
    work.claims.append(
        Claim(
            "Fig. 8, accuracy over folds by treatment",
            "0.88, deviation 0.02",
            ours,
            UNCHECKED,
            PRIVATE,
        )
    )
    _table_2(work, small)


def _on_fitness_rows(work: Reproduction, study: Study) -> None:
    last = [
        [e for e in run.events if e.get("layer") == "server"][-1] for run in runs_of(study, FULL)
    ]
    flattery = np.subtract([event["accuracy"] for event in last], values_of(study, FULL))
    work.claims.append(
        Claim(
            "Section 4.4, testing on the rows that the swarm was fitted to",
            "its protocol",
            f"adds {shown(mean_interval(flattery.tolist()))} to accuracy",
            UNCHECKED,
            "All our other figures are on unseen treatments.",
        )
    )


def _clients(work: Reproduction, study: Study) -> None:
    """Table 4: accuracy paired by client, here averaged over the seeds."""

    def by_client(variant: str, kind: str = "global_model") -> list[float]:
        runs = [
            [getattr(edge, kind).accuracy for edge in run.typed_result.edges.values()]
            for run in runs_of(study, variant)
        ]
        return list(np.mean(runs, axis=0))

    methods = {
        "local": by_client("local", "personalised"),
        "fedavg": by_client("fedavg"),
        "pso-dual before the server": by_client(FULL, "personalised"),
        "pso-dual after the server": by_client(FULL),
    }
    pairs = list(product(methods, ("scaffold", "fedprox")))
    tests = [paired_test(methods[name], by_client(baseline)) for name, baseline in pairs]
    adjusted = holm([test.p for test in tests])
    rows = [
        [
            *pair,
            number(t.difference),
            number(t.t, 2),
            p_value(p),
            p_value(t.normality_p),
            p_value(t.welch_p),
        ]
        for pair, t, p in zip(pairs, tests, adjusted, strict=True)
    ]
    headings = ["Method", "Against", "Difference", "t", "Holm p", "Normality p", "Welch p"]
    work.table(
        "Table 4", TextTable("Accuracy on simulated data, paired by client.", headings, rows, 2)
    )
    for index, claimed in ((-2, 10.9067), (-1, 10.944)):
        test, p = tests[index], adjusted[index]
        verdict = HOLDS if (test.difference or 0) > 0 and p is not None and p < 0.05 else FAILS
        ours = f"t = {number(test.t, 2)}, Holm p {p_value(p)}"
        work.claims.append(
            Claim(
                f"Table 4, clients do better than with {pairs[index][1]}",
                f"t = {claimed}",
                ours,
                verdict,
            )
        )


def _table_2(work: Reproduction, small: dict[str, Any]) -> None:
    sizes, lengths = ((1, 100), (5,)) if work.quick else ((1, 10, 50, 100, 200, 400), (5, 15, 50))
    variants = {
        f"{size} × {length}": {"pso.particles": size, "pso.iterations": length}
        for size, length in product(sizes, lengths)
    }
    as_printed = {"strategy": FULL, "rounds": 3, "pso.patience": 0, "pso.keep_incumbent": False}
    found = work.study(
        "swarms", None, variants, seeds=1, **small | as_printed
    ).typed_result.variants
    rows = [
        [str(size), *(shown(found[f"{size} × {n}"].accuracy) for n in lengths)] for size in sizes
    ]
    caption = "Accuracy on simulated data after 3 rounds, with no incumbent and no early stop."
    work.table(
        "Table 2", TextTable(caption, ["Particles", *(f"{n} iterations" for n in lengths)], rows)
    )
    one, hundred = pair = [f"{size} × {lengths[-1]}" for size in (1, 100)]
    both = {name: variants[name] for name in pair}
    study = work.study("swarm-sizes", None, both, seeds=work.repeats, **small | as_printed)
    means = [shown(study.typed_result.variants[name].accuracy) for name in pair]
    work.accuracy_gain(
        "Table 2, accuracy with 100 particles over 1",
        0.93 - 0.34,
        study,
        hundred,
        one,
        f"Ours are {means[0]} with 1, and {means[1]} with 100.",
    )
