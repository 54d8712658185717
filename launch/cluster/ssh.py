"""Other machines through the system's OpenSSH client, so that the user's own setup holds."""

import secrets
import shlex
import shutil

from fedrig.errors import BadInput, RunFailed
from fedrig.launch.cluster.placement import HostsFile, SshHost
from fedrig.launch.forkserver.client import ForkServerClient
from fedrig.launch.forkserver.server import SERVER_ARGUMENTS

VENV = ".fedrig/venv"  # under the remote home folder
LOGIN_SECONDS = 120.0
_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=5",
    "ExitOnForwardFailure=yes",
)
# By what ssh, a shell or Python prints. Their exit statuses do not tell these causes apart.
_REMEDIES = {
    "Permission denied": "Add your key there with ssh-copy-id, or load it with ssh-add.",
    "Host key verification": "Log in once by hand, to check and accept its host key.",
    "resolve hostname": "Check its name in the hosts file.",
    "port forwarding failed": "Its sshd must allow remote forwarding (AllowTcpForwarding).",
    "connect to host": "Check that it is up, and that its firewall lets SSH in.",
    "No module named": "Run `fedrig hosts setup`, or mend its `python`.",
    "No such file": "Run `fedrig hosts setup`, or mend its `python`.",
    "not found": "Run `fedrig hosts setup`, or mend its `python`.",
}


def command(hosts: HostsFile, host: SshHost, remote: list[str], *options: str) -> list[str]:
    """Values from the file come after `--` or are quoted, so none becomes an option or syntax."""
    if not shutil.which("ssh"):
        raise BadInput("There is no ssh command on this machine. Install OpenSSH's client.")
    config = ["-F", hosts.ssh_config] if hosts.ssh_config else []
    fixed = [part for option in _OPTIONS for part in ("-o", option)]
    return ["ssh", *config, "-T", *fixed, *options, "--", host.ssh, shlex.join(remote)]


def python_of(host: SshHost) -> str:
    """The path of the host's Python that has fedrig."""
    return (host.python or f"{VENV}/bin/python").removeprefix("~/")  # ssh starts in the home folder


def explained(host: SshHost, output: str) -> str:
    """One line on what went wrong with a host, and the remedy, from what ssh printed."""
    lines = [line for line in output.strip().splitlines() if line.strip()] or ["no answer"]
    known = [(line, remedy) for line in lines for sign, remedy in _REMEDIES.items() if sign in line]
    line, remedy = known[-1] if known else (lines[-1], "Try `ssh` to it by hand.")
    return f"{host.ssh}: {line.strip().rstrip('.'):.300}. {remedy}"


def start(hosts: HostsFile, host: SshHost, coordinator_port: int) -> tuple[ForkServerClient, int]:
    """The host's process, and the port on its loopback that leads back to the coordinator."""
    for _ in range(3):  # the port is a guess, and may be taken
        port = 20_000 + secrets.randbelow(12_000)
        tunnel = "-R", f"127.0.0.1:{port}:127.0.0.1:{coordinator_port}"
        process = ForkServerClient(
            command(hosts, host, [python_of(host), *SERVER_ARGUMENTS], *tunnel)
        )
        if not (trouble := process.trouble(LOGIN_SECONDS)):
            return process, port
        process.close()
        if process.version:  # it answered, so it is another fedrig
            raise RunFailed(f"{host.ssh}: {trouble}. Run `fedrig hosts setup`.")
        if "port forwarding failed" not in trouble:
            break
    raise RunFailed(explained(host, trouble))
