"""Other machines through Slurm: one `srun` for each machine of an allocation."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from fedrig.errors import BadInput, RunFailed
from fedrig.launch.forkserver.client import CLOSE_SECONDS, ForkServerClient
from fedrig.launch.forkserver.server import SERVER_ARGUMENTS

# It lives as long as its input is open, so the allocation ends with the launcher, even on kill -9.
_HOLDER = 'echo "$SLURM_JOB_ID $SLURM_JOB_NODELIST"; exec cat'
# And this withdraws a request that is still in the queue when that input closes.
_SALLOC = 'exec 3<&0; (cat <&3; kill -HUP $$) >/dev/null 2>&1 & exec salloc "$@"'


@contextmanager
def allocation(arguments: str) -> Iterator[list[tuple[str, list[str]]]]:
    """Each machine's name and command. The arguments go to `salloc`, or inside a job to `srun`."""
    if not shutil.which("srun"):
        raise BadInput("There is no srun command on this machine. Run fedrig on the cluster.")
    try:
        extra = shlex.split(arguments)
    except ValueError as error:
        raise BadInput(f"Cannot read the arguments for Slurm: {error}.") from None
    if job := os.environ.get("SLURM_JOB_ID"):
        yield _commands(job, os.environ.get("SLURM_JOB_NODELIST") or _machines_of(job), extra)
        return
    command = ["sh", "-c", _SALLOC, "salloc", "--job-name=fedrig", *extra, "sh", "-c", _HOLDER]
    with tempfile.TemporaryFile("w+") as errors:
        holder = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        )
        assert holder.stdout
        try:
            if len(granted := holder.stdout.readline().split()) != 2:  # as long as the queue takes
                errors.seek(0)
                raise RunFailed(f"Slurm gave no allocation: {errors.read().strip():.500}")
            yield _commands(granted[0], granted[1], [])
        finally:
            holder.communicate(timeout=6 * CLOSE_SECONDS)


def _machines_of(job: str) -> str:
    """For a shell that has the job's number but not its machines, such as one from `ssh`."""
    asked = ["squeue", "--noheader", "--format=%N", f"--jobs={job}"]
    if not (machines := subprocess.run(asked, capture_output=True, text=True).stdout.strip()):
        raise BadInput(
            f"SLURM_JOB_ID is {job}, but Slurm has no such job running. Unset it, and fedrig asks "
            "for one."
        )
    return machines


def _commands(job: str, machines: str, extra: list[str]) -> list[tuple[str, list[str]]]:
    names = subprocess.check_output(["scontrol", "show", "hostnames", machines], text=True).split()
    step = ["srun", f"--jobid={job}", "--nodes=1", "--ntasks=1", "--overlap", "--whole", *extra]
    return [
        (name, [*step, f"--nodelist={name}", sys.executable, *SERVER_ARGUMENTS]) for name in names
    ]


def start(name: str, command: list[str]) -> ForkServerClient:
    """Starts the fork server on one machine of the allocation."""
    process = ForkServerClient(command)
    if trouble := process.trouble(600.0):
        process.close()
        raise RunFailed(f"Slurm could not start fedrig on {name}: {trouble.strip()[-500:]}")
    return process
