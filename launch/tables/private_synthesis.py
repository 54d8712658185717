"""`fedrig synth --epsilon`: rows that may be given out, since all that shaped them had noise.

The table stands for one edge, which is surveyed and then trains a private GAN, as in a run.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fedrig.coordinator.privacy.plans import with_gan
from fedrig.coordinator.privacy.surveyor import SurveyFindings, Surveyor
from fedrig.datasets.private.stand_in import recoded
from fedrig.datasets.synthetic.counts import Counts
from fedrig.datasets.tabular.encoding import People
from fedrig.datasets.tabular.spelling import meanings, places_among
from fedrig.datasets.tabular.table import Rows, Schema
from fedrig.errors import BadInput
from fedrig.launch.forkserver import calls
from fedrig.launch.forkserver.offload import offload
from fedrig.node.privacy.account import PrivacyAccount
from fedrig.node.privacy.respondent import Respondent
from fedrig.protocols.aio import in_own_loop
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.privacy import PrivacyPlan, Survey, Surveyed

_TABLE = "table"


@dataclass(frozen=True)
class PrivateTable:
    """Made rows, with the categories and classes that could be named or were declared."""

    schema: Schema
    rows: Rows
    epsilon: float
    steps: int
    notes: list[str]


def private_table(
    schema: Schema,
    real: Rows,
    patients: People,
    given: Experiment,
    counts_for: Callable[[Schema, Counts], Counts],
) -> PrivateTable:
    """`counts_for` says how many rows of each class to make, given how many there seem to be."""
    if given.privacy_unit != "patient" or given.noise_multiplier:
        raise BadInput("synth protects each patient, and works its noise out. Give only --epsilon.")
    settings = given.model_copy(update={"secret_noise": True})
    respondent = Respondent(_TABLE, settings, schema, real, patients, PrivacyAccount())

    async def ask(order: Survey) -> dict[str, Surveyed]:
        return {_TABLE: respondent.answer(order)}

    surveyor = Surveyor(settings, findings := SurveyFindings(), ask)
    in_own_loop(partial(_survey, surveyor, schema, settings))
    count = findings.patients[_TABLE]
    columns = [
        column.model_copy(update={"categories": _one_of_each(surveyor.categories_of(column.name))})
        if column.kind == "category"
        else column
        for column in schema.columns
    ]
    values = recoded(real.values, schema.columns, columns)
    if not (
        used := [at for at, c in enumerate(columns) if c.categories or findings.scales.get(c.name)]
    ):
        raise BadInput("The noise hides every column. Give more rows, or a higher --epsilon.")
    columns, classes, labels = [columns[at] for at in used], [""], real.labels
    if schema.target:
        classes = _one_of_each((findings.classes or {})[_TABLE])
        labels = np.array(places_among(classes, schema.classes), np.int32)[labels]
    public = schema.model_copy(update={"columns": columns, "classes": classes})
    sizes = surveyor.class_counts(classes) if schema.target else [count]
    spent, gan = with_gan(findings, count, columns, 1.0, settings)
    kept = np.flatnonzero(labels >= 0)
    real = replace(real, values=values[:, used], labels=labels)
    made = offload(
        calls.synthesise_privately,
        columns,
        real.take(kept),
        None if patients is None else patients[kept],
        PrivacyPlan(spent=spent, patients=count, classes=sizes, gan=gan),
        counts_for(public, np.array(sizes)),
    )
    notes = surveyor.notes(schema, "are left out")
    return PrivateTable(public, made, spent.epsilon(settings.delta), spent.gan.count, notes)


async def _survey(surveyor: Surveyor, schema: Schema, settings: Experiment) -> None:
    await surveyor.count_patients()
    if schema.target:
        await surveyor.count_classes(schema.target, settings.classes)
    await surveyor.survey(schema.model_copy(update={"classes": []}), True, True)


def _one_of_each(names: Iterable[str]) -> list[str]:
    """Of released names that mean the same, the first."""
    first: dict[str, str] = {}
    for name, meaning in meanings(names).items():
        first.setdefault(meaning, name)
    return list(first.values())
