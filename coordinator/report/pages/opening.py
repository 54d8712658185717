"""The plain words that a report opens with: what was learnt, from what, and how well."""

from collections.abc import Sequence
from pathlib import Path

from fedrig.coordinator.report.findings import in_sentence
from fedrig.coordinator.report.format import count_of, data_name, listing, number, with_interval
from fedrig.coordinator.results.result import Interval, RunResult
from fedrig.datasets.form import ExampleForm
from fedrig.protocols.config.files import TomlTable
from fedrig.protocols.config.schema import OWN_DATA

# What a score says, where {} is the score as a percentage.
_MEANINGS = {
    "accuracy": "it gives the right answer for {} of them",
    "balanced_accuracy": "it is right {} of the time, if every class counts alike",
    "recall": "it finds {} of the cases",
    "specificity": "it rightly clears {} of those that are not cases",
    "precision": "{} of the cases that it calls are real",
    "f1": "that weighs missed cases against wrong calls, and 1 is perfect",
    "auc": "it scores a case above one that is not in {} of such pairs",
    "auprc": "that is its mean precision as it finds more of the cases, and 1 is perfect",
    "brier": "that is the squared error of its probabilities, so lower is better",
    "loss": "that is the error that training reduces, so lower is better",
    "rmse": "that is its typical error in the target's unit, with large errors counting more",
    "mae": "that is its mean error, in the target's unit",
    "r2": "it explains {} of how their values vary",
    "c_index": "of two patients, it picks the one whose event comes first {} of the time",
}
_EXCHANGES = {
    "star": "sent model weights to a cloud server, which combined them",
    "async": "sent model weights to a cloud server, which combined them as they came",
    "fog": "sent model weights to nearby fog nodes, which combined them",
    "mesh": "exchanged model weights with its neighbours",
}


def aim(form: ExampleForm, target: str, classes: Sequence[str]) -> str:
    """What a model is for, in words that follow "learnt to"."""
    named = f'"{target}"' if target else "the target"
    if form.task == "survival":
        return f'rank patients by how soon they have the event "{form.event}" (at time {named})'
    if form.task == "regression":
        return f"predict the number {named}"
    if (windows := form.windows) and windows.horizon:
        return f"warn of {named} up to {windows.span(windows.horizon)} ahead"
    kinds = " or ".join(classes) if len(classes) == 2 else f"one of {len(classes):,} classes"
    return f"predict {named} ({kinds})"


def subject(result: RunResult, settings: TomlTable) -> str:
    """What a run's model is for and what it reads, in words that follow "learnt to"."""
    form, columns = result.form, count_of(result.data.features, "column")
    if form.shape:
        inputs = f"{form.noun}s of {' × '.join(map(str, form.shape))} values"
    elif form.windows:
        inputs = f"windows of {count_of(form.windows.length, 'reading')} of {columns}"
    else:
        inputs = columns
    source = f"the data set {data_name(result.data_name, result.simulated_data)}"
    if settings["data"] == OWN_DATA:
        source = "the sites' own data"
    target = result.target or settings.get("target", "")
    return f"{aim(form, target, list(result.data.classes))} from {inputs}, in {source}"


def what_was_learnt(result: RunResult, settings: TomlTable) -> str:
    """What the model is for, and who trained it on what."""
    noun, topology = result.form.noun, settings["topology"]
    holders = [name for name, site in result.sites.items() if site.train_rows]
    who = count_of(edges := len(result.edges) - len(result.empty_places), "edge")
    if len(holders) == edges and not any(" + " in name for name in holders):
        who = f"{count_of(len(holders), 'site')} ({listing(holders, 4)})"
    rows = count_of(sum(edge.train_rows for edge in result.edges.values()), noun)
    if result.privacy and result.privacy.has_own_data:  # their number is noisy, or not known
        rows = f"their own {noun}s"
    if topology == "local":
        how = f"{who} each trained a model alone, on {rows} in all, and shared nothing."
    elif topology == "cloud":
        how = f"{who} uploaded {rows} to a cloud server, which trained on them all."
    else:
        how = f"{who} trained it{' together' if edges > 1 else ''} on {rows}."
        if settings.get("augment") == "gan" and settings.get("synthetic", {}).get("pooled"):
            how += f" The {noun}s also went to the cloud, for its GAN to make more."
        elif topology in _EXCHANGES:
            each = "Each" if edges > 1 else "It"
            how += f" {each} kept its {noun}s, and {_EXCHANGES[topology]}."
    verb = "learnt" if result.status == "finished" else "was learning"
    return f"A model {verb} to {subject(result, settings)}. {how}"


def how_well(
    lead: str, metric: str, value: float | None, interval: Interval | None, constant: float | None
) -> str:
    """A score, what it means, and what to set it against.

    `lead` begins the sentence, and has {metric} where the metric's name goes.
    """
    lead = lead.replace("{metric}", in_sentence(metric))
    if value is None:
        return f"{lead} cannot be worked out."
    meaning = _MEANINGS[metric].format(_percent(value))
    if metric == "r2" and value <= 0:
        meaning = "it explains none of how their values vary"
    words = f"{lead} is {with_interval(value, interval)}: {meaning}."
    if constant is not None:
        words += f" A constant answer, the same for them all, scores {number(constant)}."
    return words + (" The brackets hold the 95% interval." if interval else "")


def _percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    text = f"{share:.0%}"
    return {"100%": "over 99%", "0%": "under 1%"}.get(text, text) if 0 < share < 1 else text


def title_of(data: str, settings: TomlTable) -> str:
    """A run's data, strategy and topology."""
    topology = Path(settings["topology"]).name
    article = "an" if topology[0] in "aeiou" else "a"
    size = f" of {count_of(settings['edges'], 'edge')}" if settings.get("edges") else ""
    data = "The sites' own data" if settings["data"] == OWN_DATA else data
    return f"{data}: {Path(settings['strategy']).name} in {article} {topology} topology{size}"
