"""Fault injection: making the experiment's `faults` happen on the node that they name."""

import asyncio
import os
import time

from fedrig.node.metering.meter import Meter
from fedrig.node.network.peers import Peers
from fedrig.node.runtime.context import NodeContext
from fedrig.protocols.config.schema import Experiment, Fault
from fedrig.protocols.emulation.readings import AGGREGATION, TRAINING
from fedrig.protocols.events.node import DelayModelled, FaultInjected
from fedrig.protocols.topologies.names import role_of

KILLED = 137  # the exit status of a process that got SIGKILL
SLOW_SECONDS = 5.0
FOR_GOOD = 1e6  # seconds


class NodeKilled(BaseException):
    """Ends one of the nodes of a process. It is no `Exception`, so that no program can catch it."""

    def __init__(self, restart_seconds: float | None) -> None:
        self.restart_seconds = restart_seconds


def _is_only_modelled(settings: Experiment) -> bool:
    """Whether a slow node need not really wait. Other faults last for real seconds, and a slow
    node beside them is the way to give a killed or cut one the time to come back."""
    return settings.is_clock_modelled and all(fault.do == "slow" for fault in settings.faults)


def event_of(fault: Fault, settings: Experiment) -> FaultInjected:
    """What is logged when a fault strikes."""
    kind = DelayModelled if _is_only_modelled(settings) else FaultInjected
    return kind(do=fault.do, phase=fault.phase, for_seconds=fault.seconds)


async def inject(
    fault: Fault, context: NodeContext, peers: Peers, meter: Meter, settings: Experiment
) -> None:
    """Makes one fault happen now. Time spent slow or frozen also goes on the modelled clock.

    Where edges share a process, it strikes only its own edge, and looks the same to all others.
    """
    match fault.do:
        case "kill" if context.process.is_packed:
            raise NodeKilled(fault.seconds)
        case "kill":
            os._exit(KILLED)
        case "freeze" if context.process.is_packed:
            context.network.freeze(True)
            await asyncio.sleep(fault.seconds or FOR_GOOD)
            context.network.freeze(False)
        case "freeze":
            time.sleep(fault.seconds or FOR_GOOD)  # on the loop, so that heartbeats stop too
        case "cut":
            peers.cut(fault.seconds or FOR_GOOD)
        case "slow" if not _is_only_modelled(settings):
            await asyncio.sleep(fault.seconds or SLOW_SECONDS)
    if fault.do in ("slow", "freeze"):
        phase = TRAINING if role_of(peers.name) == "edge" else AGGREGATION
        meter.advance(meter.clock + (fault.seconds or SLOW_SECONDS), phase)
