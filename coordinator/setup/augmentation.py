"""The step between set-up and round 1 in which synthetic rows are made."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrig.coordinator.plan import Plan
from fedrig.coordinator.results.files import replacing, write_json
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.datasets.private.stand_in import recoded
from fedrig.datasets.synthetic.counts import class_counts
from fedrig.datasets.synthetic.fidelity import MOST_COLUMNS, fidelity, histogram
from fedrig.protocols.events.run import Augmenting
from fedrig.protocols.messages import control
from fedrig.protocols.topologies.names import CLOUD

MADE_ROWS_FILE = "made-rows.npz"


@dataclass(frozen=True)
class Augmentation:
    """What the nodes were told to make, and what they answered."""

    orders: dict[str, control.Augment]  # by edge; one that rejoins is given its order again
    answers: dict[str, control.Augmented]


async def augment(handshake: Handshake, folder: Path) -> Augmentation:
    """Has each edge make its rows, or has the cloud make them all and hands them to the edges."""
    handshake.emit(Augmenting())
    wanted, answers = handshake.rows_to_make(), {}
    orders: dict[str, control.Augment] = {
        edge: control.MakeRows(rows=rows) for edge, rows in wanted.items()
    }
    if handshake.plan.settings.has_pooled_gan:
        counts = _class_counts(handshake.plan, wanted)
        order = control.MakePooledRows(counts=counts.sum(axis=0).astype(np.int32))
        answers = await handshake.nodes.require({CLOUD: order}, control.Augmented)
        made = answers[CLOUD].made
        assert made
        # The rows come sorted by class, so each class's stretch is divided in the edges' order.
        owner = np.repeat(np.tile(np.arange(len(counts)), counts.shape[1]), counts.T.ravel())
        for index, edge in enumerate(wanted):
            rows = control.RawRows(
                values=made.values[owner == index], labels=made.labels[owner == index]
            )
            orders[edge] = control.AddRows(rows=rows)
    orders |= (kept := _kept_rows(folder))
    budget = None if kept else handshake.budget
    if budget:
        budget.ledger.await_rows(True)
    answers |= await handshake.nodes.require(orders, control.Augmented)
    orders |= keep_rows(handshake, folder, answers)
    if budget:
        budget.ledger.await_rows(False)
    return Augmentation(orders, answers)


def keep_rows(
    handshake: Handshake, folder: Path, answers: Mapping[str, control.Augmented]
) -> dict[str, control.Augment]:
    """Stores the rows of private GANs, and returns the orders that give them back to their edges.

    An edge that came back and made its rows anew would spend its GAN's privacy a second time.
    """
    made = {edge: answer.made for edge, answer in answers.items() if answer.made}
    if not (handshake.budget and made):
        return {}
    orders = {edge: control.AddRows(rows=rows) for edge, rows in made.items()}
    arrays: dict[str, Any] = {
        f"{edge} {field}": value
        for edge, order in (_kept_rows(folder) | orders).items()
        for field, value in vars(order.rows).items()
        if isinstance(value, np.ndarray)
    }
    with replacing(folder / MADE_ROWS_FILE) as path, path.open("wb") as file:
        np.savez(file, **arrays)
    return dict(orders)


def _kept_rows(folder: Path) -> dict[str, control.AddRows]:
    fields: dict[str, dict[str, Any]] = defaultdict(dict)
    if (folder / MADE_ROWS_FILE).exists():
        with np.load(folder / MADE_ROWS_FILE, allow_pickle=False) as file:
            for key in file:
                fields[key.split()[0]][key.split()[1]] = file[key]
    return {edge: control.AddRows(rows=control.RawRows(**own)) for edge, own in fields.items()}


def _class_counts(plan: Plan, wanted: Mapping[str, int]) -> NDArray[np.int64]:
    """Edges × classes: how many rows of each class each edge is to get."""
    options, classes = plan.settings.synthetic, len(plan.table.schema.classes)
    real = {
        edge: np.bincount(plan.rows_for(edge, "train").labels, minlength=classes) for edge in wanted
    }
    return np.array(
        [class_counts(real[edge], wanted[edge], options.balance, options.alone) for edge in wanted]
    )


def write_comparison(handshake: Handshake, augmentation: Augmentation, folder: Path) -> None:
    """Writes `synthetic.json`: how the made rows compare with the real ones, if we saw any."""
    samples = [answer.made.values for answer in augmentation.answers.values() if answer.made]
    if not (samples and (plan := handshake.plan).split):
        return
    columns, made = plan.table.schema.columns, np.concatenate(samples)
    if handshake.budget:  # those are in the run's own categories
        made = recoded(made, handshake.encoding.columns, columns)
    found: dict[str, object] = {"histograms": []}
    if len(made):
        real = np.concatenate([plan.rows_for(edge, "train").values for edge in plan.edges])
        parts = list(zip(columns, real.T, made.T, strict=True))[:MOST_COLUMNS]
        found = {
            **fidelity(columns, real, made),
            "histograms": [histogram(*part) for part in parts],
        }
    write_json(folder / "synthetic.json", found)
