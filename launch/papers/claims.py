"""A paper's claims beside our figures, with verdicts that follow from rules fixed in advance."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedrig.coordinator.analysis.statistics import mean_interval
from fedrig.coordinator.analysis.study_result import Estimate
from fedrig.coordinator.report import html
from fedrig.coordinator.report.charts.style import drawing
from fedrig.coordinator.report.format import number
from fedrig.coordinator.report.pages.run import run_page
from fedrig.coordinator.report.pages.study import study_page
from fedrig.coordinator.report.tables import TextTable
from fedrig.coordinator.results.files import StoredFile, write_whole
from fedrig.coordinator.results.folder import fresh_folder
from fedrig.errors import RunFailed
from fedrig.launch.api import compare
from fedrig.launch.run.stored import Run
from fedrig.launch.study.stored import Study
from fedrig.node.metering.host import cores

HOLDS, IN_DIRECTION, FAILS, UNCHECKED = (
    "holds",
    "holds in direction",
    "does not hold",
    "cannot be checked",
)
NEAR, MOST_OF = 0.02, 0.8
NEGLIGIBLE = 0.01  # of a claimed gain: a clock that repeats makes even the tiniest gain certain
RULES = (
    "An accuracy holds if our mean comes within 0.02 of it. A gain holds if our 95% interval is "
    "above zero and our mean is four fifths of the paper's or more, and holds in direction if it "
    "is smaller, down to a hundredth. Otherwise a claim does not hold if our interval lies below "
    "it, and cannot be checked if our interval is too wide to tell."
)


@dataclass(frozen=True)
class Claim:
    """One thing that a paper reports, our figure for it, and the verdict."""

    item: str
    paper: str
    ours: str
    verdict: str
    why: str = ""


class ReproductionResult(StoredFile):
    """What `claims.json` holds."""

    paper: str
    quick: bool
    claims: list[Claim]
    seconds: float


def shown(found: Estimate, digits: int = 3) -> str:
    """A mean, with its interval in brackets."""
    ends = " to ".join(number(end, digits) for end in found.interval or ())
    return number(found.mean, digits) + (f" ({ends})" if ends else "")


def mean_of(found: Estimate) -> float:
    """The mean, which a reproduction always has, since it stops if any run fails."""
    assert found.mean is not None
    return found.mean


def _ruled_out(claimed: float, found: Estimate) -> str:
    return FAILS if found.interval and found.interval[1] < claimed else UNCHECKED


def level_verdict(claimed: float, found: Estimate) -> str:
    """The verdict on a claimed accuracy, by `RULES`."""
    return HOLDS if mean_of(found) >= claimed - NEAR else _ruled_out(claimed, found)


def gain_verdict(claimed: float, found: Estimate) -> str:
    """The verdict on a claimed gain, by `RULES`."""
    if found.interval and found.interval[0] > 0 and mean_of(found) >= NEGLIGIBLE * claimed:
        return HOLDS if mean_of(found) >= MOST_OF * claimed else IN_DIRECTION
    return _ruled_out(claimed, found)


def _explained(verdict: str, why: str) -> tuple[str, str]:
    remark = "Our interval is too wide to tell. " if verdict == UNCHECKED else ""
    return verdict, (remark + why).strip()


def runs_of(study: Study, variant: str) -> list[Run]:
    """A variant's runs, in the order of their repeats."""
    cells = study.typed_result.cells
    return [
        Run(study.folder / cell.folder) for cell in cells if cell.variant == variant and cell.folder
    ]


def values_of(study: Study, variant: str, key: str = "accuracy") -> list[float]:
    """A metric or a cost of each of a variant's runs."""
    return [getattr(cell, key) for cell in study.typed_result.cells if cell.variant == variant]


def paper_total(run: Run, paper: str, key: str) -> float:
    """One of a run's figures by a paper's own equations."""
    return (run.typed_result.papers[paper] or {})[key]


class Reproduction:
    """Gathers the studies, claims and report sections of one paper's reproduction."""

    def __init__(self, paper: str, folder: Path, quick: bool) -> None:
        self.file, self.folder, self.quick = (
            Path(__file__).with_name(f"{paper}.toml"),
            folder,
            quick,
        )
        self.title, self.about = paper, ""
        self.repeats = 2 if quick else 10  # seeds or folds
        self.claims: list[Claim] = []
        self._sections: list[Callable[[], Sequence[html.PageSection]]] = []
        self._began = time.monotonic()
        if not (marker := folder / (f".{paper}-quick" if quick else f".{paper}")).exists():
            fresh_folder(folder, paper)
            marker.touch()

    def study(
        self, name: str, title: str | None, variants: Mapping[str, Mapping[str, Any]], **given: Any
    ) -> Study:
        """Runs variants of the paper's experiment file. With a title, the page shows the study."""
        out = self.folder / name  # sharing processes saves time, and changes no figure
        study = compare(self.file, variants=variants, out=out, processes=cores(), **given)
        if failed := next((cell for cell in study.typed_result.cells if cell.error), None):
            raise RunFailed(f"{failed.variant}, {failed.repeat}: {failed.error}")
        if title:
            self.show(
                lambda: [
                    html.PageSection(f"{title}: {s.title.lower()}", s.blocks)
                    for s in study_page(study.folder).sections
                ]
            )
        return study

    def show(self, sections: Callable[[], Sequence[html.PageSection]]) -> None:
        """The sections are made when the page is drawn."""
        self._sections.append(sections)

    def table(self, title: str, table: TextTable) -> None:
        """Adds a section with one table."""
        self.show(lambda: [html.PageSection(title, [table])])

    def run_parts(self, title: str, run: Run, *wanted: str) -> None:
        """Adds the sections with these titles from one run's own report."""
        self.show(
            lambda: [
                html.PageSection(f"{title}: {s.title.lower()}", s.blocks)
                for s in run_page(run.folder).sections
                if s.title in wanted
            ]
        )

    def level(self, item: str, claimed: float, found: Estimate, why: str = "") -> None:
        """Judges a claimed accuracy."""
        self.claims.append(
            Claim(
                item, f"{claimed:g}", shown(found), *_explained(level_verdict(claimed, found), why)
            )
        )

    def gain(
        self, item: str, claimed: float, gains: Sequence[float], why: str = "", digits: int = 3
    ) -> None:
        """Judges a claimed gain, by ours in each repeat."""
        found = mean_interval(gains)
        self.claims.append(
            Claim(
                item,
                f"{claimed:.3g}" if claimed else "above 0",
                shown(found, digits),
                *_explained(gain_verdict(claimed, found), why),
            )
        )

    def accuracy_gain(
        self, item: str, claimed: float, study: Study, ours: str, theirs: str, why: str = ""
    ) -> None:
        """Judges a claimed gain in accuracy of one variant over another."""
        pairs = zip(values_of(study, ours), values_of(study, theirs), strict=True)
        self.gain(item, claimed, [one - other for one, other in pairs], why)

    def write(self) -> ReproductionResult:
        """Writes the report, `claims.md` and `claims.json`."""
        rows = [[c.item, c.paper, c.ours, c.verdict, c.why] for c in self.claims]
        table = TextTable(
            RULES, ["Claim", "Paper", "Ours (95% interval)", "Verdict", "Remark"], rows, 5
        )
        counts = Counter(claim.verdict for claim in self.claims)
        about = [self.about]
        if self.quick:
            about.append(
                "This is the quick form, with fewer and shorter runs, so its verdicts are rough."
            )
        with drawing():
            sections = [
                html.PageSection("Claims", [table]),
                *(s for make in self._sections for s in make()),
            ]
            figures = [
                (str(counts[verdict]), verdict)
                for verdict in (HOLDS, IN_DIRECTION, FAILS, UNCHECKED)
            ]
            html.write(
                html.Page(self.title, about, figures, sections),
                self.folder / "report.html",
            )
        write_whole(self.folder / "claims.md", table.markdown())
        result = ReproductionResult(
            format=ReproductionResult.FORMAT,
            paper=self.title,
            quick=self.quick,
            claims=self.claims,
            seconds=time.monotonic() - self._began,
        )
        result.write(self.folder / "claims.json")
        return result
