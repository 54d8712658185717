"""A run outlives what happens around its launcher, and harms nothing there."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import psutil
import pytest
from shell import fedrig as command
from shell import gated_star, is_gone, rows_of, started, wait_for, write

import fedrig
from fedrig.launch.forkserver import client
from fedrig.node.metering.host import cores

SMALL = ["--edges", "1", "--rounds", "2"]


def test_ctrl_c_during_the_start_removes_only_what_the_run_wrote():
    model = """
        import pathlib, time

        def build(n_features, n_classes):
            pathlib.Path("building").touch()
            time.sleep(600)
    """
    Path("out").mkdir()
    with started("run", *SMALL, "--model", write("m.py", model) + ":build", "--out", "out") as run:
        wait_for(Path("building").exists)
        write("out/notes/mine.txt", "made meanwhile")
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
    assert [str(path) for path in sorted(Path("out").rglob("*"))] == [
        "out/notes",
        "out/notes/mine.txt",
    ]


def test_closed_or_broken_output_does_not_stop_a_run():
    assert (
        subprocess.call(f"fedrig run {' '.join(SMALL)} --out closed >&- 2>&- <&-", shell=True) == 0
    )
    reading, writing = os.pipe()
    os.close(reading)
    assert (
        subprocess.call(
            ["fedrig", "run", *SMALL, "--out", "broken"], stdout=writing, stderr=writing
        )
        == 0
    )
    os.close(writing)
    assert [fedrig.Run(out).result["status"] for out in ("closed", "broken")] == ["finished"] * 2


def most_unsent_bytes():
    sockets = Path("/proc/net/tcp").read_text().splitlines()[1:]
    return max(int(line.split()[4].partition(":")[0], 16) for line in sockets)


@pytest.mark.slow
def test_a_paused_launcher_keeps_its_edges_though_its_buffers_fill():
    """The limit on a dead path is cut to 1 s in every process, so that the pause can be short."""
    write("sitecustomize.py", "import fedrig.protocols.wire.tls as tls; tls.DEAD_PATH_SECONDS = 1")
    model = "hidden=4096,2048"
    topology = gated_star(["if node.round == 2: Path('waiting').touch(); await hold()"])
    Path("hold").touch()
    given = [
        "--topology",
        topology,
        "--set",
        model,
        "--epochs",
        1,
        "--batch-size",
        512,
        "--out",
        "out",
    ]
    with started(
        "run", *SMALL, *given, env=os.environ | {"PYTHONPATH": ".", "OPENBLAS_NUM_THREADS": "1"}
    ) as run:
        wait_for(Path("waiting").exists)
        run.send_signal(signal.SIGSTOP)
        Path("hold").unlink()
        wait_for(lambda: most_unsent_bytes() > 100_000)
        time.sleep(3)
        run.send_signal(signal.SIGCONT)
        assert run.wait(120) == 0, run.stderr.read()
    assert fedrig.Run("out").result["lost"] == {}


def test_a_frozen_fork_server_is_replaced_and_the_models_are_saved(monkeypatch):
    monkeypatch.setattr(client, "FROZEN_SECONDS", 2)
    monkeypatch.setattr("fedrig.launch.cluster.cluster.CLOSE_SECONDS", 0.1)
    freezing = gated_star(["if node.is_last_round: import os; os.kill(os.getppid(), 19)"])
    frozen = client.local_forkserver()
    run = fedrig.run(edges=1, rounds=2, topology=freezing)
    assert (run.folder / "model.keras").exists() and not frozen.is_alive
    frozen.close()


@pytest.mark.slow
def test_ctrl_c_ends_a_launcher_whose_fork_server_is_frozen():
    freezing = gated_star(["if node.is_last_round: import os; os.kill(os.getppid(), 19)"])
    with started("run", *SMALL, "--topology", freezing, "--out", "out") as run:
        wait_for(lambda: len(rows_of("out/rounds.csv")) == 2)
        family = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
    wait_for(lambda: all(map(is_gone, family)), 20)


@pytest.mark.slow
def test_a_low_limit_on_open_files_is_raised_or_else_named():
    def limited(soft, hard):
        return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))}

    assert command("run", "--rounds", 1, **limited(16, 1024)).returncode == 0
    done = command("run", "--edges", 30, **limited(40, 40))
    assert done.returncode == 2 and "ulimit -n 126" in done.stderr


def test_a_containers_cpu_quota_limits_the_cores(monkeypatch):
    quota, opened, exists = Path(write("cpu.max", "100000 100000")), open, os.path.exists
    real = "/sys/fs/cgroup/cpu.max"
    monkeypatch.setattr("os.path.exists", lambda path: path == real or exists(path))
    monkeypatch.setattr(
        "builtins.open", lambda path, *a, **k: opened(quota if path == real else path, *a, **k)
    )
    assert cores() == 1


@pytest.mark.slow
def test_escape_codes_in_a_table_reach_neither_the_terminal_nor_a_chart():
    random, red = np.random.default_rng(0), "\x1b[31m"
    columns = {f"x{red}": random.random(80), "y": [f"a{red}", "b\x07"] * 40}
    pd.DataFrame(columns | {"ward": [f"n{red}"] * 40 + ["s\x9b"] * 40}).to_csv("t.csv", index=False)
    coloured = {"env": os.environ | {"TERM": "dumb"}}
    printed = [
        command(
            "run",
            "--data",
            "t.csv",
            "--target",
            "y",
            "--site",
            "ward",
            "--rounds",
            1,
            "--out",
            "r",
            **coloured,
        ),
        command("data", "t.csv", "--target", "y", **coloured),
        command("data", "t.csv", "--target", "nothing", **coloured),
    ]
    for done in printed:
        text = done.stdout + done.stderr
        assert "\\x1b[31m" in text and not set(text) & set("\x1b\x07\x9b")
    assert "\x1b" not in fedrig.report("r", figures="charts").read_text()
    assert len([ElementTree.parse(chart) for chart in Path("charts").glob("*.svg")]) > 4


@pytest.mark.slow
def test_a_node_that_was_started_by_hand_waits_for_a_paused_launcher():
    """Its patience with a dead network is cut to two heartbeats, so that the pause can be short."""
    impatient = """
        from fedrig.node.engine.tf_setup import import_tensorflow
        import_tensorflow()
        import fedrig.node.runtime.process as process
        process.SILENT_BEATS_BY_HAND = 2
        from fedrig.launch.cli.main import main
        main()
    """
    topology = gated_star(["if node.round == 2: Path('waiting').touch(); await hold()"])
    Path("hold").touch()
    given = ["--topology", topology, "--data", "heart", "--listen", "127.0.0.1:0", "--wait", 1]
    with started("run", *SMALL, *given, "--out", "out") as run:
        lines = iter(run.stderr)
        address = next(line for line in lines if "--join" in line).split()[-1]
        code = {"FEDRIG_JOIN_CODE": next(line for line in lines if "Join code" in line).split()[-1]}
        node = [sys.executable, write("impatient.py", impatient), "node", "--join", address]
        with subprocess.Popen(
            [*node, "--set", f"topology={topology}"], env=os.environ | code
        ) as edge:
            try:
                wait_for(Path("waiting").exists)
                run.send_signal(signal.SIGSTOP)
                time.sleep(4)
                Path("hold").unlink()
                run.send_signal(signal.SIGCONT)
                assert (run.wait(60), edge.wait(60)) == (0, 0)
            finally:
                edge.kill()
    assert fedrig.Run("out").result["reproducible"]
