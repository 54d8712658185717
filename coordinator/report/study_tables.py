"""A study's result as tables for people, and as flat records for CSV files and DataFrames."""

from collections import Counter
from itertools import zip_longest

from fedrig.coordinator.analysis.metric_kinds import LOWER_IS_BETTER
from fedrig.coordinator.analysis.study_result import (
    COSTS,
    PERSONAL_KEYS,
    Costs,
    Estimate,
    StudyResult,
    VariantResult,
    VariantTest,
)
from fedrig.coordinator.privacy.wording import shown_epsilon
from fedrig.coordinator.report.findings import METRIC_NAMES, in_sentence
from fedrig.coordinator.report.format import (
    count_of,
    data_name,
    number,
    p_value,
    quantity,
    seconds,
    with_interval,
)
from fedrig.coordinator.report.tables import TextTable
from fedrig.coordinator.results.result import VIEWS, Interval
from fedrig.protocols.config.schema import METRICS

NAMES = METRIC_NAMES | {"recall": "Recall"}
NORMALITY_LEVEL = 0.05
MOST_CAVEATS = 8  # of each kind
Record = dict[str, object]


def tables(study: StudyResult) -> list[TextTable]:
    """The scores, the tests of its metric, the personalised models, confusion counts and costs."""
    found = [
        _scores(study),
        _tests(study, study.metric),
        _personalised(study),
        _personalised_tests(study),
        _privacy(study),
        _confusion(study),
        *_costs(study),
    ]
    return [table for table in found if table.rows]


def caveats(study: StudyResult) -> list[str]:
    """What a reader must know before comparing the variants' figures."""
    unlike = [
        f'"{test.variant}" and "{test.against}" have different test rows in {test.unlike_rows} '
        "repeat(s), which are not tested against each other."
        for test in study.tests["accuracy"]
        if test.unlike_rows
    ]
    constant = [
        f'"{name}" is no better than a constant answer in {count} of {variant.runs} runs.'
        for name, variant in study.variants.items()
        if (count := variant.no_better_than_constant)
    ]
    return [*unlike[:MOST_CAVEATS], *constant[:MOST_CAVEATS], *study.notes[:MOST_CAVEATS]]


def lacking_runs(study: StudyResult) -> dict[str, str]:
    """The variants of which some run did not finish, each with a few words on how many did."""
    planned = Counter(cell.variant for cell in study.cells)
    return {
        name: f"{variant.runs} of {count_of(planned[name], 'run')} finished"
        for name, variant in study.variants.items()
        if variant.runs < planned[name]
    }


def labelled(study: StudyResult, name: str) -> str:
    """A variant's name, marked if its figures lack some runs."""
    lack = lacking_runs(study).get(name) if study.status != "finished" else None
    return f"{name} ({lack})" if lack else name


def shown_metrics(study: StudyResult) -> tuple[str, ...]:
    """What the study is judged by, and others that suit its task."""
    usual = {
        "accuracy": METRICS[:5],
        "balanced_accuracy": ("balanced_accuracy", "recall", "specificity", "auc", "auprc"),
        "r2": ("r2", "rmse", "mae"),
        "c_index": ("c_index", "loss"),
    }[study.headline_metric]
    return tuple(dict.fromkeys((study.metric, *usual)))


def _scores(study: StudyResult) -> TextTable:
    shown, repeats = shown_metrics(study), {cell.repeat for cell in study.cells}
    over = f"Means of {len(repeats)} {min(repeats).partition('-')[0]}s, with 95% t intervals"
    data = data_name(", ".join(study.data_names), study.simulated_data)
    return TextTable(
        f"Held-out rows of {data}. {over if len(repeats) > 1 else 'One run, with 95% intervals'}."
        + "".join(f" {sentence}" for sentence in caveats(study)),
        ["Variant", *(NAMES[metric] for metric in shown)],
        [
            [
                labelled(study, name),
                *(with_interval(each.mean, each.interval) for each in map(variant.estimate, shown)),
            ]
            for name, variant in study.variants.items()
        ],
    )


def _tests(study: StudyResult, metric: str) -> TextTable:
    tests = [test for test in study.tests[metric] if test.n > 1]
    caption = (
        f"Paired t-tests of {in_sentence(metric)}, on the same test rows, with Holm's correction. "
        "The repeats share rows, so these p-values hold for this data set, and not for new "
        "patients."
    )
    if any((test.normality_p or 1) < NORMALITY_LEVEL for test in tests):
        caption += " Where normality p is below 0.05, the t-test is doubtful."
    return _test_table(study, caption, tests)


def _personalised(study: StudyResult) -> TextTable:
    rows = [
        [labelled(study, name), model, *(with_interval(each.mean, each.interval) for each in found)]
        for name, variant in study.variants.items()
        if any(each.n for each in variant.personalisation.values())
        for model in ("global", "personalised")
        for found in [[variant.personalisation[f"{model}_{view}"] for view in VIEWS]]
    ]
    return TextTable(
        f"{NAMES[study.headline_metric]} of the global and the personalised models, on the same "
        "rows. Each has its own worst tenth of the edges.",
        ["Variant", "Model", *VIEWS.values()],
        rows,
        left=2,
    )


def _personalised_tests(study: StudyResult) -> TextTable:
    return _test_table(
        study,
        f"The same tests of the personalised models' overall {in_sentence(study.headline_metric)}.",
        [test for test in study.tests.get("personalised_overall", ()) if test.n > 1],
    )


def _privacy(study: StudyResult) -> TextTable:
    rows = [
        [
            labelled(study, name),
            shown_epsilon(each.epsilon),
            with_interval(score.mean, score.interval),
        ]
        for name, each in study.variants.items()
        if each.epsilon is not None and (score := each.estimate(study.metric))
    ]
    caption = "The privacy that one run spent. Several runs on the same patients spend the sum."
    return TextTable(caption, ["Variant", "ε", NAMES[study.metric]], rows)


def _test_table(study: StudyResult, caption: str, tests: list[VariantTest]) -> TextTable:
    rows = [
        [
            labelled(study, test.variant),
            labelled(study, test.against),
            with_interval(test.difference, test.interval),
            number(test.t, 2),
            *map(p_value, (test.p, test.p_holm, test.normality_p)),
        ]
        for test in tests
    ]
    headings = ["Variant", "Against", "Difference", "t", "p", "Holm p", "Normality p"]
    return TextTable(caption, headings, rows, left=2)


def _binary_counts(variant: VariantResult) -> list[int]:
    """True and false negatives and positives, in the confusion matrix's order, if it is 2 × 2."""
    counts = [count for row in variant.confusion or () for count in row]
    return counts if len(counts) == 4 else []


def _confusion(study: StudyResult) -> TextTable:
    binary = {name: each for name, each in study.variants.items() if _binary_counts(each)}
    positive = next((variant.classes[1] for variant in binary.values()), "")
    return TextTable(
        f'Test rows, summed over the runs. Positive is "{positive}".',
        ["Variant", "True neg.", "False pos.", "False neg.", "True pos."],
        [
            [labelled(study, name), *(f"{count:,}" for count in _binary_counts(each))]
            for name, each in binary.items()
        ],
    )


def _costs(study: StudyResult) -> list[TextTable]:
    def cells(costs: Costs) -> list[str]:
        times = seconds(costs.modelled_seconds.mean), seconds(costs.seconds.mean)
        return [*times, quantity(costs.bytes.mean, "B"), quantity(costs.joules.mean, "J")]

    headings = ["Modelled time", "Measured time", "Bytes", "Modelled energy"]
    crowded = (
        " Nodes shared cores, so compare the modelled time." if study.nodes_outnumber_cores else ""
    )
    whole = [
        [labelled(study, name), *cells(variant), quantity(variant.bytes_from_edges.mean, "B")]
        for name, variant in study.variants.items()
    ]
    to_target = [
        [
            labelled(study, name),
            f"{each.to_target.reached} of {each.runs}",
            number(each.to_target.rounds.mean, 1),
            *cells(each.to_target),
        ]
        for name, each in study.variants.items()
    ]
    reached = "fell to" if study.target_metric in LOWER_IS_BETTER else "reached"
    return [
        TextTable(
            f"Mean cost of a run, without its start-up.{crowded}",
            ["Variant", *headings, "Sent by edges"],
            whole,
        ),
        TextTable(
            f"Mean cost until {in_sentence(study.target_metric)} first {reached} "
            f"{study.target_accuracy:g} with a model that beat a constant answer, in the runs "
            "where it did.",
            ["Variant", "Reached", "Rounds", *headings],
            to_target,
        ),
    ]


def _ends(name: str, interval: Interval | None) -> Record:
    low, high = interval or (None, None)
    return {f"{name}_low": low, f"{name}_high": high}


def summary_records(study: StudyResult) -> list[Record]:
    """The lines of `summary.csv`: one for each variant."""
    records = []
    for name, variant in study.variants.items():
        record: Record = {"variant": name, "runs": variant.runs, "simulated": study.simulated_data}
        for key in (*METRICS, *COSTS):
            record |= {key: variant.estimate(key).mean} | _ends(key, variant.estimate(key).interval)
        record |= zip_longest(("tn", "fp", "fn", "tp"), _binary_counts(variant))
        record |= {"target": study.target_accuracy, "reached": variant.to_target.reached}
        record |= {
            f"{key}_to_target": getattr(variant.to_target, key).mean for key in ("rounds", *COSTS)
        }
        record["bytes_from_edges"] = variant.bytes_from_edges.mean
        for key in PERSONAL_KEYS:
            found = variant.personalisation.get(key) or Estimate(mean=None, n=0)
            record |= {key: found.mean} | _ends(key, found.interval)
        records.append(record)
    return records


def test_records(study: StudyResult) -> list[Record]:
    """The lines of `tests.csv`: one for each metric and pair of variants."""
    return [
        {"metric": metric, "variant": test.variant, "against": test.against}
        | test.model_dump(exclude={"interval"})
        | _ends("difference", test.interval)
        for metric, tests in study.tests.items()
        for test in tests
    ]


def cell_records(study: StudyResult) -> list[Record]:
    """The lines of `cells.csv`: one for each run."""
    columns = ("variant", "repeat", "folder", "error", *METRICS, *COSTS)
    return [
        {key: getattr(cell, key) for key in columns}
        | {key: cell.personalisation.get(key) for key in PERSONAL_KEYS}
        for cell in study.cells
    ]
