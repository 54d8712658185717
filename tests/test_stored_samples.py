"""What the first release stored still opens, predicts, reports and resumes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from shell import ROOT

import fedrig
from fedrig.launch.cluster.placement import HostsFile

SAMPLES = ROOT / "tests/samples/format-1"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
PATIENTS = pd.read_csv(ROOT / "datasets/builtin/heart.csv")[:5]
FIRST_RELEASE_ROWS = [7, 16, 19, 21, 29, 35, 36, 37]  # its first test rows, in the last test below
STUDY = {"vary": {"strategy": ["fedavg", "fedprox"]}, "edges": 1, "rounds": 2, "model": "logistic"}


@pytest.fixture(autouse=True)
def copies(in_own_folder):
    shutil.copytree(SAMPLES, ".", dirs_exist_ok=True)


def assert_as_the_release_gave(run, expected):
    result = run.result
    assert result["status"] == "finished" and result["bytes"].items() >= expected["bytes"].items()
    assert run.rounds.loss.tolist() == pytest.approx(expected["losses"], rel=1e-3)
    assert result["papers"]["fedhealthfog"] == pytest.approx(expected["fedhealthfog"])
    is_same_arithmetic = (
        result["hosts"][0]["cpu"] == EXPECTED["cpu"]
        and EXPECTED["versions"].items() <= result["versions"].items()
    )
    if is_same_arithmetic:
        assert result["weights_sha256"] == expected["weights_sha256"]


@pytest.mark.parametrize(("folder", "weights"), [("finished", 61), ("own-code", 609)])
def test_a_finished_run_opens_and_predicts_as_it_did(folder, weights):
    run = fedrig.Run(folder)
    assert run.result == json.loads((SAMPLES / folder / "result.json").read_text())
    assert run.settings.rounds == len(run.rounds) == run.meters["round"].max() == 3
    assert run.events[0]["event"] == "joined" and len(run.encoding.columns) == 13
    assert run.model.count_params() == run.personalised("edge-1").count_params() == weights
    found = fedrig.predict(run, PATIENTS).probability_1
    np.testing.assert_allclose(found, EXPECTED["predictions"][folder], atol=1e-5)
    assert fedrig.resume(run).result == run.result
    with pytest.raises(fedrig.BadInput, match="no checkpoint of its last round"):
        fedrig.resume(run, rounds=4)


@pytest.mark.parametrize(
    ("folder", "words"),
    [
        ("finished", ["is 0.728 (0.660 to 0.787)", "edge answers 88.2% sooner", "Elections"]),
        ("own-code", ["clipping_strategy.py:CLIPPED in a star", "options.limit"]),
        ("interrupted", ["After 7 rounds", "it was interrupted"]),
        ("failed", ["The cloud was lost in round 5", "its connection closed"]),
        ("study", ["2 variants compared", "Means of 2 seeds"]),
    ],
)
def test_each_folder_gives_a_report(folder, words):
    page = fedrig.report(folder).read_text()
    assert [text for text in words if text not in page] == []


@pytest.mark.parametrize("folder", ["interrupted", "failed"])
def test_an_unfinished_run_goes_on_from_its_checkpoint(folder):
    before = pd.read_csv(f"{folder}/rounds.csv")
    run = fedrig.resume(folder)
    assert_as_the_release_gave(run, EXPECTED[folder])
    assert "it was begun by another version of fedrig" in run.result["not_reproducible_because"]
    assert run.rounds.seconds[1] == before.seconds[1]  # so it did not start again
    assert run.rounds.columns.tolist() == before.columns.tolist()
    assert run.meters.joules.sum() == pytest.approx(run.result["energy"]["joules"])


@pytest.mark.slow
def test_latency_is_measured_again_beside_the_stored_measurement():
    found = fedrig.latency("finished", rate=1000, requests=1000, links="none", devices="none")
    assert Path(found["file"]).name == "latency-2.json"
    assert found.keys() >= json.loads(Path("finished/latency.json").read_text()).keys()


@pytest.mark.slow
def test_a_study_opens_and_takes_the_same_command_again():
    stored = fedrig.Study("study")
    expected = pd.read_csv("study/summary.csv")
    pd.testing.assert_frame_equal(stored.summary[expected.columns], expected, check_dtype=False)
    assert len(stored.tests) == len(pd.read_csv("study/tests.csv"))
    assert fedrig.Run(stored.folder / stored.cells.folder[3]).settings.strategy == "fedprox"
    with pytest.raises(fedrig.BadInput, match="other settings"):
        fedrig.compare(seeds=2, out="study", **STUDY | {"rounds": 3})
    again = fedrig.compare(seeds=2, out="study", **STUDY)
    assert again.cells.loss.tolist() == pytest.approx(stored.cells.loss.tolist(), rel=1e-3)
    assert all((again.folder / folder / "model.keras").exists() for folder in stored.cells.folder)


def test_an_experiment_file_runs_with_the_released_plugins():
    assert_as_the_release_gave(fedrig.run("experiment.toml"), EXPECTED["experiment.toml"])


def test_a_hosts_file_is_read():
    hosts = HostsFile.read(Path("hosts.toml"))
    assert hosts.ssh_config == str(Path("ssh_config").absolute())
    assert [(host.dialed, host.nodes, host.ports) for host in hosts.host] == [
        ("192.0.2.5", ["cloud", "edge-0"], "7000-7010"),
        ("vm2.example", [], None),
    ]


def test_a_stored_experiment_keeps_its_split_its_positive_class_and_its_rule():
    random = np.random.default_rng(0)
    columns = {"a": random.random(200), "b": random.integers(2, size=200)}
    pd.DataFrame(columns | {"y": ["abnormal"] * 20 + ["normal"] * 180}).to_csv("t.csv", index=False)
    given = 'data = "t.csv"\ntarget = "y"\nfolds = 5\nrounds = 1\nedges = 1\n'
    Path("stored.toml").write_text("format = 1\n" + given)
    Path("typed.toml").write_text(given)
    stored, typed = fedrig.run("stored.toml"), fedrig.run("typed.toml")
    assert (
        stored.predictions.row.tolist()[:8]
        == FIRST_RELEASE_ROWS
        != typed.predictions.row.tolist()[:8]
    )
    details = [run.result["test_details"] for run in (stored, typed)]
    assert [each["positive_class"] for each in details] == ["normal", "abnormal"]
    assert [each["threshold"] for each in details] == pytest.approx([0.5, 0.1])
