import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from shell import fedrig as command
from shell import write

import fedrig

SMALL = {"edges": 1, "rounds": 3}


@pytest.mark.slow
def test_a_study_pairs_its_runs_and_a_second_start_skips_what_is_finished():
    vary = {"strategy": ["fedsgd", "pso-server"]}
    first = fedrig.compare(vary=vary, seeds=2, **SMALL)
    before = {file: file.stat().st_mtime_ns for file in first.folder.glob("runs/*/*/result.json")}
    arguments = "compare --vary strategy=fedsgd,pso-server --seeds 3 --edges 1 --rounds 3"
    done = command(*arguments.split(), "--format", "csv", "--target-accuracy", 0.7)
    assert len(before) == 4 and all(file.stat().st_mtime_ns == was for file, was in before.items())
    study = fedrig.Study(first.folder)
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(done.stdout)), study.summary, check_dtype=False
    )

    runs = [fedrig.Run(study.folder / folder) for folder in study.cells.folder]
    losses = np.reshape([run.result["test"]["loss"] for run in runs], (3, 2))
    assert study.summary.loss.tolist() == pytest.approx(losses.mean(0))
    [p] = study.tests.query("metric == 'loss'").p_holm
    assert p == pytest.approx(stats.ttest_rel(*losses.T).pvalue, 1e-6)
    rows = [run.result["edges"]["edge-0"]["train_rows"] for run in runs]
    assert rows[0] == rows[1] < 700  # both gave up the validation rows that one of them needs
    spent = [r.rounds.bytes.cumsum()[r.rounds.accuracy >= 0.7].iloc[0] for r in runs[1::2]]
    assert study.summary.bytes_to_target[1] == pytest.approx(np.mean(spent))
    assert r"\toprule" in (study.folder / "tables.tex").read_text()


@pytest.mark.slow
def test_folds_test_every_row_once_and_a_failed_run_loses_no_other():
    arguments = "compare --vary learning_rate=0.05,1e6 --folds 2 --edges 1 --rounds 2 --epochs 9"
    done = command(*arguments.split(), "--out", "study")
    assert done.returncode == 1 and "2 of 4 runs failed" in done.stderr
    assert "Means of 2 folds" in done.stdout and "0 of 2 runs finished" in done.stdout
    summary = fedrig.Study("study").summary
    assert summary.runs.tolist() == [2, 0] and summary.loc[0, ["tn", "fp", "fn", "tp"]].sum() == 920


def test_changed_code_is_run_again():
    text = "from fedrig import Strategy\nS = Strategy(combine=lambda a, u: u[0].weights * {})"
    losses = []
    for factor in (1, 0):
        write("s.py", text.format(factor))
        losses += list(fedrig.compare(strategy="s.py:S", seeds=1, **SMALL).summary.loss)
    assert losses[0] < 0.6 and losses[1] == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"vary": {"strategy": ["fedavg", "fedavgg"]}}, 'Did you mean "fedavg"'),
        ({"vary": {"strategy": ["fedavg", "pso-dual"]}}, "--model cnn"),
        ({"vary": {"seed": [1, 2]}}, "Use --seeds"),
        ({"vary": {"dirichlet_alpha": [0.1, 9]}}, "nothing without --partition dirichlet"),
        ({"seeds": 0}, "from 1 to"),
        ({"seeds": 2, "folds": 2}, "not both"),
        ({"out": "used"}, "is in use"),
    ],
)
def test_a_bad_study_is_refused_before_any_run(given, message):
    write("used/notes.txt", "mine")
    with pytest.raises(fedrig.BadInput, match=message):
        fedrig.compare(**given)
    assert not Path("runs").exists()


TWO_SEEDS = {"edges": 1, "rounds": 2, "model": "logistic", "seeds": 2}


@pytest.mark.slow
def test_variants_are_tested_on_exactly_the_same_rows_or_not_against_each_other():
    variants = {
        "all": {},
        "fewer": {"drop": "chol,thalach,trestbps"},
        "half": {"test_fraction": 0.5},
    }
    study = fedrig.compare(variants=variants, **TWO_SEEDS)
    rows = {
        cell.variant: fedrig.Run(study.folder / cell.folder).predictions.row.tolist()
        for cell in study.cells.query("repeat == 'seed-1'").itertuples()
    }
    assert rows["all"] == rows["fewer"]
    tests = study.tests.query("metric == 'accuracy'")
    assert tests[["n", "unlike_rows"]].values.tolist() == [[2, 0], [0, 2]]
    assert '"half" and "all" have different test rows' in (study.folder / "tables.md").read_text()


def test_a_run_that_lost_an_edge_by_accident_is_made_again():
    strategy = """
        import os, pathlib
        import fedrig

        def train(edge, model):
            if edge.share > 0.5 and pathlib.Path("accident").exists():
                os._exit(1)
            return edge.fit(model.weights).weights, {}

        S = fedrig.Strategy(train=train)
    """
    given = TWO_SEEDS | {"edges": 2, "seeds": 1, "strategy": write("s.py", strategy) + ":S"}
    Path("accident").touch()
    assert "some updates were lost" in fedrig.compare(**given).result["notes"][0]
    Path("accident").unlink()
    again = fedrig.compare(**given)
    assert again.cells.folder[0].endswith("try-2") and again.result["notes"] == []


def test_a_default_that_differs_between_variants_is_named():
    swarm = {"model": "cnn", "seeds": 1, "pso": {"particles": 2, "iterations": 1}}
    study = fedrig.compare(vary={"strategy": ["fedavg", "pso-client"]}, **TWO_SEEDS | swarm)
    assert study.result["notes"] == [
        "The variants also differ in pooling, by default: flatten for fedavg, weighted for "
        "pso-client."
    ]
