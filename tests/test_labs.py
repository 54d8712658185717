"""The labs, run as notebooks in a real kernel, with checks of what the teacher's notes say."""

import re
import runpy
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from shell import ROOT, rows_of, write

import fedrig

GENERATOR = runpy.run_path(ROOT / "docs/labs/notebooks.py")
LABS, notebook_text = GENERATOR["LABS"], GENERATOR["notebook_text"]


@pytest.fixture(autouse=True)
def checkout(in_own_folder, monkeypatch):
    """The files that the labs read, in the test's own folder."""
    for folder in ["docs/labs", "examples", "datasets/builtin"]:
        shutil.copytree(ROOT / folder, folder)
    monkeypatch.setenv("IPYTHONDIR", str(Path("ipython").absolute()))


def execute(text):
    """Runs a notebook from the labs' folder, as Jupyter does, and gives what it printed."""
    notebook = nbformat.reads(text, as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": "docs/labs"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return "".join(output.get("text", "") for output in outputs)


def run_lab(number):
    """Runs the lab as it is committed, except that a study has one seed."""
    text = LABS[number - 1].with_suffix(".ipynb").read_text()
    return execute(re.sub(r"--seeds \d+", "--seeds 1", text))


def result_of(run):
    return fedrig.Run(f"runs/{run}").result


def by_variant(study, metric="accuracy"):
    return fedrig.Study(f"runs/{study}").cells.set_index("variant")[metric]


def test_the_notebooks_are_current():
    committed = {file.stem: file.read_text() for file in (ROOT / "docs/labs").glob("*.ipynb")}
    generated = {lab.stem: notebook_text(lab) for lab in LABS}
    assert committed == generated, "run python docs/labs/notebooks.py"


def test_every_lab_has_a_test_and_every_question_an_answer():
    notes = (ROOT / "docs/labs/teachers-notes.md").read_text()
    sections = re.split(r"^## Lab ", notes, flags=re.MULTILINE)[1:]
    for number, (lab, section) in enumerate(zip(LABS, sections, strict=True), start=1):
        asked = re.findall(r"^\d+\. ", lab.read_text().split("## Questions")[1], re.MULTILINE)
        answered = re.findall(r"^\d+\. ", section.split("### Answers")[1], re.MULTILINE)
        assert asked == answered, lab.name
        assert any(name.startswith(f"test_lab_{number}_") for name in globals())


def test_a_failing_command_fails_its_notebook_and_a_console_block_is_not_run():
    lab = "# Lab\n\n```console\ntouch shown\n```\n\n```sh\ntouch before\nfalse\ntouch after\n```\n"
    with pytest.raises(CellExecutionError):
        execute(notebook_text(Path(write("lab.md", lab))))
    assert [name for name in ["shown", "before", "after"] if Path(name).exists()] == ["before"]


@pytest.mark.slow
def test_lab_1_fedavg_in_numpy_beats_every_edge_alone():
    printed = run_lab(1)
    found = re.search(r"([\d.]+) for the best edge\nFederated: (.+)\nPooled: +(.+)", printed)
    best_alone, federated, pooled = map(float, found.groups())
    assert federated > best_alone + 0.05
    assert federated == pytest.approx(pooled, abs=0.02)
    assert result_of("lab1")["test"]["accuracy"] > 0.85


@pytest.mark.slow
def test_lab_2_federating_helps_on_digits_and_not_on_heart():
    run_lab(2)
    digits, heart = by_variant("lab2-digits"), by_variant("lab2-heart")
    assert digits["star"] > digits["local"] + 0.05
    assert heart["star"] < heart["local"] + 0.02
    first, *_, last = (int(row["bytes"]) for row in rows_of("runs/lab2-star/rounds.csv"))
    assert first == pytest.approx(8 * 481 * 4, rel=0.07)
    assert last == pytest.approx(12 * 481 * 4, rel=0.07)


@pytest.mark.slow
def test_lab_3_robust_strategies_withstand_wrong_labels():
    run_lab(3)
    loss = by_variant("lab3-flipped", "loss")
    assert max(loss["pso-server"], loss["median"]) < loss["fedavg"] - 0.05


@pytest.mark.slow
def test_lab_4_fogs_give_the_stars_model_with_less_traffic_at_the_cloud():
    run_lab(4)
    star, fog = result_of("lab4-star"), result_of("lab4-fog")
    assert fog["test"]["accuracy"] == star["test"]["accuracy"]
    assert fog["bytes"]["cloud"] < star["bytes"]["cloud"] / 2


@pytest.mark.slow
def test_lab_5_a_resumed_run_ends_as_an_unbroken_one():
    assert "It failed, as planned." in run_lab(5)
    assert result_of("lab5-cloud")["weights_sha256"] == result_of("lab5-unbroken")["weights_sha256"]
    assert not result_of("lab5-faults")["reproducible"]


@pytest.mark.slow
def test_lab_6_federating_helps_new_wearers():
    run_lab(6)
    accuracy = by_variant("lab6-new")
    assert accuracy["star"] > accuracy["local"] + 0.05
    assert result_of("lab6-int8")["bytes"]["total"] < result_of("lab6-known")["bytes"]["total"] / 3


@pytest.mark.slow
def test_lab_7_masks_keep_the_model_and_noise_stops_the_attack():
    printed = run_lab(7)
    assert "their sum is 18" in printed
    plain, masked = result_of("lab7-plain"), result_of("lab7-masked")
    assert masked["test"]["loss"] == pytest.approx(plain["test"]["loss"], abs=1e-4)
    overfit, private = map(float, re.findall(r"^AUC +([\d.]+) \(", printed, re.MULTILINE))
    assert overfit > 0.58 > private


@pytest.mark.slow
def test_lab_8_the_solution_finds_the_bad_edge_but_can_blame_an_honest_hospital():
    shutil.copy("docs/labs/solution.py", "docs/labs/starter.py")
    left_out = re.findall(r"^(\w+) .*\{'(edge-\d)': 20\}$", run_lab(8), re.MULTILINE)
    assert left_out == [("alike", "edge-0"), ("hospitals", "edge-1")]
    fedavg, _, solution = by_variant("lab8-alike", "loss")
    assert solution < fedavg
    fedavg, _, solution = by_variant("lab8-hospitals")
    assert solution < fedavg


@pytest.mark.slow
def test_lab_9_the_rehearsal_learns_all_digits_from_edges_that_have_few():
    run_lab(9)
    assert result_of("lab9-rehearsal")["test"]["accuracy"] > 0.8
