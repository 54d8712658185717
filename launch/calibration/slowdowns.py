"""From a device's measured steps to its slow-down against this machine, for a run's model."""

from collections.abc import Mapping
from statistics import geometric_mean
from typing import get_args

from fedrig.coordinator.setup.unit_costs import CostFile, rounded_cost
from fedrig.launch.forkserver import calls
from fedrig.launch.forkserver.offload import offload
from fedrig.node.metering.host import cpu_model
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.profiles import Device, ModelKind

KINDS: tuple[ModelKind, ...] = get_args(ModelKind.__value__)
_KIND_OF: dict[str, ModelKind] = {
    "logistic": "dense",
    "mlp": "dense",
    "cnn": "convolutional",
    "gru": "recurrent",
    "lstm": "recurrent",
}
_REFERENCE = "reference models"


def own_step_seconds(just_measured: Mapping[ModelKind, float] | None = None) -> dict[str, float]:
    """This machine's steps of the reference models. The first measurement is kept."""
    cache = CostFile.in_cache(cpu_model())
    if len(known := cache.known(_REFERENCE, KINDS)) == len(KINDS):
        return known
    measured = just_measured or offload(calls.measure_device).step_seconds
    return cache.keep(
        _REFERENCE, {str(kind): rounded_cost(seconds) for kind, seconds in measured.items()}
    )


def slowdown_of(step_seconds: Mapping[ModelKind, float], model: str) -> float:
    """By the reference model of this model's kind. For the user's own, by all of them."""
    own, kind = own_step_seconds(), _KIND_OF.get(model)
    kinds = [kind] if kind and kind in step_seconds else list(step_seconds)
    return float(f"{geometric_mean(step_seconds[each] / own[each] for each in kinds):.4g}")


def with_slowdowns(settings: Experiment) -> Experiment:
    """The same settings, in which each measured device has a slow-down in place of its steps."""
    worked_out = {
        who: device.model_copy(
            update={
                "slowdown": slowdown_of(device.step_seconds, settings.model),
                "step_seconds": {},
            }
        )
        for who, device in settings.devices.items()
        if isinstance(device, Device) and device.step_seconds
    }
    devices = settings.devices | worked_out
    return settings.model_copy(update={"devices": devices}) if worked_out else settings
