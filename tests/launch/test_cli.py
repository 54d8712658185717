"""Real processes and sockets, through the command."""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from shell import (
    NOISY_MODEL,
    ROOT,
    fedrig,
    gated_star,
    is_gone,
    pids_in,
    rows_of,
    started,
    wait_for,
    write,
)

import fedrig as api
from fedrig.launch.cli import main
from fedrig.launch.cli.options import overrides
from fedrig.launch.cli.reference import all_settings
from fedrig.launch.run import loading
from fedrig.protocols.wire.enrolment import Registrar


def test_help_imports_nothing_heavy():
    script = "from fedrig.launch.cli.main import main\nimport sys\nmain()\nprint(*sys.modules)"
    heavy = {"pandas", "rich", "scipy", "tensorflow"}
    # The help of `run` comes from the strategies and topologies, which import NumPy.
    for arguments, unwanted in ((["--help"], heavy | {"numpy"}), (["run", "--help"], heavy)):
        printed = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
        assert "Usage: fedrig" in printed
        assert not unwanted & set(printed.split())


def printed_by(*arguments):
    done = CliRunner().invoke(main.fedrig, arguments, prog_name="fedrig", catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def parsed(words):
    """The values that a command line gives its command, which is not run."""
    command, context = main.fedrig, click.Context(main.fedrig, **main.fedrig.context_settings)
    while isinstance(command, click.Group):
        command, words = command.get_command(context, words[0]), words[1:]
    with command.make_context(command.name, words, parent=context) as inner:
        return inner.params


@pytest.mark.parametrize("command", ["", *main.COMMANDS, "hosts setup", "hosts check"])
def test_every_command_has_examples_that_parse(command):
    _, examples = printed_by(*command.split(), "--help").split("Examples:")
    lines = re.findall(r"^ +fedrig (.+?)(?: > \S+)?$", examples, re.MULTILINE)
    assert any(line.startswith(command) for line in lines)
    for line in lines:
        if not line.endswith("--help"):
            given = parsed(shlex.split(line))
            loading.load(None, overrides(given | {"devices": None}))  # that file is not here


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.stem
)
def test_the_commands_in_the_manual_parse(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    script = "".join(blocks).replace("\\\n", " ")
    for line in re.findall(r"^fedrig (.+?)(?: > \S+)?$", script, re.MULTILINE):
        overrides(parsed(shlex.split(line, comments=True)))


def test_the_help_of_run_has_every_option_once_under_a_heading():
    text = printed_by("run", "--help").partition("Examples:")[0]
    sections = dict(re.findall(r"^(\w[\w ,]*):\n((?:  .*\n)+)", text, re.MULTILINE))
    listed = {
        title: re.findall(r"^  (--[\w-]+)", rows, re.MULTILINE) for title, rows in sections.items()
    }
    options = main.fedrig.get_command(None, "run").params
    expected = [option.opts[0] for option in options if isinstance(option, click.Option)]
    assert sorted(name for names in listed.values() for name in names) == sorted(expected)
    assert listed["Privacy"] == ["--epsilon", "--privacy", "--secure-aggregation"]
    assert max(map(len, listed.values())) <= 15
    assert "`fedrig settings` lists the keys" in " ".join(sections["Options"].split())


def test_the_list_of_settings_has_every_key_once():
    listed = [setting.key for setting in all_settings()]
    keys = dict(loading.dotted_keys())
    sections = {key.rpartition(".")[0] for key in keys}
    spelled = {
        re.sub(r"^links\.\w+\.", "links.LINK.", key).replace("faults.", "faults[].")
        for key in keys.keys() - sections
    }
    assert spelled - set(listed) == set() and len(listed) == len(set(listed))
    assert re.findall(r"^  (\S+)", printed_by("settings"), re.MULTILINE) == listed


@pytest.mark.parametrize(
    ("word", "wanted", "unwanted"),
    [
        ("mu", "mu In fedprox", "quorum"),
        ("--batch-size", "[default: 32; option: --batch-size]", "epochs"),
        ("PRIVACY", "secure_aggregation", "rounds"),
        ("bandwidth", "links.LINK.up_mbps", "delay_ms"),
        ("day-first", "[choices: day-first | month-first]", "decimal"),
    ],
)
def test_settings_are_found_by_a_word(word, wanted, unwanted):
    text = " ".join(printed_by("settings", word).split()).replace("- ", "-")
    assert wanted in text and unwanted not in text


def test_the_summary_names_each_hospital_and_the_folder():
    write("keras.py", "raise SystemExit('the working folder hid the real Keras')")
    done = fedrig("run", "--rounds", 2, "--out", "my run")
    assert done.returncode == 0 and len(done.stderr.splitlines()) == 1
    for expected in ("Switzerland", "Overall", "measured", "modelled", "Folder   my run"):
        assert expected in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --data absent.csv --target y", "absent.csv"),
        ("run --data empty.csv --target y", "empty.csv"),
        ("run --target taget", 'heart has no column "taget". Did you mean "target"?'),
        ("run --set epoch=3", 'Did you mean "epochs"? `fedrig settings` lists'),
        ("run --set zzz=3", '"zzz". `fedrig settings` lists them all.'),
        ("settings epocs", 'No setting mentions "epocs". Did you mean "epochs"?'),
        ("run --set epochs", "KEY=VALUE"),
        ("run --topology mash", 'Did you mean "mesh"?'),
        ("run --fraction 2", "fraction cannot be"),
        ("run --edges 800", "too few for 800 edges"),
        ("run --out used", "used is in use"),
        ("run --round 3", "--rounds"),
        ("rnu", 'Did you mean "run"?'),
    ],
)
def test_bad_input_is_one_message_and_status_2(arguments, message):
    write("empty.csv", ""), write("used/notes.txt", "mine")
    done = fedrig(*arguments.split())
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr
    assert sorted(os.listdir()) == ["empty.csv", "used"] and os.listdir("used") == ["notes.txt"]


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_no_process_outlives_its_launcher_not_even_a_frozen_one(ending, status):
    with started("run", "--rounds", 10**6, "--edges", 2, "--out", "out") as launcher:
        frozen = pids_in("out")["edge-0"]
        family = psutil.Process(launcher.pid).children(recursive=True)
        os.kill(frozen, signal.SIGSTOP)
        launcher.send_signal(ending)
        assert launcher.wait(20) == status and "Traceback" not in launcher.stderr.read()
    assert len(family) == 4
    wait_for(lambda: all(map(is_gone, family)), 5)
    if ending == signal.SIGINT:
        assert json.loads(Path("out/result.json").read_text())["status"] == "interrupted"


@pytest.mark.slow
def test_strangers_at_every_listener_change_nothing_and_json_is_all_that_is_printed():
    slowly = "--topology", gated_star(["if node.round == 2: await hold()"])
    Path("hold").touch()
    with started("run", "--edges", 2, "--out", "out", "--json", *slowly) as launcher:
        owners = [launcher.pid, *pids_in("out").values()]
        sockets = [c for pid in owners for c in psutil.Process(pid).net_connections()]
        addresses = [c.laddr for c in sockets if c.status == psutil.CONN_LISTEN]
        assert [address.ip for address in addresses] == ["127.0.0.1"] * 2
        foreign = Registrar().authority.credentials.context(server=False)
        foreign.verify_mode = ssl.CERT_NONE
        with contextlib.ExitStack() as held:
            for address in addresses:
                _silent, stray, certified = (
                    held.enter_context(socket.create_connection(address, 5)) for _ in range(3)
                )
                stray.sendall(b"FRG1" + bytes(range(256)))
                with pytest.raises(OSError), foreign.wrap_socket(certified) as wrapped:
                    wrapped.sendall(b"FRG1")
                    raise (
                        ConnectionError(wrapped.recv(1)) if not wrapped.recv(1) else AssertionError
                    )
            Path("hold").unlink()
            printed, _ = launcher.communicate(timeout=60)
    result = json.loads(printed)
    assert result == json.loads(Path("out/result.json").read_text())
    assert result["weights_sha256"] == api.run(edges=2).result["weights_sha256"]


@pytest.mark.slow
def test_a_cold_a_warm_a_damaged_and_an_unusable_cache_give_the_same_weights(tmp_path):
    def run(cache):
        environment = os.environ | {"FEDRIG_CACHE": str(tmp_path / cache)}
        done = fedrig("run", "--rounds", 2, "--edges", 3, "--json", env=environment)
        result = json.loads(done.stdout)
        assert result["model"]["compiled"]
        return result["weights_sha256"]

    hashes = {run("a cache")}
    files = list(Path("a cache").glob("xla-*/*"))
    assert files[0].parent.stat().st_mode & 0o077 == 0
    for file in files:
        file.write_bytes(file.read_bytes()[:1000])
    hashes |= {run("a cache"), run(write("a file", "") + "/cache")}
    assert hashes == {api.run(rounds=2, edges=3).result["weights_sha256"]}


@pytest.mark.slow
def test_fresh_interpreters_in_place_of_forks_from_a_script_with_no_main_guard():
    write("s.py", "import fedrig\nprint(fedrig.run(edges=1, rounds=2).result['weights_sha256'])")
    environment = os.environ | {"FEDRIG_START": "spawn"}
    printed = subprocess.check_output([sys.executable, "s.py"], text=True, env=environment)
    assert printed.strip() == api.run(edges=1, rounds=2).result["weights_sha256"]


@pytest.mark.slow
def test_memory_threads_and_descriptors_stay_flat_over_a_thousand_rounds():
    def held(processes):
        return np.array(
            [(p.memory_info().rss / 1e6, p.num_threads(), p.num_fds()) for p in processes]
        )

    with started("run", "--rounds", 10**6, "--edges", 1, "--out", "out") as launcher:
        processes = [psutil.Process(pid) for pid in (launcher.pid, *pids_in("out").values())]
        wait_for(
            lambda: Path("out/checkpoint.npz").exists() and len(rows_of("out/rounds.csv")) > 50
        )
        first, before = len(rows_of("out/rounds.csv")), held(processes)
        wait_for(lambda: Path("out/rounds.csv").read_text().count("\n") > first + 1000)
        growth = held(processes) - before
    assert (growth.max(axis=0) <= [5, 0, 2]).all()  # a checkpoint may have its file open


def test_diagnostics_are_off_unless_asked_for_and_a_nodes_go_into_its_log():
    done = fedrig(
        "run", "--edges", 1, "--rounds", 1, "--out", "out", env=os.environ | {"FEDRIG_LOG": "debug"}
    )
    assert "edge-0: JOINING --ADMIT--> ACTIVE" in done.stderr and "Overall" in done.stdout
    assert "edge-0: StartRound" in Path("out/logs/edge-0.log").read_text()
    assert fedrig("run", env=os.environ | {"FEDRIG_LOG": "loud"}).returncode == 2


@pytest.mark.slow
def test_a_users_keras_json_changes_no_run_and_breaks_no_model():
    odd = {
        "floatx": "float16",
        "image_data_format": "channels_first",
        "backend": "jax",
        "epsilon": 0.1,
    }
    write("home/keras.json", json.dumps(odd))
    write("own.py", NOISY_MODEL + "\n    import fedrig\n    PLAIN = fedrig.Strategy()")
    script = """
        import fedrig
        runs = {"model": "cnn"}, {"model": "own.py:build", "strategy": "own.py:PLAIN"}
        for given in runs[::ORDER]:
            run = fedrig.run(edges=1, rounds=2, **given)
            model = run.model
            print(run.result["weights_sha256"], model.count_params(), model.weights[0].dtype)
    """
    clean = {name: value for name, value in os.environ.items() if not name.startswith("KERAS_")}

    def printed(order, home):
        command = [sys.executable, write("s.py", script.replace("ORDER", order))]
        return sorted(
            subprocess.check_output(
                command, text=True, env=clean | {"KERAS_HOME": home}
            ).splitlines()
        )

    expected = printed("1", "no home")
    assert printed("1", "home") == printed("-1", "home") == expected
    assert [line.split()[-1] for line in expected] == ["float32"] * 2
