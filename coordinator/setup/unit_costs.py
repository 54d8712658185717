"""Settling what each unit of work costs on the modelled clock, before round 1.

A cost comes from the first of these that has it: the experiment's `costs`, the study that the run
belongs to, this user's cache, and a measurement on one of the run's nodes. Whatever is found is
kept in those before it. So a model is measured once on a host, all runs of a study share their
costs even if the cache is emptied meanwhile, and a run's own file needs nothing else.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from pydantic import NonNegativeFloat, TypeAdapter

from fedrig.cache import cache_folder
from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.coordinator.results.files import write_json
from fedrig.coordinator.results.identity import digest
from fedrig.datasets.tabular.encoding import Encoding
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.units import OF_ANY_MODEL
from fedrig.protocols.messages import control
from fedrig.protocols.version import build

_ANY_MODEL = "any model"
_STORED = TypeAdapter(dict[str, dict[str, NonNegativeFloat]])
# The settings, beside the shape of an example, that decide how long a step or a score takes.
_OF_MODEL = {"hidden", "dropout", "batch_norm", "one_step", "pooling", "optimizer", "threads"}


def rounded_cost(seconds: float) -> float:
    """To four digits, which is more than any timing has."""
    return float(f"{seconds:.4g}")


def model_fingerprint(settings: Experiment, encoding: Encoding) -> str:
    """Equal for runs whose units of work cost the same."""
    files, form = settings.files, encoding.form
    code = [
        f"{files[key].sha256}:{name.rpartition(':')[2]}" if key in files else name
        for key, name in (("model", settings.model), ("loss", settings.loss))
    ]
    shape = encoding.input_shape, len(encoding.classes), form.task, form.is_bytes
    steps = bool(settings.momentum), bool(settings.weight_decay)
    return digest(code, settings.model_dump(include=_OF_MODEL), shape, steps)[:16]


class CostFile:
    """Unit costs on the disk, by model. One that cannot be read or written is done without."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @classmethod
    def in_cache(cls, *host: object) -> CostFile:
        """This user's, for a CPU and its libraries, and for this very fedrig."""
        return cls(cache_folder() / "costs" / f"{digest(*host, build())[:16]}.json")

    def _read(self) -> dict[str, dict[str, float]]:
        with suppress(OSError, ValueError):
            return _STORED.validate_json(self._path.read_bytes())
        return {}

    def known(self, model: str, units: Sequence[str]) -> dict[str, float]:
        """Those of these units' costs that it has."""
        stored = self._read()
        costs = stored.get(_ANY_MODEL, {}) | stored.get(model, {})
        return {name: costs[name] for name in units if name in costs}

    def keep(self, model: str, costs: Mapping[str, float]) -> dict[str, float]:
        """Adds costs, and returns them. Where another run has got in first, its figure stands."""
        kept = dict(costs)
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self._path.with_name(f".{self._path.name}.lock"), timeout=60):
                stored = self._read()
                for name, cost in costs.items():
                    own = stored.setdefault(_ANY_MODEL if name in OF_ANY_MODEL else model, {})
                    kept[name] = own.setdefault(name, cost)
                write_json(self._path, stored)
        return kept


async def settle_costs(
    given: Mapping[str, float],
    model: str,
    compiled: Mapping[str, control.Compiled],
    nodes: NodeConnections,
    shared: CostFile | None,
) -> dict[str, float]:
    """The cost of every unit that a node will count. `shared` is the study's file."""
    costs, names = dict(given), nodes.membership.names
    for name in filter(compiled.__contains__, reversed(names)):  # edges first
        if not (wanted := [unit for unit in compiled[name].units if unit not in costs]):
            continue
        found = shared.known(model, wanted) if shared else {}
        cache = CostFile.in_cache(nodes.hellos[name].cpu, compiled[name].libraries)
        found = cache.known(model, wanted) | found
        missing = [unit for unit in wanted if unit not in found]
        if missing and name not in nodes.membership.lost:
            order = control.MeasureCosts(units=missing)
            for answer in (await nodes.require({name: order}, control.CostsMeasured)).values():
                measured = {u: rounded_cost(answer.costs.get(u, 0)) for u in missing}
                found |= cache.keep(model, measured)
        costs |= shared.keep(model, found) if shared else found
    return dict(sorted(costs.items()))
