import asyncio
import contextlib
import socket
import ssl
from dataclasses import replace

import numpy as np
import pytest

from fedrig.errors import BadInput
from fedrig.protocols.aio import precise_loop, quick_loop
from fedrig.protocols.messages.training import Model
from fedrig.protocols.wire.certificates import bare_context, name_in
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import JoinCode, Refused, Registrar, enrol
from fedrig.protocols.wire.frames import encode
from fedrig.protocols.wire.tls import TlsNetwork

MODEL = Model(weights=np.arange(1_000_000, dtype=np.float32))


class Inbox:
    def __init__(self):
        self.connections, self.messages = [], asyncio.Queue()

    def opened(self, connection):
        self.connections.append(connection)

    def received(self, connection, message, size):
        self.messages.put_nowait((connection.peer, message))

    def closed(self, connection, reason):
        self.messages.put_nowait((connection.peer, reason))


@contextlib.asynccontextmanager
async def coordinator():
    registrar, recorder = Registrar(), Inbox()
    registrar.requests = []

    def answer(request):
        registrar.requests.append(request)
        return registrar.answer(request, assign=lambda wanted: wanted)

    network = TlsNetwork(registrar.authority.credentials, answer)
    listener = await network.listen(Address("127.0.0.1", 0), recorder)
    async with asyncio.timeout(20):
        yield registrar, Address("127.0.0.1", listener.port), recorder
    listener.close()
    for connection in recorder.connections:
        connection.abort("done")


def asynchronous(test):
    @pytest.mark.parametrize("loop", [quick_loop, precise_loop])
    def on_each_loop(loop):
        with asyncio.Runner(loop_factory=loop) as runner:
            runner.run(test())

    return on_each_loop


@asynchronous
async def test_an_enrolled_node_is_known_by_its_certificate_under_tls_13():
    async with coordinator() as (registrar, address, recorder):
        credentials = await enrol(address, registrar.code, "edge-7")
        assert name_in(credentials.certificate) == "edge-7"
        connection = await TlsNetwork(credentials).dial("coordinator", address, Inbox())
        assert connection._transport.get_extra_info("socket").version() == "TLSv1.3"
        connection.send(MODEL)
        connection.close()  # what is queued still goes
        peer, message = await recorder.messages.get()
        assert peer == "edge-7" and np.array_equal(message.weights, MODEL.weights)


@asynchronous
async def test_small_frames_are_not_held_back_at_either_end():
    async with coordinator() as (registrar, address, recorder):
        network = TlsNetwork(await enrol(address, registrar.code, "edge-0"))
        connection = await network.dial("coordinator", address, Inbox())
        connection.send(Model(weights=MODEL.weights[:1]))
        await recorder.messages.get()
        for end in (connection, recorder.connections[0]):
            raw = end._transport.get_extra_info("socket")
            assert raw.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
        connection.abort("done")


@asynchronous
async def test_the_secret_is_not_told_to_another_runs_coordinator():
    async with coordinator() as (registrar, address, _):
        with pytest.raises(Refused, match="not the one"):
            await enrol(address, Registrar().code, "edge-0")
        assert registrar.requests == []


@asynchronous
async def test_a_wrong_secret_gets_no_certificate():
    async with coordinator() as (registrar, address, _):
        with pytest.raises(Refused, match="join code is wrong"):
            await enrol(address, replace(registrar.code, secret=bytes(10)), "edge-0")


@asynchronous
async def test_a_listener_with_another_name_is_not_talked_to():
    async with coordinator() as (registrar, address, _):
        network = TlsNetwork(await enrol(address, registrar.code, "edge-0"))
        with pytest.raises(ConnectionError, match="is not cloud"):
            await network.dial("cloud", address, Inbox())


@asynchronous
async def test_no_frame_is_read_from_plaintext_old_tls_no_certificate_or_another_runs():
    async with coordinator() as (_, address, recorder):
        anonymous, old = bare_context(server=False), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        foreign = Registrar().authority.credentials.context(server=False)
        old.maximum_version, old.check_hostname = ssl.TLSVersion.TLSv1_2, False
        for context in (None, anonymous, old, foreign):
            if context:
                context.verify_mode = ssl.CERT_NONE
            with contextlib.suppress(OSError):
                reader, writer = await asyncio.open_connection(*address, ssl=context)
                writer.write(b"".join(encode(Model(weights=MODEL.weights[:50])).pieces))
                await reader.read()  # until it hangs up
                writer.close()
        assert recorder.connections == [] and recorder.messages.empty()


def test_a_join_code_is_read_as_people_type_it():
    code = Registrar(b"a seed").code
    typed = code.spelled().lower().replace("-", " ").replace("o", "0").replace("i", "1")
    assert JoinCode.read(f" {typed}\n") == code
    assert code.secret.hex() not in repr(code) and repr(code.secret) not in repr(code)
    with pytest.raises(BadInput, match="not a join code"):
        JoinCode.read(code.spelled()[:-5])


@asynchronous
async def test_a_connection_that_fails_takes_no_other_with_it():
    async with coordinator() as (registrar, address, recorder):
        network = TlsNetwork(await enrol(address, registrar.code, "edge-0"))
        doomed, healthy = [await network.dial("coordinator", address, Inbox()) for _ in range(2)]
        small = Model(weights=MODEL.weights[:3])
        for connection in (doomed, healthy):
            connection.send(small)
            await recorder.messages.get()
        recorder.connections[0].close()  # so OpenSSL's alert on the abrupt end cannot be written
        doomed.abort("gone")
        healthy.send(small)  # to be read in the same turn of the loop as that failure
        for _ in range(2):
            await recorder.messages.get()
        healthy.send(small)
        assert isinstance((await recorder.messages.get())[1], Model)
