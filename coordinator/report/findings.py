"""What a run's figures rest on, in sentences that the terminal and the report share."""

from collections.abc import Sequence

from fedrig.coordinator.analysis.metrics import FULL_CLASS_ROWS
from fedrig.coordinator.privacy.wording import privacy_findings, shown_epsilon
from fedrig.coordinator.report.format import count_of, listing, number, seconds, with_interval
from fedrig.coordinator.report.tables import TextTable
from fedrig.coordinator.results.result import VIEWS, Metrics, RunResult
from fedrig.coordinator.results.site import SiteResult
from fedrig.datasets.form import ExampleForm
from fedrig.datasets.series.alarms import AlarmSummary

UNLIKE_EDGES = 0.05  # what knowing a row's edge must add to a constant's score, to be worth a word
WORSE = 1.2  # times its lowest, from which a rise in the test loss is worth a word
NO_BETTER = "On these test rows, this model is no better than a constant answer."
_TOO_FEW = {
    "classification": "a class of which it has fewer than 5",
    "regression": "fewer than 5 rows",
    "survival": "rows with fewer than 5 events",
}
METRIC_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "recall": "Sensitivity (recall)",
    "specificity": "Specificity",
    "precision": "Precision",
    "f1": "F1",
    "auc": "AUC",
    "auprc": "AUPRC",
    "brier": "Brier score",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "c_index": "C-index",
    "loss": "Loss",
}


def in_sentence(metric: str) -> str:
    """A metric's name where it does not begin a sentence."""
    name = METRIC_NAMES[metric]
    return name.lower() if name[1].islower() else name


def alarm_findings(alarms: AlarmSummary | None, form: ExampleForm) -> dict[str, str]:
    """What early prediction did for the test patients."""
    if not alarms or not (windows := form.windows):
        return {}
    caught = f"It warned of {alarms.caught:,} of {count_of(alarms.events, 'event')}"
    if alarms.warning_times:
        low, median, high = map(windows.span, alarms.warning_times)
        caught += f", a median of {median} ahead (quartiles {low} and {high})"
    return {
        "Events": f"{caught}. patients.csv has a line for each of the {alarms.patients:,} tested.",
        "Alarms": f"It raised {count_of(alarms.false_alarms, 'false alarm')} in "
        f"{windows.span(alarms.watched)} of watching. Of the {alarms.patients_without_event:,} "
        f"with no event, {alarms.of_them_alarmed:,} had one or more.",
    }


def scores_table(result: RunResult) -> TextTable:
    """Each metric with its interval, beside what a constant answer gets."""
    details = result.test_details
    intervals, simulated = details.intervals or {}, " simulated" if result.simulated_data else ""
    caption = (
        f"The {details.model} model on "
        f"{count_of(details.rows, f'{simulated} test {result.form.noun}'.strip())}."
    )
    if result.form.task == "regression":
        caption += (
            f' RMSE and MAE are in the unit of "{result.target}". The constant is its '
            "training mean."
        )
    elif result.form.task == "survival":
        if not details.compares_across_edges:
            caption += " The C-index compares patients of the same site only."
    elif details.positive_class is None:
        caption += " Figures by class are means over the classes."
    else:
        caption += f' The positive class is "{details.positive_class}".'
    if (units := details.independent_units) and units < details.rows:
        caption += f" The intervals count them as {count_of(units, 'independent case')}."
    constant, heading = details.constant, "A constant answer"
    if details.model == "personalised" and details.constant_by_edge:
        constant, heading = details.constant_by_edge, "A constant for each edge"
    rows = [
        [
            name,
            with_interval(value, intervals.get(key)),
            number(getattr(constant, key, None)),
        ]
        for key, name in METRIC_NAMES.items()
        if (value := getattr(result.test, key)) is not None
    ]
    return TextTable(caption, ["", "Model (95% interval)", heading], rows)


def personalisation_table(result: RunResult) -> TextTable | None:
    """The personalised models beside the global one. None if there are none."""
    if not (found := result.personalisation):
        return None
    caption = (
        f"{METRIC_NAMES[found.metric]} of both kinds of model, on the same test "
        f"{result.form.noun}s of {count_of(found.edges, 'edge')}. "
        "Each has its own worst tenth of those."
    )
    if found.metric == "r2":
        caption += " An edge's errors are set against the variance of all the rows."
    pairs = {label: getattr(found, view) for view, label in VIEWS.items()}
    rows = [[label, number(p.global_model), number(p.personalised)] for label, p in pairs.items()]
    return TextTable(caption, ["", "Global", "Personalised"], rows)


def decision_rule(classes: Sequence[str], weights: Sequence[float]) -> str:
    """How probabilities become a prediction."""
    if not weights:
        return "the most probable class"
    if len(classes) == 2:
        return f'"{classes[1]}" where its probability is above {weights[0] / sum(weights):.3g}'
    factors = [f"{name} × {weight:.3g}" for name, weight in zip(classes, weights, strict=True)]
    return f"the class with the highest weighted probability: {listing(factors, 6)}"


def findings(result: RunResult) -> dict[str, str]:
    """What a reader must know to read the figures rightly, each under a short label."""
    details, updates, found = result.test_details, result.updates, {}
    if details.beats_constant is False:
        found["Warning"] = NO_BETTER
    found |= privacy_findings(result) | alarm_findings(result.alarms, result.form)
    if result.validation:
        metric = result.headline_metric
        found["Checked"] = (
            f"On the validation rows, its {in_sentence(metric)} is "
            f"{number(getattr(result.validation, metric))}, and its loss "
            f"{number(result.validation.loss)}."
        )
    if result.best_round:
        found["Kept"] = (
            f"It is the model of round {result.best_round} of {result.rounds}, whose "
            "validation loss was lowest."
        )
    elif (lowest := details.lowest_loss) and (result.test.loss or 0) > WORSE * lowest[0] + 0.01:
        found["Overfit"] = (
            f"The test loss was {number(lowest[0])} in round {lowest[1]}, and has risen since. "
            "Try --early-stop, which chooses a round by validation rows, or --weight-decay."
        )
    if missing := details.unscored_edges:
        planned = details.planned_rows or 0
        of_all = f" of {planned:,}" if planned > details.rows else ""
        found["Missing"] = (
            f"The figures are of {details.rows:,}{of_all} test rows only: those of "
            f"{listing(missing, 6)} could not be scored."
        )
    elif details.rows < (details.planned_rows or 0):
        found["Missing"] = (
            f"The figures are of {details.rows:,} of {details.planned_rows:,} test rows only: "
            f"a site sends nothing on {_TOO_FEW[result.form.task]}. Each site has its own figures."
        )
    if empty := result.empty_places:
        found["Empty"] = (
            f"{len(empty):,} of the {len(result.edges):,} places stayed empty, which left "
            f"{count_of(sum(empty.values()), result.form.noun)} out of training. --spare 0 keeps "
            "no place for latecomers."
        )
    if small := _small_classes(details.confusion, details.constant):
        found["Classes"] = small
    if details.withheld_counts:
        found["Rounded"] = (
            f"Sites send no count under 5, so {count_of(details.withheld_counts, 'count')} behind "
            "these figures had to be estimated, each to within 3 rows. Each site has exact ones."
        )
    if weights := details.class_weights:
        found["Rule"] = f"It predicts {decision_rule(list(weights), list(weights.values()))}."
    if result.secure_aggregation or (result.privacy and result.privacy.unit == "edge"):
        found["Personal"] = "The edges' own models, and their scores, stayed on the edges."
    elif (
        (own := details.personalised_rows) is not None
        and own < details.rows
        and details.model == "global"
    ):
        found["Personal"] = (
            f"{details.rows - own:,} test rows have no personalised model, as their edge was away "
            "or has none, or never saw the people that they are of."
            + (" The global one stands in." if own else "")
        )
    if result.personalised and details.model == "global":
        metric = result.headline_metric
        by_edge, overall = (
            getattr(c, metric, None) or 0 for c in (details.constant_by_edge, details.constant)
        )
        if by_edge > overall + UNLIKE_EDGES:
            found["Skew"] = (
                f"The edges' classes differ: a constant answer for each edge gets {by_edge:.3f}. "
                "Set the personalised figure against that."
            )
    if stale := result.staleness:
        found["Stale"] = (
            f"Updates were {stale.mean:.2g} server steps old on average when they were used, and "
            f"at most {stale.most:,}."
        )
    if uncounted := result.seconds.uncounted:
        found["Clock"] = (
            f"Your own code took about {seconds(uncounted)} of CPU time that the modelled clock "
            "does not count, so the modelled time and energy are too low. Declare it with "
            "`charge`, or use --clock measured."
        )
    if updates.counted < updates.planned or updates.discarded:
        discarded = [
            f"{count:,} from {sender} ({defect})"
            for sender, by_defect in updates.discarded.items()
            for defect, count in by_defect.items()
        ]
        found["Updates"] = f"{updates.counted:,} of {updates.planned:,} updates counted."
        if updates.sat_out:
            found["Updates"] += f" Stragglers that were still busy sat out {updates.sat_out:,}."
        if discarded:
            found["Updates"] += f" Messages discarded: {listing(discarded, 6)}."
    return found


def _small_classes(confusion: list[list[int]] | None, constant: Metrics | None) -> str | None:
    """Why a constant answer's balanced accuracy is well above one over the number of classes."""
    present = sum(map(any, confusion or ()))
    if not present or not constant or (constant.balanced_accuracy or 0) < 1 / present + 0.05:
        return None
    return (
        f"A class with under {FULL_CLASS_ROWS} test rows counts for less in balanced accuracy, "
        "sensitivity, precision and F1. Here that matters: read each beside the constant answer's."
    )


def site_table(result: SiteResult) -> TextTable | None:
    """As `scores_table`, for both models on one site's own test rows. None if it has none."""
    if not (models := result.models):
        return None
    caption = (
        "On this site's own "
        f"{count_of(models['global'].test.rows, f'test {result.form.noun}')}, with 95% intervals."
    )
    if len(result.classes) == 2:
        caption += f' The positive class is "{result.classes[1]}".'
    rows = [
        [
            name,
            *(with_interval(getattr(m.test, key), m.intervals.get(key)) for m in models.values()),
            number(getattr(result.constant, key)),
        ]
        for key, name in METRIC_NAMES.items()
        if getattr(models["global"].test, key) is not None
    ]
    return TextTable(caption, ["", *map(str.capitalize, models), "A constant answer"], rows)


def site_findings(result: SiteResult) -> list[str]:
    """What the site must know to read those figures rightly."""
    spent = []
    if result.epsilon is not None:
        spent.append(
            f"By this site's own account, it has spent an ε of {shown_epsilon(result.epsilon)}, at "
            f"δ = {result.delta:g}. Each further run on these patients adds its own."
        )
    if not result.models:
        return [*spent, "This site had no test rows."]
    warning = [NO_BETTER.replace("this model", "the global model")]
    alarms = alarm_findings(result.alarms, result.form).values()
    small = _small_classes(result.models["global"].test.confusion, result.constant)
    return [
        *(warning if result.beats_constant is False else []),
        *filter(None, [small]),
        *alarms,
        *spent,
    ]
