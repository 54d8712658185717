"""The live page: what it is sent, who may control it, and how a real browser shows it."""

import http.client
import json
import os
import shutil
import signal
import socket
from math import dist
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from browser import PHONE, browser, expect, fits, keep_picture, tile
from memory import play
from shell import ROOT, fedrig, gated_star, is_gone, rows_of, started, wait_for

import fedrig as api
from fedrig.coordinator.audience.pace import Pace
from fedrig.launch.watch.client import LivePage
from fedrig.launch.watch.server.drawing import positions
from fedrig.launch.watch.server.history import RunHistory
from fedrig.launch.watch.server.tail import Tail
from fedrig.launch.watch.server.view import view_of


def view(folder, round=None):
    history = RunHistory(Path(folder))
    history.refresh()
    return view_of(history, round)


def of_node(shown, name):
    nodes = shown["nodes"]
    at, count = nodes["name"].index(name), len(nodes["name"])
    lists = {key: own for key, own in nodes.items() if isinstance(own, list | tuple)}
    return {key: own[at] for key, own in lists.items() if len(own) == count}


def request(url, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)
    connection.request(method, path, body, headers)
    with connection.getresponse() as response:
        found = response.status, response.read().decode()
    connection.close()
    return found


def test_a_tail_gives_whole_lines_once_and_notices_a_cut_that_has_grown_back():
    tail = Tail(file := Path("table"))
    assert tail.read() == (b"", False)
    file.write_bytes(b"1\n2\n3")
    assert (tail.read(), tail.read()) == ((b"1\n2\n", False), (b"", False))
    file.write_bytes(b"1\n2\n33\n")
    assert tail.read() == (b"33\n", False)
    file.write_bytes(b"1\n7\n88\n9\n")
    assert tail.read() == (b"1\n7\n88\n9\n", True)


def test_edges_are_drawn_apart_and_beside_their_own_fog():
    names = ["cloud", "fog-0", "fog-1", *(f"edge-{number}" for number in range(1000))]
    links = [(edge, 1 + edge % 2) for edge in range(3, len(names))]
    found = positions(names, links)
    assert len(set(found)) == len(names)
    assert all(dist(found[e], found[f]) <= dist(found[e], found[3 - f]) + 0.02 for e, f in links)


def test_a_replay_has_each_rounds_figures_and_states():
    async def dies(world, *moment):
        if world.round == 4:
            world.tasks["edge-1"].cancel()

    played = play(edges=5, partition="iid", rounds=6, fraction=0.6, meddle=dies)
    rounds, meters = played.run.rounds, played.run.meters
    for round in (2, 5):
        shown = view(played.run.folder, round)
        assert shown["curves"]["accuracy"]["y"] == pytest.approx(list(rounds.accuracy[:round]))
        assert shown["curves"]["bytes"]["y"][-1] == rounds.bytes[:round].sum()
        own = meters[(meters.node == "edge-2") & (meters["round"] <= round)]
        assert of_node(shown, "edge-2")["bytes_sent"] == own.bytes_sent.sum()
        trained = meters[(meters["round"] == round) & (meters.phase == "training")].node
        states = dict(zip(shown["nodes"]["name"], shown["nodes"]["state"], strict=True))
        assert [name for name in states if states[name] == "training"] == list(trained)
        is_lost = states["edge-1"] == "lost"
        assert (
            is_lost == (round == 5) == any("edge-1 was lost" in e["text"] for e in shown["events"])
        )
    last, edge = view(played.run.folder), played.result["edges"]["edge-0"]
    assert of_node(last, "edge-0")["score"] == edge["global"]["accuracy"]
    assert sum(of_node(last, "edge-0")["classes"]) == edge["train_rows"]
    assert last["curves"]["joules"]["y"][-1] == pytest.approx(played.result["energy"]["joules"])


def test_the_page_keeps_the_sample_of_a_private_run_secret():
    played = play(edges=20, partition="iid", rounds=3, fraction=0.5, privacy="edge", epsilon=8)
    shown = view(played.run.folder, 2)
    assert set(shown["nodes"]["state"]) == {"ready"} and "bytes_sent" not in shown["nodes"]
    assert shown["curves"]["epsilon"]["y"] == pytest.approx(list(played.run.rounds.epsilon[:2]))
    assert not {"bytes", "joules"} & shown["curves"].keys()


@pytest.mark.parametrize("name", ["finished", "failed", "interrupted"])
def test_the_first_releases_runs_are_shown(name):
    shown = view(folder := ROOT / "tests/samples/format-1" / name)
    assert (shown["status"], shown["done"]) == (name, len(rows_of(folder / "rounds.csv")))
    assert shown["nodes"]["name"] == [row["name"] for row in rows_of(folder / "nodes.csv")]
    assert (f"fedrig resume {name}" in (shown["notice"] or "")) == (name != "finished")


def test_only_the_token_shows_the_code_or_gives_an_order():
    shutil.copytree(ROOT / "tests/samples/format-1/finished", "run")
    with LivePage() as page:
        page.follow(Path("run").absolute(), pace := Pace(2.0))
        page.tell_code("SECRET")
        token = {"Authorization": f"Bearer {page.control_url.partition('token=')[2]}"}
        assert page.url.startswith("http://127.0.0.1:")
        wait_for(lambda: "SECRET" in request(page.url, "/controls", **token)[1])
        order = json.dumps({"start": True, "pace": 5})
        for wrong in ({}, {"Authorization": "Bearer é"}, {"Authorization": "Bearer "}):
            assert request(page.url, "/controls", **wrong)[0] == 403
            assert request(page.url, "/controls", "POST", order, **wrong)[0] == 403
        assert request(page.url, "/controls", "POST", '{"pace": -1}', **token)[0] == 400
        assert request(page.url, "/view", Host="another.example")[0] == 403
        for path in ("/result.json", "/__init__.py", "/..%2Fclient.py"):
            assert request(page.url, path)[0] == 404
        status, shown = request(page.url, "/view")
        assert status == 200 and "SECRET" not in shown and os.getcwd() not in shown
        assert (pace.seconds, page.take_start()) == (2.0, False)
        request(page.url, "/controls", "POST", order, **token)
        assert wait_for(page.take_start) and pace.seconds == 5
    with pytest.raises(ConnectionRefusedError):
        request(page.url, "/")


def test_bad_options_get_a_clear_error():
    assert "not a run folder" in fedrig("watch", ".").stderr
    with pytest.raises(api.BadInput, match="--pace takes seconds"):
        api.run(pace=float("nan"))
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(api.BadInput, match="in use"),
    ):
        api.run(watch=f"127.0.0.1:{taken.getsockname()[1]}")


@pytest.mark.slow
def test_a_browser_follows_a_run_that_is_killed_and_resumed_and_replays_it():
    topology = gated_star(["if node.round == 4: await hold()"])
    Path("hold").touch()
    arguments = "--topology", topology, "--rounds", 6, "--out", "run", "--watch-on", "127.0.0.1:0"
    with browser() as open_tab, started("run", *arguments) as launcher:
        url = next(line for line in launcher.stderr if "Live page" in line).split()[-1]
        tab = open_tab(url)
        expect(tab.locator("#round-text")).to_have_text("Round 3 of 6")
        expect(tab.locator("#legend")).to_have_text("● 4 in this round")
        expect(tile(tab, "Accuracy")).to_have_text(
            f"{float(rows_of('run/rounds.csv')[2]['accuracy']):.3f}"
        )
        assert tab.locator("#pace").is_hidden()
        children = psutil.Process(launcher.pid).children()
        assert any("watch.server" in " ".join(child.cmdline()) for child in children)
        launcher.send_signal(signal.SIGKILL)
        wait_for(lambda: all(map(is_gone, children)))
        with api.watch("run", urlsplit(url).netloc):
            expect(tab.locator("#notice")).to_contain_text(
                "did not finish: it has done 3 of 6 rounds"
            )
            Path("hold").unlink()
            result = api.resume("run", progress=False).result
            expect(tab.locator("#status")).to_have_text("Finished")
            expect(tile(tab, "Accuracy")).to_have_text(f"{result['test']['accuracy']:.3f}")
            assert tab.evaluate("document.getElementById('curve').data[0].x") == [1, 2, 3, 4, 5, 6]
            tab.click("#edges td:has-text('Hungary')")
            hungary = result["sites"]["Hungary"]
            expect(tab.locator("#own")).to_contain_text(f"Training rows{hungary['train_rows']}736")
            tab.locator("#round").fill("2")
            expect(tab.locator("#round-text")).to_have_text("Round 2 of 6")
            tab.click("#play")
            expect(tab.locator("#round-text")).to_have_text("Round 6 of 6")
            phone = open_tab(url, PHONE)
            expect(phone.locator("#legend li")).to_have_count(1)
            assert fits(phone)


@pytest.mark.slow
def test_a_thousand_edges_stay_readable():
    many = {"data": "digits", "model": "mlp", "edges": 1000, "partition": "iid", "fraction": 0.1}
    run = api.run(**many, rounds=3, progress=False)
    with browser() as open_tab, api.watch(run) as page:
        tab = open_tab(page.url, PHONE)
        tab.locator("#round").fill("2")
        expect(tab.locator("#legend")).to_have_text("● 100 in this round● 900 not in this round")
        assert fits(tab) and tab.locator("#edges tbody tr").count() == 40
        tab.fill("#search", "edge-987")
        expect(tab.locator("#edges tbody tr")).to_have_count(1)
        keep_picture(tab, "thousand-phone")


def test_pacing_takes_its_time_outside_the_rounds():
    paced, plain = play(rounds=5, pace=Pace(7.0)), play(rounds=5)
    assert paced.seconds - plain.seconds == pytest.approx(4 * 7.0, abs=0.01)
    assert paced.run.rounds.equals(plain.run.rounds)
    assert paced.result["seconds"]["round_median"] == plain.result["seconds"]["round_median"]


def test_a_run_that_stopped_early_says_which_model_it_kept():
    played = play(rounds=400, validation=0.2, early_stop=2, learning_rate=2.0)
    shown, result = view(played.run.folder), played.result
    assert result["best_round"] == result["rounds"] - 2
    assert f"ended after round {result['rounds']}, since it had stopped" in shown["notice"]
    assert shown["tiles"][0][1] == f"{result['test']['accuracy']:.3f}"
    assert f"round {result['best_round']}'s model" in shown["tiles"][0][2]
