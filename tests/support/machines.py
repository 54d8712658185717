"""Test machines: network namespaces on a bridge, a real sshd in each, and a one-machine Slurm."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from shell import wait_for

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin:/sbin"


def need(*programs):
    """Skips, unless FEDRIG_ALL_TESTS says that nothing may be skipped."""
    lacking = [name for name in programs if not shutil.which(name, path=PATH)]
    if not hasattr(os, "geteuid") or os.geteuid() != 0:
        lacking.append("root")
    if lacking:
        (pytest.fail if os.environ.get("FEDRIG_ALL_TESTS") else pytest.skip)(
            f"needs {', '.join(lacking)}"
        )


def sh(*command):
    environment = os.environ | {"PATH": PATH}
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, env=environment
    ).stdout


@contextmanager
def daemon(*command, **environment):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        list(map(str, command)), env=os.environ | {"PATH": PATH} | environment, **quiet
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def namespace(name):
    sh("ip", "netns", "add", name)
    try:
        sh("ip", "-n", name, "link", "set", "lo", "up")
        yield "ip", "netns", "exec", name
    finally:
        sh("ip", "netns", "delete", name)


def ssh_setup(folder, port=22, environment=""):
    """Keys and both configurations. Returns the command that starts an sshd."""
    for key in ("host", "user"):
        sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    Path("/run/sshd").mkdir(exist_ok=True)
    (folder / "sshd_config").write_text(
        f"Port {port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"StrictModes no\nPidFile none\nUsePAM no\nPasswordAuthentication no\n{environment}\n"
    )
    (folder / "known").write_text(f"tested {(folder / 'host.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f"Host *\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes\n"
        f"HostKeyAlias tested\nUserKnownHostsFile {folder}/known\n"
    )
    return shutil.which("sshd", path=PATH), "-D", "-f", folder / "sshd_config"


@contextmanager
def network(prefix, addresses):
    """A laptop at 10.99.0.1, which is also the switch, and a host at each address.

    Nothing leads out of them. Yields the prefix that runs a command on the laptop, and each host's.
    The laptop's link to host N is called toN.
    """
    need("ip")
    with ExitStack() as stack:
        on_laptop, hosts = stack.enter_context(namespace(laptop := f"{prefix}-laptop")), []
        sh("ip", "-n", laptop, "link", "add", "lan", "up", "type", "bridge")
        sh("ip", "-n", laptop, "address", "add", "10.99.0.1/24", "dev", "lan")
        for number, address in enumerate(addresses):
            hosts.append(stack.enter_context(namespace(name := f"{prefix}-{number}")))
            cable = f"to{number} type veth peer eth0 netns {name}".split()
            sh("ip", "-n", laptop, "link", "add", *cable)
            sh("ip", "-n", laptop, "link", "set", f"to{number}", "master", "lan", "up")
            sh("ip", "-n", name, "address", "add", f"{address}/24", "dev", "eth0")
            sh("ip", "-n", name, "link", "set", "eth0", "up")
        yield on_laptop, hosts


class Site:
    """A `network` of three hosts, each with an sshd."""

    def __init__(self, folder):
        self.folder, self.prefix = folder, f"fedrig{os.getpid()}"
        self.addresses = [f"10.99.0.{number}" for number in (11, 12, 13)]

    @contextmanager
    def up(self):
        need("ip", "sshd", "ssh")
        with ExitStack() as stack:
            self.laptop, self.hosts = stack.enter_context(network(self.prefix, self.addresses))
            sshd = ssh_setup(self.folder)
            for inside in self.hosts:
                stack.enter_context(daemon(*inside, *sshd))
                wait_for(lambda inside=inside: sh(*inside, "ss", "-Hltn"), 10)
            yield self

    def hosts_file(self, *extras):
        text = f'ssh_config = "{self.folder}/ssh_config"\n'
        for address, extra in zip(self.addresses, [*extras, "", "", ""], strict=False):
            python = "" if "python" in extra else f'python = "{sys.executable}"'
            text += f'[[host]]\nssh = "root@{address}"\n{python}\n{extra}\n'
        Path("hosts.toml").write_text(text)
        return "hosts.toml"

    def fedrig(self, *arguments):
        return subprocess.run(
            [*self.laptop, "fedrig", *map(str, arguments)],
            capture_output=True,
            text=True,
            timeout=300,
        )

    @contextmanager
    def delayed(self, number, milliseconds):
        """Puts a relay that holds every frame back, both ways, into one host's link."""
        relay = Path(__file__).with_name("delay_line.py")
        with daemon(*self.laptop, sys.executable, relay, milliseconds):
            wait_for(lambda: "far" in sh(*self.laptop, "ip", "link"), 10)
            sh(*self.laptop, "ip", "link", "add", "side", "up", "type", "bridge")
            try:
                for link, bridge in {f"to{number}": "side", "far": "side", "near": "lan"}.items():
                    sh(*self.laptop, "ip", "link", "set", link, "master", bridge, "up")
                yield
            finally:
                sh(*self.laptop, "ip", "link", "set", f"to{number}", "master", "lan")
                sh(*self.laptop, "ip", "link", "delete", "side")


@contextmanager
def slurm(folder):
    """Yields the prefix under which a command sees the cluster."""
    need("ip", "munged", "slurmctld", "slurmd", "srun")
    host = os.uname().nodename.partition(".")[0]
    with ExitStack() as stack:
        inside = stack.enter_context(namespace(name := f"fedrig{os.getpid()}-slurm"))
        # Slurm resolves no address unless some interface has more than a loopback one.
        sh("ip", "-n", name, "address", "add", "10.99.1.1/32", "dev", "lo")
        hosts = Path("/etc/netns", name, "hosts")
        hosts.parent.mkdir(parents=True)
        stack.callback(shutil.rmtree, hosts.parent)
        hosts.write_text(f"127.0.0.1 localhost\n10.99.1.1 {os.uname().nodename} {host}\n")
        (folder / "key").write_bytes(os.urandom(64))
        (folder / "key").chmod(0o600)
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # which asks for no mount
        (folder / "slurm.conf").write_text(
            f"ClusterName=tested\nSlurmctldHost={host}\nSlurmUser=root\nAuthInfo=socket={folder}/munge\n"
            f"StateSaveLocation={folder}\nSlurmdSpoolDir={folder}\nSlurmctldPidFile={folder}/c.pid\n"
            f"SlurmdPidFile={folder}/d.pid\nProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\n"
            f"MpiDefault=none\nReturnToService=2\nSlurmdParameters=config_overrides\n"
            f"NodeName={host} CPUs=2\nPartitionName=all Nodes=ALL Default=YES\n"
        )
        inside = (*inside, "env", f"SLURM_CONF={folder}/slurm.conf")
        files = [
            f"--{kind}={folder}/{file}"
            for kind, file in {
                "socket": "munge",
                "key-file": "key",
                "pid-file": "m.pid",
                "seed-file": "seed",
            }.items()
        ]
        stack.enter_context(daemon("munged", "--foreground", "--force", *files))
        wait_for((folder / "munge").exists, 10)
        stack.enter_context(daemon(*inside, "slurmctld", "-D"))
        stack.enter_context(daemon(*inside, "slurmd", "-D"))
        wait_for(lambda: "idle" in sh(*inside, "sinfo"), 30)
        yield inside
