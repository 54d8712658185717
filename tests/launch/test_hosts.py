"""A real sshd on hosts that are network namespaces, and a real Slurm."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import machines
import psutil
import pytest
from shell import NOISY_MODEL, is_gone, pids_in, wait_for, write
from shell import fedrig as command
from tables import readings, saved

import fedrig
from fedrig.launch.cluster import ssh
from fedrig.launch.cluster.placement import HostsFile, spread


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with machines.Site(tmp_path_factory.mktemp("site")).up() as running:
        yield running


def test_nodes_go_where_they_are_asked_and_the_rest_evenly():
    names = ["cloud", "sensor", *(f"edge-{n}" for n in range(4))]
    assert spread(names, [["cloud", "fog-0"], [], []]) == [
        ["cloud"],
        ["edge-0", "edge-2", "sensor"],
        ["edge-1", "edge-3"],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[host]]\nssh = "-oProxyCommand=x"', "Options go into ssh_config"),
        ('[[host]]\nssh = "vm; reboot"', "Give only a name"),
        ('[[host]]\nssh = "vm"\nadress = "x"', 'Did you mean "host.address"'),
        ('[[host]]\nssh = "vm"\nports = "9-7"', "7000-7010"),
        ('[[host]]\nssh = "vm"\nnodes = ["edge0"]', "cloud, fog-0, edge-0"),
        (
            '[[host]]\nssh = "a"\nnodes = "cloud"\n[[host]]\nssh = "b"\nnodes = "cloud"',
            "cloud twice",
        ),
    ],
)
def test_a_bad_hosts_file_is_explained(text, message):
    with pytest.raises(fedrig.BadInput, match=message):
        HostsFile.read(Path(write("h.toml", text)))


def test_a_python_path_stays_one_word():
    hosts = HostsFile.read(
        Path(write("h.toml", '[[host]]\nssh = "me@vm"\npython = "~/a b/$(x);py"'))
    )
    *_, dashes, destination, remote = ssh.command(
        hosts, hosts.host[0], [ssh.python_of(hosts.host[0])]
    )
    assert (dashes, destination, shlex.split(remote)) == ("--", "me@vm", ["a b/$(x);py"])


@pytest.mark.slow
def test_three_hosts_give_the_local_runs_bits_and_send_their_logs_back(site):
    model = NOISY_MODEL.replace("(n_features,)),", "n_features), layers.Flatten(),")
    more = (
        '\n    print("hello from the model")\n    loss = keras.losses.BinaryFocalCrossentropy()\n'
    )
    code = write("noisy.py", model + more)
    settings = {"topology": "fog", "edges": 4, "rounds": 3, "model": f"{code}:build"}
    settings |= {
        "loss": f"{code}:loss",
        "data": saved(readings()),
        "target": "outcome",
        "window": 5,
        "time": "minute",
    }
    given = (
        f"run {' '.join(f'--{key} {value}' for key, value in settings.items())} --json --out "
        "out --processes 1 --hosts"
    )
    done = site.fedrig(*given.split(), site.hosts_file('nodes = ["cloud"]\nports = "7000-7001"'))
    result, local = (
        json.loads(done.stdout),
        fedrig.run(**settings),
    )
    assert result["weights_sha256"] == local.result["weights_sha256"]
    assert [len(host["nodes"]) for host in result["hosts"]] == [1, 3, 3]
    assert "hello from the model" in Path("out/logs/edge-1-and-others.log").read_text()


@pytest.mark.slow
def test_check_names_the_host_or_the_pair_and_port_and_the_remedy(site):
    done = site.fedrig("hosts", "check", site.hosts_file("", 'python = "/no/python"'))
    assert (
        done.returncode == 1 and "root@10.99.0.12" in done.stderr and "hosts setup" in done.stderr
    )
    wrong = 'nodes = ["cloud"]\naddress = "10.99.0.1"\nports = "7000"'
    done = site.fedrig("hosts", "check", site.hosts_file(wrong), "--edges", 1)
    assert (
        done.returncode == 1
        and "cannot reach cloud on root@10.99.0.11 at 10.99.0.1, port 7000" in done.stderr
    )


@pytest.mark.slow
def test_latency_sees_a_delay_on_a_real_link(site):
    run = fedrig.run(edges=1, rounds=1)
    places = ['nodes = ["edge-0", "edge-1"]', 'nodes = ["fog-0"]', 'nodes = ["cloud"]']
    arguments = ["--rate", "200", "--requests", "200", "--edges", "2", "--json", "--hosts"]
    with site.delayed(2, 40):
        done = site.fedrig("latency", run.folder, *arguments, site.hosts_file(*places))
    found = json.loads(done.stdout)
    assert found["cloud"]["percentiles_ms"][0] >= 80 and found["clock"] == "measured"
    assert found["across_hosts"] and found["emulated"]["legs"]["cloud"]["delay_ms"] == 0


@pytest.mark.slow
def test_hosts_are_calibrated_and_run_on_the_measured_clock(site):
    write("hosts.toml", "[[host]]".join(Path(site.hosts_file()).read_text().split("[[host]]")[:3]))
    done = site.fedrig("calibrate", "--hosts", "hosts.toml", "--out", "devices", "--json")
    found = json.loads(done.stdout)
    assert [Path(each["file"]).name for each in found] == [f"{a}.toml" for a in site.addresses[:2]]
    assert all(ratio > 0 for each in found for ratio in each["slowdowns"].values())
    arguments = ["--rounds", "1", "--edges", "1", "--json", "--hosts", "hosts.toml", "--devices"]
    result = json.loads(site.fedrig("run", *arguments, found[1]["file"]).stdout)
    assert result["seconds"]["clock"] == "measured"


@pytest.mark.slow
def test_no_remote_process_outlives_a_killed_launcher(site):
    write("hosts.toml", "[[host]]".join(Path(site.hosts_file()).read_text().split("[[host]]")[:2]))
    endless = [
        "fedrig",
        "run",
        "--rounds",
        "1000000",
        "--edges",
        "1",
        "--out",
        "out",
        "--hosts",
        "hosts.toml",
    ]
    with subprocess.Popen([*site.laptop, *endless], stderr=subprocess.DEVNULL) as launcher:
        try:
            nodes = [psutil.Process(pid) for pid in pids_in("out").values()]
            family = [*nodes, nodes[0].parent(), *psutil.Process(launcher.pid).children()]
        finally:
            launcher.kill()
    wait_for(lambda: all(map(is_gone, family)), 10)


@pytest.mark.slow
def test_setup_installs_this_fedrig_into_an_empty_home(tmp_path):
    machines.need("sshd", "ssh", "tcsh")
    (home := tmp_path / "home").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # The host gets this machine's way to the package index, and lands in the empty folder.
    keep = {k: v for k, v in os.environ.items() if k.startswith(("PIP_", "OPENBLAS_"))}
    keep |= {"HOME": str(home), "PATH": f"{Path(sys.base_prefix, 'bin')}:/usr/bin:/bin"}
    variables = shlex.join(f"{name}={value}" for name, value in keep.items())
    enter = f'cd {home}; exec env {variables} tcsh -c "$SSH_ORIGINAL_COMMAND"'
    forced = f"ListenAddress 127.0.0.1\nForceCommand sh {tmp_path / write('enter.sh', enter)}"
    write("hosts.toml", 'ssh_config = "ssh_config"\n[[host]]\nssh = "127.0.0.1"')
    with machines.daemon(*machines.ssh_setup(tmp_path, port, forced)) as sshd:
        wait_for(psutil.Process(sshd.pid).net_connections, 10)
        done = command("hosts", "setup", "hosts.toml")
        assert done.returncode == 0 and (home / ".fedrig/venv/bin/fedrig").exists(), done.stderr
        assert "All 4 links of this star work" in command("hosts", "check", "hosts.toml").stdout
        remote = fedrig.run(hosts="hosts.toml", rounds=2).result
    assert remote["weights_sha256"] == fedrig.run(rounds=2).result["weights_sha256"]


@pytest.mark.slow
def test_slurm_runs_the_nodes_and_cancelling_cleans_up_both_ways():
    with tempfile.TemporaryDirectory() as folder, machines.slurm(Path(folder)) as cluster:
        run = ["fedrig", "run", "--edges", "2", "--processes", "1", "--slurm"]
        inside_a_job = machines.sh(
            *cluster, "salloc", "env", "-u", "SLURM_JOB_NODELIST", *run, "--rounds", 2, "--json"
        )
        stale = subprocess.run(
            [*cluster, "env", "SLURM_JOB_ID=999", *run], capture_output=True, text=True
        )
        assert stale.returncode == 2 and "no such job" in stale.stderr
        assert (
            json.loads(inside_a_job)["weights_sha256"]
            == fedrig.run(edges=2, rounds=2).result["weights_sha256"]
        )
        for out in ("scancel", "kill"):
            endless = [
                *cluster,
                *run,
                "--slurm-args",
                "-J 'my job'",
                "--rounds",
                "1000000",
                "--out",
                out,
            ]
            with subprocess.Popen(endless, stderr=subprocess.PIPE, text=True) as launcher:
                try:
                    nodes = [psutil.Process(pid) for pid in pids_in(out).values()]
                    assert "my job" in machines.sh(*cluster, "squeue", "-h")
                    if out == "scancel":
                        machines.sh(*cluster, "scancel", "--name=my job")
                        assert launcher.wait(60) == 1 and "was lost" in launcher.stderr.read()
                finally:
                    launcher.send_signal(signal.SIGKILL)
            wait_for(lambda nodes=nodes: all(map(is_gone, nodes)), 20)
            wait_for(lambda: not machines.sh(*cluster, "squeue", "-h"), 20)


@contextmanager
def own_sshd(folder, shell, sshd_lines="", ssh_lines="", hosts=1):
    """An sshd on loopback whose logins go through this shell, and a hosts file for it."""
    machines.need("sshd", "ssh", shell)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    enter = write("enter.sh", f'printf "Welcome"; exec {shell} -c "$SSH_ORIGINAL_COMMAND"')
    lines = f"ListenAddress 127.0.0.1\nForceCommand sh {folder / enter}\n{sshd_lines}"
    start = machines.ssh_setup(folder, port, lines)
    with Path("ssh_config").open("a") as config:
        config.write(ssh_lines.format(taken=port))
    host = f'[[host]]\nssh = "127.0.0.1"\npython = "{sys.executable}"\n'
    write("hosts.toml", 'ssh_config = "ssh_config"\n' + host * hosts)
    with machines.daemon(*start) as sshd:
        wait_for(psutil.Process(sshd.pid).net_connections, 10)
        yield


@pytest.mark.slow
def test_a_users_own_ssh_setup_is_no_obstacle_and_the_printed_resume_goes_back_there(tmp_path):
    theirs = "LocalForward {taken} 127.0.0.1:1\nRemoteCommand tmux attach\nLogLevel QUIET\n"
    with own_sshd(tmp_path, "tcsh", "MaxStartups 1", theirs, hosts=3):
        given = [
            "--edges",
            2,
            "--rounds",
            2,
            "--set",
            "faults=kill cloud in round 2",
            "--out",
            "my run",
        ]
        failed = command("run", "--hosts", "hosts.toml", *given)
        [printed] = [
            line for line in failed.stderr.splitlines() if line.startswith("To go on: fedrig")
        ]
        assert command(*shlex.split(printed)[4:]).returncode == 0
    assert {host["host"] for host in fedrig.Run("my run").result["hosts"]} == {"127.0.0.1"}


@pytest.mark.slow
def test_a_host_that_allows_no_tunnel_is_named(tmp_path):
    with own_sshd(tmp_path, "sh", "AllowTcpForwarding no", "LogLevel QUIET\n"):
        assert "must allow remote forwarding" in command("hosts", "check", "hosts.toml").stderr
