"""The attack on a model: a patient on whom its loss is low was probably trained on.

That is the attack of Yeom et al., "Privacy Risk in Machine Learning". A loss is ranked within its
class, since some classes are harder for everybody.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import rankdata

from fedrig.datasets.private.patients import patient_numbers
from fedrig.datasets.split import Indices
from fedrig.datasets.tabular.encoding import Encoder, Encoding
from fedrig.datasets.tabular.spelling import Names, places_among
from fedrig.datasets.tabular.table import Rows, Table, Values
from fedrig.errors import BadInput
from fedrig.launch.audit.verdict import AuditResult, verdict
from fedrig.launch.forkserver import calls
from fedrig.launch.forkserver.offload import offload
from fedrig.launch.run import loading, planning
from fedrig.launch.run.stored import Run, TrainedModel
from fedrig.launch.tables.dataframes import as_file
from fedrig.node.engine.examples import examples_of, joined_examples
from fedrig.protocols.config.schema import OWN_DATA
from fedrig.protocols.messages.training import Examples

ATTACK = "A patient on whom the model's loss is low is taken for a member."
FEWEST = 10  # patients on each side


@dataclass(frozen=True)
class _Side:
    """The members or the others: their examples, and a number for each example's patient."""

    examples: Examples
    patients: Indices


def audit_model(
    run: Run, edge: str | None, members: object, others: object, changes: Mapping[str, Any]
) -> AuditResult:
    """On the run's own training and test rows, unless `members` and `others` are given."""
    model, notes = TrainedModel.of(run, edge), list[str]()
    if model.encoding.task == "survival":
        raise BadInput("The audit goes by each patient's own loss, and survival has none.")
    if members is not None:
        tables = (_labelled(each, model, changes) for each in (members, others))
        sides = [_side(model.encoding, table, np.arange(len(table.rows))) for table in tables]
    elif run.is_site_folder:
        sides = _of_site(run, model, changes)
    else:
        sides = _of_run(run, model, changes, notes)
    every = joined_examples([side.examples for side in sides])
    outputs = offload(calls.predict, model.settings, model.encoding, model.file, every)
    if every.targets is None:
        fits, classes = outputs[np.arange(len(outputs)), every.labels], every.labels
    else:
        fits = -np.abs(model.encoding.in_own_unit(outputs)[:, 0] - every.targets)
        classes = np.zeros_like(every.labels)
    scores = np.zeros(len(fits))
    for label in np.unique(classes):
        ranks = rankdata(np.nan_to_num(fits[classes == label]))
        scores[classes == label] = (ranks - 0.5) / len(ranks)
    parts = np.split(scores, [len(sides[0].patients)])
    of_members, of_others = map(_by_patient, parts, sides, strict=True)
    if run.is_site_folder:
        epsilon = run.result.get("epsilon")
    else:
        epsilon = privacy.epsilon if (privacy := run.typed_result.privacy) else None
    return verdict(ATTACK, of_members, of_others, epsilon, model.settings.delta, notes)


def _by_patient(scores: Values, side: _Side) -> Values:
    own = np.unique(side.patients, return_inverse=True)[1]
    if (count := int(own.max(initial=-1)) + 1) < FEWEST:
        raise BadInput(f"An audit needs {FEWEST} patients on each side, and one side has {count}.")
    return np.asarray(np.bincount(own, scores) / np.bincount(own))


def _side(encoding: Encoding, table: Table, which: Indices, rows: Rows | None = None) -> _Side:
    """`rows` are those at `which`, if they are not simply the table's."""
    names, columns = Names(c.name for c in encoding.columns), table.schema.columns
    columns = [c.model_copy(update={"name": names.find(c.name) or c.name}) for c in columns]
    if lacking := {c.name for c in encoding.columns} - {c.name for c in columns}:
        raise BadInput(f'{table.name} has no column "{min(lacking)}", which the model reads.')
    rows, patients = rows or table.rows.take(which), patient_numbers(table, which)
    patients = which if patients is None else patients
    if encoding.classes:
        labels = np.array(places_among(encoding.classes, table.schema.classes), np.int32)
        rows = replace(rows, labels=labels[rows.labels])
        if len(known := np.flatnonzero(rows.labels >= 0)) < len(rows):
            rows, patients = rows.take(known), patients[known]
    return _Side(examples_of(Encoder(encoding, columns), rows), patients)


def _of_run(
    run: Run, model: TrainedModel, changes: Mapping[str, Any], notes: list[str]
) -> list[_Side]:
    if run.settings.data == OWN_DATA:
        raise BadInput(
            "This run's rows stayed on their edges. Each site can audit its own --out folder. "
            "Here, give --members and --others."
        )
    settings = loading.changed(run.settings, changes)
    if not (plan := planning.plan_again(settings, run.typed_result.data_sha256)):
        raise BadInput(f"{settings.data} is not the run's table any more. Give that with --data.")
    if plan.table.uses is not None or (plan.split and plan.split.by_time):
        notes.append(
            "The test rows were not drawn at random. If they differ from the training rows in "
            "kind, the attack finds that too, and it is no leak."
        )
    name = model.file.stem
    edges = [name] if name in plan.edges else plan.edges
    return [
        _side(
            model.encoding,
            plan.table,
            np.concatenate([plan.rows[edge][use] for edge in edges]),
            Rows.joined([plan.rows_for(edge, use) for edge in edges]),
        )
        for use in ("train", "test")
    ]


def _of_site(run: Run, model: TrainedModel, changes: Mapping[str, Any]) -> list[_Side]:
    if "data" not in changes:
        raise BadInput("This is a site's folder. Give the table that it trained on, with --data.")
    table = _labelled(changes["data"], model, changes)
    every = np.arange(len(table.rows))
    is_test = np.isin(table.identified(every)["row"], run.predictions["row"])
    return [_side(model.encoding, table, every[part]) for part in (~is_test, is_test)]


def _labelled(source: object, model: TrainedModel, changes: Mapping[str, Any]) -> Table:
    """A table with its targets, read as the run's was."""
    encoding = model.encoding
    if encoding.column_groups:
        raise BadInput("A model with column groups is audited on its run's own rows only.")
    kinds = {
        key: [c.name for c in encoding.columns if c.kind == kind and not encoding.form.shape]
        for key, kind in (("categories", "category"), ("numbers", "number"), ("keep", "number"))
    }
    kinds["keep"] += kinds["categories"]
    written = encoding.written.model_dump(include={"rename", "labels", "factors"})
    with as_file(source) as file:
        fixed = {"data": file, "split": None, "test_data": None, "test_sites": []}
        settings = loading.changed(
            model.settings, {k: v for k, v in changes.items() if k != "data"}
        )
        return planning.table_for(settings.model_copy(update=written | kinds | fixed), 1)
