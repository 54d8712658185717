"""Installing this very fedrig on other machines. It is on no index, so it is packed and sent."""

import base64
import json
import re
import subprocess
import tempfile
from contextlib import suppress
from importlib import metadata
from itertools import count
from pathlib import Path

from wheel.wheelfile import WheelFile

from fedrig.errors import RunFailed
from fedrig.launch.cluster import ssh
from fedrig.launch.cluster.placement import HostsFile, SshHost
from fedrig.protocols.version import VERSION, package_files

INSTALL_SECONDS = 3600
WHEEL_NAME = f"fedrig-{VERSION}-py3-none-any.whl"
PINNED = ("tensorflow", "keras", "numpy")  # these decide a run's arithmetic
# Runs on whatever python3 the host has, and looks for another if fedrig cannot run on that.
_INSTALLER = """
import json, os, shutil, subprocess, sys, tempfile
venv, name, pins = json.loads(sys.argv[1])
python = sys.executable if sys.version_info[:2] == (3, 14) else shutil.which("python3.14")
if not python:
    sys.exit("It has Python %d.%d. Install 3.14 there" % sys.version_info[:2])
with tempfile.TemporaryDirectory() as folder:
    wheel, constraints = os.path.join(folder, name), os.path.join(folder, "pins.txt")
    with open(wheel, "wb") as file, open(constraints, "w") as text:
        file.write(sys.stdin.buffer.read())
        text.write(pins)
    is_made = os.path.exists(venv + "/bin/pip3.14")  # or else half made, or of another Python
    if not is_made and subprocess.call([python, "-m", "venv", "--clear", venv]):
        sys.exit("Python cannot make a virtual environment. Install python3-venv there")
    pip = [venv + "/bin/python", "-m", "pip", "install", "-q", "--disable-pip-version-check", wheel]
    failed = subprocess.call(pip + ["-c", constraints])
    sys.exit(failed or subprocess.call(pip + ["--force-reinstall", "--no-deps"]))
"""


def wheel() -> bytes:
    """The fedrig that is running, as a wheel, however it was installed."""
    needs = [need for line in metadata.requires("fedrig") or () for need in _for_a_host(line)]
    heading = ["Metadata-Version: 2.1", "Name: fedrig", f"Version: {VERSION}"]
    [script] = metadata.distribution("fedrig").entry_points
    info = {
        "METADATA": [*heading, *(f"Requires-Dist: {line}" for line in needs)],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": ["[console_scripts]", f"{script.name} = {script.value}"],
    }
    with tempfile.TemporaryDirectory() as folder:
        with WheelFile(path := Path(folder, WHEEL_NAME), "w") as archive:
            for name, file in package_files():
                archive.writestr(name, file.read_bytes())
            for name, lines in info.items():
                archive.writestr(f"{archive.dist_info_path}/{name}", "\n".join([*lines, ""]))
        return path.read_bytes()


def _for_a_host(requirement: str) -> list[str]:
    """A host's environment is fedrig's own, so it gets the CPU build of TensorFlow if it can."""
    if match := re.fullmatch(r"tensorflow(?:[-_]cpu)?([<>=].*)", requirement):
        return [
            f"tensorflow-cpu{match[1]}; platform_machine == 'x86_64'",
            f"tensorflow{match[1]}; platform_machine != 'x86_64'",
        ]
    return [] if "extra ==" in requirement else [requirement]


def _pins() -> str:
    pins = []
    for name in (*PINNED, "tensorflow-cpu"):
        with suppress(metadata.PackageNotFoundError):
            names = ("tensorflow", "tensorflow-cpu") if "tensorflow" in name else (name,)
            pins += [f"{each}=={metadata.version(name)}" for each in names]
    return "\n".join(pins)


def install(hosts: HostsFile, host: SshHost, packed: bytes) -> str:
    """Returns a line that says what was done."""
    if host.python:
        return f"{host.ssh}: left alone, since it names its own python"
    # The login shell may be tcsh, which takes no line break inside quotes.
    code = base64.b64encode(_INSTALLER.encode()).decode()
    loader = f'import base64; exec(base64.b64decode("{code}"))'
    details = json.dumps([ssh.VENV, WHEEL_NAME, _pins()])
    command = ssh.command(hosts, host, ["python3", "-c", loader, details])
    for attempt in count():
        try:
            done = subprocess.run(
                command,
                input=packed,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=INSTALL_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise RunFailed(
                f"{host.ssh}: the install took over an hour. Check its network."
            ) from None
        output = done.stdout.decode(errors="replace")
        if done.returncode != 255 or not ssh.was_turned_away(output, attempt):
            break
    if done.returncode == 255:  # ssh's own
        raise RunFailed(ssh.explained(host, output))
    if done.returncode:
        raise RunFailed(
            f"{host.ssh}: the install failed. {' '.join(output.strip().splitlines()[-2:]):.600}"
        )
    return f"{host.ssh}: installed in ~/{ssh.VENV}"
