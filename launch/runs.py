"""Running an experiment from Python, and reading a run's folder."""

import time
from collections.abc import Mapping
from contextlib import closing
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedrig.coordinator.records import read_events, read_json
from fedrig.launch.frames import as_file
from fedrig.launch.hosting import local_host
from fedrig.launch.places import Places
from fedrig.protocols import experiment as experiments
from fedrig.protocols.errors import BadInput
from fedrig.protocols.settings import Experiment

if TYPE_CHECKING:
    import pandas as pd

    from fedrig.datasets.encoding import Encoding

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
        return read_json(self.file("result.json"))

    @cached_property
    def settings(self) -> Experiment:
        return experiments.load(self.folder / "experiment.toml")

    @cached_property
    def encoding(self) -> "Encoding":
        """The model's columns, scaling and classes."""
        from fedrig.datasets.encoding import Encoding

        return Encoding.model_validate_json(self.file("encoding.json").read_bytes())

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
        return read_events(self.file("events.jsonl"))

    @cached_property
    def model(self) -> Any:
        """The global Keras model. Asking for it imports TensorFlow into this process."""
        return self.personalised("model")

    def personalised(self, edge: str) -> Any:
        """An edge's own Keras model, as its last local training left it."""
        from fedrig.node.engine.models import load

        return load(
            self.file(f"{edge}.keras"),
            self.settings,
            self.encoding.width,
            len(self.encoding.classes),
        )

    def _table(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_csv(self.file(name))


def run(
    experiment: StrPath | None = None,
    *,
    out: StrPath | None = None,
    hosts: StrPath | None = None,
    slurm: bool | str = False,
    listen: str | None = None,
    wait: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Runs one experiment, and returns its folder.

    `settings` are the keys of an experiment file, and override those in `experiment`. `data` may be
    a DataFrame. `slurm` is True, or further arguments for Slurm. Raises `BadInput` before any node
    starts where it can, and `RunFailed` if the run cannot finish.

    Example:
        run = fedrig.run(topology="mesh", edges=8, links={"edge_edge": {"delay_ms": 20}})
        print(run.result["test"]["accuracy"])
    """
    places = Places.chosen(hosts, slurm, listen, wait)
    with as_file(settings.pop("data", None)) as data:
        return launch(
            experiment, settings | ({"data": data} if data else {}), out, places, progress
        )


def launch(
    file: StrPath | None,
    overrides: Mapping[str, Any],
    out: StrPath | None,
    places: Places,
    progress: bool,
) -> Run:
    began = time.monotonic()
    local_host()  # it imports TensorFlow while this process reads the table
    given = experiments.load(Path(file) if file else None, overrides)

    from fedrig.coordinator.folder import RunFolder, check_unused
    from fedrig.launch import planning
    from fedrig.launch.display import watching
    from fedrig.launch.fleet import Fleet
    from fedrig.launch.running import Conduct

    if out:
        check_unused(Path(out))
    settings, plan = planning.ahead(given, places.wait)
    with watching(settings, plan, progress) as onlooker, Fleet(places) as fleet:
        folder = RunFolder.create(Path(out) if out else None, settings)
        Conduct(settings, plan, folder, onlooker, began).on(fleet)
    return Run(folder.path)


def resume(
    run: Run | StrPath,
    *,
    hosts: StrPath | None = None,
    slurm: bool | str = False,
    listen: str | None = None,
    wait: int | None = None,
    progress: bool = True,
) -> Run:
    """Finishes a run from its last checkpoint, with the bits of an unbroken one.

    It need not go on where it ran before. A run that has finished is returned as it is.
    """
    began = time.monotonic()
    local_host()
    run, places = (
        Run(run.folder if isinstance(run, Run) else run),
        Places.chosen(hosts, slurm, listen, wait),
    )
    if (run.folder / "result.json").exists() and run.result["status"] == "finished":
        return run

    from fedrig.coordinator.checkpoint import Checkpoint
    from fedrig.coordinator.folder import RunFolder
    from fedrig.launch import planning
    from fedrig.launch.display import watching
    from fedrig.launch.fleet import Fleet
    from fedrig.launch.running import Conduct

    with closing(RunFolder(run.folder)) as folder:
        # Scheduled faults that have struck would only end the run again.
        faults = [f for f in run.settings.faults if f.round > folder.rounds_written + 1]
        settings, plan = planning.ahead(
            run.settings.model_copy(update={"faults": faults}), places.wait
        )
        start = Checkpoint.read(run.folder)
        if start and plan and start.data_sha256 != plan.table.sha256:
            raise BadInput(
                f"{settings.data} has changed since the run began. Put the old one back."
            )
        with watching(settings, plan, progress) as onlooker, Fleet(places) as fleet:
            folder.cut_back(start.file_bytes if start else {})
            Conduct(settings, plan, folder, onlooker, began, start, is_resumed=True).on(fleet)
    return Run(run.folder)
