import io
import json
import pickle
import re
import signal
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from mlsocket import MLSocket
from shell import ROOT, started
from shell import fedrig as command

import fedrig
from fedrig.datasets.builtin import BUILT_IN
from fedrig.node.engine.export import build_net
from fedrig.node.serving.model import ServedModel
from fedrig.protocols.wire import mlsocket

HEART = pd.read_csv(ROOT / "datasets/builtin/heart.csv")
RAW = HEART.drop(columns=["hospital", "target"]).to_numpy()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fedrig.run(edges=2, rounds=5, out=tmp_path_factory.mktemp("trained") / "run")


def by_plain_keras(run, model):
    columns = json.loads((run.folder / "encoding.json").read_text())["columns"]
    scaled = (RAW - [c["mean"] for c in columns]) / [c["scale"] for c in columns]
    return model(np.nan_to_num(scaled)).numpy()[:, 0]


def test_predictions_agree_with_plain_keras_whatever_the_columns_order_or_case(run):
    HEART.iloc[:, ::-1].rename(columns=str.upper).to_csv(
        "new.csv", sep=";", decimal=",", index=False
    )
    printed = pd.read_csv(io.StringIO(command("predict", run.folder, "new.csv").stdout))
    expected = by_plain_keras(run, run.model)
    assert list(printed) == ["row", "prediction", "probability_0", "probability_1"]
    np.testing.assert_allclose(printed.probability_1, expected, atol=1e-6)
    assert printed.prediction.tolist() == (expected > 0.5).tolist() and printed.row[0] == 2
    personal = fedrig.predict(run, HEART.set_axis(HEART.index + 7), edge="edge-1")
    np.testing.assert_allclose(
        personal.probability_1, by_plain_keras(run, run.personalised("edge-1")), atol=1e-6
    )
    assert personal.index[0] == 7
    with pytest.raises(fedrig.BadInput, match='no column "chol"'):
        fedrig.predict(run, HEART.drop(columns="chol"))


@pytest.mark.filterwarnings("ignore:.*rare or absent")
def test_the_users_own_labels_come_back_and_an_unseen_category_is_a_missing_one():
    frame = pd.DataFrame({"x": np.arange(300) % 97 / 7, "ward": ["a", "B", "c"] * 100})
    frame["y"] = np.where((frame.ward == "a") & (frame.x > 1), "ill", "well")
    trained = fedrig.run(data=frame, target="y", edges=1, learning_rate=0.3)
    new = pd.DataFrame({"ward": [" A", "b", "new", None], "x": [9, 9, 9, 9]})
    found = fedrig.predict(trained, new)
    assert found.prediction[:2].tolist() == ["ill", "well"] and '"new"' in found.attrs["notes"][0]
    assert found.probability_ill[2] == found.probability_ill[3]
    gap = pd.DataFrame({"ward": ["a", None, "b"], "x": ["9 kg", None, "9 kg"]}, list("ABC"))
    assert fedrig.predict(trained, gap).prediction.to_dict() == {"A": "ill", "C": "well"}
    again = fedrig.run(trained.folder / "experiment.toml")  # the folder keeps the DataFrame
    assert again.result["weights_sha256"] == trained.result["weights_sha256"]


def npy(array):
    np.save(file := io.BytesIO(), array, allow_pickle=True)
    return file.getvalue()


def test_an_unchanged_mlsocket_client_is_answered_and_bad_requests_end_only_themselves(run):
    with started("serve", run.folder, "--mlsocket", "--listen", "127.0.0.1:0") as server:
        address = "127.0.0.1", int(re.search(r":(\d+)", server.stdout.readline())[1])
        huge = npy(np.zeros((1, 13))).replace(b"(1, 13), }       ", b"(99999999, 13), }")
        for bad in (npy(np.array([[{}]])), pickle.dumps("sklearn"), huge, npy(RAW)[:999]):
            with socket.create_connection(address, 10) as raw:
                raw.sendall(bad + b"End")
                raw.shutdown(socket.SHUT_WR)
                reply = raw.makefile("rb").read()
                assert b"error: " in reply or (reply == b"" and len(bad) == 999)
        with MLSocket() as client:
            client.settimeout(20)
            client.connect(address)

            def ask(rows):
                client.sendall(rows)
                return client.recv(1024)

            assert ask(RAW[:2, :5]) == b"error: a row has 13 values" and b"2-D" in ask(RAW[0])
            for rows in (RAW, np.asfortranarray(RAW.astype(">f8"))):
                np.testing.assert_allclose(
                    ask(rows)[:, 1], by_plain_keras(run, run.model), atol=1e-6
                )
            with_marker = np.frombuffer(b"End" + bytes(10), np.uint8)[None]
            assert ask(with_marker).shape == (1, 2)
        sensor = [sys.executable, ROOT / "examples/mlsocket_sensor.py", *map(str, address)]
        low, high = map(
            float, re.findall(r"disease (\S+),", subprocess.check_output(sensor, text=True))
        )
        assert low < 0.5 < high
        server.send_signal(signal.SIGINT)
        assert server.wait(10) == 130 and "Traceback" not in server.stderr.read()


@pytest.mark.parametrize("offset", range(4))
def test_a_reply_never_holds_the_end_marker_early(offset):
    raw = bytearray(np.full(2, 0.3, "<f4").tobytes())
    raw[offset : offset + 3] = b"End"
    numbers = np.frombuffer(raw, "<f4")[None]
    framed = mlsocket.framed(numbers)
    assert framed.index(b"End") == len(framed) - 3
    np.testing.assert_allclose(np.load(io.BytesIO(framed)), numbers, 4e-5)


def test_by_default_serving_is_under_tls_and_needs_the_code(run):
    with started("serve", run.folder, "--listen", "127.0.0.1:0") as server:
        address, code = re.search(r"on (\S+) .* code (\S+)", server.stdout.readline()).groups()
        with fedrig.Client(address, code) as client:
            found = client.predict(HEART)
        np.testing.assert_allclose(found.probability_1, by_plain_keras(run, run.model), atol=1e-6)
        with pytest.raises(fedrig.BadInput, match="join code is wrong"):
            fedrig.Client(address, "AAAA-AAAA" + code[9:])


@pytest.mark.slow
def test_a_server_reads_each_row_as_its_own_group_of_columns():
    groups = {"A": ["age", "sex", "cp"], "B": ["thalach", "exang", "oldpeak"]}
    run, heart = fedrig.run(edges=2, rounds=2, column_groups=groups), BUILT_IN["heart"].frame()[:4]
    net = build_net(run.settings, run.encoding, run.folder / "model.keras")
    served, names = (
        ServedModel(net, run.encoding, net.weights()),
        [c.name for c in run.encoding.columns],
    )
    for columns in groups.values():
        found = served(heart[columns].reindex(columns=names).to_numpy(float))[:, 1]
        np.testing.assert_allclose(
            found, fedrig.predict(run, heart[columns]).probability_1, atol=1e-6
        )


def test_a_column_in_another_unit_is_refused():
    def doses(unit):
        return pd.DataFrame({"dose": [f"{n / 4} {unit}" for n in range(1, 41)], "y": [0, 1] * 20})

    run = fedrig.run(data=doses("mg"), target="y", edges=1, rounds=1)
    with pytest.raises(fedrig.BadInput, match="is in g, and the model was trained on mg"):
        fedrig.predict(run, doses("g"))
