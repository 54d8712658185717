"""Calling a function that needs TensorFlow, in a child of the fork server.

The caller's own process is spared the import, and the call computes exactly as a node would. The
pickles here are this user's own, in a private folder, and cross no network.
"""

import os
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, TypeVarTuple, cast

from fedrig.errors import BadInput, RunFailed
from fedrig.launch.forkserver.client import local_forkserver

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
LONGEST_SECONDS = 6 * 3600.0


def offload(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Calls one of the functions in `calls.py` in a child, and returns what it returns."""
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "call").open("wb") as file:
            pickle.dump((function, arguments), file, pickle.HIGHEST_PROTOCOL)
        job = local_forkserver().start("call", folder=folder, cwd=os.getcwd())
        try:
            ended = job.ended.result(LONGEST_SECONDS)
        finally:
            job.kill()
        if ended.code:
            raise RunFailed(f"TensorFlow could not do its part: {ended}.")
        with Path(folder, "answer").open("rb") as file:
            answer = pickle.load(file)
    if isinstance(answer, BadInput):
        raise answer
    return cast(T, answer)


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
