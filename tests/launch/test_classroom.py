"""A class: the lobby, latecomers, laptops that sleep, and what a student is told."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from browser import PHONE, browser, expect, fits, keep_picture, tile
from machines import network, sh
from shell import NOISY_MODEL, ROOT, fedrig, rows_of, wait_for, write

import fedrig as api
from fedrig.protocols.wire.enrolment import Registrar

CLASS_SIZE = int(os.environ.get("FEDRIG_CLASS_SIZE", 4))
_numbers = count()


class Terminal:
    """A command that is running, whose messages go to a file."""

    def __init__(self, *arguments, inside=(), typed=""):
        self._file = Path(f"terminal-{next(_numbers)}")
        with self._file.open("w") as out:
            self.process = subprocess.Popen(
                [*inside, "fedrig", *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=out,
                text=True,
            )
        self.type(typed)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.__exit__(None, None, None)

    @property
    def text(self):
        return self._file.read_text()

    def type(self, text):
        print(text, end="", file=self.process.stdin, flush=True)

    def says(self, pattern, times=1):
        def found():
            has_ended, matches = self.process.poll() is not None, re.findall(pattern, self.text)
            assert len(matches) >= times or not has_ended, self.text
            return matches[times - 1 :]

        return wait_for(found, 600)[0]

    def ends(self, status=0):
        assert self.process.wait(600) == status, self.text
        return self.text


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def terminal():
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Terminal(*arguments, **options))


def code_of(teacher):
    return teacher.says(r"Join code: (\S+)\n") + "\n"


@contextmanager
def asleep(student):
    student.process.send_signal(signal.SIGSTOP)
    yield
    student.process.send_signal(signal.SIGCONT)


def test_what_keeps_a_student_out_is_said_with_its_remedy(terminal, address):
    write("net.py", NOISY_MODEL)
    early = terminal("node", "--join", address, typed=Registrar().code.spelled() + "\n")
    early.says(f"Nothing listens on its port {address.split(':')[1]}")
    teacher = terminal(
        "run",
        "--listen",
        address,
        "--lobby",
        "--watch-on",
        "127.0.0.1:0",
        "--model",
        "net.py:build",
    )
    code = code_of(teacher)
    early.says("Check the address and the code's last four groups.\nJoin code: ")
    early.type("hello\n")
    early.says("That is not a join code")
    early.type(("A" if code[0] != "A" else "B") + code[1:])
    early.says("Check its first four groups")
    early.type(code.lower())
    assert "needs the coordinator's own net.py, given as --model net.py:NAME" in early.ends(2)

    def error_of(where, *more):
        ended = fedrig("node", "--join", where, *more, input=code)
        assert ended.returncode == 2
        return ended.stderr

    write("mine/net.py", NOISY_MODEL.replace("8", "9"))
    assert "Its copy differs" in error_of(address, "--model", "mine/net.py:build")
    assert "join by the IP address" in error_of("a..b:7400")
    assert "not that of the live page" in error_of(teacher.says(r"Live page: http://(\S+)/"))
    assert "up to 40 characters" in error_of(address, "--name", "x" * 41)
    teacher.type("\n")
    teacher.says("cannot start yet. Nobody has joined yet")
    teacher.process.send_signal(signal.SIGINT)
    assert "joined from" not in teacher.ends(130) and not list(Path("runs").iterdir())


def test_a_node_finds_its_run_before_it_loads_tensorflow():
    check = "import sys, fedrig.launch.joining.by_hand; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_a_lobby_that_nothing_could_start_is_refused(address):
    ended = fedrig("run", "--listen", address, "--lobby", stdin=subprocess.DEVNULL)
    assert ended.returncode == 2 and "--wait N to start" in ended.stderr
    with pytest.raises(api.BadInput, match="--spare goes with --lobby"):
        api.run(spare=2)
    with pytest.raises(api.BadInput, match="no column"):
        api.run(listen=address, lobby=True, data="heart", target="outcome")


@pytest.mark.slow
def test_a_class_joins_loses_a_laptop_gains_a_latecomer_and_finishes():
    """FEDRIG_CLASS_SIZE=30 makes it a real class, which needs about 15 GB."""
    addresses = [f"10.99.0.{10 + number}" for number in range(CLASS_SIZE + 1)]
    with ExitStack() as stack:
        front, desks = stack.enter_context(network(f"fedrig{os.getpid()}", addresses))
        options = (
            "--lobby --watch-on 0.0.0.0:7300 --pace 3000 --rounds 300 --partition iid --out class"
        )
        teacher = stack.enter_context(
            Terminal("run", "--listen", "0.0.0.0:7400", *options.split(), inside=front)
        )
        open_tab = stack.enter_context(browser(front))
        projector = open_tab(teacher.says(r"for you alone: (\S+)\n"))
        phone = open_tab(teacher.says(r"Live page: (http://10.99.0.1:7300/)"), PHONE)
        expect(projector.locator("#join-code")).to_have_text(code_of(teacher))
        expect(phone.locator("#ports")).to_contain_text("TCP ports 7400, 7401")
        assert "token" not in projector.url and code_of(teacher)[:9] not in phone.content()

        def student(number, name):
            typed = phone.text_content("#join-command").split()[1:-3]
            return stack.enter_context(
                Terminal(*typed, "--name", name, inside=desks[number], typed=code_of(teacher))
            )

        names = ["<b>Table</b> 0", *(f"Table {number}" for number in range(1, CLASS_SIZE))]
        students = [student(*each) for each in enumerate(names)]
        expect(phone.locator("#joined li")).to_have_count(CLASS_SIZE, timeout=900_000)
        assert sorted(phone.locator("#joined li").all_inner_texts()) == sorted(names)
        assert fits(phone) and phone.locator("#start").is_hidden()
        keep_picture(projector, "lobby-projector"), keep_picture(phone, "lobby-phone")
        projector.click("#start")
        expect(projector.locator("#round-text")).to_have_text("Round 1 of 300")

        sleeper, place = students[1], students[1].says(r"Joined as Table 1 \((edge-\d+)\)")
        with asleep(sleeper):
            sh(*front, "ip", "link", "set", "to1", "down")
            expect(projector.locator("#events")).to_contain_text(f"Table 1 ({place}) was lost")
            latecomer = student(CLASS_SIZE, "Late")
            assert latecomer.says(r"Joined as Late \((edge-\d+)\)") == f"edge-{CLASS_SIZE}"
            projector.select_option("#pace", "2")
            teacher.says("Late .* joined")
            expect(projector.locator("#legend")).to_contain_text("1 lost")
            keep_picture(projector, "class-projector"), keep_picture(phone, "class-phone")
            sh(*front, "ip", "link", "set", "to1", "up")
        teacher.says(rf"Table 1 \({place}\) rejoined")
        projector.select_option("#pace", "0")
        expect(phone.locator("#status")).to_have_text("Finished")
        teacher.ends()
        said = [each.ends() for each in (*students, latecomer)]
        result = api.Run("class").result
        assert tile(phone, "Accuracy").inner_text() == f"{result['test']['accuracy']:.3f}"
        assert tile(phone, "Edges").inner_text() == str(CLASS_SIZE + 1) and fits(phone)
    taking_part = [int(row["participants"]) for row in rows_of("class/rounds.csv")]
    assert (taking_part[0], taking_part[-1]) == (CLASS_SIZE, CLASS_SIZE + 1)
    assert f"Table 1 ({place})" in api.report("class").read_text()
    assert result["lost"] == {} and result["test_details"]["rows"] == 184
    assert result["test"]["accuracy"] > 0.75
    own, meters = result["edges"][place], api.Run("class").meters
    last_line = re.search(r"\n +300 .*", said[1])[0].split()
    assert last_line[1:3] == [str(own["train_rows"]), f"{own['global']['accuracy']:.3f}"]
    assert float(last_line[3]) == float(
        f"{meters[meters.node == place].bytes_sent.sum() / 1000:.3g}"
    )
    assert last_line[5:7] == [
        str(sum(edge["train_rows"] for edge in result["edges"].values())),
        f"{result['test']['accuracy']:.3f}",
    ]


@pytest.mark.slow
def test_a_firewall_is_named_at_once_and_keeps_only_one_student_out():
    addresses = [f"10.99.0.{number}" for number in (10, 11, 12)]
    with ExitStack() as stack:
        front, desks = stack.enter_context(network(f"fedrig{os.getpid()}", addresses))

        def start(inside, *arguments, **options):
            return stack.enter_context(Terminal(*arguments, inside=inside, **options))

        def firewall(action, port):
            sh(*front, "ip", "rule", action, "to", addresses[0], "sport", port, "blackhole")

        firewall("add", 7400), firewall("add", 7401)
        teacher = start(
            front, "run", "--listen", "0.0.0.0:7400", "--lobby", "--wait", 3, "--rounds", 2
        )
        blocked, *others = (
            start(desk, "node", "--join", "10.99.0.1:7400", typed=code_of(teacher))
            for desk in desks
        )
        blocked.says("It cannot be reached. .* lets in TCP port 7400")
        firewall("delete", 7400)
        blocked.says("A firewall seems to block TCP port 7401 of 10.99.0.1")
        assert "cannot reach cloud" in blocked.ends(2) and "Folder" in teacher.ends()
        assert all("firewall" not in each.ends() for each in others)


@pytest.mark.slow
def test_a_laptop_that_sleeps_through_two_runs_joins_the_third(terminal, address):
    def run(*more):
        return terminal("run", "--listen", address, "--lobby", "--spare", 0, "--rounds", 2, *more)

    first = run("--wait", 1, "--pace", 3000)
    joining = "node", "--join", address, "--name"
    sleeper = terminal(*joining, "Table 1", "--stay", typed=code_of(first))
    sleeper.says(r"\n +1 +736 ")
    waiting = terminal(*joining, "Table 2", typed=code_of(first))
    waiting.says("no free place now")
    with asleep(sleeper):
        first.says(r"Lost Table 1 \(edge-0\)")
        first.process.send_signal(signal.SIGINT)
        first.ends(130)
        assert "Table 2 (edge-0) joined" in run("--wait", 1).ends()
        waiting.ends()
        third = run("--wait", 1)
        assert code_of(third) != code_of(first)
    assert "Table 1 (edge-0) joined" in third.ends()
    assert "The run ended while this node was away" in sleeper.text


@pytest.mark.slow
def test_a_class_with_its_own_tables_outvotes_an_odd_one_and_closes_its_gap(terminal, address):
    heart = pd.read_csv(ROOT / "datasets/builtin/heart.csv").drop(columns="hospital")
    teacher = terminal("run", "--listen", address, "--lobby", "--target", "target", "--out", "own")
    students = []
    for number in range(3):
        heart[number::3].assign(chol=heart.chol / (1 if number else 38.67)).to_csv(
            f"{number}.csv", index=False
        )
        joining = "--name", f"Table {number}", "--data", f"{number}.csv"
        students.append(terminal("node", "--join", address, *joining, typed=code_of(teacher)))
        teacher.says(f"edge-{number}. joined")
    teacher.type("\n")
    assert "its table differs in chol" in students.pop(0).ends(2)
    assert "Table 2 (edge-0) joined" in teacher.ends()
    assert all("Everyone" in each.ends() for each in students)
    result = json.loads(Path("own/result.json").read_text())
    assert list(result["edges"]) == ["edge-0", "edge-1"] and result["data"]["rows"] == 613


@pytest.mark.slow
def test_empty_places_are_no_losses_in_any_topology_and_a_class_resumes(terminal, address):
    listening, students = ("--listen", address, "--lobby", "--wait", 3), []
    with_everyone = api.run(
        rounds=1, progress=False
    ).encoding  # or a latecomer's rows would not fit
    for name in ("fog", "mesh", "async", "local", "star --secure-aggregation"):
        folder = name.split()[0]
        teacher = terminal(
            "run", *listening, "--topology", *name.split(), "--rounds", 3, "--out", folder
        )
        while len(students) < 3:
            students.append(terminal("node", "--join", address, "--stay", typed=code_of(teacher)))
        teacher.ends()
        result = api.Run(folder).result
        assert (result["lost"], result["edges"]["edge-3"]["train_rows"]) == ({}, 0)
        assert result["updates"]["counted"] == result["updates"]["planned"] > 0
        assert list(result["empty_places"]) == ["edge-3"]
        assert api.Run(folder).encoding == with_everyone
        assert "1 of the 4 places stayed empty" in teacher.text
    terminal("resume", "fog", *listening, "--rounds", 5).ends()
    assert [row["participants"] for row in rows_of("fog/rounds.csv")] == ["3"] * 5


@pytest.mark.slow
def test_those_who_come_just_after_the_start_join_and_see_their_score_while_they_rest(
    terminal, address
):
    listening = "--listen", address, "--lobby", "--partition", "iid", "--spare", 2
    first = terminal("run", *listening, "--rounds", 1, "--wait", 3)
    students = [terminal("node", "--join", address, "--stay", typed=code_of(first)) for _ in "abc"]
    first.ends()
    second = terminal(
        "run", *listening, "--wait", 1, "--rounds", 3000, "--pace", 0.6, "--fraction", 0.3
    )
    second.says(r"\(3 in\)")
    for student in students:
        student.says(r"\n +\d+ +\d+ +[01]\.\d{3} ", times=4)
        assert "–" not in student.text and "Traceback" not in student.text
