import re
import shutil
from pathlib import Path

import machines
import pytest
from memory import play, when
from playwright.sync_api import sync_playwright
from shell import ROOT, write

import fedrig
from fedrig.coordinator.analysis.study_result import Estimate
from fedrig.coordinator.results.files import read_json
from fedrig.launch.papers import claims, fedhealthfog

NASTY = "<script>alert(1)</script> $x^$"


def ended(**settings):
    return play(**settings).run.folder


def headings(path):
    return re.findall("<h2>(.*)</h2>", path.read_text())


def test_only_the_parts_that_apply_appear():
    plain = fedrig.report(ended(rounds=2), figures="figures")
    given = {"topology": "fog", "strategy": "pso-server", "augment": "oversample", "rounds": 14}
    full = fedrig.report(ended(meddle=when("edge-1", "train", 3, "kill"), **given))
    assert set(headings(full)) - set(headings(plain)) == {
        "Elections",
        "Particle swarms",
        "Synthetic rows",
    }
    assert "its connection closed" in full.read_text() and "http" not in full.read_text()
    made = read_json(full.with_name("synthetic.json"))
    assert made["copied_share"] == 1 and "real row</td><td>100.0%" in full.read_text()  # repeated
    assert len(list(Path("figures").glob("*.pdf"))) == plain.read_text().count("<img") > 0


# The height in pixels of a chart's text of 9 points, where an SVG file's point is 4/3 of a pixel.
SMALLEST_TEXT = """Math.min(...[...document.images].map(i => 12 * i.width / i.naturalWidth))"""
TOO_WIDE = """[document.documentElement, ...document.querySelectorAll(".table > div")]
    .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText)"""


@pytest.mark.slow
def test_a_browser_fits_it_to_any_screen_and_users_text_stays_text():
    machines.need("chromium")
    heart = (ROOT / "datasets/builtin/heart.csv").read_text().replace("Hungary", NASTY)
    table = write("<b>.csv", heart)
    folders = [
        ended(data=table, target="target", site="hospital", rounds=2, topology=t)
        for t in ("mesh", "local")
    ]
    address, troubles = fedrig.report(*folders, out="both.html").absolute().as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for width, least_text in ((390, 11), (1280, 16), (1920, 24)):
            page = browser.new_page(viewport={"width": width, "height": 720})
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda trouble: troubles.append(trouble))
            page.goto(address)
            page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
            assert page.evaluate(TOO_WIDE) == []
            assert page.evaluate(SMALLEST_TEXT) >= least_text
        text = page.inner_text("body")
        assert NASTY in text and "<b>.csv" in text and "<td" not in text and not troubles
        assert page.locator("script").count() == 1
        assert page.locator("a[href^='data:image/svg']").count() == page.locator("img").count() > 8
        browser.close()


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
