"""The claims of "Generative Federated Learning for Smart Prediction and Recommendation
Applications", under its own protocol and under a clean one."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC

from fedrig.coordinator.analysis.intervals import intervals_for
from fedrig.coordinator.analysis.statistics import mean_interval
from fedrig.coordinator.analysis.study_result import Estimate
from fedrig.coordinator.latency.result import LatencyResult
from fedrig.coordinator.report.format import number
from fedrig.coordinator.report.pages.run import latency_section
from fedrig.coordinator.report.tables import TextTable
from fedrig.datasets.builtin import BUILT_IN
from fedrig.launch.api import latency, predict, synth
from fedrig.launch.papers.claims import (
    FAILS,
    HOLDS,
    IN_DIRECTION,
    UNCHECKED,
    Claim,
    Reproduction,
    mean_of,
    paper_total,
    runs_of,
    shown,
    values_of,
)
from fedrig.launch.run import planning
from fedrig.launch.run.stored import Run
from fedrig.launch.study.stored import Study
from fedrig.protocols.messages.evaluation import unit_moments

CFL, DFL = "CFL, synthetic", "DFL, synthetic"
TABLE_IV = {"lstm": 0.84, "mlp": 0.92, "cnn": 0.96, "SVM": 0.81, "random forest": 0.97}
# Table III's mean and deviation, for the columns whose coding is the same as ours.
TABLE_III = {
    "age": (55, 6.14),
    "sex": (0.73, 0.44),
    "trestbps": (126, 12.63),
    "chol": (256, 32.67),
    "fbs": (0.01, 0.09),
    "thalach": (158, 21.04),
    "exang": (0.22, 0.41),
    "oldpeak": (0.54, 0.56),
}
PAPER_WATTS = 0.4175  # what both of its energy totals come to, per machine and second


def reproduce(work: Reproduction) -> None:
    """Runs the paper's experiments, and judges its claims."""
    work.title = (
        "Generative Federated Learning for Smart Prediction and Recommendation Applications"
    )
    work.about = (
        "The paper does not name its data. Its size and coding fit a widely copied file in which "
        "302 Cleveland patients are repeated to 1,025 rows. We use the 303 Cleveland patients: "
        "once as the paper does, and once with the test patients set aside before the GAN."
    )
    heart = BUILT_IN["heart"].frame()
    patients = heart[heart.hospital == "Cleveland"].drop(columns="hospital")
    small = {"epochs": 5, "synthetic.rows": 2000, "synthetic.steps": 500} if work.quick else {}
    real, central = {"augment": "none"}, {"topology": "cloud"}
    variants: dict[str, dict[str, Any]] = {
        "central, real": real | central,
        "CFL, real": real,
        "central, synthetic": central,
        CFL: {},
        DFL: {"topology": "mesh"},
        "CFL, a GAN per edge": {"synthetic.pooled": False},
    }
    folds = min(5, work.repeats)  # these runs are long, and five settle each of their claims
    _papers_protocol(work, patients, small)
    clean = work.study("clean", "Clean protocol", variants, data=patients, folds=folds, **small)
    for name, item in ((CFL, "Fig. 4-5, CFL"), (DFL, "Fig. 8-9, DFL")):
        found = clean.typed_result.variants[name].accuracy
        work.level(
            f"{item} accuracy, clean protocol", 0.99, found, "No test patient reached the GAN."
        )
    for name, item, bound in ((CFL, "Fig. 7, CFL", 0.17), (DFL, "Fig. 10, DFL", 0.165)):
        loss = clean.typed_result.variants[name].loss
        verdict = HOLDS if mean_of(loss) <= bound else FAILS
        work.claims.append(
            Claim(f"{item} loss, clean protocol", f"under {bound}", shown(loss), verdict)
        )
    work.accuracy_gain(
        "Fig. 11, gain over a central GRU on real rows", 0.10, clean, CFL, "central, real"
    )
    _time_and_energy(work, clean)
    models = {model: real | central | {"model": model} for model in ("lstm", "mlp", "cnn")}
    others = work.study("table-iv", None, models, data=patients, folds=work.repeats, **small)
    _table_iv(work, clean, others)
    first = runs_of(clean, CFL)[0]
    work.run_parts("CFL, first fold", first, "Each edge", "Synthetic rows", "Timeline")
    measured = LatencyResult.model_validate(
        latency(first, rate=500, links="wifi", devices="raspberry-pi-4")
    )
    work.show(lambda: [latency_section(measured)])
    reduction = measured.reduction["edge"] or 0.0
    work.claims.append(
        Claim(
            "Fig. 12, response time at the edge against cloud-only",
            "0.67 s against 2.5 s, 73.2% less",
            f"{measured.edge.mean_ms:.1f} ms against {measured.cloud.mean_ms:.1f} "
            f"ms, {reduction:.1%} less",
            FAILS if reduction <= 0 else HOLDS if reduction >= 1 - 0.67 / 2.5 else IN_DIRECTION,
            "The paper does not describe its network. Ours is emulated: Wi-Fi from the sensor, and "
            "60 ms more to the cloud and back.",
        )
    )


def _papers_protocol(work: Reproduction, patients: pd.DataFrame, small: dict[str, Any]) -> None:
    repeated = pd.concat([patients] * 4).sample(1025, random_state=0)
    seen, test = repeated.sample(1000, random_state=1), repeated.sample(500, random_state=2)
    rows, steps = small.get("synthetic.rows", 10_000), small.get("synthetic.steps", 3000)
    made = synth(seen, rows, target="target", balance=True, synthetic={"steps": steps})
    variants: dict[str, dict[str, Any]] = {"CFL": {}, "DFL": {"topology": "mesh"}}
    study = work.study(
        "paper", None, variants, data=made, seeds=1, augment="none", test_fraction=0.02, **small
    )
    overlap = (
        f"{test.index.isin(seen.index).sum()} of its 500 test rows are patients that the "
        "GAN trained on."
    )
    for name, item in (("CFL", "Fig. 4-5"), ("DFL", "Fig. 8-9")):
        said = predict(runs_of(study, name)[0], test).prediction.to_numpy(np.intp)
        labels, patient = test.target.to_numpy(np.int32), test.index.to_numpy(np.intp)
        confusion = np.bincount(2 * labels + said, minlength=4).reshape(2, 2).astype(float)
        interval = intervals_for(confusion, unit_moments(patient, labels, said, 2))["accuracy"]
        found = Estimate(
            mean=float((said == labels).mean()), interval=interval, n=len(set(patient))
        )
        work.level(f"{item}, {name} accuracy, the paper's protocol", 0.99, found, overlap)
    table = [
        [name, *(f"{mean:.3g} ({deviation:.3g})" for mean, deviation in pairs)]
        for name, theirs in TABLE_III.items()
        for pairs in [[(side[name].mean(), side[name].std()) for side in (seen, made)] + [theirs]]
    ]
    work.table(
        "Table III",
        TextTable("Mean (deviation).", ["Column", "Real", "Our GAN", "The paper's GAN"], table),
    )
    work.claims.append(
        Claim(
            "Table III and Fig. 3, synthetic rows resemble real ones",
            "by eye",
            f"column error {made.attrs['column_error']:.3f}, pair error "
            f"{made.attrs['pair_error']:.3f}",
            UNCHECKED,
            "The paper gives no distance. Its own table has a narrower age, and almost "
            "no high fbs.",
        )
    )


def _time_and_energy(work: Reproduction, clean: Study) -> None:
    def totals(variant: str, key: str) -> Any:
        return np.array([paper_total(run, "gfl", key) for run in runs_of(clean, variant)])

    times = {
        v: np.array([run.rounds.modelled_seconds.sum() for run in runs_of(clean, v)])
        for v in (CFL, DFL)
    }
    why = "Local work is the same in both, and DFL sends 12 models a round against 8."
    work.gain(
        "Fig. 6, share of CFL's time that DFL saves",
        1 - 200 / 527,
        list(1 - times[DFL] / times[CFL]),
        why,
    )
    saved = 1 - totals(DFL, "joules") / totals(CFL, "joules")
    work.gain(
        "Fig. 6, share of CFL's energy that DFL saves",
        1 - 334 / 1100,
        list(saved),
        "Modelled, by Eq. 2-5.",
    )
    keys = ("t_in_seconds", "t_loc_seconds", "t_exc_seconds", "t_agg_seconds", "joules")
    rows = [
        [
            v,
            number(times[v].mean()),
            *(number(totals(v, k).mean()) for k in keys),
            number(PAPER_WATTS * machines * times[v].mean()),
        ]
        for v, machines in ((CFL, 5), (DFL, 4))
    ]
    headings = [
        "",
        "Elapsed (s)",
        "T_in",
        "T_loc",
        "T_exc",
        "T_agg",
        "Eq. 2-5 (J)",
        "At 0.4175 W a machine (J)",
    ]
    work.table(
        "Eq. 1-5",
        TextTable(
            "Modelled, without the GAN. Each T is summed over nodes, in seconds.", headings, rows
        ),
    )


def _table_iv(work: Reproduction, clean: Study, others: Study) -> None:
    scores = {model: values_of(others, model) for model in others.typed_result.variants}
    scores |= _by_scikit_learn(runs_of(others, "mlp"))
    for name, claimed in TABLE_IV.items():
        work.level(
            f"Table IV, central {name}, clean protocol", claimed, mean_interval(scores[name])
        )
    forest = _by_scikit_learn(runs_of(clean, "central, real"))["random forest"]
    gains = np.subtract(values_of(clean, CFL), forest)
    work.gain("Table IV, gain over the random forest", 0.02, gains.tolist())


def _by_scikit_learn(runs: list[Run]) -> dict[str, list[float]]:
    """The accuracies of its models, on the very splits of these runs."""
    scores: dict[str, list[float]] = {}
    for run in runs:
        plan = planning.plan_for(run.settings, planning.table_for(run.settings))
        train, test = (
            plan.table.rows.take(np.concatenate([plan.rows[edge][use] for edge in plan.edges]))
            for use in ("train", "test")
        )
        mean, scale = np.nanmean(train.values, 0), np.nanstd(train.values, 0)
        for name, model in {
            "SVM": SVC(),
            "random forest": RandomForestClassifier(random_state=0),
        }.items():
            model.fit(np.nan_to_num((train.values - mean) / scale), train.labels)
            said = model.predict(np.nan_to_num((test.values - mean) / scale))
            scores.setdefault(name, []).append(float((said == test.labels).mean()))
    return scores
