"""The queue of prediction requests in front of a model."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf

import numpy as np

from fedrig.datasets.requests import checked
from fedrig.errors import BadInput
from fedrig.node.runtime.worker import Worker
from fedrig.node.serving.model import ServedModel
from fedrig.protocols.arrays import Array, FloatRows
from fedrig.protocols.messages.inference import PredictRequest, PredictResponse

QUEUE_ROWS = 1024
CHEAP_ROW_SECONDS = 50e-6  # of the model, for a row: about what a request's two messages cost


@dataclass(frozen=True)
class _Waiting:
    """A request in the queue."""

    id: int
    rows: Array
    reply: Callable[[PredictResponse], None]
    since: float


class Batcher:
    """Queues prediction requests, and puts all that are waiting through the model as one batch.

    When the queue is full, a request is refused, unless the model is cheap. Then it is the messages
    that take the time, a refusal would cost nearly as much as an answer, and a server that refused
    half of its load would have no time left for the rest. So the queue is answered there and then,
    and meanwhile further requests wait in their connections.

    `slowdown` makes each batch take as long as it would on a slower device.
    """

    def __init__(
        self,
        model: ServedModel,
        worker: Worker,
        slowdown: float = 1.0,
        queue_rows: int = QUEUE_ROWS,
    ) -> None:
        self._model, self._worker = model, worker
        self._slowdown, self._queue_rows = slowdown, queue_rows
        self._waiting: list[_Waiting] = []
        self._rows = 0
        self._row_seconds = inf  # the least that a row has taken
        self._task: asyncio.Task[None] | None = None

    @property
    def is_busy(self) -> bool:
        """Whether a request would have to wait."""
        return self._task is not None and not self._task.done()

    def ask(self, request: PredictRequest, reply: Callable[[PredictResponse], None]) -> None:
        """Calls `reply` with the response: later, or at once if the request is refused."""
        try:
            rows = checked(request.rows, self._model.encoding)
        except BadInput as error:
            reply(PredictResponse(id=request.id, refusal=str(error)))
            return
        if self._waiting and self._rows + len(rows) > self._queue_rows:
            if self._row_seconds > CHEAP_ROW_SECONDS or self._slowdown > 1:
                reply(PredictResponse(id=request.id, refusal="busy"))
                return
            batch, waiting_rows = self._take()
            self._answer(batch, *self._compute(waiting_rows))
        self._waiting.append(_Waiting(request.id, rows, reply, time.perf_counter()))
        self._rows += max(1, len(rows))
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._work())

    async def _work(self) -> None:
        while self._waiting:
            batch, rows = self._take()
            cost_key = ("answer", len(rows).bit_length()) if self._slowdown <= 1 else None
            self._answer(batch, *await self._worker(partial(self._compute, rows), cost_key))

    def _take(self) -> tuple[list[_Waiting], Array]:
        batch, self._waiting, self._rows = self._waiting, [], 0
        return batch, np.concatenate([waiting.rows for waiting in batch])

    def _answer(
        self, batch: list[_Waiting], found: FloatRows, began: float, seconds: float
    ) -> None:
        at = 0
        for waiting in batch:
            own = found[at : (at := at + len(waiting.rows))]
            waiting.reply(
                PredictResponse(
                    id=waiting.id,
                    probabilities=own,
                    queue_seconds=began - waiting.since,
                    compute_seconds=seconds,
                    batch=len(batch),
                )
            )

    def _compute(self, rows: Array) -> tuple[FloatRows, float, float]:
        began, cpu = time.perf_counter(), self._model.cpu_time()
        found = self._model(rows)
        busy = self._model.cpu_time() - cpu
        self._row_seconds = min(self._row_seconds, busy / max(1, len(rows)))
        if self._slowdown > 1:
            time.sleep(busy * (self._slowdown - 1))
        return found, began, time.perf_counter() - began
