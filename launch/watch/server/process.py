"""The main function of the live page's process. `client.py` describes what it is told."""

import asyncio
import json
import os
import socket
import sys
import threading
from contextlib import suppress
from typing import Any

NICENESS = 15  # where the page and the nodes want the same core, the nodes get it


def main() -> None:
    """Listens, says where, and only then loads the rest: the launcher waits for the port."""
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    if not (first := json.loads(sys.stdin.readline() or "{}")):
        return
    for host, port in first["addresses"]:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listening = socket.create_server((host, port), family=family)
        except OSError as error:
            failure = error.errno, error.strerror
        else:
            _tell_launcher({"port": listening.getsockname()[1]})
            asyncio.run(_serve(listening, first["token"]))
            return
    _tell_launcher({"error": failure})


async def _serve(listening: socket.socket, token: str) -> None:
    from fedrig.launch.watch.server.app import PageServer

    server, loop = PageServer(token, _tell_launcher), asyncio.get_running_loop()
    is_dismissed = asyncio.Event()

    def listen_to_launcher() -> None:
        for line in sys.stdin:
            loop.call_soon_threadsafe(server.hear, json.loads(line))
        loop.call_soon_threadsafe(is_dismissed.set)

    threading.Thread(target=listen_to_launcher, daemon=True).start()
    await server.serve(listening, until=is_dismissed)


def _tell_launcher(message: dict[str, Any]) -> None:
    with suppress(OSError):  # it has died, and standard input is about to close
        print(json.dumps(message), flush=True)


if __name__ == "__main__":
    main()
