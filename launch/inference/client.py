"""Asking a running `fedrig serve` from Python."""

import asyncio
import os
import threading
from typing import Any

import numpy as np
import pandas as pd

from fedrig.datasets.requests import as_request
from fedrig.datasets.tabular.encoding import Encoding
from fedrig.errors import BadInput, RunFailed
from fedrig.launch.inference.answers import with_answers
from fedrig.launch.inference.predict import new_rows, with_overrides
from fedrig.protocols.aio import quick_loop
from fedrig.protocols.arrays import FloatRows
from fedrig.protocols.messages.inference import PredictRequest
from fedrig.protocols.wire.certificates import COORDINATOR
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import JOIN_CODE, JoinCode, Refused, enrol
from fedrig.protocols.wire.tls import TlsNetwork

ANSWER_SECONDS = 600.0
NUMBERS_A_REQUEST = 4_000_000  # or about that: windows that overlap are sent in full


class Client:
    """A connection to `fedrig serve`, under TLS. The code may also be in FEDRIG_JOIN_CODE.

    Example:
        with fedrig.Client("127.0.0.1:7400", code) as client:
            client.predict(patients)
    """

    def __init__(self, address: str, code: str | None = None) -> None:
        self._loop = quick_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._lock = threading.Lock()
        self._connection: Any = None
        try:
            self._wait(self._connect(address, code or os.environ.get(JOIN_CODE, "")))
        except BaseException:
            self.close()
            raise

    def _wait(self, work: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(ANSWER_SECONDS)

    async def _connect(self, text: str, code: str) -> None:
        address, self._inbox = Address.read(text), asyncio.Queue[Any]()
        try:
            network = TlsNetwork(await enrol(address, JoinCode.read(code), ""))
            self._connection = await network.dial(COORDINATOR, address, self)
        except Refused as error:
            raise BadInput(str(error)) from None
        except OSError as error:
            raise RunFailed(f"Nothing answers at {address}: {error}.") from None
        welcome = await self._next()
        self.encoding, self._column_group = (
            Encoding.model_validate_json(welcome.encoding),
            welcome.column_group,
        )

    async def _next(self) -> Any:
        if isinstance(message := await self._inbox.get(), str):
            self._inbox.put_nowait(message)
            raise RunFailed(f"The server is gone: {message}.")
        return message

    def probabilities(self, rows: Any) -> FloatRows:
        """Rows × classes, for an array of raw rows in the order of `encoding.columns`.

        A model of windows or images takes an array of those. Without classes, the one column holds
        the predicted number or the risk.
        """
        is_bytes = getattr(rows, "dtype", None) == np.uint8
        raw = np.atleast_2d(np.array(rows, np.uint8 if is_bytes else np.float64))
        request = PredictRequest(
            id=0, tier="edge", rows=raw.reshape(len(raw), -1) if raw.ndim > 4 else raw
        )
        with self._lock:
            self._loop.call_soon_threadsafe(self._connection.send, request)
            answer = self._wait(self._next())
        if answer.refusal:
            raise RunFailed(f"The server refused: {answer.refusal}.")
        return np.asarray(answer.probabilities)

    def predict(self, table: object, **reading: Any) -> pd.DataFrame:
        """As `fedrig.predict`. It also takes the arrays that `probabilities` does."""
        # The server has already put a regression's outputs in their own unit.
        encoding = with_overrides(self.encoding, reading).model_copy(update={"outcome": None})
        if isinstance(table, np.ndarray) and not encoding.form.shape:
            outputs = self.probabilities(table)
            return with_answers(pd.DataFrame(index=range(len(outputs))), encoding, outputs)
        found, frame = new_rows(table, self.encoding, self._column_group, reading)
        numbers = len(found.rows) * np.prod(self.encoding.input_shape)
        parts = np.array_split(np.arange(len(found.rows)), 1 + numbers // NUMBERS_A_REQUEST)
        answers = [self.probabilities(as_request(found.rows.take(part))) for part in parts]
        return with_answers(frame, encoding, np.concatenate(answers))

    def close(self) -> None:
        """Hangs up."""

        async def hang_up() -> None:
            if self._connection:
                self._connection.abort("closed")
            await asyncio.sleep(0.01)
            await self._loop.shutdown_default_executor()

        if not self._loop.is_closed():
            self._wait(hang_up())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def opened(self, connection: object) -> None:
        """Part of `Handler`."""

    def received(self, connection: object, message: object, size: int) -> None:
        """Part of `Handler`: an answer has come."""
        self._inbox.put_nowait(message)

    def closed(self, connection: object, reason: str) -> None:
        """Part of `Handler`: the server is gone."""
        self._inbox.put_nowait(reason)
