"""The step between start-up and round 1 in which rows are made. It is metered, as round 0."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedrig.coordinator.results.files import write_json
from fedrig.coordinator.results.recorder import Recorder
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.datasets.synthetic.counts import class_counts
from fedrig.datasets.synthetic.fidelity import MOST_COLUMNS, fidelity, histogram
from fedrig.protocols.messages import control
from fedrig.protocols.topologies.names import CLOUD


async def augment(handshake: Handshake, recorder: Recorder | None) -> dict[str, control.Augment]:
    """Returns each edge's order. With no ledger, a resumed run's rows are made again unmetered."""
    plan, wish = handshake.plan, handshake.plan.settings.synthetic
    handshake.say("Making rows")
    orders = {
        e: control.Augment(rows=n, counts=None, given=None) for e, n in handshake.to_make().items()
    }
    done: dict[str, control.Augmented] = {}
    if plan.settings.has_pooled_gan:
        classes = len(plan.table.schema.classes)
        real = {e: np.bincount(plan.rows_of(e)["train"].labels, minlength=classes) for e in orders}
        counts = {
            e: class_counts(real[e], orders[e].rows, wish.balance, wish.alone) for e in orders
        }
        pooled = np.sum(list(counts.values()), axis=0).astype(np.int32)
        done = await handshake.ask(
            {CLOUD: control.Augment(rows=0, counts=pooled, given=None)}, control.Augmented
        )
        made = done[CLOUD].made
        assert made
        # The rows come sorted by class, so each class's stretch is dealt out in the edges' order.
        owner = np.repeat(
            np.tile(np.arange(len(counts)), classes), np.array(list(counts.values())).T.ravel()
        )
        for index, edge in enumerate(counts):
            own = control.RawRows(
                values=made.values[owner == index],
                labels=made.labels[owner == index],
                column_group_ids=None,
            )
            orders[edge] = control.Augment(rows=0, counts=None, given=own)
    done |= await handshake.ask(orders, control.Augmented)
    if recorder is None:
        return orders
    recorder.enter_augmentation({name: answer.done for name, answer in done.items()})
    if samples := [answer.made.values for answer in done.values() if answer.made]:
        write_json(
            recorder.folder.path / "synthetic.json", _compared(handshake, np.concatenate(samples))
        )
    return orders


def _compared(handshake: Handshake, made: Any) -> Mapping[str, Any]:
    plan = handshake.plan
    columns = plan.table.schema.columns
    real = np.concatenate([plan.rows_of(edge)["train"].values for edge in plan.edges])
    if not len(made):
        return {"histograms": []}
    parts = list(zip(columns, real.T, made.T, strict=True))[:MOST_COLUMNS]
    return {**fidelity(columns, real, made), "histograms": [histogram(*part) for part in parts]}
