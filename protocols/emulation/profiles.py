"""What a device profile holds, and the built-in ones."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from fedrig.errors import suggestion
from fedrig.protocols.config.section import Section, setting
from fedrig.protocols.topologies.names import role_of

type ModelKind = Literal["dense", "convolutional", "recurrent"]
WATTS = ("idle_watts", "busy_watts")


class Device(Section):
    """The hardware that a node is modelled as, for its modelled time and energy."""

    idle_watts: float = setting(..., "The device's power while it waits, in watts.", ge=0)
    busy_watts: float = setting(..., "The device's whole power while it computes, in watts.", ge=0)
    slowdown: float = setting(
        1.0,
        "How many seconds the device needs for work that takes one CPU second on this machine.",
        gt=0,
    )
    cores: int = setting(
        1,
        "The device's number of cores. In `fedrig latency`, each answers one batch of requests at "
        "a time.",
        ge=1,
        le=4096,
    )
    send_nj_per_bit: float = setting(
        0.0, "The energy that the device's radio uses to send, in nanojoules a bit.", ge=0
    )
    receive_nj_per_bit: float = setting(
        0.0, "The energy that the device's radio uses to receive, in nanojoules a bit.", ge=0
    )
    step_seconds: dict[ModelKind, Annotated[float, Field(gt=0)]] = setting(
        {},
        "The times of training steps that `fedrig calibrate` measured on the device. A run works "
        "out `slowdown` from them.",
    )


# docs/time-and-energy.md gives each number's source, or says that it is assumed.
_RADIO: Any = {"send_nj_per_bit": 75, "receive_nj_per_bit": 50}
DEVICES = {
    "none": Device(idle_watts=0, busy_watts=0),
    "raspberry-pi-4": Device(idle_watts=2.3, busy_watts=5.4, slowdown=10, cores=4, **_RADIO),
    "jetson-nano": Device(idle_watts=1.9, busy_watts=6.8, slowdown=10, cores=4, **_RADIO),
    "mini-pc": Device(idle_watts=7, busy_watts=25, slowdown=2, cores=4, **_RADIO),
    "cloud-vm": Device(idle_watts=1.68, busy_watts=7.945, cores=2),
}
DEFAULTS = {"edge": "raspberry-pi-4", "fog": "jetson-nano", "cloud": "cloud-vm"}


def completed(devices: Mapping[str, object]) -> dict[str, object]:
    """The setting `devices`, in which a table may only say how a device differs from another.

    That other is the one that it is `like`. If it gives no watts, it is by default its role's.
    """
    found = dict(devices)
    for who in sorted(devices, key=lambda name: name not in DEFAULTS):  # roles first
        if not isinstance(table := devices[who], Mapping):
            continue
        role, own = role_of(str(who)), {k: v for k, v in table.items() if k != "like"}
        like = table.get("like")
        if like is None and table.keys().isdisjoint(WATTS):
            like = (who != role and found.get(role)) or DEFAULTS.get(role, "none")
        if isinstance(like, str) and like not in DEVICES:
            raise ValueError(
                f'There is no device "{like}". {suggestion(like, DEVICES)}'.rstrip(".")
            )
        base: Any = DEVICES[like] if isinstance(like, str) else like or {}
        if "slowdown" in own:  # which then stands, whatever was measured
            own["step_seconds"] = {}
        found[who] = dict(base) | own
    return found
