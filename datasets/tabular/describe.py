"""What was understood of a table: what `fedrig data` shows."""

from typing import Any

import numpy as np
import pandas as pd

from fedrig.datasets.split import copy_codes
from fedrig.datasets.tabular.parsing import SECONDS_A_DAY
from fedrig.datasets.tabular.table import Column, Table


def describe(table: Table) -> dict[str, Any]:
    sites, groups = table.sites, table.groups
    counts = table.counts() | ({} if table.schema.target else {"classes": {}})
    columns = zip(table.schema.columns, table.rows.values.T, strict=True)
    return counts | {
        "name": table.name,
        "simulated": table.simulated,
        "target": table.schema.target or None,
        "columns": [_described(column, cells) for column, cells in columns],
        "sites": dict(zip(sites.names, np.bincount(sites.codes).tolist(), strict=True))
        if sites
        else {},
        "groups": {"column": groups.column, "count": len(groups.names)} if groups else None,
        "copies": len(table.rows) - int(copy_codes(table.rows.values).max()) - 1,
        "left_out": dict(table.left_out),
        "notes": list(table.notes),
    }


def _described(column: Column, cells: Any) -> dict[str, Any]:
    found = {"name": column.name, "kind": column.kind, "missing": float(np.isnan(cells).mean())}
    if column.kind == "category":
        return found | {"categories": column.categories}
    ends: list[Any] = [float(np.nanmin(cells)), float(np.nanmax(cells))]
    if column.kind == "date":
        ends = [
            pd.Timestamp(round(day * SECONDS_A_DAY), unit="s").date().isoformat() for day in ends
        ]
        return found | {"range": ends}
    return found | {"range": ends, "mean": float(np.nanmean(cells))}
