"""What the live page costs a run, and how long a report takes: python benchmarks/parts/watching.py

The watched run's page is asked for its view twice a second, as one browser does. The browser
itself is left out, as if it were on another machine.
"""

import http.client
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import fedrig
from fedrig.launch.watch.client import LivePage

sys.path.append(str(Path(__file__).absolute().parents[1]))  # for measuring.py
from measuring import FEDRIG, heading, measured, row

REPEATS = 3
RUNS = {
    "10 edges, 1,000 rounds": {"edges": 10, "rounds": 1000},
    "1,000 edges, 100 rounds": {"edges": 1000, "rounds": 100, "fraction": 0.1},
}
DATA = {"data": "digits", "model": "mlp", "partition": "iid", "progress": False}


def seconds_to_answer(page, path):
    began = time.perf_counter()
    with closing(http.client.HTTPConnection(urlsplit(page.url).netloc)) as connection:
        connection.request("GET", path, headers={"Accept-Encoding": "gzip"})
        connection.getresponse().read()
    return time.perf_counter() - began


def watched(**settings):
    """The run, and the seconds that its page takes to answer for a round that it has not shown."""
    has_ended = threading.Event()

    def look():
        while not has_ended.wait(0.5):
            seconds_to_answer(page, "/view")

    with LivePage("127.0.0.1:0") as page:
        (viewer := threading.Thread(target=look)).start()
        run = fedrig.run(watch=page, **settings)
        has_ended.set()
        viewer.join()
        return run, median(seconds_to_answer(page, f"/view?round={n}") for n in range(90, 100))


def rounds_of(runs):
    found = [1000 * run.result["seconds"]["round_median"] for run in runs]
    return f"{median(found):.0f} ms ({min(found):.0f} to {max(found):.0f})"


heading("Run", "Round", "Round, watched", "A view of the page", "Report")
for name, settings in RUNS.items():
    with tempfile.TemporaryDirectory() as folder:
        plain, with_page = [], []
        for repeat in range(REPEATS):
            plain.append(fedrig.run(out=f"{folder}/plain-{repeat}", **DATA, **settings))
            with_page.append(watched(out=f"{folder}/watched-{repeat}", **DATA, **settings))
        runs, answers = zip(*with_page, strict=True)
        report = median(measured([*FEDRIG, "report", run.folder]).seconds for run in plain)
        size = (plain[0].folder / "report.html").stat().st_size / 1e6
        view = f"{1000 * median(answers):.0f} ms"
        row(name, rounds_of(plain), rounds_of(runs), view, f"{report:.1f} s, {size:.1f} MB")
