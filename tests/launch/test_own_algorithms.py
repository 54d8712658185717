"""Personalised and compressed runs over real sockets, and plug-ins as a notebook has them."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from shell import ROOT, write
from shell import fedrig as command

import fedrig
from fedrig.launch.run import loading
from fedrig.protocols.config import plugins

CHOICE = f"{ROOT}/examples/power_of_choice.py:CHOICE"


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [
        {"strategy": "fedper", "fraction": 0.3, "compress": "topk", "edge_models": False},
        {"strategy": "fedbn", "batch_norm": True, "topology": "mesh", "compress": "topk"},
        {"strategy": "ditto", "topology": "fog", "compress": "topk", "compress_down": "topk"},
        {"strategy": "fednova", "finetune_epochs": 1, "compress": "int8", "compress_down": "int8"},
        {"strategy": CHOICE, "fraction": 0.3, "edge_models": False},
    ],
    ids=lambda more: more["strategy"][-7:],
)
def test_a_resumed_run_with_other_packing_equals_an_unbroken_one(more):
    given = {"edges": 3, "processes": 1, **more}
    short, whole = fedrig.run(rounds=3, **given), fedrig.run(rounds=5, **given)
    longer = fedrig.resume(short, rounds=5)
    for key in ("weights_sha256", "personalised", "personalisation", "edges", "updates"):
        assert longer.result[key] == whole.result[key]


@pytest.mark.slow
def test_the_personalised_figures_are_those_of_the_saved_models():
    done = command("run", "--strategy", "fedper", "--rounds", 4, "--out", "out")
    run, table = fedrig.Run("out"), pd.read_csv(ROOT / "datasets/builtin/heart.csv")
    tested, right = pd.read_csv("out/predictions.csv"), {"global": [], "personalised": []}
    for edge, rows in tested.groupby("edge"):
        own = fedrig.predict(run, table.iloc[rows.row - 1], edge=edge).prediction.to_numpy()
        right["personalised"].append(own.astype(int) == rows.label.to_numpy())
        right["global"].append((rows.prediction == rows.label).to_numpy())
    found = run.result["personalisation"]
    for model, by_edge in right.items():
        accuracies = [each.mean() for each in by_edge]
        assert found["overall"][model] == pytest.approx(np.concatenate(by_edge).mean())
        assert found["mean_over_edges"][model] == pytest.approx(np.mean(accuracies))
        assert found["worst_tenth"][model] == pytest.approx(min(accuracies))
    assert f"{found['worst_tenth']['personalised']:.3f}" in done.stdout.partition("Worst tenth")[2]
    one, other = (run.personalised(edge).get_weights() for edge in ("edge-0", "edge-2"))
    assert np.array_equal(one[0], other[0]) and not np.array_equal(one[-1], other[-1])


@pytest.mark.slow
def test_what_a_plugin_prints_is_seen_with_its_node_even_just_before_an_error():
    code = """
        from fedrig import Strategy
        def train(edge, model):
            print("round", edge.round, "on", edge.name, end="")
            assert edge.round < edge.settings.options["fails_in"]
            return edge.fit(model.weights).weights, {}
        MINE = Strategy(train=train, select=lambda s: print("choosing") or s.edges)
    """
    given = ["run", "--strategy", write("s.py", code) + ":MINE", "--rounds", 2, "--processes", 1]
    done = command(*given, "--json", "--set", "options.fails_in=9")
    assert json.loads(done.stdout)["status"] == "finished" and "choosing" in done.stderr
    assert all(f"[edge-{e}] round 2 on edge-{e}\n" in done.stderr for e in range(4))
    assert "] round 2 on" in command(*given, "--set", "options.fails_in=2").stderr


NOTEBOOK = """
    import keras, numpy as np, fedrig
    from helpers import shrunk
    WIDTH = 5

    def build(n_features, n_classes):
        layers = [keras.layers.Dense(WIDTH, "relu"), keras.layers.Dense(1, "sigmoid")]
        return keras.Sequential([keras.Input((n_features,)), *layers])

    def pulled(mu):
        return fedrig.Strategy(train=lambda edge, m: (shrunk(edge.fit(m.weights, mu).weights), {}))

    MINE, CLIP = pulled(0.5), fedrig.Stage(encode=lambda context, change: change.clip(-0.1, 0.1))
    if __name__ == "__main__":
        fedrig.run(model=build, strategy=MINE, compress=CLIP, edges=2, rounds=2, out="out")
"""


@pytest.mark.slow
def test_objects_run_as_their_files_would_and_the_folder_needs_nothing_else():
    write("helpers.py", "def shrunk(weights):\n    return 0.9 * weights")
    subprocess.run([sys.executable, write("cells.py", NOTEBOOK)], check=True)
    files = {"model": "cells.py:build", "strategy": "cells.py:MINE", "compress": "cells.py:CLIP"}
    expected = fedrig.run(edges=2, rounds=3, **files).result["weights_sha256"]
    for file in ("helpers.py", "cells.py"):
        Path(file).unlink()
    assert fedrig.resume("out", rounds=3).result["weights_sha256"] == expected
    assert fedrig.Run("out").model.count_params() == 14 * 5 + 6
    kept = Path("out/given_strategy.py").read_text()
    assert "return 0.9 * weights" in kept and "bytecode" not in kept


@pytest.mark.slow
def test_a_keras_model_is_started_from_and_a_study_takes_objects():
    model = keras.Sequential([keras.Input((13,)), keras.layers.Dense(1, "sigmoid")])
    model.set_weights([np.full((13, 1), 0.25), np.ones(1)])
    idle = fedrig.Strategy(train=lambda edge, model: (model.weights, {}))
    given = {"vary": {"strategy": ["ditto", idle]}, "seeds": 2, "edges": 1, "rounds": 1}
    study = fedrig.compare(model=model, **given)
    assert study.summary.variant.tolist() == ["ditto", "own strategy 2"]
    kernel, bias = fedrig.Run(study.folder / study.cells.folder[1]).model.get_weights()
    assert set(kernel.ravel()) == {0.25} and bias == 1
    cells = study.cells[study.cells.variant == "ditto"]
    assert study.summary.personalised_worst_tenth[0] == cells.personalised_worst_tenth.mean()
    assert "Worst tenth" in (study.folder / "tables.md").read_text()
    assert fedrig.compare(model=model, **given).cells.equals(study.cells)


def revived(key, value):
    return plugins.load(loading.load(None, {key: value}), key)


def test_functions_of_every_form_come_back_as_they_were():
    @functools.cache
    def factorial(n, *, start=1):
        return n * factorial(n - 1, start=start) if n else start

    class Doubler(dict):
        def get(self, key):
            return 2 * super().get(key)

    unseen = {}
    exec("def without_source(x): return x + 100", unseen)
    two_on_a_line = (lambda x: x + 1, lambda x: x + 2)
    found = revived("compress", [factorial, Doubler(a=4), unseen["without_source"], *two_on_a_line])
    assert [found[0](4), found[1].get("a"), *(each(0) for each in found[2:])] == [24, 8, 100, 1, 2]


def test_an_error_in_an_object_shows_its_line_and_what_cannot_be_sent_is_named():
    def check(settings):
        return settings.no_such_key

    with pytest.raises(fedrig.BadInput, match=r"line \d+: return settings.no_such_key"):
        fedrig.run(strategy=fedrig.Strategy(check=check))
    numbers = (number for number in range(3))
    with pytest.raises(fedrig.BadInput, match=r"cannot be sent to the nodes.*generator"):
        fedrig.run(strategy=fedrig.Strategy(check=lambda settings: next(numbers)))
