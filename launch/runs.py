"""Running an experiment from Python, and reading a run's folder."""

import json
import time
from collections.abc import Mapping
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedrig.launch.frames import as_file
from fedrig.launch.hosting import local_host
from fedrig.protocols import experiment as experiments
from fedrig.protocols.errors import BadInput

if TYPE_CHECKING:
    import pandas as pd

StrPath = str | PathLike[str]


class Run:
    """A run's folder.

    Example:
        run = fedrig.Run("runs/2027-01-02-120000-star")
        run.rounds.plot(x="round", y="accuracy")
    """

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder).absolute()
        if not (self.folder / "experiment.toml").is_file():
            raise BadInput(f"{folder} is not a run folder. Give the folder that `fedrig run` made.")

    def __repr__(self) -> str:
        return f"fedrig.Run({str(self.folder)!r})"

    def file(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            raise BadInput(f"{self.folder} has no {name}, because its run did not finish.")
        return self.folder / name

    @cached_property
    def result(self) -> dict[str, Any]:
        """What `result.json` holds."""
        return dict(json.loads(self.file("result.json").read_text(encoding="utf-8")))

    @cached_property
    def rounds(self) -> "pd.DataFrame":
        """One row per round."""
        return self._table("rounds.csv")

    @cached_property
    def meters(self) -> "pd.DataFrame":
        """One row per node, round and phase."""
        return self._table("meters.csv")

    @cached_property
    def events(self) -> list[dict[str, Any]]:
        """Joins, losses, missed deadlines, discarded updates and elections, in order."""
        with self.file("events.jsonl").open(encoding="utf-8") as lines:
            return [json.loads(line) for line in lines if line.endswith("\n")]

    @cached_property
    def model(self) -> Any:
        """The global Keras model. Asking for it imports TensorFlow into this process."""
        return self.personalised("model")

    def personalised(self, edge: str) -> Any:
        """An edge's own Keras model, as its last local training left it."""
        from fedrig.node.engine.neural_net import load_model

        return load_model(self.file(f"{edge}.keras"))

    def _table(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_csv(self.file(name))


def run(
    experiment: StrPath | None = None,
    *,
    out: StrPath | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Runs one experiment, and returns its folder.

    `settings` are the keys of an experiment file, and override those in `experiment`. `data`
    may be a DataFrame. Raises
    `BadInput` before any node starts where it can, and `RunFailed` if the run cannot finish.

    Example:
        run = fedrig.run(topology="mesh", edges=8, links={"edge_edge": {"delay_ms": 20}})
        print(run.result["test"]["accuracy"])
    """
    with as_file(settings.pop("data", None)) as data:
        return launch(experiment, settings | ({"data": data} if data else {}), out, progress)


def launch(
    file: StrPath | None, overrides: Mapping[str, Any], out: StrPath | None, progress: bool
) -> Run:
    began = time.monotonic()
    local_host()  # it imports TensorFlow while this process reads the table
    settings = experiments.load(Path(file) if file else None, overrides)

    from fedrig.coordinator.folder import RunFolder, check_unused
    from fedrig.launch import planning, running
    from fedrig.launch.display import watching

    if out:
        check_unused(Path(out))
    plan = planning.plan_for(settings, planning.table_for(settings))
    folder = RunFolder.create(Path(out) if out else None, plan.settings)
    with watching(plan, progress) as onlooker:
        running.in_own_loop(partial(running.conduct, plan, folder, onlooker, began))
    return Run(folder.path)
