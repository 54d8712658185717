"""The format of the mlsocket package, with a parser of our own, since its own may unpickle.

A message is a .npy file, then the three bytes "End", and its receiver acknowledges it. Only numeric
arrays are read. Their end is found from their header, because "End" can occur in the numbers.
"""

import asyncio
import io
import re
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

import numpy as np

from fedrig.errors import PeerError
from fedrig.protocols.arrays import Array

MAX_BYTES = 64 * 1024**2
MAX_HEADER_BYTES = 1024
MAX_CLIENTS = 256
MESSAGE_SECONDS = 60.0  # from a message's first byte to its last. An idle client may stay.
END, THEIR_ACKNOWLEDGEMENT = b"End", b"Complete"
# A client reads up to 1,024 bytes as this, and would swallow the start of a reply that follows.
ACKNOWLEDGEMENT = THEIR_ACKNOWLEDGEMENT.ljust(1024)
_MAGIC = b"\x93NUMPY"
_HEADER = re.compile(
    rb"\{'descr': '([<>|](?:f[248]|[iu][1248]|b1))', 'fortran_order': (True|False), "
    rb"'shape': \(((?:\d{1,10},? ?){0,8})\), \} *\n"
)


class Unanswerable(Exception):
    """This one request fails, and its client is told why."""


async def read_rows(reader: asyncio.StreamReader, first: bytes) -> Array:
    """One message, of which the `first` bytes have been read, as an array of numbers."""
    opening = first + await reader.readexactly(8 - len(first))
    if not opening.startswith(_MAGIC) or opening[6] not in (1, 2, 3):
        raise PeerError("send a NumPy array of numbers")
    length = int.from_bytes(await reader.readexactly(2 if opening[6] == 1 else 4), "little")
    header = _HEADER.fullmatch(await reader.readexactly(min(length, MAX_HEADER_BYTES)))
    if not header:
        raise PeerError("send a NumPy array of numbers")
    dtype, shape = np.dtype(header[1].decode()), [int(n) for n in re.findall(rb"\d+", header[3])]
    cells = int(np.prod(shape, dtype=object))
    if 8 * max([cells, *shape]) > MAX_BYTES:
        raise PeerError(f"send at most {MAX_BYTES // 8:,} numbers at a time")
    content = await reader.readexactly(cells * dtype.itemsize + len(END))
    if not content.endswith(END):
        raise PeerError("the array does not end where its header says")
    values = np.frombuffer(content, dtype, cells)
    return values.reshape(shape, order="F" if header[2] == b"True" else "C").astype(np.float64)


def framed(reply: Array | str) -> bytes:
    """A client takes "End" among the last 4 bytes of any read for the end, so it is kept out."""
    if isinstance(reply, str):
        return f"error: {reply}".encode() + END
    file, numbers = io.BytesIO(), np.array(reply, "<f4", order="C")
    raw = numbers.reshape(-1).view(np.uint8)
    while (at := raw.tobytes().find(END)) >= 0:
        raw[at + -at % 4 if at % 4 != 1 else at] ^= 1  # moves a number by under 1 in 30,000
    np.save(file, numbers)
    return file.getvalue() + END


class Service:
    """Answers mlsocket clients. It is plaintext, and offers predictions only."""

    def __init__(self, answer: Callable[[Array], Awaitable[Array]]) -> None:
        self._answer, self._clients = answer, 0

    async def talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serves one client. Give this to `asyncio.start_server`."""
        self._clients += 1
        try:
            while self._clients <= MAX_CLIENTS and (first := await reader.read(1)):
                async with asyncio.timeout(MESSAGE_SECONDS):
                    await self._one(reader, writer, first)
        except PeerError as error:
            writer.write(ACKNOWLEDGEMENT + framed(str(error)))
            with suppress(OSError):  # closing with bytes unread would reset, and lose the reason
                async with asyncio.timeout(1):
                    while await reader.read(65536):
                        pass
        except OSError, asyncio.IncompleteReadError:
            pass
        finally:
            self._clients -= 1
            writer.close()

    async def _one(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, first: bytes
    ) -> None:
        _acknowledge_at_once(writer)
        reply: Array | str
        try:
            reply = await self._answer(await read_rows(reader, first))
        except Unanswerable as error:
            reply = str(error)
        writer.write(ACKNOWLEDGEMENT + framed(reply))
        await writer.drain()
        if await reader.readexactly(len(THEIR_ACKNOWLEDGEMENT)) != THEIR_ACKNOWLEDGEMENT:
            raise PeerError("receive each reply before sending again")
        _acknowledge_at_once(writer)


def _acknowledge_at_once(writer: asyncio.StreamWriter) -> None:
    """The client's small writes each wait for TCP's acknowledgement, which Linux delays 40 ms."""
    if sys.platform == "linux":
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
