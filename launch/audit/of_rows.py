"""The attack on synthetic rows: a patient who has one close by was probably learnt from.

Common cases are close to everything. So that distance is set against the distance to the nearest
other real patient, member or not, much as in van Breugel et al., "Membership Inference Attacks
against Synthetic Data through Overfitting Detection".
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from fedrig.datasets.tabular.encoding import Encoder, Encoding, TableSummary
from fedrig.datasets.tabular.table import IDENTIFIER, Rows
from fedrig.errors import BadInput, UnusualValues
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
    columns = Encoding.merged(schema, [TableSummary.of(schema, table.rows)])
    random, reading = (
        np.random.default_rng(given.seed),
        {"accept": [c.name for c in schema.columns]},
    )
    with warnings.catch_warnings(action="ignore", category=UnusualValues):
        sides = [
            new_rows(side, columns, None, reading)[0].rows.values for side in (members, others)
        ]
    sides = [random.permutation(side)[:MOST_REAL] for side in sides]
    if (count := min(map(len, sides))) < FEWEST:
        raise BadInput(f"An audit needs {FEWEST} rows on each side, and one side has {count}.")
    # Distances are in the real rows' deviations. A made column may hardly vary.
    both, as_read = np.concatenate(sides), schema.model_copy(update={"columns": columns.columns})
    summary = TableSummary.of(as_read, Rows(both, np.zeros(len(both), np.int32)))
    encoding = Encoding.merged(schema, [summary])
    real = Encoder(encoding, columns.columns)(both).astype(float)
    synthetic = Encoder(encoding, schema.columns)(random.permutation(table.rows.values)[:MOST_MADE])
    to_made = NearestNeighbors(n_neighbors=1).fit(synthetic.astype(float)).kneighbors(real)[0]
    to_real = NearestNeighbors(n_neighbors=1).fit(real).kneighbors()[0]
    scores = np.log((to_real[:, 0] + 0.01) / (to_made[:, 0] + 0.01))
    notes = []
    if table.groups or IDENTIFIER in table.left_out.values():
        notes.append(
            "Rows count as independent. If patients have several, the interval is too narrow."
        )
    of_members, of_others = np.split(scores, [len(sides[0])])
    return verdict(ATTACK, of_members, of_others, given.epsilon, given.delta, notes)
