"""Edges that are started by hand, with and without tables of their own."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from memory import messages_in, play
from shell import ROOT, fedrig, gated_star, rows_of, started, wait_for

import fedrig as api
from fedrig.protocols.messages import control

HEART = pd.read_csv(ROOT / "datasets/builtin/heart.csv")


@pytest.fixture
def address(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def until(process, text):
    while text not in (line := process.stderr.readline()):
        assert line, f"it ended before saying {text!r}"
    return line


@contextmanager
def listening(address, edges, *more):
    with started("run", "--listen", address, "--wait", edges, "--json", *more) as launcher:
        yield launcher, until(launcher, "Join code").split()[-1]


@pytest.mark.slow
def test_a_node_stays_for_the_next_run_and_dealt_rows_give_the_local_bits(address):
    with ExitStack() as stack:
        launcher, code = stack.enter_context(listening(address, 1, "--rounds", 2))
        node = stack.enter_context(
            started("node", "--join", address, "--stay", stdin=subprocess.PIPE)
        )
        node.stdin.write(code.lower() + "\n"), node.stdin.flush()
        first = json.loads(launcher.communicate(timeout=60)[0])
        until(node, "Waiting for the coordinator")
        launcher, next_code = stack.enter_context(listening(address, 1, "--rounds", 3))
        second = json.loads(launcher.communicate(timeout=60)[0])
    assert next_code != code and second["rounds"] == 3
    assert first["weights_sha256"] == api.run(edges=1, rounds=2).result["weights_sha256"]
    assert not any(code[:9].encode() in file.read_bytes() for file in Path("runs").rglob("*.*"))


@pytest.mark.slow
def test_a_site_mends_its_table_while_the_other_waits_and_then_uses_what_it_trained(address):
    tables = {name: rows.drop(columns="hospital") for name, rows in HEART.groupby("hospital")}
    tables["Cleveland"].to_csv("us.csv", index=False)
    theirs = tables["Hungary"].assign(target=lambda f: f.target + 1, chol=lambda f: f.chol / 38.67)
    theirs.to_csv("hu.csv", index=False)
    mends = "--set", "labels=1=0,2=1", "--set", "factors.chol=38.67"
    with ExitStack() as stack:
        launcher, code = stack.enter_context(
            listening(
                address, 2, "--target", "target", "--topology", "mesh", "--set", "accept=slope,thal"
            )
        )
        joining, environment = ("node", "--join", address), os.environ | {"FEDRIG_JOIN_CODE": code}
        odd = stack.enter_context(started(*joining, "--data", "hu.csv", env=environment))
        assert "with its own data (1 of 2)" in until(launcher, "joined")
        other = stack.enter_context(started(*joining, "--data", "us.csv", env=environment))
        for process in (launcher, odd, other):
            said = "".join(iter(process.stderr.readline, "Training waits until they agree.\n"))
            assert all(text in said for text in ("1, 2", "0, 1", "labels=", "factors.chol=FACTOR"))
        odd.send_signal(signal.SIGINT)
        until(launcher, "edge-0 left")
        mended = fedrig(*joining, "--data", "hu.csv", "--out", "kept", *mends, env=environment)
        result = json.loads(launcher.communicate(timeout=60)[0])
        assert other.wait(20) == 0 and "On this site's own 6" in other.stdout.read()
    assert result["data"] == {"rows": 597, "features": 13, "classes": {"0": 352, "1": 245}}
    assert result["test"]["auc"] > 0.8 and api.predict(result["folder"], HEART[:5]).shape == (5, 3)
    site = api.Run("kept")
    scores, tested = site.result["models"]["global"]["test"], site.predictions.set_index("row")
    assert f"{scores['accuracy']:.3f}" in mended.stdout and len(site.result["rounds"]) == 20
    assert scores["accuracy"] == (tested.label == tested.prediction).mean()
    again = api.predict(site, "hu.csv").loc[tested.index]  # in the site's own unit
    np.testing.assert_allclose(again.probability_1, tested.probability_1, atol=1e-5)
    assert not again.equals(api.predict(site, "hu.csv", edge="own").loc[tested.index])
    assert "edge-0&#39;s own results" in api.report(site).read_text()
    with started("serve", "kept", "--listen", "127.0.0.1:0") as server:
        where, code = re.search(r"on (\S+) .* code (\S+)", server.stdout.readline()).groups()
        with api.Client(where, code) as client:
            served = client.predict("hu.csv").loc[tested.index]
    np.testing.assert_allclose(served.probability_1, tested.probability_1, atol=1e-5)


def with_own_rows(**settings):
    async def slowly(*_):
        await asyncio.sleep(1)  # so that checkpoints fall due

    return play(
        slowly, real=True, own_tables={"edge-0": "own.csv"}, edges=1, target="y", **settings
    )


@pytest.fixture
def own_rows():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"level": random.normal(500, 90, 200), "y": random.choice(["ill", "well"], 200)}
    )
    frame["ward"] = ["secret-ward"] * 4 + ["east", "west"] * 98
    frame["rarely"] = [77123.25] + [None] * 199
    frame["name"] = [f"secret-name-{number}" for number in range(200)]
    frame.loc[10:12, "y"] = "secret-disease"
    frame.to_csv("own.csv", index=False)
    return frame


def test_an_own_data_node_sends_only_weights_names_counts_sums_and_pooled_scores(own_rows):
    written = with_own_rows(rounds=3, augment="oversample").world.written
    streams = [bytes(data) for (sender, _), data in written.items() if sender == "edge-0"]
    messages = [message for stream in streams for message in messages_in(stream)]
    assert {type(message).__name__ for message in messages} == {
        *("Hello", "Heartbeat", "Described", "SetupDone", "Compiled", "Linked", "Augmented"),
        *("Update", "RoundReport", "Evaluated", "StateSaved"),
    }

    def arrays(value, path=""):
        if isinstance(value, dict):
            return {found for key in value for found in arrays(value[key], key)}
        return (
            {(path, value.size if "weights" in path else 0)}
            if isinstance(value, np.ndarray)
            else set()
        )

    weights = 4 * 32 + 32 + 33
    assert set().union(*(arrays(message.model_dump()) for message in messages)) == {
        *[(name, weights) for name in ("weights", "personal_weights", "personal/weights")],
        *[(name, 0) for name in ("summary", "meters", "profile", "cells", "counts", "events")],
        *[(name, 0) for name in ("withheld", "withheld_sums", "spreads")],
    }
    [summary] = [
        json.loads(m.summary)["columns"] for m in messages if isinstance(m, control.SetupDone)
    ]
    assert set(summary["level"]) == {"count", "mean", "squares", "categories", "range"}
    assert summary["level"]["range"] == []
    assert (
        set(summary["ward"]["categories"]) == {"east", "west"} and summary["rarely"]["count"] == 0
    )
    scores = [
        c for m in messages if isinstance(m, control.Evaluated) for c in (m.shared, m.personal) if c
    ]
    assert len(scores) == 4 and min(each.counts.min() for each in scores) >= 5
    sent = b"".join(streams)
    assert b"secret" not in sent and b"77123" not in sent
    assert not any(
        np.array(value, kind).tobytes() in sent
        for value in own_rows.level
        for kind in ("<f8", ">f8")
    )


def test_rows_are_refused_by_the_node_itself_whatever_the_coordinator_allows(own_rows, monkeypatch):
    with pytest.raises(api.BadInput, match=re.escape("keep their rows to themselves")):
        with_own_rows(topology="cloud")
    monkeypatch.setattr("fedrig.launch.run.checks.rows_leave_edges", lambda *_: None)
    assert "edge-0 was lost before the start" in with_own_rows(topology="cloud").error


@pytest.mark.slow
def test_a_node_started_by_hand_comes_back_and_a_run_on_own_data_resumes(address):
    HEART[HEART.hospital == "Hungary"].drop(columns="hospital").to_csv("own.csv", index=False)
    topology = gated_star(
        [
            "if node.round == 1: await asyncio.sleep(2.1)",  # so that there is a checkpoint
            "if len(node.edges) < 2: await asyncio.sleep(0.5)",
            "if len(node.edges) == 2 and node.round in (3, 150): await hold()",
        ]
    )
    experiment = "--target", "target", "--topology", topology, "--rounds", 160, "--out", "out"

    def node(name):
        joining = "--join", address, "--name", name, "--data", "own.csv", "--topology", topology
        return stack.enter_context(
            started("node", *joining, env=os.environ | {"FEDRIG_JOIN_CODE": code})
        )

    Path("hold").touch()
    with ExitStack() as stack:
        launcher, code = stack.enter_context(listening(address, 2, *experiment))
        node("edge-0")
        doomed = node("edge-1")
        wait_for(lambda: len(rows_of("out/rounds.csv")) == 2)
        doomed.kill()
        until(launcher, "Lost edge-1")
        Path("hold").unlink()
        wait_for(lambda: len(rows_of("out/rounds.csv")) > 2)
        Path("hold").touch()
        node("edge-1")
        until(launcher, "edge-1 rejoined")
        wait_for(lambda: len(rows_of("out/rounds.csv")) == 149)
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait(30) == 130
    Path("hold").unlink()
    with ExitStack() as stack:
        launcher = stack.enter_context(started("resume", "out", "--listen", address, "--wait", 2))
        code = until(launcher, "Join code").split()[-1]
        own = pd.read_csv("own.csv")
        own.assign(age=own.age + 1).to_csv("own.csv", index=False)
        assert node("edge-1").wait(60) == 2 and "not the one that edge-1 had" in until(
            launcher, "left"
        )
        own.to_csv("own.csv", index=False)
        node("edge-0"), node("edge-1")
        assert launcher.wait(120) == 0
    run = api.Run("out")
    assert run.rounds["round"].tolist() == list(range(1, 161)) and run.result["resumed"]
    assert run.rounds.participants.iloc[-1] == 2 and run.result["test"]["auc"] > 0.8


@pytest.mark.slow
def test_a_site_is_told_that_privacy_would_change_the_test_rows_of_the_run_in_init(address):
    HEART[HEART.hospital == "Hungary"].drop(columns="hospital").to_csv("own.csv", index=False)

    def join(code):
        joining = "--join", address, "--name", "edge-0", "--data", "own.csv"
        return started("node", *joining, env=os.environ | {"FEDRIG_JOIN_CODE": code})

    first = "--target", "target", "--rounds", 1, "--out", "first"
    with listening(address, 1, *first) as (launcher, code), join(code):
        assert launcher.wait(120) == 0
    with listening(address, 1, "--init", "first", "--epsilon", 3) as (_, code), join(code) as node:
        assert node.wait(60) == 2 and "--init had no privacy" in node.stderr.read()
