"""The papers' own totals, and `fedrig reproduce` in its quick form, which takes a minute each."""

import json
from math import dist
from pathlib import Path

import numpy as np
import pytest
from memory import play
from shell import ROOT, fedrig

from fedrig.launch.papers.totals.gfl import gfl
from fedrig.launch.run import loading
from fedrig.protocols.emulation.readings import PHASES
from fedrig.protocols.topologies.fog import costs

VERDICTS = {"holds", "holds in direction", "does not hold", "cannot be checked"}


@pytest.mark.slow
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


def test_the_gfl_papers_energy_equations():
    def seconds(first=0, training=0, exchange=0, aggregation=0):
        spent = {"initialisation": first, "training": 5 * training, "waiting": 999}
        spent |= {"exchange": 5 * exchange, "aggregation": 5 * aggregation}
        return np.array([spent.get(phase, 0) for phase in PHASES], float)

    local = {f"edge-{index}": time for index, time in enumerate([10, 12, 8, 10])}
    watts = dict.fromkeys(local, 5) | {"cloud": 10}
    star = {edge: seconds(0, time, 0.5) for edge, time in local.items()}
    found = gfl(star | {"cloud": seconds(1, 0, 2, 0.1)}, watts, 71.5)
    assert [found[key] for key in ("edge_joules", "cloud_joules", "joules")] == [1050, 115, 1165]
    mesh = {edge: seconds(0, time, 1.5, 0.1) for edge, time in local.items()}
    assert gfl(mesh | {"cloud": seconds(1)}, watts, 69)["joules"] == 1170


def test_the_papers_totals_for_a_run_follow_from_its_declared_site():
    played = play(topology="fog", edges=1, fogs=1, rounds=2, fog_rounds=3, epochs=1)
    settings = loading.load()
    edge, fog = costs.place(settings, "edge-0"), costs.place(settings, "fog-0")
    metres, cycles, bits = dist(edge.metres, fog.metres), 736 * 8320, 14 * 32
    assert played.result["papers"]["fedhealthfog"] == pytest.approx(
        {
            "mean_delay_seconds": cycles / edge.hertz + bits / 1e8 + metres / 3e8,
            "mean_edge_joules": 1e-28 * cycles * edge.hertz**2 + bits * (5e-8 + 1e-11 * metres**2),
        }
    )
