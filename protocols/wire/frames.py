"""Messages to bytes and back. No I/O happens here.

A frame is a 16-byte prefix (magic, header length, payload length), the header, then raw arrays.
"""

import struct
import threading
from collections.abc import Generator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from fedrig.errors import PeerError
from fedrig.protocols.arrays import SMALL_BYTES
from fedrig.protocols.messages.base import Message, from_plain, to_plain
from fedrig.protocols.wire import header

MAGIC = b"FRG1"
PREFIX = struct.Struct("!4sIQ")
MAX_HEADER_BYTES = 2 * 1024**2  # a report may name 10,000 edges several times; checking takes 0.1 s
MAX_PAYLOAD_BYTES = 8 * 1024**3  # a 2 GB model with the state of a server optimiser


@dataclass(frozen=True)
class Frame:
    """An encoded message. Large arrays are referred to, not copied."""

    pieces: list[memoryview]
    size: int


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.ravel().data.cast("B")


def encode(message: Message) -> Frame:
    """A message as the bytes to send."""
    pickled, arrays = header.dump(to_plain(message))
    payload_bytes = sum(array.nbytes for array in arrays)
    if len(pickled) > MAX_HEADER_BYTES or payload_bytes > MAX_PAYLOAD_BYTES:
        raise ValueError(f"this {type(message).__name__} message is too large to send")
    head = PREFIX.pack(MAGIC, len(pickled), payload_bytes) + pickled
    pieces = [memoryview(head), *(_bytes_of(array) for array in arrays if array.size)]
    if payload_bytes < SMALL_BYTES:
        pieces = [memoryview(b"".join(pieces))]
    return Frame(pieces, len(head) + payload_bytes)


@lru_cache(8)
def _scratch_of(thread: int) -> memoryview:
    """A thread's decoders share one, since each takes its bytes out before the next is fed."""
    return _bytes_of(np.empty(SMALL_BYTES, np.uint8))


class Decoder:
    """Write into `buffer()`, then call `advance` with the count, and get whole messages back.

    Large arrays are filled in place. After a `PeerError` the decoder is of no further use.
    """

    def __init__(self) -> None:
        self._scratch = _scratch_of(threading.get_ident())
        self._whole: list[tuple[Message, int]] = []
        self._parts = self._parse()
        self._wanted = next(self._parts)

    def buffer(self) -> memoryview:
        """Where the next bytes are to be written."""
        return self._wanted if len(self._wanted) >= SMALL_BYTES else self._scratch

    def advance(self, count: int) -> list[tuple[Message, int]]:
        """The messages that these bytes completed, each with the size of its frame."""
        if len(self._wanted) >= SMALL_BYTES:
            self._wanted = self._wanted[count:] or next(self._parts)
        else:
            at = 0
            while at < count:
                taken = min(count - at, len(self._wanted))
                self._wanted[:taken] = self._scratch[at : at + taken]
                at += taken
                self._wanted = self._wanted[taken:] or next(self._parts)
        whole, self._whole = self._whole, []
        return whole

    def _parse(self) -> Generator[memoryview]:
        """Yields each stretch of memory that the stream must fill next."""
        prefix = bytearray(PREFIX.size)
        while True:
            yield memoryview(prefix)
            yield from self._parse_frame(*PREFIX.unpack(prefix))

    def _parse_frame(
        self, magic: bytes, header_bytes: int, payload_bytes: int
    ) -> Generator[memoryview]:
        if magic != MAGIC:
            raise PeerError("these bytes are not a fedrig frame")
        if not 0 < header_bytes <= MAX_HEADER_BYTES or payload_bytes > MAX_PAYLOAD_BYTES:
            raise PeerError("a frame's length is beyond the limit")
        pickled = bytearray(header_bytes)
        yield memoryview(pickled)
        value, arrays = header.load(bytes(pickled), payload_bytes)
        yield from (_bytes_of(array) for array in arrays if array.size)
        try:
            message = from_plain(value)
        except (ValidationError, ValueError) as error:
            raise PeerError(f"a message is not valid ({error!s:.200})") from error
        self._whole.append((message, PREFIX.size + header_bytes + payload_bytes))
