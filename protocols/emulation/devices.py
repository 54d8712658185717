"""The device that each node is modelled as, and the speed and availability that an edge draws."""

from collections.abc import Sequence
from functools import lru_cache

from fedrig.errors import BadInput, suggestion
from fedrig.protocols.config.schema import MAX_EDGES, Experiment
from fedrig.protocols.emulation.distributions import distribution
from fedrig.protocols.emulation.profiles import DEFAULTS, DEVICES, Device
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.names import role_of

_OR_A_FILE = "Or name a .toml file from `fedrig calibrate`."


def _chosen(settings: Experiment, name: str) -> str | Device:
    """The device given for this very node, or else for its role."""
    role = role_of(name)
    return settings.devices.get(name) or settings.devices.get(role) or DEFAULTS[role]


def device_name(settings: Experiment, name: str) -> str:
    """The name of a node's device, for people."""
    return chosen if isinstance(chosen := _chosen(settings, name), str) else "your own"


def device_of(settings: Experiment, name: str) -> Device:
    """The device that a node is modelled as. An edge's has the speed that it has drawn."""
    chosen = _chosen(settings, name)
    device = DEVICES[chosen] if isinstance(chosen, str) else chosen
    if not settings.speeds or role_of(name) != "edge":
        return device
    speed = _drawn(settings.speeds, settings.seed, "speed", name)
    return device.model_copy(update={"slowdown": device.slowdown / speed})


def availability_of(settings: Experiment, edge: str) -> float:
    """An edge's chance of being there in any one round."""
    return _drawn(settings.availability or "1", settings.seed, "availability", edge)


@lru_cache(2 * MAX_EDGES)
def _drawn(stated: str, seed: int, purpose: str, edge: str) -> float:
    return float(distribution(stated).draw(keyed(seed, purpose, edge)))


def check_devices(settings: Experiment, names: Sequence[str]) -> None:
    """Raises `BadInput` if `devices` names a node or a device that does not exist."""
    for who, device in settings.devices.items():
        if who not in DEFAULTS and who not in names:
            hint = suggestion(who, [*DEFAULTS, *names[:5]])
            raise BadInput(f'devices names "{who}", which is no role or node of this run. {hint}')
        if isinstance(device, str) and device not in DEVICES:
            raise BadInput(
                f'There is no device "{device}". {suggestion(device, DEVICES)} {_OR_A_FILE}'
            )
