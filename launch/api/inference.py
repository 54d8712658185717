"""Using a finished run's model on a table of new rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedrig.errors import BadInput
from fedrig.launch.api.dataframes import as_file
from fedrig.launch.api.runs import Run, StrPath
from fedrig.launch.forkserver.client import local_forkserver
from fedrig.protocols.config.schema import Experiment

if TYPE_CHECKING:
    import pandas as pd

    from fedrig.datasets.tabular.encoding import Encoding
    from fedrig.protocols.arrays import DoubleRows, FloatRows


@dataclass(frozen=True)
class TrainedModel:
    settings: Experiment
    encoding: "Encoding"
    file: Path
    column_group: int | None  # the group of columns that a personalised model was trained on

    @classmethod
    def of(cls, run: Run | StrPath, edge: str | None = None) -> "TrainedModel":
        run = run if isinstance(run, Run) else Run(run)
        column_group = None
        if edge is not None:
            edge = f"edge-{edge}" if str(edge).isdigit() else edge
            known = run.result["edges"]
            edge = next((name for name in known if known[name]["site"] == edge), edge)
            if edge not in known or not known[edge]["personalised"]:
                own = [name for name in known if known[name]["personalised"]]
                raise BadInput(
                    f'"{edge}" has no personalised model. These do: {", ".join(own[:20])}.'
                )
            column_group = known[edge]["column_group"]
        return cls(run.settings, run.encoding, run.file(f"{edge or 'model'}.keras"), column_group)


def new_rows(
    table: object, encoding: "Encoding", column_group: int | None, reading: dict[str, Any]
) -> tuple["DoubleRows", int, "pd.DataFrame"]:
    """A table's raw rows, the column group that they fill, and an empty frame for the answers."""
    import pandas as pd

    from fedrig.datasets.tabular.loader import ReadOptions, grid_for
    from fedrig.datasets.tabular.new_rows import column_group_for, raw_rows
    from fedrig.launch.run import loading

    with as_file(table) as source:
        given = loading.load(None, reading, {"data": source})
        wanted = [] if encoding.column_groups else [c.name for c in encoding.columns[:1]]
        grid = grid_for(ReadOptions(given.data, sheet=given.sheet, decimal=given.decimal), wanted)
        column_group, notes = (
            column_group_for(grid, encoding) if column_group is None else column_group,
            list[str](),
        )
        values, numbers = raw_rows(grid, encoding, column_group, given.dates, notes)
    frame = pd.DataFrame(index=pd.Index(numbers, name="row"))
    if isinstance(table, pd.DataFrame):
        frame = pd.DataFrame(index=table.index[frame.index - 1])
    frame.attrs["notes"] = notes
    return values, column_group, frame


def with_answers(frame: "pd.DataFrame", encoding: "Encoding", found: "FloatRows") -> "pd.DataFrame":
    from fedrig.datasets.tabular.parsing import as_series
    from fedrig.datasets.tabular.table import Column

    classes = Column(name="", kind="category", categories=encoding.classes)
    chances = {f"probability_{name}": found[:, at] for at, name in enumerate(encoding.classes)}
    return frame.assign(
        prediction=as_series(classes, found.argmax(axis=1).astype(float)).array, **chances
    )


def predict(
    run: Run | StrPath, table: object, *, edge: str | None = None, **reading: Any
) -> "pd.DataFrame":
    """The predicted label, and each class's probability, for every row of a file or DataFrame.

    `edge` names an edge or a site whose personalised model is to answer. `reading` may hold
    `sheet`, `decimal` and `dates`. Columns are matched by name, and others are ignored.

    Example:
        patients["risk"] = fedrig.predict(run, patients)["probability_1"]
    """
    local_forkserver()
    import numpy as np

    from fedrig.datasets.tabular.encoding import Encoder
    from fedrig.launch.forkserver.call import offload

    model = TrainedModel.of(run, edge)
    habits = model.settings.model_dump(include={"decimal", "dates"}, exclude_none=True)
    values, column_group, frame = new_rows(
        table, model.encoding, model.column_group, habits | reading
    )
    inputs = Encoder(model.encoding, model.encoding.columns)(
        values, np.full(len(values), column_group, np.int32)
    )
    found = offload(
        "node.serving.model:predict", model.settings, model.encoding, model.file, inputs
    )
    return with_answers(frame, model.encoding, found)
