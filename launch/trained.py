"""Using a finished run's model on a table of new rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedrig.launch.frames import as_file
from fedrig.launch.hosting import local_host
from fedrig.launch.runs import Run, StrPath
from fedrig.protocols.errors import BadInput
from fedrig.protocols.settings import Experiment

if TYPE_CHECKING:
    import pandas as pd

    from fedrig.datasets.encoding import Encoding
    from fedrig.protocols.wire.message import DoubleRows, FloatRows


@dataclass(frozen=True)
class Trained:
    settings: Experiment
    encoding: "Encoding"
    file: Path
    view: int | None  # the group of columns that a personalised model was trained on

    @classmethod
    def of(cls, run: Run | StrPath, edge: str | None = None) -> "Trained":
        run = run if isinstance(run, Run) else Run(run)
        view = None
        if edge is not None:
            edge = f"edge-{edge}" if str(edge).isdigit() else edge
            known = run.result["edges"]
            edge = next((name for name in known if known[name]["site"] == edge), edge)
            if edge not in known or not known[edge]["personalised"]:
                own = [name for name in known if known[name]["personalised"]]
                raise BadInput(
                    f'"{edge}" has no personalised model. These do: {", ".join(own[:20])}.'
                )
            view = known[edge]["column_group"]
        return cls(run.settings, run.encoding, run.file(f"{edge or 'model'}.keras"), view)


def new_rows(
    table: object, encoding: "Encoding", view: int | None, reading: dict[str, Any]
) -> tuple["DoubleRows", int, "pd.DataFrame"]:
    """A table's raw rows, the column group that they fill, and an empty frame for the answers."""
    import pandas as pd

    from fedrig.datasets.new_rows import raw_rows, view_for
    from fedrig.datasets.reading import Request, grid_for
    from fedrig.launch.planning import as_bad_input
    from fedrig.protocols import experiment

    with as_file(table) as source, as_bad_input():
        given = experiment.load(None, reading, {"data": source})
        wanted = [] if encoding.column_groups else [c.name for c in encoding.columns[:1]]
        grid = grid_for(Request(given.data, sheet=given.sheet, decimal=given.decimal), wanted)
        view, notes = view_for(grid, encoding) if view is None else view, list[str]()
        values, numbers = raw_rows(grid, encoding, view, given.dates, notes)
    frame = pd.DataFrame(index=pd.Index(numbers, name="row"))
    if isinstance(table, pd.DataFrame):
        frame = pd.DataFrame(index=table.index[frame.index - 1])
    frame.attrs["notes"] = notes
    return values, view, frame


def with_answers(frame: "pd.DataFrame", encoding: "Encoding", found: "FloatRows") -> "pd.DataFrame":
    from fedrig.datasets.cells import as_series
    from fedrig.datasets.table import Column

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
    local_host()
    import numpy as np

    from fedrig.datasets.encoding import Encoder
    from fedrig.launch.offloading import offload

    model = Trained.of(run, edge)
    habits = model.settings.model_dump(include={"decimal", "dates"}, exclude_none=True)
    values, view, frame = new_rows(table, model.encoding, model.view, habits | reading)
    inputs = Encoder(model.encoding, model.encoding.columns)(
        values, np.full(len(values), view, np.int32)
    )
    found = offload("node.serving:predict", model.settings, model.encoding, model.file, inputs)
    return with_answers(frame, model.encoding, found)
