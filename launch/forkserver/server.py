"""The fork server: the one process that a launcher starts on each machine. It starts the nodes.

It imports TensorFlow once and forks, so its children start at once and share those pages. It holds
no event loop and no key. Requests come as JSON lines on standard input, and reports go out the same
way. When that input closes, for whatever reason, it kills its children and exits.
"""

import json
import logging
import os
import queue
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any, NoReturn

from fedrig.launch.forkserver.limits import raise_open_file_limit
from fedrig.node.engine.tf_setup import import_tensorflow
from fedrig.node.metering.host import cores
from fedrig.protocols.diagnostics import configure_logging
from fedrig.protocols.version import build

JobRequest = dict[str, Any]
# How Python is told to run this module. -P keeps a stray keras.py from hiding the real one.
SERVER_ARGUMENTS = ("-P", "-m", __spec__.name)
ACKNOWLEDGEMENT = "ok\n"  # the line that answers each request
POLL_SECONDS = 0.1
MAX_LOG_BYTES = 1024 * 1024  # the end of a child's output that is sent back


_log = logging.getLogger("fedrig.launch.forkserver")


def _import_jobs() -> Mapping[str, Callable[..., None]]:
    """This loads all of a node's code, so it comes after TensorFlow has been set up."""
    from fedrig.launch.forkserver.jobs import JOBS

    return JOBS


def main() -> NoReturn:
    """Serves requests until standard input closes. With --one, carries out one in this process."""
    if sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        # Huge pages make a large model's memory quicker to get. glibc reads this only at a start.
        os.environ["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    # NumPy's BLAS would start threads on import, and a process with threads must not fork.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
    configure_logging()
    if sys.argv[1:] == ["--one"]:
        request = json.loads(sys.stdin.buffer.readline())
        _do(request, lifeline=sys.stdin.fileno(), load=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Slurm's first word
    server = ForkServer(os.fdopen(os.dup(sys.stdout.fileno()), "w", newline="\n"))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # stray prints must not look like reports
    raise_open_file_limit()
    server.report({"hello": build(), "hostname": socket.gethostname(), "cores": cores()})
    forks = sys.platform == "linux" and os.environ.get("FEDRIG_START") != "spawn"
    try:
        for request in _requests_while_forking() if forks else _requests_from_a_thread():
            if request:
                server.obey(request, forks and len(os.listdir("/proc/self/task")) == 1)
            server.report_ended()
    except BaseException:
        _log.exception("The fork server stopped")
    finally:
        server.kill_all()
        os._exit(0)


def _requests_while_forking() -> Iterator[JobRequest | None]:
    """Loads TensorFlow, then yields each request, and None when a child has ended."""
    hung_up = select.poll()  # input is not read during the import, so a timer looks at it
    hung_up.register(sys.stdin, select.POLLHUP)
    signal.signal(signal.SIGALRM, lambda *_: hung_up.poll(0) and os._exit(0))
    signal.setitimer(signal.ITIMER_REAL, POLL_SECONDS, POLL_SECONDS)
    import_tensorflow(_import_jobs, is_captured=True)  # so that a crash's last words are kept
    signal.setitimer(signal.ITIMER_REAL, 0)
    woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    unread = b""
    while True:
        if woken in select.select([0, woken], [], [])[0]:
            os.read(woken, 4096)
            yield None
        elif more := os.read(0, 65536):
            *lines, unread = (unread + more).split(b"\n")
            yield from map(json.loads, lines)
        else:
            return


def _requests_from_a_thread() -> Iterator[JobRequest | None]:
    """Yields each request, and None now and then. Windows cannot wait on a pipe any other way."""
    lines: queue.Queue[bytes] = queue.Queue()

    def read() -> None:
        for line in sys.stdin.buffer:
            lines.put(line)
        lines.put(b"")

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            line = lines.get(timeout=POLL_SECONDS)
        except queue.Empty:
            line = b"null"
        if not line:
            return
        yield json.loads(line)


class Forked:
    """As much of `subprocess.Popen` as the server uses."""

    def __init__(self, pid: int) -> None:
        self.pid = pid

    def poll(self) -> int | None:
        """The exit status, or None while it runs."""
        ended, status = os.waitpid(self.pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if ended else None

    def kill(self) -> None:
        """Sends SIGKILL."""
        os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> None:
        """Waits for its end."""
        os.waitpid(self.pid, 0)


class ForkServer:
    """The children that are running, and the reports to the launcher about them."""

    def __init__(self, reports: IO[str]) -> None:
        self._reports = reports
        self._children: dict[int, tuple[Forked | subprocess.Popen[bytes], IO[bytes]]] = {}
        self._lifeline = os.pipe()  # forked children see its end when this process is gone

    def obey(self, request: JobRequest, may_fork: bool) -> None:
        """Starts a job, or kills one. A ping is only acknowledged."""
        print(ACKNOWLEDGEMENT, end="", file=self._reports, flush=True)
        if request["do"] == "ping":
            return
        job = request["id"]
        if request["do"] != "kill":
            log = tempfile.TemporaryFile()  # noqa: SIM115
            self._children[job] = (self._fork if may_fork else _spawn)(request, log), log
        elif job in self._children:
            self._children[job][0].kill()

    def _fork(self, request: JobRequest, log: IO[bytes]) -> Forked:
        if pid := os.fork():
            return Forked(pid)
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
            self._reports.close()
            for _, sibling_log in self._children.values():
                sibling_log.close()
            os.close(self._lifeline[1])
            _do(request, self._lifeline[0], load=False)
        finally:
            os._exit(1)

    def report_ended(self) -> None:
        """Reports each child that has ended, with what it printed."""
        for job, (child, log) in list(self._children.items()):
            if (code := child.poll()) is not None:
                del self._children[job]
                with log:
                    log.seek(max(0, log.seek(0, os.SEEK_END) - MAX_LOG_BYTES))
                    report = {"id": job, "code": code, "log": log.read().decode(errors="replace")}
                self.report(report)

    def report(self, report: JobRequest) -> None:
        """Sends one line to the launcher."""
        # A login script's greeting may have left a line unfinished.
        print(f"\n{json.dumps(report)}", file=self._reports, flush=True)

    def kill_all(self) -> None:
        """Ends every child, and waits for them."""
        for child, _ in self._children.values():
            child.kill()
        for child, _ in self._children.values():
            child.wait()


def _spawn(request: JobRequest, log: IO[bytes]) -> subprocess.Popen[bytes]:
    command = [sys.executable, *SERVER_ARGUMENTS, "--one"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, bufsize=0)
    assert child.stdin
    child.stdin.write(json.dumps(request).encode() + b"\n")
    return child


def _do(request: JobRequest, lifeline: int, load: bool) -> NoReturn:
    """In the child. It leaves by `os._exit`, since a worker thread may be deep in training."""

    def exit_when_orphaned() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=exit_when_orphaned, daemon=True).start()
    code = 1
    try:
        if load:
            import_tensorflow(_import_jobs)
        os.chdir(request["with"].pop("cwd", "."))
        _import_jobs()[request["do"]](**request["with"])
        code = 0
    except BaseException:
        _log.exception("A job failed")
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(code)


if __name__ == "__main__":
    main()
