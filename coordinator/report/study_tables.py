"""A study's summary as tables for people, and as flat records for programs."""

from typing import Any

from fedrig.coordinator.analysis.study import COSTS, Summary
from fedrig.coordinator.report.format import (
    data_name,
    number,
    p_value,
    quantity,
    seconds,
    with_interval,
)
from fedrig.coordinator.report.tables import TextTable
from fedrig.protocols.config.schema import METRICS

NAMES = dict(zip(METRICS, ("Accuracy", "Precision", "Recall", "F1", "AUC", "Loss"), strict=True))
NORMALITY_LEVEL = 0.05


def sheets(study: Summary, metric: str = "accuracy") -> list[TextTable]:
    found = [_scores(study), _tests(study, metric), _confusion(study), *_costs(study)]
    return [sheet for sheet in found if sheet.rows]


def _scores(study: Summary) -> TextTable:
    shown, variants = METRICS[:5], study["variants"]
    repeats = {cell["repeat"] for cell in study["cells"]}
    over = f"Means of {len(repeats)} {min(repeats).partition('-')[0]}s, with 95% t intervals"
    data = data_name(", ".join(study["data_names"]), study["simulated_data"])
    return TextTable(
        f"Held-out rows of {data}. {over if len(repeats) > 1 else 'One run, with 95% intervals'}.",
        ["Variant", *(NAMES[metric] for metric in shown)],
        [
            [
                name if variant["runs"] == len(repeats) else f"{name} ({variant['runs']} runs)",
                *(with_interval(variant[m]["mean"], variant[m]["interval"]) for m in shown),
            ]
            for name, variant in variants.items()
        ],
    )


def _tests(study: Summary, metric: str) -> TextTable:
    tests = [test for test in study["tests"][metric] if test["n"] > 1]
    caption = (
        f"Paired t-tests of {NAMES[metric]}, on the same splits, with Holm's correction. "
        "The splits share rows, so these p-values speak of this table and not of new patients."
    )
    if any((test["normality_p"] or 1) < NORMALITY_LEVEL for test in tests):
        caption += " Where normality p is below 0.05, the t-test is doubtful."
    rows = [
        [
            test["variant"],
            test["against"],
            with_interval(test["difference"], test["interval"]),
            number(test["t"], 2),
            *(p_value(test[key]) for key in ("p", "p_holm", "normality_p")),
        ]
        for test in tests
    ]
    headings = ["Variant", "Against", "Difference", "t", "p", "Holm p", "Normality p"]
    return TextTable(caption, headings, rows, left=2)


def _confusion(study: Summary) -> TextTable:
    binary = {name: v for name, v in study["variants"].items() if len(v["confusion"] or ()) == 2}
    positive = next((variant["classes"][1] for variant in binary.values()), "")
    return TextTable(
        f'Test rows, summed over the runs. Positive is "{positive}".',
        ["Variant", "True neg.", "False pos.", "False neg.", "True pos."],
        [[name, *(f"{n:,}" for row in v["confusion"] for n in row)] for name, v in binary.items()],
    )


def _costs(study: Summary) -> list[TextTable]:
    def costs(part: Summary) -> list[str]:
        wall, modelled, sent, joules = (part[name]["mean"] for name in COSTS)
        return [seconds(modelled), seconds(wall), quantity(sent, "B"), quantity(joules, "J")]

    headings = ["Modelled time", "Measured time", "Bytes", "Modelled energy"]
    crowded = " Nodes shared cores, so compare the modelled time." * study["nodes_outnumber_cores"]
    whole = [[name, *costs(variant)] for name, variant in study["variants"].items()]
    partial = [
        [name, f"{part['reached']} of {v['runs']}", number(part["rounds"]["mean"], 1), *costs(part)]
        for name, v in study["variants"].items()
        for part in [v["to_target"]]
    ]
    return [
        TextTable(
            f"Mean cost of a run, without its start-up.{crowded}", ["Variant", *headings], whole
        ),
        TextTable(
            f"Mean cost until accuracy first reached {study['target_accuracy']:g}, in the runs "
            "where it did.",
            ["Variant", "Reached", "Rounds", *headings],
            partial,
        ),
    ]


def _spread(name: str, part: Summary) -> dict[str, Any]:
    low, high = part["interval"] or (None, None)
    return {name: part.get("mean", part.get(name)), f"{name}_low": low, f"{name}_high": high}


def summary_records(study: Summary) -> list[dict[str, Any]]:
    records = []
    for name, variant in study["variants"].items():
        record = {"variant": name, "runs": variant["runs"], "simulated": study["simulated_data"]}
        for key in (*METRICS, *COSTS):
            record |= _spread(key, variant[key])
        counts = [n for row in variant["confusion"] or () for n in row]
        record |= zip(
            ("tn", "fp", "fn", "tp"), counts if len(counts) == 4 else [None] * 4, strict=True
        )
        record |= {"target": study["target_accuracy"], "reached": variant["to_target"]["reached"]}
        record |= {f"{k}_to_target": variant["to_target"][k]["mean"] for k in ("rounds", *COSTS)}
        records.append(record)
    return records


def test_records(study: Summary) -> list[dict[str, Any]]:
    return [
        {"metric": metric}
        | {key: value for key, value in test.items() if key != "interval"}
        | _spread("difference", test)
        for metric, tests in study["tests"].items()
        for test in tests
    ]
