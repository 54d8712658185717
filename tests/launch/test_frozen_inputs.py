"""A run's settings, code, data and fedrig are fixed when it starts, whatever is edited later."""

import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from memory import play
from shell import ROOT, write

import fedrig
from fedrig.coordinator.rounds import checkpoint
from fedrig.coordinator.rounds.checkpoint import Checkpoint
from fedrig.launch.run import loading
from fedrig.protocols.config import plugins

MODEL = """
    import keras
    from blocks import WIDTH

    def build(n_features, n_classes):
        hidden, last = keras.layers.Dense(WIDTH, "relu"), keras.layers.Dense(1, "sigmoid")
        return keras.Sequential([keras.Input((n_features,)), hidden, last])
"""
# As it steps, it spoils the files, as a user who goes on working would.
VANDAL = """
    from pathlib import Path
    import fedrig

    def step(aggregator, model, combined):
        Path(__file__).with_name("blocks.py").write_text("WIDTH = 9")
        Path(__file__).with_name("m.py").write_text("def build(:")
        return fedrig.Model(weights=combined.weights)

    EDITING = fedrig.Strategy(step=step)
"""
HEART = pd.read_csv(ROOT / "datasets/builtin/heart.csv")
SMALL = {"edges": 1, "rounds": 3}


def own_model(width=3, folder="code"):
    write(f"{folder}/blocks.py", f"WIDTH = {width}")
    return write(f"{folder}/m.py", MODEL) + ":build"


def weights(width):
    return 13 * width + width + width + 1


def test_editing_the_code_during_a_run_changes_neither_the_run_nor_its_saved_model():
    expected = fedrig.run(model=own_model(), **SMALL)
    run = fedrig.run(model=own_model(), strategy=write("code/v.py", VANDAL) + ":EDITING", **SMALL)
    assert Path("code/m.py").read_text() == "def build(:"
    assert run.result["weights_sha256"] == expected.result["weights_sha256"]
    assert run.model.count_params() == weights(3)
    assert fedrig.predict(run, HEART).equals(fedrig.predict(expected, HEART))


def test_every_run_of_a_study_has_the_code_that_the_study_began_with():
    given = {"model": own_model(), "strategy": write("code/v.py", VANDAL) + ":EDITING"}
    study = fedrig.compare(seeds=2, **given, **SMALL)
    runs = [fedrig.Run(study.folder / folder) for folder in study.cells.folder]
    assert [run.result["model"]["weights"] for run in runs] == [weights(3)] * 2


def test_two_versions_of_a_helper_module_stay_apart_in_one_process():
    runs = [fedrig.run(model=own_model(width), **SMALL) for width in (3, 5)]
    assert [run.model.count_params() for run in runs] == [weights(3), weights(5)]
    assert "blocks" not in sys.modules
    assert runs[0].result["inputs_sha256"] != runs[1].result["inputs_sha256"]


def test_every_form_of_import_finds_the_frozen_module():
    write("code/package/__init__.py", "from . import inner\nfrom .inner import ONE")
    write("code/package/inner.py", "ONE = 1")
    write("code/loose/part.py", "import late\nTWO = 2")
    write("code/late.py", "FOUR = 4")
    write("code/json.py", "raise SystemExit('a stray file hid a library')")
    code = """
        import json
        import loose.part
        import package.inner as inner
        from loose import part
        from package import ONE

        def total():
            from late import FOUR
            return json.dumps([inner.ONE, ONE, loose.part.TWO, part.TWO, FOUR])
    """
    settings = loading.load(None, {"model": write("code/my.model-1.py", code) + ":total"})
    shutil.rmtree("code")
    assert plugins.load(settings, "model")() == "[1, 1, 2, 2, 4]"


def test_a_users_message_may_have_the_name_of_one_of_fedrigs():
    code = """
        from dataclasses import replace
        from fedrig import Message
        from fedrig.protocols.topologies.star import STAR

        class Heartbeat(Message):
            pulse: int

        async def edge(node, state):
            node.send("cloud", "pulse", Heartbeat(pulse=60))
            return await STAR.edge(node, state)

        async def cloud(node, state):
            node.log("heard", pulse=(await node.receive("edge-0", "pulse", Heartbeat)).pulse)
            return await STAR.cloud(node, state)

        OWN = replace(STAR, edge=edge, cloud=cloud)
    """
    played = play(topology=write("t.py", code) + ":OWN", **SMALL)
    assert [event["pulse"] for event in played.events("heard")] == [60] * 3


@pytest.fixture
def unfinished(monkeypatch):
    """A run with a checkpoint after round 2, on a table, a model and a graph of the user's."""
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SHARE", 1e9)
    HEART.to_csv("t.csv", index=False)
    given = {
        "data": "t.csv",
        "target": "target",
        "topology": "mesh",
        "graph": write("g.txt", "0 1"),
    }
    with pytest.raises(fedrig.RunFailed):
        fedrig.run(
            model=own_model(),
            edges=2,
            rounds=4,
            quorum=1,
            faults="kill edge-1 in round 3",
            out="out",
            **given,
        )


def test_resume_refuses_whatever_was_edited_and_goes_on_when_it_is_put_back(unfinished):
    edits = {
        "out/experiment.toml": ("epochs = 2", "epochs = 5", "epochs was 2 and is 5"),
        "out/blocks.py": ("3", "4", r"m\.py, or a file that it uses .blocks.py., has been edited"),
        "out/graph.txt": ("0 1", "1 0", r"graph\.txt has been edited"),
        "t.csv": (",63", ",64", r"t\.csv has changed"),
    }
    before = Path("out/rounds.csv").read_bytes()
    for name, (old, new, message) in edits.items():
        text = Path(name).read_text()
        Path(name).write_text(text.replace(old, new, 1))
        with pytest.raises(fedrig.BadInput, match=message):
            fedrig.resume("out")
        Path(name).write_text(text)
    Path("out/inputs.json").unlink()  # the checkpoint has the identity too
    write("out/blocks.py", "WIDTH = 4")
    with pytest.raises(fedrig.BadInput, match="has been edited"):
        fedrig.resume("out")
    assert Path("out/rounds.csv").read_bytes() == before
    write("out/blocks.py", "WIDTH = 3")
    write(
        "out/experiment.toml",
        "# A remark changes nothing.\n" + Path("out/experiment.toml").read_text(),
    )
    assert fedrig.resume("out").result["reproducible"]


def test_a_run_that_another_fedrig_finishes_says_so(unfinished):
    saved = Checkpoint.read(Path("out"))
    saved.identity.fedrig = "0.0.1+older"
    saved.write(Path("out"))
    reasons = fedrig.resume("out").result["not_reproducible_because"]
    assert reasons == ["it was begun by another version of fedrig"]


def test_a_finished_run_keeps_its_settings_and_refuses_edited_code():
    run = fedrig.run(model=own_model(), out="out", **SMALL)
    expected = fedrig.predict(run, HEART)
    write("out/experiment.toml", 'model = "gru"')
    assert fedrig.predict("out", HEART).equals(expected) and fedrig.Run("out").settings.rounds == 3
    write("out/m.py", MODEL.replace("relu", "tanh"))
    with pytest.raises(fedrig.BadInput, match="has been edited"):
        fedrig.predict("out", HEART)


def test_a_study_reuses_no_run_of_another_fedrig(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("fedrig.coordinator.results.identity.build", lambda: "0.0.1+older")
        old = fedrig.compare(seeds=1, **SMALL).cells.folder[0]
    new, again = (fedrig.compare(seeds=1, **SMALL).cells.folder[0] for _ in range(2))
    assert old != new == again
