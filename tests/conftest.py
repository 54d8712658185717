import os
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, settings

from fedrig.launch.forkserver import client
from fedrig.node.engine import tf_setup

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# This process computes as a node does, so that a run in memory can equal one over sockets.
tf_setup.import_tensorflow()
tf_setup.use_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("FEDRIG_ALL_TESTS"):
        pytest.skip("slow; set FEDRIG_ALL_TESTS=1")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path.parent / "state"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture(autouse=True)
def nothing_leaks():
    """Only the kept fork server, and the thread that reads from it, may outlive a test."""
    processes = set(psutil.Process().children(recursive=True))
    threads = set(threading.enumerate())
    yield

    def leaked():
        host = client._local
        kept = (host._process.pid, host._reader) if host else ()
        children = set(psutil.Process().children(recursive=True)) - processes
        return [child for child in children if child.pid not in kept] + [
            thread for thread in set(threading.enumerate()) - threads if thread not in kept
        ]

    give_up = time.monotonic() + 5
    while leaked() and time.monotonic() < give_up:
        time.sleep(0.02)
    assert not leaked()


@pytest.fixture
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the optional public data in ../shared/data is absent")
    return folder
