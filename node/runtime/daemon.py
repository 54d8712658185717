"""The daemon: stays in touch with the coordinator, and does one order of its at a time.

One asyncio loop owns every socket. Whatever computes for long runs in one worker thread, so that
heartbeats and messages from peers flow during training.
"""

import asyncio
import logging
import os
import socket
from functools import partial

from fedrig.errors import BadInput, RunFailed
from fedrig.node.calibration.reference import measure_device
from fedrig.node.metering.host import cpu_model, open_file_limit
from fedrig.node.runtime.context import NodeContext
from fedrig.node.runtime.printing import SENDER, PrintSender
from fedrig.node.serving.load_generator import LoadGenerator
from fedrig.node.serving.tier import TierServer
from fedrig.node.training.faults import NodeKilled
from fedrig.node.training.session import TrainingSession
from fedrig.protocols.config import plugins
from fedrig.protocols.events.owner import StandingsReceived
from fedrig.protocols.events.run import TablesCompared
from fedrig.protocols.messages import control, inference
from fedrig.protocols.messages.base import Message
from fedrig.protocols.version import build
from fedrig.protocols.wire.certificates import COORDINATOR
from fedrig.protocols.wire.connection import Connection

log = logging.getLogger(__name__)


class Daemon:
    """A node's connection to the coordinator, and the queue of orders that come over it.

    Attributes:
        failure: The error that kept it from carrying out an order, if there was one.
    """

    def __init__(self, context: NodeContext, by_hand: bool = False) -> None:
        self._context, self._by_hand = context, by_hand
        self._orders: asyncio.Queue[Message] = asyncio.Queue()
        self._ended: asyncio.Future[control.Stop] = asyncio.get_running_loop().create_future()
        self._tier, self._load_generator = TierServer(context), LoadGenerator(context)
        self.training = TrainingSession(context)
        self.failure: Exception | None = None

    async def run(self) -> control.Stop:
        """Serves one run. Raises `RunFailed` if the coordinator goes away, or `NodeKilled`."""
        coordinator = await self._context.network.dial(COORDINATOR, self._context.coordinator, self)
        tasks = [
            asyncio.create_task(self._obey(coordinator)),
            asyncio.create_task(self._context.process.keep_in_touch(coordinator, self._by_hand)),
        ]
        try:
            return await self._ended
        finally:
            for task in tasks:
                task.cancel()
            self._context.close()
            self.training.close()
            coordinator.abort("the run is over")

    def opened(self, connection: Connection) -> None:
        """Introduces this node."""
        options = self._context.options
        self._send(
            connection,
            control.Hello(
                version=build(),
                code={key: file.sha256 for key, file in options.code.items()},
                host=options.host or socket.gethostname(),
                pid=os.getpid(),
                process=self._context.process.id,
                is_packed=self._context.process.is_packed,
                open_files=open_file_limit(),
                cores=self._context.process.host.cores,
                cpu=cpu_model(),
                has_data=options.data is not None,
                demands=options.demands,
                label=options.label,
            ),
        )

    def received(self, connection: Connection, message: Message, size: int) -> None:
        """Acts on what cannot wait, and queues the orders."""
        if isinstance(message, control.Stop):
            if not self._ended.done():
                self._ended.set_result(message)
        elif isinstance(message, control.PeersLost):
            self.training.lose(message.names)
        elif isinstance(message, control.Compared):
            self._context.options.emit(TablesCompared(**vars(message)))
        elif isinstance(message, control.Standings):
            self._context.options.emit(StandingsReceived(message))
        elif not isinstance(message, control.Heartbeat):
            self._orders.put_nowait(message)

    def closed(self, connection: Connection, reason: str) -> None:
        """Ends `run`, unless `Stop` has."""
        if not self._ended.done():
            self._ended.set_exception(RunFailed(f"Lost the coordinator: {reason}."))

    async def _obey(self, coordinator: Connection) -> None:
        send = partial(self._send, coordinator)
        SENDER.set(printed := PrintSender(send))
        try:
            with plugins.blaming(self._context.options.code.values()):
                while True:
                    answer = await self._answer(await self._orders.get())
                    printed.finish_line()
                    send(answer)
        except NodeKilled as killed:
            if not self._ended.done():
                self._ended.set_exception(killed)
        except Exception as error:
            printed.finish_line()
            self.failure, is_bad_input = error, isinstance(error, BadInput)
            reason = str(error) if is_bad_input else f"{type(error).__name__}: {error!s:.2000}"
            if not is_bad_input:
                log.exception("%s could not carry out an order", self._context.name)
            # What is wrong on somebody else's machine is no reason to end the run.
            send(control.Failed(reason=reason, bad_input=is_bad_input and not self._by_hand))

    def _send(self, coordinator: Connection, message: Message) -> None:
        """But for heartbeats, all that the coordinator hears from this node goes through here."""
        allowed = self._context.policy.to_coordinator(message)
        if not isinstance(message, control.Printed) or allowed == message:
            coordinator.send(allowed)

    async def _answer(self, order: Message) -> Message:
        self._context.cpu.claim()
        log.debug("%s: %s", self._context.name, type(order).__name__)
        if isinstance(order, inference.Serve):
            return await self._tier.serve(order)
        if isinstance(order, inference.LoadTest):
            return await self._load_generator.run(order)
        if isinstance(order, control.MeasureDevice):
            return await self._context.worker(partial(measure_device))
        return await self.training.answer(order)
