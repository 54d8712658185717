"""A paper's claims beside our figures, with verdicts that follow from rules fixed in advance."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fedrig.coordinator.analysis.statistics import mean_interval
from fedrig.coordinator.report import html
from fedrig.coordinator.report.charts.style import drawing
from fedrig.coordinator.report.format import number
from fedrig.coordinator.report.run_page import run_page
from fedrig.coordinator.report.study_page import study_page
from fedrig.coordinator.report.tables import TextTable
from fedrig.coordinator.results.files import write_json, write_whole
from fedrig.coordinator.results.folder import fresh_folder
from fedrig.errors import RunFailed
from fedrig.launch.api.runs import Run
from fedrig.launch.api.studies import Study, compare

HOLDS, IN_DIRECTION, FAILS, UNCHECKED = (
    "holds",
    "holds in direction",
    "does not hold",
    "cannot be checked",
)
NEAR, MOST_OF = 0.02, 0.8
RULES = (
    "An accuracy holds if our mean comes within 0.02 of it. A gain holds if our 95% interval is "
    "above zero and our mean is four fifths of the paper's or more, and holds in direction if it "
    "is smaller. Otherwise a claim does not hold if our interval lies below it, and cannot be "
    "checked if our interval is too wide to tell."
)


@dataclass(frozen=True)
class Claim:
    item: str
    paper: str
    ours: str
    verdict: str
    why: str = ""


def shown(found: Mapping[str, Any], digits: int = 3) -> str:
    ends = (
        found["interval"] and f" ({' to '.join(number(end, digits) for end in found['interval'])})"
    )
    return number(found["mean"], digits) + (ends or "")


def _ruled_out(claimed: float, found: Mapping[str, Any]) -> str:
    return FAILS if found["interval"] and found["interval"][1] < claimed else UNCHECKED


def level_verdict(claimed: float, found: Mapping[str, Any]) -> str:
    return HOLDS if found["mean"] >= claimed - NEAR else _ruled_out(claimed, found)


def gain_verdict(claimed: float, found: Mapping[str, Any]) -> str:
    if found["interval"] and found["interval"][0] > 0:
        return HOLDS if found["mean"] >= MOST_OF * claimed else IN_DIRECTION
    return _ruled_out(claimed, found)


def _explained(verdict: str, why: str) -> tuple[str, str]:
    return verdict, (
        ("Our interval is too wide to tell. " if verdict == UNCHECKED else "") + why
    ).strip()


def runs_of(study: Study, variant: str) -> list[Run]:
    return [
        Run(study.folder / c["folder"]) for c in study.result["cells"] if c["variant"] == variant
    ]


def values_of(study: Study, variant: str, key: str = "accuracy") -> list[float]:
    return [cell[key] for cell in study.result["cells"] if cell["variant"] == variant]


class Reproduction:
    def __init__(self, paper: str, folder: Path, quick: bool) -> None:
        self.file, self.folder, self.quick = (
            Path(__file__).with_name(f"{paper}.toml"),
            folder,
            quick,
        )
        self.title, self.about = paper, ""
        self.claims: list[Claim] = []
        self._sections: list[Callable[[], Sequence[html.PageSection]]] = []
        self._began = time.monotonic()
        if not (marker := folder / f".{paper}{'-quick' * quick}").exists():
            fresh_folder(folder, paper)
            marker.touch()

    def study(
        self, name: str, title: str | None, variants: Mapping[str, Mapping[str, Any]], **given: Any
    ) -> Study:
        """Runs variants of the paper's experiment file. With a title, the page shows the study."""
        study = compare(self.file, variants=variants, out=self.folder / name, **given)
        for cell in (cell for cell in study.result["cells"] if cell["error"]):
            raise RunFailed(f"{cell['variant']}, {cell['repeat']}: {cell['error']}")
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

    def table(self, title: str, sheet: TextTable) -> None:
        self.show(lambda: [html.PageSection(title, [sheet])])

    def run_parts(self, title: str, run: Run, *wanted: str) -> None:
        self.show(
            lambda: [
                html.PageSection(f"{title}: {s.title.lower()}", s.blocks)
                for s in run_page(run.folder).sections
                if s.title in wanted
            ]
        )

    def level(self, item: str, claimed: float, found: Mapping[str, Any], why: str = "") -> None:
        self.claims.append(
            Claim(
                item, f"{claimed:g}", shown(found), *_explained(level_verdict(claimed, found), why)
            )
        )

    def gain(
        self, item: str, claimed: float, gains: Sequence[float], why: str = "", digits: int = 3
    ) -> None:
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
        pairs = zip(values_of(study, ours), values_of(study, theirs), strict=True)
        self.gain(item, claimed, [one - other for one, other in pairs], why)

    def write(self) -> dict[str, Any]:
        rows = [[c.item, c.paper, c.ours, c.verdict, c.why] for c in self.claims]
        sheet = TextTable(
            RULES, ["Claim", "Paper", "Ours (95% interval)", "Verdict", "Remark"], rows, 5
        )
        counts = Counter(claim.verdict for claim in self.claims)
        rough = [
            "This is the quick form, with fewer and shorter runs, so its verdicts are rough."
        ] * self.quick
        with drawing():
            sections = [
                html.PageSection("Claims", [sheet]),
                *(s for make in self._sections for s in make()),
            ]
            figures = [
                (str(counts[verdict]), verdict)
                for verdict in (HOLDS, IN_DIRECTION, FAILS, UNCHECKED)
            ]
            html.write(
                html.Page(self.title, [self.about, *rough], figures, sections),
                self.folder / "report.html",
            )
        found = {
            "format": 1,
            "paper": self.title,
            "quick": self.quick,
            "claims": list(map(asdict, self.claims)),
        }
        write_whole(self.folder / "claims.md", sheet.markdown())
        write_json(
            self.folder / "claims.json",
            found := found | {"seconds": time.monotonic() - self._began},
        )
        return found
