"""Using a finished run's model on new rows, readings or images."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedrig.datasets.reading.new_rows import NewRows
from fedrig.datasets.sources import read_new_examples
from fedrig.datasets.tabular.encoding import Encoder, Encoding
from fedrig.errors import BadInput, UnusualValues
from fedrig.launch.forkserver import calls
from fedrig.launch.forkserver.offload import offload
from fedrig.launch.inference.answers import with_answers
from fedrig.launch.run import loading
from fedrig.launch.run.stored import Run, TrainedModel
from fedrig.launch.tables.dataframes import as_file
from fedrig.node.engine.examples import examples_of

DECISION_KEYS = ("threshold", "class_weights")
READING_KEYS = (
    "sheet",
    "encoding",
    "header",
    "decimal",
    "dates",
    "rename",
    "labels",
    "factors",
    "time",
    "time_unit",
    "series",
    "stride",
    "step",
    "gap",
)


def new_rows(
    table: object, encoding: Encoding, column_group: int | None, reading: Mapping[str, Any]
) -> tuple[NewRows, pd.DataFrame]:
    """The raw examples in a file, a DataFrame or arrays, and a frame to put the answers in.

    Values unlike those that the model saw give a warning, since few would look at the notes.
    """
    with as_file(table) as source:
        settings = loading.load(None, reading, {"data": source})
        given = settings.model_dump(include={"data", *READING_KEYS}, exclude_unset=True)
        found = read_new_examples(given, encoding, column_group, settings.accept)
    frame = pd.DataFrame(found.about, index=pd.Index(found.row_numbers, name="row"))
    if isinstance(table, pd.DataFrame):
        frame.index = table.index[frame.index - 1]
    frame.attrs["notes"] = found.notes
    for doubt in found.doubts:
        warnings.warn(doubt, UnusualValues, stacklevel=2)
    return found, frame


def with_overrides(encoding: Encoding, given: Mapping[str, Any]) -> Encoding:
    """The encoding with another decision rule, if these settings of a command ask for one."""
    for key in given:
        if key.partition(".")[0].replace("-", "_") not in (*DECISION_KEYS, *READING_KEYS, "accept"):
            known = ", ".join((*DECISION_KEYS, *READING_KEYS, "accept"))
            raise BadInput(f"{key} is fixed once a model is trained. Here you can set: {known}.")
    settings = loading.load(None, given)
    if settings.model_fields_set.isdisjoint(DECISION_KEYS):
        return encoding
    return encoding.deciding(settings.threshold, settings.class_weights)


def predict_table(
    folder: Path, table: object, edge: str | None, reading: Mapping[str, Any]
) -> pd.DataFrame:
    """Predictions for a file's or DataFrame's rows, by the global model or an edge's own."""
    model = TrainedModel.of(Run(folder), edge)
    encoding = with_overrides(model.encoding, reading)
    # An encoding of format 1 does not say how its table was written.
    stored = {"decimal", "dates"} if model.encoding.format == 1 else set()
    as_in_training = model.settings.model_dump(include=stored, exclude_none=True)
    found, frame = new_rows(
        table, model.encoding, model.column_group, {**as_in_training, **reading}
    )
    ids = np.full(len(found.rows.values), found.column_group, np.int32)
    encoder = Encoder(model.encoding, model.encoding.columns)
    examples = examples_of(encoder, replace(found.rows, column_group_ids=ids))
    outputs = offload(calls.predict, model.settings, model.encoding, model.file, examples)
    return with_answers(frame, encoding, outputs)
