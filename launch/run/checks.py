"""The checks on an experiment that need no running node."""

from collections.abc import Sequence

import numpy as np

from fedrig.datasets import shift
from fedrig.datasets.decision import check_decision
from fedrig.datasets.form import ExampleForm
from fedrig.datasets.private.patients import patient_numbers, patients_of
from fedrig.datasets.split import Indices, Split, row_hashes
from fedrig.datasets.tabular.encoding import Encoding
from fedrig.datasets.tabular.spelling import Names, places_among
from fedrig.datasets.tabular.table import Table
from fedrig.errors import BadInput
from fedrig.node.privacy.compatibility import check_privacy
from fedrig.node.strategies.compatibility import check_pairing, check_pipeline, check_selection
from fedrig.node.strategies.registry import strategy_of
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import ATTACK_KEYS, LOSSES, Experiment
from fedrig.protocols.emulation.devices import check_devices
from fedrig.protocols.privacy.own_data import COUNTED_WORK_LEAKS, rows_leave_edges
from fedrig.protocols.topologies.base import Topology
from fedrig.protocols.topologies.names import with_role

FEW_TO_HIDE_AMONG = 50  # edges in a round


def check_experiment(
    settings: Experiment, topology: Topology, names: list[str], table: Table
) -> None:
    """Raises `BadInput` for settings that cannot work together, or not with this table."""
    edges = with_role("edge", names)
    if len(edges) < (groups := len(table.schema.column_groups)):
        raise BadInput(f"Each of the {groups} column groups needs an edge. Raise --edges.")
    with plugins.blaming(plugins.own_code(settings).values()):
        list(topology.links(settings, names))  # a graph that cannot be made is refused here
        check_pairing(settings, strategy_of(settings), topology)
        check_pipeline(settings, strategy_of(settings), topology)
        check_selection(settings, strategy_of(settings), topology)
        check_privacy(settings, strategy_of(settings), topology, names, table.schema.form)
    _check_form(settings, table.schema.form)
    check_devices(settings, names)
    check_decision(table.schema.classes, settings.threshold, settings.class_weights)
    for key in ("flip_labels", *ATTACK_KEYS):
        if unknown := sorted(set(getattr(settings, key)).difference(edges)):
            raise BadInput(f"{key} names {unknown[0]}, but the edges are edge-0 to {edges[-1]}.")
    for fault in settings.faults:
        if fault.node not in names or fault.round > settings.rounds:
            raise BadInput(
                f"This run has no {fault.node} in round {fault.round} to stage a fault on. "
                f"It has edge-0 to {edges[-1]}, and {settings.rounds:,} rounds."
            )
    if settings.has_pooled_gan and groups:
        raise BadInput(
            "One pooled GAN cannot serve edges with different columns. Unset synthetic.pooled."
        )
    if settings.early_stop and topology.is_local:
        raise BadInput("--early-stop needs one global model, and this topology has none.")
    if table.reported:
        _check_own_data(settings, topology)
    elif settings.privacy_unit and settings.secret_noise:
        _check_classes_are_public(settings, table.schema.classes)


def _check_classes_are_public(settings: Experiment, classes: list[str]) -> None:
    """The model has an output for each class of the coordinator's table, however rare."""
    known = settings.classes or ["no", "yes"]
    if -1 in (places := places_among(known, classes)):
        raise BadInput(
            "The model would show that some patient is of the class "
            f'"{classes[places.index(-1)]}", '
            "which no noise hides. If the classes are no secret, list them all with --set "
            "classes=A,B. Otherwise merge the rare ones with --set labels."
        )


def _check_form(settings: Experiment, form: ExampleForm) -> None:
    """Refuses what is only for tables, or only for one task."""
    has_classes = form.task == "classification"
    if settings.augment != "none" and not (form.is_table and has_classes):
        what = f"these are {form.noun}s" if not form.is_table else f"this run is of {form.task}"
        raise BadInput(
            f"--augment {settings.augment} makes a table's rows, class by class, and {what}. "
            "Leave it out."
        )
    if settings.flip_labels and not has_classes:
        raise BadInput(f"flip_labels changes classes, and {form.task} has none.")
    if settings.loss in LOSSES[1:] and form.task != "regression":
        raise BadInput(
            f"The loss {settings.loss} is for regression, and this run is of {form.task}."
        )
    if (
        form.task == "survival"
        and settings.batch_size == 1
        and not strategy_of(settings).needs.full_batch
    ):
        raise BadInput("Survival compares the patients of a batch, so --batch-size must be over 1.")


def _check_own_data(settings: Experiment, topology: Topology) -> None:
    if reason := rows_leave_edges(settings, topology):
        raise BadInput(f"These edges keep their rows to themselves, and {reason}.")
    if settings.privacy_unit and settings.is_clock_modelled:
        raise BadInput(COUNTED_WORK_LEAKS)
    if settings.test_sites or settings.test_data:
        raise BadInput("These edges have their own test rows. Each can name them with --test-data.")
    if settings.aggregator_validation or settings.column_groups or settings.flip_labels:
        raise BadInput(
            "Server PSO, column groups and flipped labels need rows from the coordinator's table."
        )


def check_scales(
    settings: Experiment, table: Table, parts: Split, first_model: Encoding | None
) -> list[str]:
    """Refuses test examples, or data for `init`, in another unit. Held-out sites only get notes."""
    if table.uses is None and not first_model:
        return []
    train, are_arrays = shift.spreads_in(table, parts.train), bool(table.schema.form.shape)
    accept = [Names(train).find(name) or name for name in settings.accept]
    sides = {"the test examples": (train, shift.spreads_in(table, parts.test))}
    if first_model:
        sides = {table.name: (shift.trained_on(first_model), train), **sides}
    notes = []
    for where, (trained, other) in sides.items():
        for name, words in shift.unlike(trained, other, are_arrays, accept):
            notes.append(f"{words}, so in {where} that may be another unit or scale.")
            if where == table.name or (table.uses is not None and not settings.test_sites):
                raise BadInput(
                    f'{notes[0]} Convert it, or if it is right, add --set accept="{name}".'
                )
    return notes


def privacy_notes(
    settings: Experiment, table: Table, shards: Sequence[Indices | None]
) -> list[str]:
    """Where the stated ε protects less than it seems to, or is not worth having. `shards` are the
    edges' training rows, if the coordinator deals them."""
    if not (unit := settings.privacy_unit):
        return []
    notes, sampled = [], settings.fraction * len(shards)
    if settings.init:
        notes.append("ε does not cover what the model of --init has learnt before this run.")
    if unit == "edge" and sampled < FEW_TO_HIDE_AMONG:
        notes.append(
            f"--privacy edge hides each edge among the {sampled:.3g} of a round, so the noise may "
            "drown them all. It is for hundreds of edges. For a few hospitals, use --privacy "
            "patient."
        )
    dealt = [rows for rows in shards if rows is not None]
    if unit == "edge" or not dealt:
        return notes
    patients = [
        np.unique(rows if (own := patient_numbers(table, rows)) is None else own) for rows in dealt
    ]
    count = len(np.unique(np.concatenate(patients)))
    if max(map(len, patients)) == 1:
        raise BadInput(
            "Each edge here is one person, whose own noise would drown them. Use --privacy edge, "
            "or give each edge many people with --partition iid."
        )
    if (again := sum(map(len, patients)) - count) > 0:
        notes.append(
            f"Up to {again:,} patients have rows on several edges. The ε of those edges add up for "
            "them."
        )
    if not patients_of(table) and table.schema.form.is_table:
        copies = len(table.rows) - len(np.unique(row_hashes(table.rows.values)))
        if copies > 0.05 * len(table.rows):
            notes.append(
                f"ε holds for each row, and {copies:,} rows are copies of others. If they are the "
                "same patients, name the patient's column with --group, or remove the copies."
            )
    if settings.delta * count > 1:
        notes.append(
            f"A δ of {settings.delta:g} is more than one over the {count:,} patients. Lower it, as "
            f"with --set delta={10 ** -len(str(count)):g}."
        )
    return notes
