"""Real processes and sockets, through the Python API."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from memory import play
from shell import NOISY_MODEL, write

import fedrig


def test_the_default_run_learns_and_fills_its_folder():
    run = fedrig.run(out="a folder")
    result = run.result
    assert result["status"] == "finished" and result["reproducible"] and result["rounds"] == 20
    assert result["data"] == {"rows": 920, "features": 13, "classes": {"0": 411, "1": 509}}
    assert result["test"]["accuracy"] > 0.75 and result["test"]["auc"] > 0.83
    assert list(result["sites"]) == ["Cleveland", "Hungary", "Switzerland", "VA Long Beach"]
    assert list(run.rounds.columns[:7]) == [
        "round",
        "seconds",
        "modelled_seconds",
        "participants",
        "aggregator",
        "accuracy",
        "loss",
    ]
    assert run.rounds.loss.iloc[-1] < run.rounds.loss.iloc[0]
    nodes = pd.read_csv(run.folder / "nodes.csv")
    assert (
        list(nodes.name) == ["cloud", *(f"edge-{i}" for i in range(4))] and nodes.pid.nunique() == 5
    )
    weights = run.model.count_params()
    assert weights == 13 * 32 + 32 + 33 and result["bytes"]["total"] > (20 * 8 + 4) * 4 * weights
    personal = [run.personalised(f"edge-{i}").get_weights()[0] for i in range(4)]
    shares = [site["train_rows"] for site in result["sites"].values()]
    np.testing.assert_allclose(
        np.average(personal, 0, shares), run.model.get_weights()[0], atol=1e-6
    )


def test_a_seed_gives_the_same_bits_again_from_the_folder_at_the_same_time_and_in_memory():
    write("code/noisy.py", "from blocks import build")
    write("code/blocks.py", NOISY_MODEL)
    given = {"model": "code/noisy.py:build", "rounds": 3, "edges": 2, "optimizer": "adam"}
    in_memory = play(real=True, **given).result["weights_sha256"]
    first = fedrig.run(**given, out="first")
    Path("code").rename("gone")
    with ThreadPoolExecutor() as pool:
        again, other = pool.map(lambda s: fedrig.run("first/experiment.toml", seed=s), [0, 1])
    hashes = [run.result["weights_sha256"] for run in (first, again, other)]
    assert in_memory == hashes[0] == hashes[1] != hashes[2] and again.folder != other.folder


@pytest.mark.slow
def test_plain_keras_loads_the_model_without_fedrig_and_gets_the_reported_accuracy():
    from fedrig.launch.run import loading, planning

    run = fedrig.run(data="breast-cancer", model="cnn", rounds=2, edges=2)
    settings = loading.load(run.folder / "experiment.toml")
    plan = planning.plan_for(settings, planning.table_for(settings))
    test = plan.table.rows.take(np.concatenate([plan.rows[edge]["test"] for edge in plan.edges]))
    np.savez("test.npz", values=test.values, labels=test.labels)
    script = """
import json, sys
sys.modules["fedrig"] = None
import keras, numpy as np
columns, test = json.load(open(sys.argv[1] + "/encoding.json"))["columns"], np.load("test.npz")
rows = (test["values"] - [c["mean"] for c in columns]) / [c["scale"] for c in columns]
said = keras.saving.load_model(sys.argv[1] + "/model.keras")(rows).numpy()[:, 0] > 0.5
print((said == test["labels"]).mean())
"""
    done = subprocess.run(
        [sys.executable, "-c", script, run.folder], capture_output=True, check=True
    )
    assert float(done.stdout) == run.result["test"]["accuracy"] > 0.85


def test_many_classes_and_categories_from_a_csv_inside_a_running_loop():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=600), "ward": random.choice(list("abc"), 600)})
    frame["y"] = np.where(frame.ward == "a", "rest", np.where(frame.x > 0, "up", "down"))
    frame.to_csv("t.csv", index=False)

    async def notebook_cell():
        return fedrig.run(data="t.csv", target="y", edges=2, learning_rate=0.3)

    run = asyncio.run(notebook_cell())
    assert run.result["test"]["accuracy"] > 0.9 and run.model.output_shape == (None, 3)


def test_an_error_in_the_model_is_shown_once_and_leaves_no_folder():
    write("m.py", "def build(n_features, n_classes):\n    width = 3\n    return widht")
    with pytest.raises(fedrig.BadInput) as raised:
        fedrig.run(model="m.py:build", out="out")
    assert str(raised.value).splitlines() == [
        f"{Path('m.py').absolute()}, line 3: return widht",
        "NameError: name 'widht' is not defined",
    ]
    assert not Path("out").exists()


def test_divergence_fails_the_run_and_says_what_to_do():
    with pytest.raises(
        fedrig.RunFailed, match="not finite; start a new run with a lower --learning-rate"
    ):
        fedrig.run(learning_rate=1e6, epochs=5, edges=1, out="out")
    assert json.loads(Path("out/result.json").read_text())["status"] == "failed"


@pytest.mark.slow
def test_a_full_mesh_and_a_fog_give_the_stars_weights():
    star, *others = (
        np.concatenate([w.ravel() for w in fedrig.run(topology=t, rounds=5).model.get_weights()])
        for t in ("star", "mesh", "fog")
    )
    for weights in others:
        np.testing.assert_allclose(weights, star, atol=1e-5)


@pytest.mark.slow
def test_a_mesh_with_large_models_does_not_deadlock():
    run = fedrig.run(
        topology="mesh", edges=3, hidden=[2048, 2048], rounds=2, epochs=1, batch_size=128
    )
    assert run.result["bytes"]["total"] > (3 + 2 * 6) * 16.9e6 and run.result["spread"] < 1e-4
