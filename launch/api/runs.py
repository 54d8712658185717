"""Running an experiment from Python, and reading a run's folder."""

import time
from collections.abc import Mapping
from contextlib import closing
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedrig.coordinator.results.files import read_events, read_json
from fedrig.errors import BadInput
from fedrig.launch.api.dataframes import as_file
from fedrig.launch.cluster.placement import Placement
from fedrig.launch.forkserver.client import local_forkserver
from fedrig.launch.run import loading
from fedrig.protocols.config.schema import Experiment

if TYPE_CHECKING:
    import pandas as pd

    from fedrig.datasets.tabular.encoding import Encoding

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
        return loading.load(self.folder / "experiment.toml")

    @cached_property
    def encoding(self) -> "Encoding":
        """The model's columns, scaling and classes."""
        from fedrig.datasets.tabular.encoding import Encoding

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
        from fedrig.node.engine.architectures import load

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
    placement = Placement.chosen(hosts, slurm, listen, wait)
    with as_file(settings.pop("data", None)) as data:
        return launch(
            experiment, settings | ({"data": data} if data else {}), out, placement, progress
        )


def launch(
    file: StrPath | None,
    overrides: Mapping[str, Any],
    out: StrPath | None,
    placement: Placement,
    progress: bool,
) -> Run:
    began = time.monotonic()
    local_forkserver()  # it imports TensorFlow while this process reads the table
    given = loading.load(Path(file) if file else None, overrides)

    from fedrig.coordinator.results.folder import RunFolder, check_unused
    from fedrig.launch.cluster.cluster import Cluster
    from fedrig.launch.run import planning
    from fedrig.launch.run.executor import RunExecutor
    from fedrig.launch.terminal.progress import watching

    if out:
        check_unused(Path(out))
    settings, plan = planning.plan_if_known(given, placement.wait)
    with watching(settings, plan, progress) as listener, Cluster(placement) as cluster:
        folder = RunFolder.create(Path(out) if out else None, settings)
        RunExecutor(settings, plan, folder, listener, began).on(cluster)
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
    local_forkserver()
    run, placement = (
        Run(run.folder if isinstance(run, Run) else run),
        Placement.chosen(hosts, slurm, listen, wait),
    )
    if (run.folder / "result.json").exists() and run.result["status"] == "finished":
        return run

    from fedrig.coordinator.results.folder import RunFolder
    from fedrig.coordinator.rounds.checkpoint import Checkpoint
    from fedrig.launch.cluster.cluster import Cluster
    from fedrig.launch.run import planning
    from fedrig.launch.run.executor import RunExecutor
    from fedrig.launch.terminal.progress import watching

    with closing(RunFolder(run.folder)) as folder:
        # Scheduled faults that have struck would only end the run again.
        faults = [f for f in run.settings.faults if f.round > folder.rounds_written + 1]
        settings, plan = planning.plan_if_known(
            run.settings.model_copy(update={"faults": faults}), placement.wait
        )
        start = Checkpoint.read(run.folder)
        if start and plan and start.data_sha256 != plan.table.sha256:
            raise BadInput(
                f"{settings.data} has changed since the run began. Put the old one back."
            )
        with watching(settings, plan, progress) as listener, Cluster(placement) as cluster:
            folder.cut_back(start.file_bytes if start else {})
            RunExecutor(settings, plan, folder, listener, began, start, is_resumed=True).on(cluster)
    return Run(run.folder)
