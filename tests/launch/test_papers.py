"""`fedrig reproduce`, in its quick form. Each takes about a minute."""

import json
from pathlib import Path

import pytest
from shell import ROOT, fedrig

pytestmark = pytest.mark.slow
VERDICTS = {"holds", "holds in direction", "does not hold", "cannot be checked"}


@pytest.mark.parametrize(("paper", "claims"), [("gfl", 17), ("psofed", 20), ("fedhealthfog", 13)])
def test_every_claim_in_the_manual_gets_our_figure_and_a_verdict(paper, claims):
    done = fedrig("reproduce", paper, "--quick", "--out", "out", "--json", timeout=1200)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)["claims"]
    manual, page = (ROOT / "docs/papers.md").read_text(), Path("out/report.html").read_text()
    assert len(found) == claims and page.count("<img") > 3
    for claim in found:
        assert claim["verdict"] in VERDICTS and "nan" not in claim["ours"]
        assert f"| {claim['item']} | {claim['paper']} |" in manual
