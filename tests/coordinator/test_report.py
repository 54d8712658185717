import re
import shutil
import subprocess
from pathlib import Path

import machines
import pytest
from memory import play, when
from shell import ROOT, write

import fedrig
from fedrig.coordinator.analysis.study_result import Estimate
from fedrig.launch.papers import claims, fedhealthfog

NASTY = "<script>alert(1)</script> $x^$"


def ended(**settings):
    return play(**settings).run.folder


def headings(path):
    return re.findall("<h2>(.*)</h2>", path.read_text())


def test_only_the_parts_that_apply_appear():
    plain = headings(fedrig.report(ended(rounds=2)))
    given = {"topology": "fog", "strategy": "pso-server", "augment": "oversample", "rounds": 14}
    full = fedrig.report(
        ended(meddle=when("edge-1", "train", 3, "kill"), **given), figures="figures"
    )
    assert set(headings(full)) - set(plain) == {"Elections", "Particle swarms", "Synthetic rows"}
    assert "its connection closed" in full.read_text() and "http" not in full.read_text()
    assert len(list(Path("figures").glob("*.pdf"))) == full.read_text().count("<img") > 0


def test_a_browser_shows_it_without_errors_and_users_text_stays_text(tmp_path):
    machines.need("chromium")
    heart = (ROOT / "datasets/builtin/heart.csv").read_text().replace("Hungary", NASTY)
    table = write("<b>.csv", heart)
    folders = [
        ended(data=table, target="target", site="hospital", rounds=2, topology=t)
        for t in ("mesh", "local")
    ]
    page = fedrig.report(*folders, out="both.html")
    flags = "headless no-sandbox disable-gpu disable-background-networking disable-component-update"
    options = [f"--{flag}" for flag in flags.split()] + [f"--user-data-dir={tmp_path}/profile"]
    command = [
        shutil.which("chromium"),
        *options,
        "--enable-logging=stderr",
        "--dump-dom",
        page.absolute().as_uri(),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "CONSOLE" not in done.stderr and "&lt;b&gt;.csv" in done.stdout
    assert done.stdout.count("<script>") == 1
    assert done.stdout.count('href="data:image/svg') == done.stdout.count("<img") > 8


def test_what_is_no_run_or_no_report_is_refused():
    with pytest.raises(fedrig.BadInput, match="holds no run"):
        fedrig.report(".")
    with pytest.raises(fedrig.BadInput, match="is not a report"):
        fedrig.report(ended(rounds=1), out=write("thesis.html", "mine"))


@pytest.mark.parametrize(
    ("interval", "level", "gain"),
    [
        ([0.4, 0.6], "holds", "holds"),
        ([0.1, 0.4], "does not hold", "holds in direction"),
        ([-0.1, 0.4], "does not hold", "does not hold"),
        ([0.001, 0.002], "does not hold", "does not hold"),
        ([-0.4, 0.6], "cannot be checked", "cannot be checked"),
    ],
)
def test_verdicts_follow_their_rules(interval, level, gain):
    found = Estimate(mean=sum(interval) / 2, interval=interval, n=5)
    assert (claims.level_verdict(0.5, found), claims.gain_verdict(0.5, found)) == (level, gain)


def test_the_fog_papers_reductions_follow_from_its_tables():
    found = [
        fedhealthfog.reduction(table["FedHealthFog"], table[baseline])
        for table in (fedhealthfog.DELAY_MS, fedhealthfog.JOULES)
        for baseline in ("hierarchical", "FedAvg", "FedSGD")
    ]
    assert found == pytest.approx([44.97, 14.64, 26.41, 58.49, 42.44, 17.89], abs=0.006)
