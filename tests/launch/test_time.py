"""Unit costs, calibrated devices and asynchronous runs, with real processes."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from shell import fedrig as command
from shell import write

import fedrig
from fedrig.launch.calibration import slowdowns
from fedrig.launch.run import loading, planning

REPEATING = ["modelled_seconds", "joules", "bytes", "participants", "staleness", "loss"]


def stored(folder):
    return tomllib.loads(Path(folder, "experiment.toml").read_text())


@pytest.mark.slow
def test_a_runs_file_repeats_its_seconds_and_joules_with_no_cache_beside_a_busy_process():
    first = fedrig.run(rounds=4, speeds="lognormal(1, 1)", links="wifi", out="first")
    costs = stored("first")["costs"]
    assert {"step_32", "fit_32", "message", "byte"} <= costs.keys() and costs["step_32"] > 0
    spin = "import time\nend = time.time() + 120\nwhile time.time() < end: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as busy:
        elsewhere = os.environ | {"FEDRIG_CACHE": str(Path("empty").absolute())}
        done = command("run", "first/experiment.toml", "--processes", 1, "--json", env=elsewhere)
        busy.kill()
    again = json.loads(done.stdout)
    assert again["energy"] == first.result["energy"] and not Path("empty/costs").exists()
    assert again["seconds"]["modelled"] == first.result["seconds"]["modelled"]


@pytest.mark.slow
def test_costs_are_measured_once_and_those_of_another_model_are_not_used(monkeypatch, capfd):
    monkeypatch.setenv("FEDRIG_CACHE", "cache")
    first, second = (fedrig.run(edges=1, rounds=1) for _ in range(2))
    assert stored(first.folder)["costs"] == stored(second.folder)["costs"]
    file = first.folder / "experiment.toml"
    file.write_text(file.read_text().replace("\nstep_32 = ", "\nstep_32 = 7 # "))
    assert stored(fedrig.run(file).folder)["costs"]["step_32"] == 7
    assert stored(fedrig.run(file, hidden=8).folder)["costs"]["step_32"] != 7
    assert "costs are of another model" in capfd.readouterr().err


@pytest.mark.slow
def test_the_variants_of_a_study_share_their_costs_even_without_a_cache(monkeypatch):
    monkeypatch.setenv("FEDRIG_CACHE", write("not a folder", ""))
    study = fedrig.compare(vary={"strategy": ["fedprox", "fedavg"]}, seeds=2, rounds=1, edges=1)
    costs = [stored(study.folder / folder)["costs"] for folder in study.cells.folder]
    assert len(costs) == 4 and all(each == costs[0] for each in costs)


@pytest.mark.parametrize(
    "more", [{}, pytest.param({"compress": "topk", "strategy": "fedadam"}, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_an_asynchronous_run_resumes_exactly_with_updates_outstanding(more):
    given = {"topology": "async", "edges": 6, "buffer": 2, "processes": 1, "links": "wifi"}
    given |= {"speeds": "lognormal(0.1, 1)", "availability": 0.9, **more}
    whole, part = fedrig.run(rounds=12, **given), fedrig.run(rounds=5, **given)
    resumed = fedrig.resume(part, rounds=12, processes=2)
    assert resumed.result["weights_sha256"] == whole.result["weights_sha256"]
    assert resumed.rounds.most_staleness[5] > 0 and resumed.result["reproducible"]
    assert resumed.rounds[REPEATING].equals(whole.rounds[REPEATING])
    assert "How many steps the cloud took" in fedrig.report(resumed).read_text()


@pytest.mark.slow
def test_an_asynchronous_run_on_the_measured_clock_leaves_a_slow_edge_behind():
    faults = "slow edge-0 in training of round 1 for 2 s"
    run = fedrig.run(
        topology="async", clock="measured", edges=3, buffer=1, rounds=30, faults=faults
    )
    assert run.rounds.participants.tolist() == [1] * 30 and not run.result["reproducible"]
    assert "costs" not in stored(run.folder) and run.result["seconds"]["clock"] == "measured"


PROFILE = """
    idle_watts = 1
    busy_watts = 3
    [step_seconds]
    dense = 0.002
    convolutional = 0.9
    recurrent = 0.1
"""


def test_a_profiles_slowdown_is_that_of_the_models_kind_against_this_machine(monkeypatch):
    here = {"dense": 0.001, "convolutional": 0.01, "recurrent": 0.015}
    monkeypatch.setattr(slowdowns, "own_step_seconds", lambda: here)
    write("lab/pi.toml", PROFILE)
    file = Path(write("lab/experiment.toml", 'devices = "pi.toml"'))

    def slowdown(**more):
        given = loading.load(file, more)
        return planning.plan_for(given, planning.table_for(given)).settings.devices["edge"].slowdown

    assert (slowdown(), slowdown(model="cnn")) == (2, 90)
    assert slowdown(**{"devices.edge.slowdown": 3}) == 3
    assert slowdowns.slowdown_of({"dense": 0.002, "convolutional": 0.08}, "own.py:build") == 4
    with pytest.raises(fedrig.BadInput, match="is no device profile"):
        loading.load(None, {"devices": str(file)})


@pytest.mark.slow
def test_calibrating_this_machine_gives_a_device_as_fast_as_itself(monkeypatch):
    monkeypatch.setenv("FEDRIG_CACHE", "cache")
    done = command("calibrate", "--out", "me.toml", "--idle-watts", 2, "--busy-watts", 9)
    assert "2 W idle and 9 W busy: as given" in done.stdout, done.stderr
    device = stored(fedrig.run(devices="me.toml", rounds=1, edges=1).folder)["devices"]["edge"]
    assert (device["slowdown"], device["busy_watts"]) == (1, 9) and "step_seconds" not in device
    assert "overwrites nothing" in command("calibrate", "--out", "me.toml").stderr


@pytest.mark.slow
def test_a_resumed_fog_run_has_the_times_of_an_unbroken_one(monkeypatch):
    monkeypatch.setattr("fedrig.coordinator.rounds.checkpoint.Checkpointer.is_due", True)
    given = {"topology": "fog", "edges": 6, "rounds": 5, "links": "4g", "processes": 1}
    whole = fedrig.run(**given)
    with pytest.raises(fedrig.RunFailed):
        fedrig.run(faults="kill cloud in round 3", out="broken", **given)
    assert fedrig.resume("broken").rounds[REPEATING].equals(whole.rounds[REPEATING])
