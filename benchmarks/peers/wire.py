"""An array's round trip between two processes: fedrig's wire, under TLS, and mlsocket, without.

python benchmarks/peers/wire.py PEERS_PYTHON
"""

import asyncio
import json
import multiprocessing
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).absolute().parents[1]))  # for measuring.py
from measuring import heading, row

from fedrig.protocols.aio import quick_loop
from fedrig.protocols.messages.training import Model
from fedrig.protocols.wire.certificates import COORDINATOR
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import Registrar, enrol
from fedrig.protocols.wire.tls import TlsNetwork

NUMBERS = {"52 B": 13, "1 MB": 250_000, "17 MB": 4_250_000}
TRIPS = 21
MLSOCKET = """
import json, os, statistics, sys, time
import numpy as np
from mlsocket import MLSocket

counts, trips = json.loads(sys.argv[1])
with MLSocket() as server:
    server.bind(("127.0.0.1", 0))
    server.listen()
    if not os.fork():
        echo = server.accept()[0]
        for _ in range(len(counts) * trips):
            echo.send(echo.recv(1 << 20))
        os._exit(0)
    with MLSocket() as client:
        client.connect(server.getsockname())
        for count in counts:
            sent, seconds = np.ones(count, np.float32), []
            for _ in range(trips):
                began = time.perf_counter()
                client.send(sent)
                back = client.recv(1 << 20)
                seconds.append(time.perf_counter() - began)
                assert np.array_equal(back, sent)
            print(statistics.median(seconds))
"""


class End:
    def __init__(self, on_message):
        self._on_message, self.is_closed = on_message, asyncio.Event()

    def opened(self, connection):
        pass

    def received(self, connection, message, size):
        self._on_message(connection, message)

    def closed(self, connection, reason):
        self.is_closed.set()


def echo(pipe):
    async def serve():
        registrar, end = Registrar(), End(lambda connection, message: connection.send(message))
        network = TlsNetwork(
            registrar.authority.credentials, lambda request: registrar.answer(request, str)
        )
        listener = await network.listen(Address("127.0.0.1", 0), end)
        pipe.send((Address("127.0.0.1", listener.port), registrar.code))
        await end.is_closed.wait()

    quick_loop().run_until_complete(serve())


async def round_trips(address, code):
    inbox, medians = asyncio.Queue(), []
    network = TlsNetwork(await enrol(address, code, "edge-0"))
    connection = await network.dial(COORDINATOR, address, End(lambda _, m: inbox.put_nowait(m)))
    for count in NUMBERS.values():
        sent, seconds = np.ones(count, np.float32), []
        for _ in range(TRIPS):
            began = time.perf_counter()
            connection.send(Model(weights=sent))
            back = await inbox.get()
            seconds.append(time.perf_counter() - began)
            assert np.array_equal(back.weights, sent)
        medians.append(statistics.median(seconds))
    connection.abort("done")
    return medians


def main(peers):
    here, there = multiprocessing.Pipe()
    multiprocessing.Process(target=echo, args=(there,), daemon=True).start()
    ours = quick_loop().run_until_complete(round_trips(*here.recv()))
    order = json.dumps([list(NUMBERS.values()), TRIPS])
    theirs = map(
        float, subprocess.check_output([peers, "-c", MLSOCKET, order], timeout=600).split()
    )
    heading("Array", "fedrig", "mlsocket", "mlsocket over fedrig")
    for size, one, other in zip(NUMBERS, ours, theirs, strict=True):
        row(size, f"{1e3 * one:.2f} ms", f"{1e3 * other:.1f} ms", f"{other / one:.1f}×")


if __name__ == "__main__":
    main(*sys.argv[1:])
