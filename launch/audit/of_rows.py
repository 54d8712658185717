"""The attack on synthetic rows: a patient who has one close by was probably learnt from.

Common cases are close to everything. So that distance is set against the distance to the nearest
other real patient, member or not, much as in van Breugel et al., "Membership Inference Attacks
against Synthetic Data through Overfitting Detection".
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from fedrig.datasets.tabular.encoding import Encoder, Encoding, TableSummary
from fedrig.errors import BadInput
from fedrig.launch.audit.of_model import FEWEST
from fedrig.launch.audit.verdict import AuditResult, verdict
from fedrig.launch.inference.predict import new_rows
from fedrig.launch.tables.reading import read_given

ATTACK = "A row that lies unusually close to a synthetic one is taken for a member's."
MOST_REAL, MOST_MADE = 10_000, 100_000  # rows; of more, a sample


def audit_rows(
    made: object, members: object, others: object, settings: Mapping[str, Any]
) -> AuditResult:
    """All the made table's columns count, its target too, but for any that are identifiers."""
    given, _, table = read_given(made, settings)
    schema = table.schema
    if not schema.form.is_table or schema.target:
        raise BadInput("Synthetic rows are audited as a plain table. Leave --target out.")
    encoding = Encoding.merged(schema, [TableSummary.of(schema, table.rows)])
    random, encoder = np.random.default_rng(given.seed), Encoder(encoding, encoding.columns)
    reading = {"accept": [column.name for column in encoding.columns]}
    sides = [
        random.permutation(encoder(new_rows(side, encoding, None, reading)[0].rows.values))[
            :MOST_REAL
        ]
        for side in (members, others)
    ]
    if (count := min(map(len, sides))) < FEWEST:
        raise BadInput(f"An audit needs {FEWEST} rows on each side, and one side has {count}.")
    real = np.concatenate(sides).astype(float)
    synthetic = Encoder(encoding, schema.columns)(random.permutation(table.rows.values)[:MOST_MADE])
    to_made = NearestNeighbors(n_neighbors=1).fit(synthetic.astype(float)).kneighbors(real)[0]
    to_real = NearestNeighbors(n_neighbors=1).fit(real).kneighbors()[0]
    scores = np.log((to_real[:, 0] + 0.01) / (to_made[:, 0] + 0.01))
    of_members, of_others = np.split(scores, [len(sides[0])])
    return verdict(ATTACK, of_members, of_others, given.epsilon, given.delta, [])
