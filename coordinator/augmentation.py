"""The step between start-up and round 1 in which rows are made. It is metered, as round 0."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedrig.coordinator.ledger import Ledger
from fedrig.coordinator.records import write_json
from fedrig.coordinator.startup import Startup
from fedrig.datasets.augmenting import class_counts
from fedrig.datasets.fidelity import MOST_COLUMNS, fidelity, histogram
from fedrig.protocols import control
from fedrig.protocols.rounds import CLOUD


async def augment(startup: Startup, ledger: Ledger | None) -> dict[str, control.Augment]:
    """Returns each edge's order. With no ledger, a resumed run's rows are made again unmetered."""
    plan, wish = startup.plan, startup.plan.settings.synthetic
    startup.say("Making rows")
    orders = {
        e: control.Augment(rows=n, counts=None, given=None) for e, n in startup.to_make().items()
    }
    done: dict[str, control.Augmented] = {}
    if plan.settings.augment == "gan" and wish.pooled:
        classes = len(plan.table.schema.classes)
        real = {e: np.bincount(plan.dealt_to(e)["train"].labels, minlength=classes) for e in orders}
        counts = {
            e: class_counts(real[e], orders[e].rows, wish.balance, wish.alone) for e in orders
        }
        pooled = np.sum(list(counts.values()), axis=0).astype(np.int32)
        done = await startup.ask(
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
                values=made.values[owner == index], labels=made.labels[owner == index], views=None
            )
            orders[edge] = control.Augment(rows=0, counts=None, given=own)
    done |= await startup.ask(orders, control.Augmented)
    if ledger is None:
        return orders
    ledger.enter_augmentation({name: answer.done for name, answer in done.items()})
    if samples := [answer.made.values for answer in done.values() if answer.made]:
        write_json(
            ledger.folder.path / "synthetic.json", _compared(startup, np.concatenate(samples))
        )
    return orders


def _compared(startup: Startup, made: Any) -> Mapping[str, Any]:
    plan = startup.plan
    columns = plan.table.schema.columns
    real = np.concatenate([plan.dealt_to(edge)["train"].values for edge in plan.edges])
    if not len(made):
        return {"histograms": []}
    parts = list(zip(columns, real.T, made.T, strict=True))[:MOST_COLUMNS]
    return {**fidelity(columns, real, made), "histograms": [histogram(*part) for part in parts]}
