"""What `fedrig serve` answers as its load passes its capacity: python benchmarks/parts/overload.py

The client must be far quicker than the server, so it sends one frame that is encoded already, and
tells an answer from a refusal by whether the frame has a payload.
"""

import asyncio
import re
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).absolute().parents[1]))  # for measuring.py
from measuring import FEDRIG, heading, row

import fedrig
from fedrig.protocols.messages.inference import PredictRequest
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import JoinCode, enrol
from fedrig.protocols.wire.frames import PREFIX, encode

CLIENTS, SECONDS = 16, 4.0
WIDTHS = {32: 10_000, 128: 8000, 256: 2_500, 512: 500}  # of a GRU, and a rate that it keeps up with


class RawClient:
    def __init__(self, address, context):
        self.socket = context.wrap_socket(socket.create_connection(address))
        self.socket.recv(2**16)  # the server's welcome
        self.socket.setblocking(False)
        self.unread, self.sent, self.answered, self.refused = b"", 0, 0, 0

    def send_up_to(self, count, frame):
        with suppress(ssl.SSLWantWriteError):
            while self.sent < count:
                self.socket.send(frame)
                self.sent += 1

    def read(self):
        with suppress(ssl.SSLWantReadError):
            while more := self.socket.recv(2**14):
                self.unread += more
        while len(self.unread) >= PREFIX.size:
            _, header, payload = PREFIX.unpack_from(self.unread)
            if len(self.unread) < (size := PREFIX.size + header + payload):
                break
            self.unread = self.unread[size:]
            self.answered += bool(payload)
            self.refused += not payload


def offer(rate, address, context, frame):
    """The answers and the refusals a second, while so many requests a second are due."""
    clients, began = [RawClient(address, context) for _ in range(CLIENTS)], time.monotonic()
    while (passed := time.monotonic() - began) < SECONDS:
        for client in clients:
            client.send_up_to(int(passed * rate / CLIENTS), frame)
            client.read()
        time.sleep(0.001)
    for client in clients:
        client.socket.close()
    time.sleep(1)  # for the server to work off what it had read
    return [sum(getattr(c, kind) for c in clients) / SECONDS for kind in ("answered", "refused")]


def measure(name, run, rate):
    command = [*FEDRIG, "serve", run.folder, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            said = ""
            while not (code := re.search(r"(\w{4}-){7}\w{4}", said)):
                said += next(server.stdout)
            address = Address.read(re.search(r"127\.0\.0\.1:\d+", said)[0])
            context = asyncio.run(enrol(address, JoinCode.read(code[0]), "")).context(server=False)
            rows = np.zeros((1, len(run.encoding.columns)))
            [frame] = encode(PredictRequest(id=0, tier="edge", rows=rows)).pieces
            capacity = 0
            while (answered := offer(rate, address, context, frame)[0]) > 0.95 * rate:
                rate, capacity = 1.25 * rate, answered
            capacity = max(capacity, answered)
            answered, refused = offer(2 * capacity, address, context, frame)
        finally:
            server.terminate()
    row(
        name,
        f"{capacity:,.0f}",
        f"{answered:,.0f}",
        f"{answered / capacity:.0%}",
        f"{refused:,.0f}",
    )


if __name__ == "__main__":
    heading("Model", "Capacity", "Answered at twice that", "Share", "Refused")
    for width, rate in WIDTHS.items():
        with tempfile.TemporaryDirectory() as folder:
            run = fedrig.run(out=folder, rounds=1, progress=False, model="gru", hidden=[width])
            measure(f"GRU {width}", run, rate)
