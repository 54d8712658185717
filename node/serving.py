"""Answering from raw rows. Whatever is waiting goes through the model as one batch."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from fedrig.datasets.encoding import Encoder, Encoding
from fedrig.node.engine import process
from fedrig.node.engine.compiling import tensor
from fedrig.node.engine.neural_net import NeuralNet
from fedrig.node.engine.predicting import Predictor, piece_for
from fedrig.node.worker import Worker
from fedrig.protocols.questions import Answer, Question
from fedrig.protocols.settings import Experiment
from fedrig.protocols.wire.message import DoubleRows, FloatRows, Floats

QUEUE_ROWS = 1024
PIECES = (1, 16, 256)  # a lone question pays for no padding, and a crowd for few calls


def net_with(settings: Experiment, encoding: Encoding, file: Path | None = None) -> NeuralNet:
    process.use_threads(settings.threads)
    net = NeuralNet(settings, encoding.width, len(encoding.classes), len(encoding.column_groups))
    if file:
        net.load(file)
    return net


def weights_in(settings: Experiment, encoding: Encoding, file: Path) -> Floats:
    return net_with(settings, encoding, file).weights()


def predict(settings: Experiment, encoding: Encoding, file: Path, inputs: FloatRows) -> FloatRows:
    net = net_with(settings, encoding, file)
    return Predictor(net, piece_for(len(inputs))).probabilities(net.weights(), inputs)


class Answerer:
    """The compiled model, behind the run's encoding."""

    def __init__(self, net: NeuralNet, encoding: Encoding, weights: Floats, view: int = 0) -> None:
        self.columns, self._weights, self._view = len(encoding.columns), tensor(weights), view
        self._encoder = Encoder(encoding, encoding.columns)
        self._predictors = {piece: Predictor(net, piece) for piece in PIECES}

    def __call__(self, rows: DoubleRows) -> FloatRows:
        piece = next((piece for piece in PIECES if len(rows) <= 2 * piece), PIECES[-1])
        inputs = self._encoder(rows, np.full(len(rows), self._view, np.int32))
        return self._predictors[piece].probabilities(self._weights, inputs)


@dataclass(frozen=True)
class _Waiting:
    question: Question
    reply: Callable[[Answer], None]
    since: float


class Server:
    """`slowdown` makes each batch take as long as it would on a slower device."""

    def __init__(
        self,
        answerer: Answerer,
        worker: Worker,
        slowdown: float = 1.0,
        queue_rows: int = QUEUE_ROWS,
    ) -> None:
        self._answerer, self._worker = answerer, worker
        self._slowdown, self._queue_rows = slowdown, queue_rows
        self._waiting: list[_Waiting] = []
        self._rows = 0
        self._task: asyncio.Task[None] | None = None

    def ask(self, question: Question, reply: Callable[[Answer], None]) -> None:
        count, columns = question.rows.shape
        if columns != self._answerer.columns:
            reply(Answer(id=question.id, refusal=f"a row has {self._answerer.columns} values"))
        elif self._waiting and self._rows + count > self._queue_rows:
            reply(Answer(id=question.id, refusal="busy"))
        else:
            self._waiting.append(_Waiting(question, reply, time.perf_counter()))
            self._rows += max(1, count)
            if not self._task or self._task.done():
                self._task = asyncio.create_task(self._work())

    async def _work(self) -> None:
        while batch := self._waiting:
            self._waiting, self._rows = [], 0
            rows = np.concatenate([waiting.question.rows for waiting in batch])
            size = ("answer", len(rows).bit_length()) if self._slowdown <= 1 else None
            found, began, seconds = await self._worker(partial(self._compute, rows), size)
            at = 0
            for waiting in batch:
                own = found[at : (at := at + len(waiting.question.rows))]
                waiting.reply(
                    Answer(
                        id=waiting.question.id,
                        probabilities=own,
                        queue_seconds=began - waiting.since,
                        compute_seconds=seconds,
                        batch=len(batch),
                    )
                )

    def _compute(self, rows: DoubleRows) -> tuple[FloatRows, float, float]:
        began, cpu = time.perf_counter(), time.thread_time()
        found = self._answerer(rows)
        if self._slowdown > 1:
            time.sleep((time.thread_time() - cpu) * (self._slowdown - 1))
        return found, began, time.perf_counter() - began
