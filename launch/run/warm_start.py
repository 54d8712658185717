"""`--init`: starting from a finished run's model.

All that is needed of that run goes into one file, `init.npz`, which is frozen like any other input.
So the new run can be resumed and repeated when the old folder is gone.
"""

import io
import json
import zipfile
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fedrig.datasets.earlier_split import EarlierSplit
from fedrig.datasets.split import Split
from fedrig.datasets.tabular.encoding import Encoding
from fedrig.datasets.tabular.profile import SiteProfile
from fedrig.datasets.tabular.spelling import folded
from fedrig.datasets.tabular.table import Table
from fedrig.errors import BadInput
from fedrig.protocols.arrays import Floats
from fedrig.protocols.config.schema import Experiment


@dataclass(frozen=True)
class StartingPoint:
    """A finished run's model and scaling, and what it was trained and tested on."""

    weights: Floats
    encoding: Encoding
    earlier: EarlierSplit
    profiles: dict[str, SiteProfile]  # of sites that had their own data

    def as_bytes(self) -> bytes:
        """The content of `init.npz`."""
        facts = {
            "encoding": self.encoding.model_dump(mode="json"),
            "profiles": {
                name: each.model_dump(mode="json") for name, each in self.profiles.items()
            },
        }
        text = np.frombuffer(json.dumps(facts).encode(), np.uint8)
        np.savez(file := io.BytesIO(), weights=self.weights, facts=text, **vars(self.earlier))
        return file.getvalue()

    @classmethod
    def of(cls, settings: Experiment) -> Self | None:
        """None for a run that starts from drawn weights."""
        if "init" not in settings.files:
            return None
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(settings.files["init"].content)) as file:
                arrays: dict[str, Any] = dict(file)
            facts, weights = json.loads(arrays.pop("facts").tobytes()), arrays.pop("weights")
            arrays["data_sha256"] = str(arrays["data_sha256"])
            return cls(
                weights,
                Encoding.model_validate(facts["encoding"]),
                EarlierSplit(**arrays),
                {
                    name: SiteProfile.model_validate(each)
                    for name, each in facts["profiles"].items()
                },
            )
        except KeyError, ValueError, TypeError, zipfile.BadZipFile:
            raise BadInput(
                f"--init takes the folder of a finished run, and {settings.init} is none."
            ) from None

    def check(self, settings: Experiment, table: Table) -> None:
        """Raises `BadInput` unless the model takes these examples, and predicts their target."""
        old, new = self.encoding, table.schema
        kinds = {column.name: column.kind for column in new.columns}
        lacking = [f'"{c.name}"' for c in old.columns if kinds.get(c.name) != c.kind]
        pairs = (
            ("learns", old.task, new.form.task),
            ("takes", old.form.in_words(), new.form.in_words()),
            ("has the classes", *(", ".join(map(folded, s.classes)) for s in (old, new))),
            (
                "warns of",
                *(
                    f'"{f.event}"' if f.windows and f.windows.horizon else "nothing"
                    for f in (old.form, new.form)
                ),
            ),
            ("has the column groups", str(old.column_groups), str(new.column_groups)),
        )
        for verb, theirs, ours in pairs:
            if theirs != ours:
                raise BadInput(
                    f"The model in --init {verb} {theirs:.200}, and here that is {ours:.200}. Read "
                    "the data as that run did. For classes, --set labels and positive do so."
                )
        if lacking:
            raise BadInput(
                f"The model in --init needs the inputs {', '.join(lacking):.300}, which "
                f"{table.name} lacks or has as another kind. Add them, or rename its own with "
                "--set rename."
            )
        if settings.folds:
            raise BadInput("With --init there are no folds, since its model has seen most of each.")

    def respected(self, table: Table, parts: Split) -> tuple[Split, list[str]]:
        """See `EarlierSplit.respected`."""
        return self.earlier.respected(table, parts, self.encoding)
