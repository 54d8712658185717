"""An asyncio transport over a non-blocking TLS socket.

The event loops have their own, but those pass every byte through buffers that grow to about a
megabyte for each connection and never shrink. A cloud with thousands of edges cannot afford that.
Here OpenSSL reads and writes the socket itself, and an idle connection holds no buffer.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

BYTES_A_TURN = 4 * 1024**2  # read or written on one connection, before the loop serves the others
CLOSE_SECONDS = 30.0  # for the other end to hang up in turn
_NOTHING = memoryview(b"")
_NOT_NOW = (ssl.SSLWantReadError, ssl.SSLWantWriteError)


def _clear_openssl_errors() -> None:
    """To be called after a TLS socket has failed, before the thread uses any other.

    OpenSSL keeps one queue of errors for each thread, and Python leaves a failed system call in it.
    The next read that would have to wait, on any connection, is then reported as that failure, so
    one peer's end would take healthy ones with it. Python has no call that empties the queue, but
    it does so whenever it raises an `SSLError`.
    """
    with suppress(ssl.SSLError):
        _spare_context().set_ciphers("-")


@cache
def _spare_context() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


async def shake_hands(
    raw: socket.socket, context: ssl.SSLContext, *, server: bool
) -> ssl.SSLSocket:
    """Starts TLS on a connected socket. It is closed if that fails or is cancelled."""
    loop = asyncio.get_running_loop()
    with raw:  # once it is wrapped, this closes nothing
        raw.setblocking(False)
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        secure = context.wrap_socket(raw, server_side=server, do_handshake_on_connect=False)
    try:
        while True:
            try:
                secure.do_handshake()
                return secure
            except ssl.SSLWantReadError:
                watch, unwatch = loop.add_reader, loop.remove_reader
            except ssl.SSLWantWriteError:
                watch, unwatch = loop.add_writer, loop.remove_writer
            watch(secure.fileno(), (ready := asyncio.Event()).set)
            try:
                await ready.wait()
            finally:
                unwatch(secure.fileno())
    except BaseException:
        secure.close()
        _clear_openssl_errors()
        raise


class TlsTransport(asyncio.Transport):
    """Carries one protocol's bytes. It copies nothing, so it takes one write at a time.

    If the socket cannot take all of a write, the protocol is told to pause until it has.
    `before_io` is called whenever the loop turns to this connection, and `ended` once at its end.
    """

    def __init__(
        self,
        secure: ssl.SSLSocket,
        protocol: asyncio.BufferedProtocol,
        before_io: Callable[[], None],
        ended: Callable[[TlsTransport], None],
    ) -> None:
        super().__init__({"socket": secure})
        self._socket, self._file, self._protocol = secure, secure.fileno(), protocol
        self._before_io, self._ended = before_io, ended
        self._loop = asyncio.get_running_loop()
        self._unsent = _NOTHING
        self._is_open, self._is_closing, self._is_frozen = True, False, False
        self._rest_is_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._loop.add_reader(self._file, self._read)

    def write(self, data: Any) -> None:
        if not self._is_closing:
            self._unsent = memoryview(data)
            if self._is_frozen or not self._send():
                self._protocol.pause_writing()
                if not self._is_frozen:
                    self._loop.add_writer(self._file, self._write_more)

    def is_closing(self) -> bool:
        return self._is_closing

    def close(self) -> None:
        """Ends our side after what was written, and waits for the other's.

        To close a socket that has unread bytes would reset it, and the peer could lose our last.
        """
        if not self._is_closing:
            self._is_closing = True
            self._timer = self._loop.call_later(CLOSE_SECONDS, self.abort)
            self._finish_closing()

    def abort(self) -> None:
        if self._is_open:
            self._is_open, self._is_closing, self._unsent = False, True, _NOTHING
            self._unwatch()
            self._socket.close()
            if self._timer:
                self._timer.cancel()
            self._ended(self)
            self._loop.call_soon(self._protocol.connection_lost, None)

    def freeze(self, is_frozen: bool) -> None:
        """While it is frozen nothing is read or written, as if this process had been stopped."""
        self._is_frozen = is_frozen
        self._unwatch()
        if not is_frozen:
            self._loop.add_reader(self._file, self._read)
            self._loop.call_soon(self._read)  # OpenSSL may hold the rest of a record
            if self._unsent:
                self._loop.add_writer(self._file, self._write_more)

    def _unwatch(self) -> None:
        self._loop.remove_reader(self._file)
        self._loop.remove_writer(self._file)

    def _send(self) -> bool:
        """Whether all is out. OpenSSL takes one record of 16 kB at a time."""
        unsent, send = self._unsent, self._socket.send
        leave = max(0, len(unsent) - BYTES_A_TURN)
        try:
            while len(unsent) > leave:
                unsent = unsent[send(unsent) :]
        except _NOT_NOW:
            pass
        except OSError:  # `_read` finds the end, after whatever the peer had sent before it
            unsent, self._is_closing = _NOTHING, True
            _clear_openssl_errors()
        self._unsent = unsent or _NOTHING  # an empty view would still keep its array alive
        return not unsent

    def _write_more(self) -> None:
        self._before_io()
        if self._send():
            self._loop.remove_writer(self._file)
            self._finish_closing()
            self._protocol.resume_writing()

    def _finish_closing(self) -> None:
        if self._is_closing and not self._unsent:
            with suppress(OSError):  # SSLSocket's own would go on to read without TLS
                socket.socket.shutdown(self._socket, socket.SHUT_WR)

    def _read(self) -> None:
        """Fills the protocol's buffer at most twice, since it may hold hundreds of messages."""
        self._before_io()
        if self._is_readable and self._fill() and self._fill() and not self._rest_is_due:
            # More may be in OpenSSL, where the loop cannot see it.
            self._rest_is_due = True
            self._loop.call_soon(self._read_the_rest)

    def _read_the_rest(self) -> None:
        self._rest_is_due = False
        self._read()

    @property
    def _is_readable(self) -> bool:
        return self._is_open and not self._is_frozen

    def _fill(self) -> bool:
        """Reads into the protocol's buffer. Says whether there may be more to read."""
        room, receive = self._protocol.get_buffer(-1), self._socket.recv_into
        assert isinstance(room, memoryview)
        room, filled, count = room[:BYTES_A_TURN], 0, -1
        try:
            while filled < len(room) and count:
                filled += (count := receive(room[filled:]))
        except _NOT_NOW:
            pass
        except OSError:
            count = 0
            _clear_openssl_errors()
        try:
            if filled:
                self._protocol.buffer_updated(filled)
        except Exception:  # our own mistake, which the loop logs
            self.abort()
            raise
        if not count:
            self.abort()
        return filled == len(room) and self._is_readable
