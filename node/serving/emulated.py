"""The request queue of an emulated device: its cores are timers, and its answers are looked up.

So one small machine can play many devices, of any speed and number of cores, and its own load does
not lengthen their queues.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from math import ceil

from fedrig.protocols.emulation.profiles import Device
from fedrig.protocols.messages.inference import PredictRequest, PredictResponse, TimedModel

type Reply = Callable[[PredictResponse], None]


class EmulatedBatcher:
    """As `Batcher`, with several cores. One that comes free takes its share of what is waiting."""

    def __init__(self, model: TimedModel, device: Device, queue_rows: int) -> None:
        self._model, self._device, self._queue_rows = model, device, queue_rows
        self._loop, self._free_cores = asyncio.get_running_loop(), device.cores
        self._waiting: deque[tuple[int, Reply, float]] = deque()  # with when each came

    @property
    def is_busy(self) -> bool:
        """Whether a request would have to wait."""
        return not self._free_cores

    def ask(self, request: PredictRequest, reply: Reply) -> None:
        """Calls `reply` with the response: later, or at once if the queue is full."""
        if len(self._waiting) >= self._queue_rows:
            reply(PredictResponse(id=request.id, refusal="busy"))
            return
        self._waiting.append((request.id, reply, now := self._loop.time()))
        if self._free_cores:
            self._free_cores -= 1
            self._start_batch(now)

    def _start_batch(self, free_since: float) -> None:
        """It starts when the core was due to be free, so that late timers do not add up."""
        model, count = self._model, ceil(len(self._waiting) / self._device.cores)
        batch = [self._waiting.popleft() for _ in range(count)]
        began = max(free_since, batch[-1][2])
        seconds = self._device.slowdown * (model.batch_seconds + count * model.row_seconds)

        def finish() -> None:
            if self._waiting:
                self._start_batch(began + seconds)
            else:
                self._free_cores += 1
            for id, reply, since in batch:
                reply(
                    PredictResponse(
                        id=id,
                        probabilities=model.outputs[id % len(model.outputs)][None],
                        queue_seconds=began - since,
                        compute_seconds=seconds,
                        batch=count,
                    )
                )

        self._loop.call_at(began + seconds, finish)
