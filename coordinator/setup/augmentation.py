"""The step between set-up and round 1 in which synthetic rows are made."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedrig.coordinator.plan import Plan
from fedrig.coordinator.results.files import write_json
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.datasets.synthetic.counts import class_counts
from fedrig.datasets.synthetic.fidelity import MOST_COLUMNS, fidelity, histogram
from fedrig.protocols.events.run import Augmenting
from fedrig.protocols.messages import control
from fedrig.protocols.topologies.names import CLOUD


@dataclass(frozen=True)
class Augmentation:
    """What the nodes were told to make, and what they answered."""

    orders: dict[str, control.Augment]  # by edge; one that rejoins is given its order again
    answers: dict[str, control.Augmented]


async def augment(handshake: Handshake) -> Augmentation:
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
    return Augmentation(orders, answers | await handshake.nodes.require(orders, control.Augmented))


def _class_counts(plan: Plan, wanted: Mapping[str, int]) -> NDArray[np.int64]:
    """Edges × classes: how many rows of each class each edge is to get."""
    options, classes = plan.settings.synthetic, len(plan.table.schema.classes)
    real = {
        edge: np.bincount(plan.rows_for(edge, "train").labels, minlength=classes) for edge in wanted
    }
    return np.array(
        [class_counts(real[edge], wanted[edge], options.balance, options.alone) for edge in wanted]
    )


def write_comparison(plan: Plan, augmentation: Augmentation, folder: Path) -> None:
    """Writes `synthetic.json`: how the made rows compare with the real ones, if we saw any."""
    samples = [answer.made.values for answer in augmentation.answers.values() if answer.made]
    if not samples:
        return
    columns, made = plan.table.schema.columns, np.concatenate(samples)
    found: dict[str, object] = {"histograms": []}
    if len(made):
        real = np.concatenate([plan.rows_for(edge, "train").values for edge in plan.edges])
        parts = list(zip(columns, real.T, made.T, strict=True))[:MOST_COLUMNS]
        found = {
            **fidelity(columns, real, made),
            "histograms": [histogram(*part) for part in parts],
        }
    write_json(folder / "synthetic.json", found)
