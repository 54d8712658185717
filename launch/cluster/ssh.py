"""Other machines through the system's OpenSSH client, so that the user's own setup holds."""

import re
import secrets
import shlex
import shutil
import time

from fedrig.errors import BadInput, RunFailed
from fedrig.launch.cluster.placement import HostsFile, SshHost
from fedrig.launch.forkserver.client import ForkServerClient
from fedrig.launch.forkserver.server import SERVER_ARGUMENTS

VENV = ".fedrig/venv"  # under the remote home folder
LOGIN_SECONDS = 120.0
LOGINS_AT_ONCE = 8  # sshd starts to turn logins away at ten, and a jump host sees them all
_ATTEMPTS = 5
_TURNED_AWAY = re.compile(
    "kex_exchange_identification|Exceeded MaxStartups|Connection (closed|reset) by"
)
_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=5",
    "ExitOnForwardFailure=no",  # a LocalForward of the user's may be in use; ours is checked below
    "LogLevel=INFO",  # at which a failed forwarding is reported
    "RemoteCommand=none",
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
    for attempt in range(_ATTEMPTS):
        port = 20_000 + secrets.randbelow(12_000)  # a guess, which may be taken
        tunnel = "-R", f"127.0.0.1:{port}:127.0.0.1:{coordinator_port}"
        process = ForkServerClient(
            command(hosts, host, [python_of(host), *SERVER_ARGUMENTS], *tunnel)
        )
        trouble = process.trouble(LOGIN_SECONDS)
        if trouble and process.version:  # it answered, so it is another fedrig
            process.close()
            raise RunFailed(f"{host.ssh}: {trouble}. Run `fedrig hosts setup`.")
        # ssh hears whether the tunnel is open before it hears anything from the command.
        no_tunnel = f"remote port forwarding failed for listen port {port}"
        if not trouble and no_tunnel not in process.printed():
            return process, port
        process.close()
        if trouble and not was_turned_away(trouble, attempt):
            break
    raise RunFailed(explained(host, trouble or no_tunnel))


def was_turned_away(output: str, attempt: int) -> bool:
    """Whether a busy server hung up before the login. If so, this waits before it returns."""
    if is_busy := bool(_TURNED_AWAY.search(output)) and attempt + 1 < _ATTEMPTS:
        time.sleep((attempt + 1) * (0.2 + secrets.randbelow(100) / 100))
    return is_busy
