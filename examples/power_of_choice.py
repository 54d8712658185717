"""Choosing the edges: fedrig run --strategy examples/power_of_choice.py:CHOICE --fraction 0.2

Candidates are drawn by their rows, and those that last reported the highest loss train. This is
rpow-d of Cho et al., "Towards Understanding Biased Client Selection in Federated Learning".
"""

import numpy as np

from fedrig import Selection, Strategy


def select(selection: Selection) -> list[str]:
    edges, reports = selection.edges, selection.reports
    rows = np.array([selection.rows[edge] for edge in edges])
    count = min(len(edges), selection.settings.options.get("candidates", 2 * selection.count))
    drawn = selection.random("candidates").choice(edges, count, replace=False, p=rows / rows.sum())
    by_loss = sorted(drawn, key=lambda edge: -reports[edge].loss if edge in reports else -np.inf)
    chosen = by_loss[: selection.count]
    selection.log("chosen", {"edges": chosen})
    return chosen


CHOICE = Strategy(select=select)
