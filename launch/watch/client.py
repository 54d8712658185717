"""Starting the live page's process, and talking to it.

The page reads the run's folder, and the run does not wait for it. Only what must never be in that
folder goes through the process's standard input: the token and the join code. What the holder of
the token asks for comes back through its standard output. Each message is a line of JSON. The
process ends when its standard input closes, so it cannot outlive this one.
"""

import json
import os
import secrets
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from fedrig.coordinator.audience.pace import Pace
from fedrig.errors import BadInput, RunFailed
from fedrig.launch.cluster.addresses import LOOPBACK, cannot_listen, from_elsewhere, from_here
from fedrig.protocols.wire.connection import Address

USUAL_PORT = 7300  # so that an open tab finds the next run
CLOSE_SECONDS = 5.0


class LivePage:
    """A live page that is being served. A context manager.

    Attributes:
        listen: The address that was asked for, if any.
        url: Where anyone who can reach it may look at it.
        control_url: The same with the token, which shows the join code and the controls. It is an
            address for this machine, so that neither crosses a network.
    """

    def __init__(self, listen: str | None = None) -> None:
        wanted = (
            [Address.read(listen)]
            if listen
            else [Address(LOOPBACK, port) for port in (USUAL_PORT, 0)]
        )
        self.listen, token = listen, secrets.token_urlsafe(16)
        self._pace, self._start_wanted = Pace(), threading.Event()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "fedrig.launch.watch.server.process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            text=True,
            start_new_session=True,  # Ctrl-C is for the run, whose end the page then shows
        )
        self._reader = threading.Thread(target=self._obey, daemon=True)
        try:
            address = self._listen(wanted, token)
        except BaseException:
            self.close()
            raise
        self._reader.start()
        self.url = f"http://{from_elsewhere(address)[0]}/"
        self.control_url = f"http://{from_here(address)}/#token={token}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<fedrig live page at {self.url}>"

    def follow(self, folder: Path, pace: Pace | None = None) -> None:
        """Shows the run in this folder. With its `pace`, the token's holder controls that run."""
        self._pace = pace or Pace()
        self._send(folder=str(folder), pace=pace and pace.seconds)

    def tell_code(self, code: str) -> None:
        """For the lobby, which shows it to the token's holder alone."""
        self._send(code=code)

    def take_start(self) -> bool:
        """Whether the start button has been pressed since the last call."""
        if was_pressed := self._start_wanted.is_set():
            self._start_wanted.clear()
        return was_pressed

    def wait(self) -> None:
        """Returns only if the page's process ends. Ctrl-C is the usual way out."""
        self._process.wait()

    def close(self) -> None:
        """Stops serving, once an open page has had time to fetch the run's end."""
        assert self._process.stdin and self._process.stdout
        with suppress(OSError):
            self._process.stdin.close()
        try:
            self._process.wait(CLOSE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if self._reader.is_alive():
            self._reader.join()
        self._process.stdout.close()

    def _listen(self, wanted: list[Address], token: str) -> Address:
        assert self._process.stdout
        self._send(addresses=wanted, token=token)
        answer = json.loads(self._process.stdout.readline() or "{}")
        if "error" in answer:
            start = cannot_listen(wanted[-1], OSError(*answer["error"]))
            raise BadInput(f"{start} Choose another address for the page.")
        if "port" not in answer:
            raise RunFailed("The live page's process ended as it started.")
        return Address(wanted[0].host, answer["port"])

    def _send(self, **message: Any) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError):  # a page that has died is no reason to end a run
            print(json.dumps(message), file=self._process.stdin, flush=True)

    def _obey(self) -> None:
        for line in self._process.stdout or ():
            asked = json.loads(line)
            if "pace" in asked:
                self._pace.seconds = asked["pace"]
            if asked.get("start"):
                self._start_wanted.set()
