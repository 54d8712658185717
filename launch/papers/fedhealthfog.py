"""The claims of "FedHealthFog: A federated learning-enabled approach towards healthcare analytics
over fog computing platform"."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from fedrig.coordinator.report.charts import learning
from fedrig.coordinator.report.charts.style import Chart
from fedrig.coordinator.report.html import PageSection
from fedrig.coordinator.report.tables import TextTable
from fedrig.launch.papers.claims import (
    FAILS,
    HOLDS,
    UNCHECKED,
    Claim,
    Reproduction,
    paper_total,
    runs_of,
    shown,
)
from fedrig.launch.run.stored import Run

OURS = "FedHealthFog"
# Tables 2 and 3, on the training set, at 5, 10, 15 and 20 clients.
DELAY_MS = {
    OURS: (0.9125, 0.9412, 0.9621, 0.9893),
    "hierarchical": (1.7236, 1.7329, 1.7286, 1.7294),
    "FedAvg": (1.0892, 1.1096, 1.1103, 1.1486),
    "FedSGD": (1.1269, 1.3188, 1.3325, 1.3924),
}
JOULES = {
    OURS: (1.0104, 1.1326, 1.1940, 1.2200),
    "hierarchical": (2.7303, 2.7411, 2.7489, 2.7567),
    "FedAvg": (1.7688, 1.9187, 2.1023, 2.1269),
    "FedSGD": (1.1990, 1.3824, 1.4787, 1.4899),
}
PLAIN = {"fog.resource_aware": False, "fog.weighting": "rows"}


def reduction(ours: Any, baseline: Any) -> Any:
    """In percent, of the sums over client counts. That is how the paper's figures arise."""
    return 100 * (1 - np.sum(ours, axis=0) / np.sum(baseline, axis=0))


def reproduce(work: Reproduction) -> None:
    """Runs the paper's experiments, and judges its claims."""
    work.title = (
        "FedHealthFog: A federated learning-enabled approach towards healthcare analytics over "
        "fog computing platform"
    )
    work.about = (
        "The paper names no data, model or constants. We use the four hospitals' heart data, 20 "
        "edges and 3 fogs on emulated Wi-Fi, and its equations with their units repaired. Every "
        "method's edges upload equally often. Delay and energy are modelled."
    )
    edges, uploads = (8, 20) if work.quick else (20, 50)
    fractions = (1.0,) if work.quick else (0.25, 0.5, 0.75, 1.0)
    star = {"topology": "star", "rounds": uploads, "fog_rounds": 1}
    methods: dict[str, dict[str, Any]] = {
        OURS: {},
        "hierarchical": PLAIN | {"fog.aggregator": "cloud"},
        "FedAvg": star,
        "FedSGD": star | {"strategy": "fedsgd"},
    }
    given = {"edges": edges, "rounds": uploads // 10, "seeds": work.repeats}
    studies = [
        work.study(
            f"clients-{round(share * edges)}",
            "All clients" if share == 1 else None,
            methods,
            fraction=share,
            **given,
        )
        for share in fractions
    ]

    def figures(method: str, of: Callable[[Run], float]) -> Any:
        """Client counts × seeds."""
        return np.array([[of(run) for run in runs_of(study, method)] for study in studies])

    measures: list[tuple[str, Any, Callable[[Run], float], str]] = [
        (
            "Table 2, delay",
            DELAY_MS,
            lambda r: 1e3 * paper_total(r, "fedhealthfog", "mean_delay_seconds"),
            "ms",
        ),
        (
            "Table 3, energy",
            JOULES,
            lambda r: paper_total(r, "fedhealthfog", "mean_edge_joules"),
            "J",
        ),
    ]
    remarks = {
        "ms": "Eq. 15 ends at the fog, so only Eq. 3's fewer steps can lower it.",
        "J": "Eq. 18 is nearly all radio, which is the same for every method.",
    }
    for item, paper, of, unit in measures:
        rows = [
            [m, *(f"{x:.3g}" for x in figures(m, of).mean(axis=1)), " ".join(map(str, paper[m]))]
            for m in methods
        ]
        headings = [
            "Method",
            *(f"{round(share * edges)} clients" for share in fractions),
            "The paper's, at 5 to 20",
        ]
        work.table(item, TextTable(f"Modelled mean per round, in {unit}.", headings, rows))
        for baseline in list(methods)[1:]:
            gains = reduction(figures(OURS, of), figures(baseline, of)).tolist()
            work.gain(
                f"{item}, % less than {baseline}",
                reduction(paper[OURS], paper[baseline]),
                gains,
                remarks[unit],
                2,
            )
    for baseline in list(methods)[1:]:
        whole = [
            figures(method, lambda run: run.typed_result.seconds.modelled)
            for method in (OURS, baseline)
        ]
        claimed, why = (
            reduction(DELAY_MS[OURS], DELAY_MS[baseline]),
            "The whole run, with every leg, beside Table 2's figure.",
        )
        work.gain(
            f"End-to-end time, % less than {baseline}", claimed, reduction(*whole).tolist(), why, 1
        )
    undefined = (
        "The paper does not define them. A forward pass and a report cost every method the same."
    )
    work.claims.append(
        Claim("Tables 2-3, test-set delay and energy", "27% to 87% less", "–", UNCHECKED, undefined)
    )

    runs = [run for study in studies for run in runs_of(study, OURS)]
    elected = sum((Counter(run.typed_result.elections) for run in runs), Counter[str]())
    moved = sum(len(run.typed_result.elections) > 1 for run in runs)
    ours = f"in {moved} of {len(runs)} runs: " + ", ".join(
        f"{n} ×{times}" for n, times in sorted(elected.items())
    )
    verdict = HOLDS if 2 * moved > len(runs) else FAILS
    work.claims.append(
        Claim(
            "Fig. 3, the role moves among fogs",
            "it does",
            ours,
            verdict,
            "It needs background load, which we add.",
        )
    )
    work.level(
        "Fig. 4-7, accuracy",
        0.91,
        studies[-1].typed_result.variants[OURS].accuracy,
    )
    uploaded = np.arange(1, uploads + 1)
    curves = {
        name: np.array([np.nan, *variant.curve])[uploaded * len(variant.curve) // uploads].tolist()
        for name, variant in studies[-1].typed_result.variants.items()
    }
    caption = "On a common axis. The fogs make a global model once in ten uploads."

    def by_uploads() -> list[PageSection]:
        panel = learning.curves("accuracy", curves)
        panel.axes.set_xlabel("Uploads by each edge")
        return [PageSection("Fig. 4-7", [Chart(caption, [panel])])]

    work.show(by_uploads)
    ablations: dict[str, dict[str, Any]] = {
        OURS: {},
        "20 local aggregations": {"fog_rounds": 20},
        "without Eq. 3": {"fog.resource_aware": False},
        "fogs weighted by rows": {"fog.weighting": "rows"},
        "central": star | {"topology": "cloud"},
    }
    ablated = work.study("ablations", "Each part on its own", ablations, **given)
    work.accuracy_gain(
        "Fig. 4-7, accuracy of 10 local aggregations over 20",
        0,
        ablated,
        OURS,
        "20 local aggregations",
        f"Central training gives {shown(ablated.typed_result.variants['central'].accuracy)}.",
    )
    work.run_parts(
        "FedHealthFog's first run",
        runs_of(ablated, OURS)[0],
        "Topology and traffic",
        "Elections",
        "Learning",
    )
