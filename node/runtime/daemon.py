"""The daemon: stays in touch with the coordinator, and does one order of its at a time.

One asyncio loop owns every socket. Whatever computes for long runs in one worker thread, so that
heartbeats and parcels flow during training.
"""

import asyncio
import os
import socket
import traceback

from fedrig.errors import BadInput, RunFailed
from fedrig.node.metering.host import cores, cpu_model
from fedrig.node.runtime.context import NodeContext
from fedrig.node.serving.load_generator import LoadGenerator
from fedrig.node.serving.tier import TierServer
from fedrig.node.training.session import TrainingSession
from fedrig.protocols.config import plugins
from fedrig.protocols.messages import control, inference
from fedrig.protocols.messages.base import Message
from fedrig.protocols.version import build
from fedrig.protocols.wire.certificates import COORDINATOR
from fedrig.protocols.wire.connection import Connection

# Long, because a launcher that was paused with Ctrl-Z may go on. A dead one closes the connection.
ORPHAN_BEATS = 900
SILENT_BEATS_BY_HAND = 30  # such a node may be behind a network that drops without a word


class Daemon:
    def __init__(self, context: NodeContext, by_hand: bool = False) -> None:
        self._context, self._by_hand = context, by_hand
        self._orders: asyncio.Queue[Message] = asyncio.Queue()
        self._ended: asyncio.Future[control.Stop] = asyncio.get_running_loop().create_future()
        self.training, self._relay, self._sensor = (
            TrainingSession(context),
            TierServer(context),
            LoadGenerator(context),
        )
        self.failure: Exception | None = None

    async def run(self) -> control.Stop:
        """Serves one run. Raises `RunFailed` if the coordinator goes away without a word."""
        self._control = await self._context.network.dial(
            COORDINATOR, self._context.coordinator, self
        )
        tasks = [asyncio.create_task(self._obey()), asyncio.create_task(self._beat())]
        try:
            return await self._ended
        finally:
            for task in tasks:
                task.cancel()
            self._context.close()
            self.training.close()
            self._control.abort("the run is over")

    async def _beat(self) -> None:
        silent = 0
        while silent < (SILENT_BEATS_BY_HAND if self._by_hand else ORPHAN_BEATS):
            await asyncio.sleep(control.BEAT_SECONDS)
            self._control.send(control.Heartbeat())
            self.training.read_counters()
            silent, self._control.heard = 0 if self._control.heard else silent + 1, False
        self._control.abort("it has gone silent")

    def opened(self, connection: Connection) -> None:
        options = self._context.options
        connection.send(
            control.Hello(
                version=build(),
                code={key: plugins.digest(path) for key, path in options.code.items()},
                host=options.host or socket.gethostname(),
                pid=os.getpid(),
                cores=cores(),
                cpu=cpu_model(),
                has_data=options.data is not None,
            )
        )

    def received(self, connection: Connection, message: Message, size: int) -> None:
        if isinstance(message, control.Stop):
            if not self._ended.done():
                self._ended.set_result(message)
        elif isinstance(message, control.PeerLost):
            self.training.lose(message.name)
        elif not isinstance(message, control.Heartbeat):
            self._orders.put_nowait(message)

    def closed(self, connection: Connection, reason: str) -> None:
        if not self._ended.done():
            self._ended.set_exception(RunFailed(f"Lost the coordinator: {reason}."))

    async def _obey(self) -> None:
        try:
            while True:
                with plugins.blaming(self._context.options.code.values()):
                    self._control.send(await self._answer(await self._orders.get()))
        except Exception as error:
            self.failure, is_bad_input = error, isinstance(error, BadInput)
            reason = str(error) if is_bad_input else f"{type(error).__name__}: {error!s:.2000}"
            if not is_bad_input:
                traceback.print_exc()
            if self._context.options.data is not None:  # a message may quote a cell
                reason = "an error that its owner has been shown"
            # What is wrong on somebody else's machine is no reason to end the run.
            self._control.send(
                control.Failed(reason=reason, bad_input=is_bad_input > self._by_hand)
            )

    async def _answer(self, order: Message) -> Message:
        if isinstance(order, inference.Serve):
            return await self._relay.serve(order)
        if isinstance(order, inference.LoadTest):
            return await self._sensor.sense(order)
        return await self.training.answer(order)
