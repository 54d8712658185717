"""The options of a response-time measurement, and the trials that they call for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from os import PathLike, fspath
from typing import Annotated, Any

from pydantic import Field

from fedrig.coordinator.latency.figures import FOR_P99
from fedrig.coordinator.latency.measurement import Load
from fedrig.errors import BadInput, suggestion
from fedrig.launch.run import loading
from fedrig.protocols.config.schema import MAX_FOGS, Experiment
from fedrig.protocols.config.section import Section
from fedrig.protocols.messages.inference import SENSOR
from fedrig.protocols.topologies.names import node_names

SWEPT = ("patients", "model", "wan", "rate")
DEFAULT_RATE, DEFAULT_PATIENTS, DEFAULT_CONFIDENCE = 200.0, 4, 0.8
LEAST_REQUESTS, MOST_REQUESTS = 100, 1_000_000
MOST_EDGES, MOST_TRIALS, MOST_SECONDS = 256, 200, 3600
type Positive = Annotated[float, Field(gt=0, le=1e7)]
type SweepPoint = dict[str, float | str]


class Deployment(Section):
    """Who sends how many requests to how many nodes. `fedrig.latency` describes the fields."""

    patients: int = Field(ge=1, le=100_000)
    edges: int = Field(ge=1, le=MOST_EDGES)
    fogs: int = Field(ge=1, le=MAX_FOGS)
    rate: Positive | None
    period: Positive | None
    requests: int | None = Field(ge=LEAST_REQUESTS, le=MOST_REQUESTS)
    queue: int = Field(ge=1)
    within: Positive
    above: str | None
    confidence: float | None = Field(gt=0, le=1)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Deployment:
        """From the arguments of `fedrig.latency`. Raises `BadInput`."""
        values = dict(given)
        clients, patients = values.pop("clients"), values["patients"]
        if None not in (clients, patients):
            raise BadInput("--clients is another name for --patients. Give one of them.")
        by_default = max(
            DEFAULT_PATIENTS, values["edges"] if isinstance(values["edges"], int) else 0
        )
        values["patients"] = next(n for n in (patients, clients, by_default) if n is not None)
        found = loading.validated(cls, values)
        if found.rate and found.period:
            raise BadInput("--period decides the rate: each patient sends once in it. Give one.")
        if found.confidence and not found.above:
            raise BadInput(
                "The same model would be no surer higher up. With --confidence, name a run whose "
                "model the fogs and the cloud have, as --above RUN."
            )
        if found.edges > found.patients:
            raise BadInput(f"Each of the {found.edges} edges needs a patient. Raise --patients.")
        if found.fogs > found.edges:
            raise BadInput(f"Each of the {found.fogs} fogs needs an edge. Raise --edges.")
        return found

    @property
    def names(self) -> list[str]:
        """Of all its nodes."""
        return [*node_names(self.edges, self.fogs), SENSOR]

    def load(self) -> Load:
        """By default there are two seconds' worth of requests, and at least enough for a p99. At
        under 100 a second, there are ten seconds' worth, and at least 200."""
        rate = self.patients / self.period if self.period else self.rate or DEFAULT_RATE
        usual = max(int(2 * rate), min(FOR_P99, max(200, int(10 * rate))))
        requests = self.requests or min(
            MOST_REQUESTS, max(usual, self.patients if self.period else 0)
        )
        if requests / rate > MOST_SECONDS and requests > 10 * FOR_P99:
            raise BadInput(
                f"At {rate:g} a second, {requests:,} requests do not fit into an hour. Lower "
                "--requests."
            )
        return Load(rate, self.patients, bool(self.period), requests, self.queue)

    def at(self, point: SweepPoint) -> Deployment:
        """With a sweep's patients and rate. More patients each send as often as before."""
        values = self.model_dump()
        if "patients" in point:
            values["patients"] = point["patients"]
            if not self.period and isinstance(point["patients"], float):
                values["rate"] = self.load().rate * point["patients"] / self.patients
        if "rate" in point:
            if self.period:
                raise BadInput("With --period, sweep over patients, which decide the rate.")
            values["rate"] = point["rate"]
        found = loading.validated(Deployment, values)
        if found.edges > found.patients:
            raise BadInput(
                f"Each of the {found.edges} edges needs a patient, and the sweep has "
                f"patients={found.patients}. Sweep over more patients, or lower --edges."
            )
        return found


@dataclass(frozen=True)
class PlannedTrial:
    """One trial's conditions. `model` is None for the run's own."""

    point: SweepPoint
    settings: Experiment
    load: Load
    model: str | None = None


def planned_trials(
    base: Experiment, deployment: Deployment, sweep: Mapping[str, Sequence[Any]]
) -> list[PlannedTrial]:
    """The main trial, and then one for each combination of the sweep's values."""
    values = {key: _swept_values(key, given) for key, given in sweep.items()}
    if prod(map(len, values.values())) > MOST_TRIALS:
        raise BadInput(f"A sweep has at most {MOST_TRIALS} combinations. Give fewer values.")
    trials = [main := PlannedTrial({}, base, deployment.load())]
    for combination in product(*values.values()) if values else ():
        point = dict(zip(values, combination, strict=True))
        trial = replace(main, point=point, load=deployment.at(point).load())
        if "wan" in point:
            changes = {"links.cloud.delay_ms": point["wan"]}
            trial = replace(trial, settings=loading.changed(base, changes))
        trials.append(replace(trial, model=str(point["model"])) if "model" in point else trial)
    return trials


def _swept_values(key: str, given: Sequence[Any]) -> list[float | str]:
    if key not in SWEPT:
        raise BadInput(f'There is no sweep over "{key}". {suggestion(key, SWEPT)}')
    listed = [given] if isinstance(given, str | PathLike | int | float) else list(given)
    if not listed:
        raise BadInput(f"The sweep over {key} has no values.")
    if key == "model":
        return list(dict.fromkeys(fspath(getattr(each, "folder", each)) for each in listed))
    try:
        return list(dict.fromkeys(map(float, listed)))
    except TypeError, ValueError:
        raise BadInput(f"Sweep {key} over numbers, as in --sweep {key}=10,30.") from None
