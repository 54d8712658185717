"""Calling a function that needs TensorFlow, in a child of the fork server.

The caller's own process is spared the import, and the call computes exactly as a node would. The
pickles here are this user's own, in a private folder, and cross no network.
"""

import os
import pickle
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import cast

from fedrig.errors import BadInput, RunFailed
from fedrig.launch.forkserver.client import Job, JobExit, local_forkserver

LONGEST_SECONDS = 6 * 3600.0
_PING_SECONDS = 0.5


def offload[T, *Arguments](
    function: Callable[[*Arguments], T],
    *arguments: *Arguments,
    until: threading.Event | None = None,
) -> T:
    """Calls one of the functions in `calls.py` in a child, and returns what it returns.

    Setting `until`, from another thread, gives the call up.
    """
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "call").open("wb") as file:
            pickle.dump((function, arguments), file, pickle.HIGHEST_PROTOCOL)
        for _ in range(2):  # again if the fork server itself froze or was killed
            job = local_forkserver().start("call", folder=folder, cwd=os.getcwd())
            ended = _wait_for(job, until or threading.Event())
            if not ended.code or job.server.is_alive:
                break
        if ended.code:
            raise RunFailed(f"TensorFlow could not do its part: {ended}.")
        with Path(folder, "answer").open("rb") as file:
            answer = pickle.load(file)
    if isinstance(answer, BadInput):
        raise answer
    return cast(T, answer)


def _wait_for(job: Job, given_up: threading.Event) -> JobExit:
    try:
        for _ in range(int(LONGEST_SECONDS / _PING_SECONDS)):
            with suppress(TimeoutError):
                return job.ended.result(_PING_SECONDS)
            if given_up.is_set():
                break
            job.server.request({"do": "ping"})  # the server reports the end, so it must not freeze
    finally:
        if not job.ended.done():
            job.kill()
    raise RunFailed("TensorFlow did not finish its part.")


def answer_call(folder: str) -> None:
    """The child's half."""
    with Path(folder, "call").open("rb") as file:
        function, arguments = pickle.load(file)
    try:
        answer = function(*arguments)
    except BadInput as error:
        answer = error
    with Path(folder, "answer").open("wb") as file:
        pickle.dump(answer, file, pickle.HIGHEST_PROTOCOL)
