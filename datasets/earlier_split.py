"""What an earlier run trained and tested on, for a run that starts from its model.

That model has seen its training examples, so they can never be tested on. And its test examples
stay unseen, so that the two runs' figures can be set side by side.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrig.datasets.split import Indices, Split, array_hashes, row_hashes
from fedrig.datasets.tabular.encoding import Encoder, Encoding
from fedrig.datasets.tabular.table import Table
from fedrig.errors import BadInput

Hashes = NDArray[np.uint64]


def fingerprints(table: Table, encoding: Encoding) -> list[Hashes]:
    """Ways to know each example again in another file: by its patient's name, and by its inputs."""
    found, rows = [], table.rows
    if timeline := table.timeline:
        found.append(
            pd.util.hash_array(np.array(timeline.patient_names, object))[timeline.patients]
        )
    elif table.groups:
        names = np.array(table.groups.names, object)[table.groups.codes]
        found.append(np.where(names == "", 0, pd.util.hash_array(names)).astype(np.uint64))
    if table.schema.form.shape:
        found.append(array_hashes(rows.values))
    elif not timeline:
        encoder = Encoder(encoding.model_copy(update={"column_groups": {}}), table.schema.columns)
        found.append(row_hashes(encoder(rows.values).astype(np.float64)))
    return found


@dataclass(frozen=True)
class EarlierSplit:
    """Its examples' places in the data that has `data_sha256`, and their `fingerprints`."""

    data_sha256: str
    train: Indices
    test: Indices
    validation: Indices
    seen: Hashes
    tested: Hashes

    @classmethod
    def of(
        cls,
        table: Table | None,
        parts: Split | None,
        encoding: Encoding,
        before: EarlierSplit | None,
    ) -> EarlierSplit:
        """`before` is that of a run which this one started from in its turn.

        The others are None where the examples stayed at their sites.
        """
        none, marks = np.zeros(0, np.intp), fingerprints(table, encoding) if table else []
        train, test, held = (parts.train, parts.test, parts.validation) if parts else [none] * 3
        seen = [each[np.append(train, held)] for each in marks] + [before.seen if before else none]
        tested = [each[test] for each in marks] + [before.tested if before else none]
        both = (np.concatenate(side, dtype=np.uint64, casting="unsafe") for side in (seen, tested))
        return cls(
            table.sha256 if table else "",
            train,
            test,
            held,
            *(np.setdiff1d(side, np.uint64(0)) for side in both),
        )

    def respected(self, table: Table, parts: Split, encoding: Encoding) -> tuple[Split, list[str]]:
        """The split, changed as little as need be, and notes on that."""
        if table.sha256 == self.data_sha256:
            same = replace(parts, train=self.train, test=self.test, validation=self.validation)
            return same, ["The data is that of the run in --init, and so is the split."]
        marks = fingerprints(table, encoding)
        was_seen, was_tested = (
            np.isin(parts.units, parts.units[np.any([np.isin(m, side) for m in marks], axis=0)])
            for side in (self.seen, self.tested)
        )
        if table.timeline and (was_seen & was_tested).any():
            raise BadInput(
                "The run in --init trained and tested on parts of these very recordings, and cut "
                "them in another way. Give the same data and windows, or recordings with new names."
            )
        train, test = parts.train, parts.test
        if table.uses is None:  # a drawn split may be changed, and the user's own only thinned
            train = np.union1d(train, test[was_seen[test]])
            test = np.union1d(test, np.flatnonzero(was_tested))
        kept = replace(
            parts,
            train=train[~was_tested[train]],
            test=test[~was_seen[test]],
            validation=parts.validation[~was_tested[parts.validation]],
        )
        if not len(kept.test) or not len(kept.train):
            side = "trained on, so none is left to test" if len(kept.train) else "tested on"
            raise BadInput(
                f"All these examples are of cases that the run in --init {side}. Give new ones."
            )
        note = (
            f"The run in --init trained on {was_seen.sum():,} of these examples or their patients, "
            f"which are not tested on, and tested on {was_tested.sum():,}, which are not "
            "trained on."
        )
        return kept, [note] if was_seen.any() or was_tested.any() else []
