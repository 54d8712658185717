"""Driving the real command, as a user does."""

import csv
import subprocess
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
NOISY_MODEL = """
    import keras
    from keras import layers

    def build(n_features, n_classes):
        return keras.Sequential([
            keras.Input((n_features,)),
            layers.Dense(8, "relu"),
            layers.BatchNormalization(),
            layers.Dropout(0.3),
            layers.Dense(1, "sigmoid"),
        ])
"""


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return name


def fedrig(*arguments, timeout=300, **options):
    command = ["fedrig", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def wait_for(condition, seconds=90):
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up, "it did not happen in time"
        time.sleep(0.02)
    return found


def rows_of(path):
    if not Path(path).exists():
        return []
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def started(*arguments, **options):
    """The command, running. It is ended afterwards if it has not ended by itself."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["fedrig", *map(str, arguments)], **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def pids_in(folder):
    """Waits until the run has finished a round, and gives its nodes' process ids."""
    wait_for(lambda: rows_of(f"{folder}/rounds.csv"))
    return {row["name"]: int(row["pid"]) for row in rows_of(f"{folder}/nodes.csv")}


def gated_star(before_each_round):
    """A star whose cloud first runs these lines, so that a test, and not the clock, paces a run."""
    code = """
        import asyncio
        from dataclasses import replace
        from pathlib import Path
        from fedrig.protocols.topologies.star import STAR

        async def hold():
            while Path("hold").exists():
                await asyncio.sleep(0.02)

        async def cloud(node, state):
            {}
            return await STAR.cloud(node, state)

        GATED = replace(STAR, cloud=cloud)
    """
    return write("gated.py", code.format("\n            ".join(before_each_round))) + ":GATED"
