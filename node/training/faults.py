"""Fault injection: making the experiment's `faults` happen on the node that they name."""

import asyncio
import os
import time

from fedrig.node.metering.meter import Meter
from fedrig.node.network.peers import Peers
from fedrig.protocols.config.schema import Fault
from fedrig.protocols.emulation.readings import AGGREGATION, TRAINING
from fedrig.protocols.topologies.names import role_of

KILLED = 137  # the exit status of a process that got SIGKILL
SLOW_SECONDS = 5.0
FOR_GOOD = 1e6  # seconds


async def inject(fault: Fault, peers: Peers, meter: Meter) -> None:
    """Makes one fault happen now. A slow node's delay also goes on its modelled clock."""
    match fault.do:
        case "kill":
            os._exit(KILLED)
        case "freeze":
            time.sleep(fault.seconds or FOR_GOOD)  # on the loop, so that heartbeats stop too
        case "cut":
            peers.cut(fault.seconds or FOR_GOOD)
        case "slow":
            await asyncio.sleep(seconds := fault.seconds or SLOW_SECONDS)
            phase = TRAINING if role_of(peers.name) == "edge" else AGGREGATION
            meter.advance(meter.clock + seconds, phase)
