import errno
import json
import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest
import tomli_w
from shell import NOISY_MODEL, ROOT, gated_star, is_gone, rows_of, started, wait_for, write
from shell import fedrig as command

import fedrig
from fedrig.coordinator.rounds import checkpoint
from fedrig.coordinator.rounds.checkpoint import Checkpoint
from fedrig.launch.run.start import _faults_left


@pytest.mark.slow
def test_after_kill_9_resume_gives_the_unbroken_runs_weights_and_totals():
    write("noisy.py", NOISY_MODEL)
    topology = gated_star(  # round 2 is long enough for a checkpoint to fall due
        [
            "if node.round == 2 and Path('hold').exists(): await asyncio.sleep(2.1)",
            "if node.round == 5: await hold()",
        ]
    )
    settings = {"model": "noisy.py:build", "strategy": "scaffold", "topology": topology}
    write("e.toml", tomli_w.dumps(settings | {"edges": 3, "fraction": 0.6, "rounds": 8}))
    Path("hold").touch()
    with started("run", "e.toml", "--out", "out") as launcher:
        wait_for(lambda: len(rows_of("out/rounds.csv")) == 4)
        assert Path("out/checkpoint.npz").exists()
        with pytest.raises(fedrig.BadInput, match="still going"):
            fedrig.resume("out")
        family = psutil.Process(launcher.pid).children(recursive=True)
        launcher.send_signal(signal.SIGKILL)
    wait_for(lambda: all(map(is_gone, family)), 5)
    Path("hold").unlink()
    write("out/.checkpoint.npz.partial", "as if killed in the middle of one")
    Path("out").rename("moved")
    resumed, whole = json.loads(command("resume", "moved", "--json").stdout), fedrig.run("e.toml")
    for key in ("weights_sha256", "personalised", "bytes", "reproducible"):
        assert resumed[key] == whole.result[key]
    assert fedrig.Run("moved").rounds.loss.tolist() == whole.rounds.loss.tolist()
    assert not list(Path("moved").glob("*.partial"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        {
            "strategy": "fedadam",
            "topology": "fog",
            "fog": {"resource_aware": True, "battery_joules": 9},
        },
        {"strategy": "fedyogi", "topology": "mesh", "augment": "gan", "synthetic": {"steps": 250}},
        {"strategy": "fedavg", "topology": "cloud"},
        {"strategy": "fedprox", "topology": "local"},
        {"strategy": "pso-dual", "model": "cnn", "pso": {"particles": 5, "iterations": 2}},
    ],
    ids=lambda given: given["strategy"],
)
def test_a_full_disk_ends_the_run_clearly_and_the_last_checkpoint_resumes_it(monkeypatch, given):
    given |= {"edges": 2, "fogs": 1, "rounds": 5}
    savez, calls = checkpoint.np.savez, []

    def filling_up(*arguments, **named):
        savez(*arguments, **named)
        if len(calls := filling_up.calls) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        calls.append(1)

    filling_up.calls = calls
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
        patch.setattr(checkpoint, "CHECKPOINT_SHARE", 1e9)
        patch.setattr(checkpoint.np, "savez", filling_up)
        with pytest.raises(fedrig.RunFailed, match="No space left on device"):
            fedrig.run(out="out", **given)
    assert Checkpoint.read(Path("out")).totals.rounds == 2
    resumed = fedrig.resume("out")
    assert resumed.result["weights_sha256"] == fedrig.run(**given).result["weights_sha256"]
    assert resumed.rounds["round"].tolist() == [1, 2, 3, 4, 5]


def test_a_star_whose_cloud_is_killed_ends_named_and_resumable():
    with pytest.raises(fedrig.RunFailed, match="The cloud was lost in round 3"):
        fedrig.run(edges=1, faults=["kill cloud in aggregation of round 3"], out="out")
    assert (
        fedrig.resume("out").result["weights_sha256"]
        == fedrig.run(edges=1).result["weights_sha256"]
    )


@pytest.mark.slow
def test_a_killed_node_is_restarted_and_a_frozen_one_comes_back_by_itself(monkeypatch):
    monkeypatch.setattr("fedrig.protocols.wire.heartbeat.SILENT_BEATS", 2)
    faults = ["kill edge-0 in round 2 for 0.1 s", "freeze edge-1 in round 2 for 4 s"]
    until_both_are_back = gated_star(["if len(node.edges) < 3: await asyncio.sleep(0.5)"])
    run = fedrig.run(edges=3, rounds=200, quorum=0.3, faults=faults, topology=until_both_are_back)
    story = [(e["event"], e["node"]) for e in run.events if e["event"] in ("lost", "rejoined")]
    assert sorted(story) == [(event, f"edge-{n}") for event in ("lost", "rejoined") for n in (0, 1)]
    assert run.rounds.participants.iloc[[1, -1]].tolist() == [1, 3]


@pytest.mark.slow
def test_resume_takes_a_new_quorum_and_data_path_and_stages_the_earlier_faults_again():
    shutil.copy(ROOT / "datasets/builtin/heart.csv", "here.csv")
    faults = ["kill edge-1 in round 2", "kill cloud in round 4"]
    with pytest.raises(fedrig.RunFailed, match="cloud was lost in round 4"):
        fedrig.run(data="here.csv", target="target", edges=2, rounds=5, faults=faults, out="out")
    Path("here.csv").rename("there.csv")
    with pytest.raises(fedrig.BadInput, match="another epochs"):
        fedrig.resume("out", epochs=3)
    with pytest.raises(fedrig.BadInput, match="has changed"):
        fedrig.resume(
            "out", data=write("other.csv", Path("there.csv").read_text().replace("63", "64"))
        )
    done = command("resume", "out", "--data", "there.csv", "--quorum", 0.4, "--deadline", 99)
    run = fedrig.Run("out")
    assert done.returncode == 0 and run.rounds.participants.tolist() == [2, 1, 1, 1, 1]
    assert (run.settings.quorum, run.settings.deadline, run.result["reproducible"]) == (
        0.4,
        99,
        False,
    )


def test_a_kill_from_before_the_checkpoint_still_holds_and_a_fatal_fault_strikes_once(monkeypatch):
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SHARE", 1e9)
    faults = ["kill edge-1 in round 2", "kill cloud in round 4", "kill cloud in round 6"]
    with pytest.raises(fedrig.RunFailed, match="round 4"):
        fedrig.run(edges=2, rounds=6, faults=faults, out="out")
    with pytest.raises(fedrig.RunFailed, match="round 6"):
        fedrig.resume("out")
    assert fedrig.resume("out").rounds.participants.tolist() == [2, 1, 1, 1, 1, 1]


def test_a_run_that_diverged_is_not_offered_for_resuming(capsys):
    strategy = (
        "import fedrig\nS = fedrig.Strategy(train=lambda e, m: (m.weights * float('nan'), {}))"
    )
    with pytest.raises(fedrig.RunFailed, match="start a new run with a lower --learning-rate"):
        fedrig.run(edges=1, strategy=write("s.py", strategy) + ":S")
    assert "fedrig resume" not in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_that_a_run_prints_after_a_missed_deadline_finishes_it():
    given = ["--edges", 1, "--rounds", 1, "--deadline", 0.1, "--out", "out"]
    failed = command("run", *given, "--set", "faults=slow edge-0 in round 1 for 500 s")
    assert "To go on: fedrig resume out --deadline 60\n" in failed.stderr
    assert command("resume", "out", "--deadline", 60).returncode == 0


def test_a_cut_that_ended_a_run_some_rounds_later_is_not_staged_again():
    Path("out").mkdir()
    write("out/experiment.toml", 'faults = ["cut cloud in round 2", "slow edge-0 in round 3"]')
    write("out/events.jsonl", '{"round": 5, "event": "failed"}\n')
    run = fedrig.Run("out")
    assert [fault.do for fault in _faults_left(run, run.settings, rounds_done=1)] == ["slow"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "more", [{"strategy": "scaffold"}, {"topology": "fog", "strategy": "fedadam"}]
)
def test_a_finished_run_goes_on_to_more_rounds_as_if_it_had_been_that_long(more):
    given = {"edges": 2, "lr_decay": 0.9, **more}
    short, whole = fedrig.run(rounds=2, **given), fedrig.run(rounds=5, **given)
    with pytest.raises(fedrig.BadInput, match="has done 2 rounds"):
        fedrig.resume(short, rounds=1)
    assert fedrig.resume(short, rounds=2).result == short.result
    longer = fedrig.resume(fedrig.resume(short, rounds=3), rounds="5")
    for key in ("weights_sha256", "test", "personalised", "rounds", "inputs_sha256"):
        assert longer.result[key] == whole.result[key]
    assert longer.rounds.loss.tolist() == whole.rounds.loss.tolist() and longer.settings.rounds == 5
    assert longer.rounds.bytes.sum() == longer.result["bytes"]["total"]
    assert fedrig.resume(longer).result == longer.result
