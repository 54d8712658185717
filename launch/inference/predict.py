"""Using a finished run's model on a table of new rows."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrig.coordinator.results.files import replacing
from fedrig.coordinator.rounds.predictions import Predictions
from fedrig.datasets.reading.new_rows import read_new_rows
from fedrig.datasets.synthetic.writing import categories_as_series
from fedrig.datasets.tabular.encoding import Encoder, Encoding
from fedrig.datasets.tabular.table import Table
from fedrig.errors import BadInput, UnusualValues
from fedrig.launch.forkserver import calls
from fedrig.launch.forkserver.offload import offload
from fedrig.launch.run import loading
from fedrig.launch.run.stored import Run, TrainedModel
from fedrig.launch.tables.dataframes import as_file
from fedrig.launch.terminal.csv_output import write_csv
from fedrig.protocols.arrays import DoubleRows, FloatRows, Ints

DECISION_KEYS = ("threshold", "class_weights")
READING_KEYS = ("sheet", "encoding", "header", "decimal", "dates", "rename", "labels", "factors")


def new_rows(
    table: object, encoding: Encoding, column_group: int | None, reading: Mapping[str, Any]
) -> tuple[DoubleRows, int, pd.DataFrame]:
    """A table's raw rows, the column group that they fill, and an empty frame for the answers.

    Values unlike those that the model saw give a warning, since few would look at the notes.
    """
    with as_file(table) as source:
        settings = loading.load(None, reading, {"data": source})
        given = settings.model_dump(include={"data", *READING_KEYS}, exclude_unset=True)
        found = read_new_rows(given, encoding, column_group, settings.accept)
    frame = pd.DataFrame(index=pd.Index(found.row_numbers, name="row"))
    if isinstance(table, pd.DataFrame):
        frame = pd.DataFrame(index=table.index[frame.index - 1])
    frame.attrs["notes"] = found.notes
    for doubt in found.doubts:
        warnings.warn(doubt, UnusualValues, stacklevel=2)
    return found.values, found.column_group, frame


def _in_own_labels(encoding: Encoding, classes: NDArray[np.integer]) -> "pd.Series[Any]":
    """Class numbers as the user's labels."""
    return categories_as_series(encoding.classes, classes.astype(float))


def with_answers(frame: pd.DataFrame, encoding: Encoding, found: FloatRows) -> pd.DataFrame:
    """The frame with each row's predicted label, and each class's probability."""
    chances = {f"probability_{name}": found[:, at] for at, name in enumerate(encoding.classes)}
    return frame.assign(
        prediction=_in_own_labels(encoding, encoding.decide(found)).array, **chances
    )


def write_test_predictions(
    predictions: Predictions, table: Table, encoding: Encoding, path: Path
) -> None:
    """Writes a run's `predictions.csv`."""
    assert table.row_numbers is not None
    rows = pd.DataFrame({"row": table.row_numbers[predictions.rows], "edge": predictions.edges})
    labels = table.rows.labels[predictions.rows]
    write_labelled(rows, labels, predictions.probabilities, encoding, path)


def write_labelled(
    rows: pd.DataFrame, labels: Ints, probabilities: FloatRows, encoding: Encoding, path: Path
) -> None:
    """Writes these rows as CSV, each with its true label and the model's answer."""
    frame = rows.assign(label=_in_own_labels(encoding, labels))
    with replacing(path) as partial, partial.open("wb") as file:
        write_csv(with_answers(frame, encoding, probabilities), file)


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
    values, column_group, frame = new_rows(
        table, model.encoding, model.column_group, {**as_in_training, **reading}
    )
    encoder = Encoder(model.encoding, model.encoding.columns)
    inputs = encoder(values, np.full(len(values), column_group, np.int32))
    probabilities = offload(calls.predict, model.settings, model.encoding, model.file, inputs)
    return with_answers(frame, encoding, probabilities)
