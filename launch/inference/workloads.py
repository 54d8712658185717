"""The models of a response-time measurement, made ready for its nodes, with the rows to send."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedrig.coordinator.latency.measurement import Workload
from fedrig.coordinator.setup.unit_costs import CostFile, model_fingerprint, rounded_cost
from fedrig.datasets.requests import as_request
from fedrig.datasets.sources import read_new_examples
from fedrig.datasets.tabular.encoding import Encoding
from fedrig.errors import BadInput
from fedrig.launch.forkserver import calls
from fedrig.launch.forkserver.offload import offload
from fedrig.launch.inference.deployment import DEFAULT_CONFIDENCE, Deployment
from fedrig.launch.inference.predict import READING_KEYS
from fedrig.launch.run.defaults import model_defaults
from fedrig.launch.run.stored import Run, TrainedModel
from fedrig.node.metering.host import cpu_model
from fedrig.protocols.arrays import Array
from fedrig.protocols.config.frozen import FrozenFile
from fedrig.protocols.config.schema import MODELS, OWN_DATA, Experiment
from fedrig.protocols.emulation.units import ANSWER, ANSWERED_ROW
from fedrig.protocols.messages.inference import RealModel, TimedModel
from fedrig.protocols.rng import keyed

SAMPLE_ROWS = 1000
# Only a run's model is needed, and none of its other code.
WITHOUT_TRAINING = {
    "strategy": "fedavg",
    "topology": "star",
    "loss": "auto",
    "compress": "none",
    "compress_down": "none",
    "init": "",
}


@dataclass(frozen=True)
class _Source:
    """A model to serve. Without a file it is untrained, which changes none of its times."""

    settings: Experiment
    encoding: Encoding
    file: Path | None

    @classmethod
    def of(cls, run: Run) -> _Source:
        model = TrainedModel.of(run)
        own = {key: file for key, file in model.settings.files.items() if key == "model"}
        settings = model.settings.with_files(own).model_copy(update=WITHOUT_TRAINING)
        return cls(settings, model.encoding, model.file)


class Workloads:
    """Prepares each model once. `conditions` say where the rows come from, and with which clock.

    Attributes:
        costs: With the modelled clock, those of each model that was prepared.
        code: With the measured clock, the user's file that the nodes need.
    """

    def __init__(self, run: Run, conditions: Experiment, deployment: Deployment) -> None:
        self._own, self._conditions, self._deployment = _Source.of(run), conditions, deployment
        self._made: dict[str | None, Workload] = {}
        self._made_above: dict[bytes, RealModel | TimedModel] = {}  # by the rows that it answers
        self._own_name = run.folder.name
        self.costs: dict[str, dict[str, float]] = {}
        self.code: dict[str, FrozenFile] = {}

    def of(self, name: str | None) -> Workload:
        """For a run's folder or a built-in model's name. None is the measured run's own."""
        if name not in self._made:
            source = self._source(name)
            rows = self._rows(source)
            model = above = self._prepared(name or self._own_name, source, rows)
            confidence = 0.0
            if higher := self._deployment.above:
                higher_source = self._above(higher, source)
                if (key := rows.tobytes()) not in self._made_above:
                    self._made_above[key] = self._prepared(higher, higher_source, rows)
                above = self._made_above[key]
                confidence = self._deployment.confidence or DEFAULT_CONFIDENCE
            self._made[name] = Workload(model, rows, above, confidence)
        return self._made[name]

    def _source(self, name: str | None) -> _Source:
        if name is None:
            return self._own
        if name not in MODELS or Path(name, "experiment.toml").is_file():
            if not Path(name).is_dir():
                raise BadInput(f'"{name}" is no run folder, nor one of {", ".join(MODELS)}.')
            return _Source.of(Run(name))
        if self._deployment.above:
            raise BadInput(f"An untrained {name} is unsure of all. With --above, sweep over runs.")
        plain = Experiment().model_dump(include={"hidden", "dropout", "pooling", "batch_norm"})
        settings = self._own.settings.with_files({}).model_copy(update=plain | {"model": name})
        settings = settings.model_copy(update=model_defaults(settings, self._own.encoding.form))
        return replace(self._own, settings=settings, file=None)

    def _above(self, name: str, below: _Source) -> _Source:
        above = _Source.of(Run(name))
        if below.encoding.form.task != "classification":
            raise BadInput(
                "An edge is unsure by its classes' probabilities, and this run has none."
            )
        one, other = (
            ([(c.name, c.categories) for c in each.columns], each.classes, each.input_shape[:-1])
            for each in (above.encoding, below.encoding)
        )
        if one != other:
            raise BadInput(
                f"The model of {name} has other columns, windows or classes, so it cannot answer "
                "the same requests. Train it on the same data."
            )
        return above

    def _rows(self, source: _Source) -> Array:
        """Another run's model is sent rows of its own data, unless that stayed at its sites."""
        is_own = source.encoding is self._own.encoding or source.settings.data == OWN_DATA
        reading = (self._conditions if is_own else source.settings).model_dump(
            include={"data", *READING_KEYS}
        )
        every = [column.name for column in source.encoding.columns]  # any values take as long
        found = read_new_examples(reading, source.encoding, 0, accept=every).rows
        order = keyed(self._conditions.seed, "sensor").permutation(len(found))
        return as_request(found.take(order[:SAMPLE_ROWS]))

    def _prepared(self, name: str, source: _Source, rows: Array) -> RealModel | TimedModel:
        settings = source.settings.model_copy(update={"threads": self._conditions.threads})
        encoding, units = source.encoding, [ANSWER, ANSWERED_ROW]
        if not self._conditions.is_clock_modelled:
            if (own := settings.files.get("model")) and self.code.setdefault(
                "model", own
            ).sha256 != own.sha256:
                raise BadInput("Real nodes take one model file. Measure each such run by itself.")
            weights = offload(calls.read_weights, settings, encoding, source.file)
            return RealModel(
                settings=settings.model_dump_json(),
                encoding=encoding.model_dump_json(),
                weights=weights,
            )
        cache, model = CostFile.in_cache(cpu_model()), model_fingerprint(settings, encoding)
        costs = cache.known(model, units) | {
            u: c for u, c in self._conditions.costs.items() if u in units
        }
        is_timed = len(costs) < len(units)
        outputs, timed = offload(
            calls.try_answering, settings, encoding, source.file, rows, is_timed
        )
        if timed:
            costs = (
                cache.keep(model, dict(zip(units, map(rounded_cost, timed), strict=True))) | costs
            )
        self.costs[name] = costs
        return TimedModel(
            outputs=outputs, batch_seconds=costs[ANSWER], row_seconds=costs[ANSWERED_ROW]
        )


def tiered_accuracy(run: Run, deployment: Deployment) -> dict[str, float] | None:
    """Of the edge's model, of the one above, and of both with the edge answering when it is sure.

    None unless both runs have their predictions for the same test rows.
    """
    if not deployment.above:
        return None
    runs = run, Run(deployment.above)
    tested_on = {each.typed_result.test_details.rows_sha256 for each in runs}
    if len(tested_on) > 1 or not all((r.folder / "predictions.csv").exists() for r in runs):
        return None
    own, above = (each.predictions.sort_values("row", kind="stable") for each in runs)
    if own.row.tolist() != above.row.tolist():
        return None
    is_sure = own.filter(regex="^probability_").max(axis=1) >= (
        deployment.confidence or DEFAULT_CONFIDENCE
    )
    at_edge, higher = (np.asarray(each.prediction == each.label) for each in (own, above))
    right = {"edge": at_edge, "above": higher, "tiered": np.where(is_sure, at_edge, higher)}
    return {name: float(each.mean()) for name, each in right.items()}
