"""From raw rows to the examples that a model is trained and scored on."""

from collections.abc import Sequence

import numpy as np

from fedrig.datasets.tabular.encoding import Encoder
from fedrig.datasets.tabular.table import Rows, joined_parts
from fedrig.protocols.messages.training import Examples


def examples_of(encoder: Encoder, rows: Rows) -> Examples:
    """Windows stay uncut, and arrays unscaled, until a batch is made of them."""
    return Examples(
        features=encoder(rows.values, rows.column_group_ids, rows.missing),
        labels=rows.labels,
        targets=rows.targets,
        ends=rows.ends,
        length=rows.length,
    )


def joined_examples(parts: Sequence[Examples]) -> Examples:
    """These examples, one part after another."""
    if len(parts) == 1:
        return parts[0]
    sizes = np.array([len(part.features) for part in parts])
    return Examples(**joined_parts([vars(part) for part in parts], sizes))
