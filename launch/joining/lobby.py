"""The launcher's part in a lobby: which sizes suit the experiment, and the key that starts it."""

import os
import select
import sys
from functools import partial

from fedrig.coordinator.audience.lobby import LobbyRules
from fedrig.errors import BadInput
from fedrig.launch.cluster.placement import Placement
from fedrig.launch.run import planning
from fedrig.launch.watch.client import LivePage
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.topologies.registry import topology_of

CAPACITY = 200  # edges, unless `edges` says otherwise
LIKELY_SIZES = (30, 4)


def with_capacity(given: Experiment, placement: Placement) -> Experiment:
    """The settings while the lobby is open. Raises `BadInput` now if no class could run them."""
    capacity = given.edges or max(CAPACITY, placement.wait)
    if placement.wait > capacity:
        raise BadInput(f"--wait {placement.wait} is more than the run's {capacity} edges.")
    faults = []
    for size in dict.fromkeys(min(size, capacity) for size in (*LIKELY_SIZES, capacity)):
        if not (fault := _objection(given, size)):
            return given.model_copy(update={"edges": capacity})
        faults.append(fault)
    raise BadInput(faults[0])


def lobby_rules(
    settings: Experiment, placement: Placement, page: LivePage | None, is_size_fixed: bool
) -> LobbyRules:
    """The run starts at the Enter key, the page's button, or `placement.wait` edges."""
    key = _EnterKey()

    def is_start_wanted() -> bool:
        if key.is_at_end and not (page or placement.wait):
            raise BadInput(
                "There is no terminal to press Enter in, so nothing could start this run. Add "
                "--watch for a start button, or --wait N to start when N edges are in."
            )
        return key.was_pressed() or bool(page and page.take_start())

    return LobbyRules(
        is_start_wanted,
        placement.wait,
        placement.spare,
        is_size_fixed,
        settings.privacy_unit is not None,
        lambda edges: topology_of(settings).names(edges, settings.fogs),
        (lambda edges: None) if is_size_fixed else partial(_objection, settings),
    )


def _objection(settings: Experiment, edges: int) -> str | None:
    try:
        planning.plan_if_known(settings.model_copy(update={"edges": edges}), by_hand=edges)
    except BadInput as error:
        return str(error)
    return None


class _EnterKey:
    """Looks at standard input without waiting, so that nothing is left reading it afterwards."""

    def __init__(self) -> None:
        self.is_at_end = False

    def was_pressed(self) -> bool:
        """Since the last look."""
        if sys.platform == "win32":
            import msvcrt

            return msvcrt.kbhit() and msvcrt.getwch() == "\r"
        try:
            is_in_background = os.isatty(0) and os.tcgetpgrp(0) != os.getpgrp()
            if self.is_at_end or is_in_background or not select.select([0], [], [], 0)[0]:
                return False
            typed = os.read(0, 4096)
        except OSError:
            typed = b""
        self.is_at_end = not typed
        return b"\n" in typed
