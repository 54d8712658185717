"""Opening a run's folder, from any version of fedrig so far."""

from os import PathLike
from typing import TYPE_CHECKING

from fedrig.coordinator.report.format import listing
from fedrig.coordinator.results.files import read_events, read_json
from fedrig.coordinator.results.site import SITE_FILE, SiteResult
from fedrig.node.engine.interface import ModelSpec

if TYPE_CHECKING:
    import pandas as pd

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from fedrig.coordinator.results.identity import RunIdentity
from fedrig.coordinator.results.result import RESULT_FILE, RunResult
from fedrig.datasets.tabular.encoding import Encoding
from fedrig.errors import BadInput
from fedrig.launch.run import loading
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import Experiment


class Run:
    """A run's folder.

    Example:
        run = fedrig.Run("runs/2027-01-02-120000-star")
        run.rounds.plot(x="round", y="accuracy")
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        if not (self.folder / "experiment.toml").is_file():
            raise BadInput(f"{folder} is not a run folder. Give the folder that `fedrig run` made.")

    def __repr__(self) -> str:
        return f"fedrig.Run({str(self.folder)!r})"

    @property
    def is_site_folder(self) -> bool:
        """Whether `fedrig node --out` wrote the folder. It then has that node's results only."""
        return (self.folder / SITE_FILE).is_file()

    def file(self, name: str) -> Path:
        """The path of one of the folder's files, or `BadInput` if the run did not write it."""
        if not (self.folder / name).is_file():
            why = (
                "it is one site's folder, and not the coordinator's"
                if self.is_site_folder
                else "its run did not finish"
            )
            raise BadInput(f"{self.folder} has no {name}, because {why}.")
        return self.folder / name

    @cached_property
    def result(self) -> dict[str, Any]:
        """What `result.json` holds, or in a site's folder `site.json`."""
        return read_json(self.file(SITE_FILE if self.is_site_folder else RESULT_FILE))

    @cached_property
    def typed_result(self) -> RunResult:
        """The same, with attributes in place of keys."""
        return RunResult.read(self.file(RESULT_FILE))

    @cached_property
    def settings(self) -> Experiment:
        """The settings that the run had, even if `experiment.toml` has been edited since."""
        if identity := RunIdentity.in_folder(self.folder):
            return loading.load(None, loading.anchored(identity.settings, self.folder))
        return loading.load(self.folder / "experiment.toml")

    def model_file(self, name: str) -> Path:
        """The Keras file of "model" or of an edge, provided that its code is still the run's."""
        if identity := RunIdentity.in_folder(self.folder):
            identity.check_files(self.settings, ["model"])
        self.check_edge_models(name)
        return self.file(f"{name}.keras")

    def check_edge_models(self, name: str) -> None:
        """Raises `BadInput` if an edge's model is asked for, and the run was not to save any."""
        if name != "model" and not self.is_site_folder and not self.settings.saves_edge_models:
            raise BadInput(
                f"This run of {self.settings.edges:,} edges saved only the global model. For the "
                "edges' own, make it again with --set edge_models=true."
            )

    @cached_property
    def encoding(self) -> Encoding:
        """The model's columns, scaling and classes."""
        return Encoding.model_validate_json(self.file("encoding.json").read_bytes())

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """One row per round."""
        return self._table("rounds.csv")

    @cached_property
    def meters(self) -> pd.DataFrame:
        """One row per node, round and phase."""
        return self._table("meters.csv")

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """One row per test row. A run whose edges had tables of their own has none."""
        if (
            not (self.folder / "predictions.csv").exists()
            and self.typed_result.status == "finished"
        ):
            raise BadInput(
                f"{self.folder} has no predictions.csv: its test rows stayed on their edges, or it "
                "is from the first release."
            )
        return self._table("predictions.csv")

    @cached_property
    def patients(self) -> pd.DataFrame:
        """With a horizon: each test patient's events, warning time and false alarms."""
        if not (self.folder / "patients.csv").exists():
            raise BadInput(
                f"{self.folder} has no patients.csv. That needs --horizon, and test patients who "
                "are not on their own sites."
            )
        return self._table("patients.csv")

    @cached_property
    def events(self) -> list[dict[str, Any]]:
        """Joins, losses, missed deadlines, discarded updates and elections, in order."""
        return read_events(self.file("events.jsonl"))

    @cached_property
    def model(self) -> Any:
        """The global Keras model. Asking for it imports TensorFlow into this process."""
        return self.personalised("model")

    def personalised(self, edge: str) -> Any:
        """An edge's own Keras model. The edge is given by its name, its number or its site."""
        file, encoding = (
            TrainedModel.of(self, None if edge == "model" else edge).file,
            self.encoding,
        )
        with plugins.tensorflow_backend():
            from fedrig.node.engine.building.architectures import load

        return load(file, self.settings, ModelSpec.of(encoding))

    def _table(self, name: str) -> pd.DataFrame:
        import pandas as pd

        return pd.read_csv(self.file(name))


@dataclass(frozen=True)
class TrainedModel:
    """One of a finished run's models, with all that is needed to predict from it."""

    settings: Experiment
    encoding: Encoding
    file: Path
    column_group: int | None  # the group of columns that a personalised model was trained on

    @classmethod
    def of(cls, run: Run, edge: str | None = None) -> Self:
        """The global model, or the personalised one of an edge given by name, number or site."""
        if edge is None:
            return cls(run.settings, run.encoding, run.model_file("model"), None)
        # A site may have had another name in each run, so it can ask for its "own".
        site = SiteResult.read(run.file(SITE_FILE)).name if run.is_site_folder else None
        if site and str(edge) in ("own", site, site.removeprefix("edge-")):
            return cls(run.settings, run.encoding, run.model_file(site), None)
        if site:
            raise BadInput(f"This is the folder of {site}. Give --edge {site}, or --edge own.")
        run.check_edge_models(str(edge))
        edges = run.typed_result.edges
        edge = f"edge-{edge}" if str(edge).isdigit() else edge
        edge = next((name for name in edges if edges[name].site == edge), edge)
        if edge not in (
            having := [name for name in edges if (run.folder / f"{name}.keras").exists()]
        ):
            raise BadInput(f'"{edge}" has no personalised model. These do: {listing(having, 20)}.')
        return cls(run.settings, run.encoding, run.model_file(edge), edges[edge].column_group)
