"""The surveys before round 1, from which a private run gets its sizes, categories and scaling.

Each is paid for out of the same budget as training. A *share* of the budget is a share of the
precision of one release that would spend all of it. Taking a third of it raises training's noise
by about a fifth. Where there are many patients, less is enough, and only that is taken.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from fedrig.datasets.private.scales import MAGNITUDE_CUTS, ColumnScale, from_magnitudes
from fedrig.datasets.tabular.encoding import COMMON, ColumnSummary, TableSummary
from fedrig.datasets.tabular.spelling import YES_OR_NO, Names, folded, meanings
from fedrig.datasets.tabular.table import Column, Schema, Values
from fedrig.errors import BadInput
from fedrig.protocols.config.columns import DeclaredColumn
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.privacy import Survey, Surveyed
from fedrig.protocols.privacy.accountant import Spending, whole_precision
from fedrig.protocols.privacy.surveys import NamesFound, added_up, names_in

EPSILON_FOR_SURVEYS = 2.0  # what the shares are of, in a run that has a noise but no budget
FOR_PATIENTS, FOR_CLASSES, FOR_CATEGORIES, FOR_MAGNITUDES, FOR_SCALES = 0.02, 0.05, 0.12, 0.13, 0.12
# Noise of these shares of the patients is too little to matter. A class or a category may be rare.
ENOUGH_FOR_NAMES, ENOUGH_FOR_NUMBERS = 0.001, 0.01
MOST_CLOSER_LOOKS = 3
CUT_OFF = 4.0  # deviations, so that an input whose scale was misjudged cannot drown the others
_OPPOSITES = (("no", "yes"), ("n", "y"), ("false", "true"), ("0", "1"), ("negative", "positive"))


class SurveyFindings(BaseModel):
    """All that the surveys have released, and what that cost each edge. It is all noisy.

    Under edge-level privacy there is one answer for all edges, and it counts edges.
    """

    spent: Spending = Spending()
    patients: dict[str, int] = {}  # this and the next three by edge
    classes: dict[str, dict[str, float]] | None = None
    categories: dict[str, NamesFound] | None = None
    guessed: dict[str, list[str]] = {}  # the classes that an edge did not name itself
    scales: dict[str, ColumnScale | None] = {}  # by column; None if the noise hid it


class Surveyor:
    """Makes each survey once, and keeps what it found. `ask` gives the noisy answers, by edge."""

    def __init__(
        self,
        settings: Experiment,
        findings: SurveyFindings,
        ask: Callable[[Survey], Awaitable[dict[str, Surveyed]]],
    ) -> None:
        self._settings, self.findings, self._ask = settings, findings, ask
        self._whole = whole_precision(settings.epsilon or EPSILON_FOR_SURVEYS, settings.delta)

    async def _survey(self, share: float, **fields: object) -> tuple[Survey, dict[str, Surveyed]]:
        noise, findings = (share * self._whole) ** -0.5, self.findings
        order = Survey.model_validate(fields | {"noise_multiplier": noise})
        findings.spent = findings.spent.with_release(noise, order.finds_names)
        return order, await self._ask(order)

    def _share_for(self, columns: int, enough: float, is_summed: bool = True) -> float:
        """That with which the noise on a count is this part of the patients: of all edges' sum, or
        of a typical edge's own."""
        sizes = list(self.findings.patients.values())
        size = sum(sizes) / len(sizes) ** 0.5 if is_summed else float(np.median(sizes))
        return float(columns / (enough * size) ** 2 / self._whole)

    async def count_patients(self) -> None:
        """A count that noise has brought near zero is raised to the noise's own size."""
        if not self.findings.patients:
            order, answers = await self._survey(FOR_PATIENTS, of="patients")
            least = max(1.0, order.deviation)
            counts = {edge: round(max(least, each.counts[0])) for edge, each in answers.items()}
            self.findings.patients = counts

    async def count_classes(self, target: str, known: Sequence[str]) -> None:
        """Those that are `known`, or else those that some edge can name."""
        if self.findings.classes is not None:
            return
        by_edge = await self._count_names(target, known)
        if not known and not self._complete_classes(by_edge):
            by_edge = await self._count_a_usual_pair(target)
        self.findings.classes = by_edge

    async def _count_names(self, target: str, known: Sequence[str]) -> dict[str, dict[str, float]]:
        share = min(FOR_CLASSES, self._share_for(1, ENOUGH_FOR_NAMES, is_summed=bool(known)))
        _, answers = await self._survey(share, of="names", columns=[target], known=known)
        if not known:
            return {edge: names_in(each).get(target, {}) for edge, each in answers.items()}
        return {e: dict(zip(known, a.counts.tolist(), strict=True)) for e, a in answers.items()}

    def _complete_classes(self, by_edge: dict[str, dict[str, float]]) -> bool:
        """An edge's patients of classes that it could not name go to those that others did.

        A rare outcome is often named by none. If the other class is "no" or 0, it needs no naming.
        Returns whether there are two classes or more.
        """
        names = sorted({name for own in by_edge.values() for name in own})
        key_of = meanings(names)
        if len(set(key_of.values())) == 1 and (named := folded(names[0])) in YES_OR_NO:
            pair = next((pair for pair in _OPPOSITES if named in pair), _OPPOSITES[0])
            key_of = meanings([*names, *pair])
        if len(kinds := {key: name for name, key in reversed(key_of.items())}) < 2:
            return False
        for edge, own in by_edge.items():
            lacking = sorted(kinds[key] for key in kinds.keys() - {key_of[name] for name in own})
            rest = self.findings.patients.get(edge, 0) - sum(own.values())
            self.findings.guessed[edge] = lacking
            own |= dict.fromkeys(lacking, rest / max(1, len(lacking)))
        return True

    async def _count_a_usual_pair(self, target: str) -> dict[str, dict[str, float]]:
        """For small edges. Names that anybody would try need no threshold, so the edges' counts of
        them add up."""
        by_edge = await self._count_names(target, [name for pair in _OPPOSITES for name in pair])
        sums = {p: sum(own[name] for own in by_edge.values() for name in p) for p in _OPPOSITES}
        pair = max(sums, key=sums.__getitem__)
        if sums[pair] < 0.6 * sum(self.findings.patients.values()):
            raise BadInput(
                f'With this little privacy to spend, the edges cannot name two classes of "{target}'
                '". Declare them, as with --set classes=no,yes.'
            )
        return {edge: {name: own[name] for name in pair} for edge, own in by_edge.items()}

    async def find_categories(self, columns: Sequence[str]) -> None:
        """Of those among these columns whose categories are not declared."""
        if self.findings.categories is None:
            answers: dict[str, Surveyed] = {}
            if asked := [name for name in columns if not self._declared(name).categories]:
                share = self._share_for(len(asked), ENOUGH_FOR_NAMES, is_summed=False)
                _, answers = await self._survey(
                    min(FOR_CATEGORIES, share), of="names", columns=asked
                )
            self.findings.categories = {edge: names_in(each) for edge, each in answers.items()}

    async def find_scales(self, columns: Sequence[str], are_bytes: bool) -> None:
        """See `datasets/private/scales.py`. A column whose range is declared costs nothing."""
        scales = self.findings.scales
        for name in columns:
            if ends := self._declared(name).range:
                scales[name] = ColumnScale.within(*ends)
        if not (asked := [name for name in columns if name not in scales]):
            return
        if are_bytes:
            scales |= dict.fromkeys(asked, ColumnScale.within(0, 255))
        else:
            share = min(FOR_MAGNITUDES, self._share_for(len(asked), ENOUGH_FOR_NUMBERS))
            counts, noise = await self._histograms(share, dict.fromkeys(asked, MAGNITUDE_CUTS))
            scales |= {name: from_magnitudes(counts[name], noise) for name in asked}
        left = FOR_SCALES
        for _ in range(MOST_CLOSER_LOOKS):
            known = {name: scale for name in asked if (scale := scales[name])}
            if not known or left <= 0:
                return
            # Where even half of what is left gives a clear picture, the rest is kept for the next.
            clear = self._share_for(len(known), 6 * ENOUGH_FOR_NUMBERS) < left / 2
            share = min(
                left * 0.6 if clear else left, self._share_for(len(known), ENOUGH_FOR_NUMBERS)
            )
            bins, left = 16 if clear else 8, left - share
            cuts = {name: scale.cuts(bins) for name, scale in known.items()}
            (counts, noise), asked = await self._histograms(share, cuts), []
            for name, scale in known.items():
                scales[name], is_crowded = scale.refined(counts[name], noise)
                asked += [name] if is_crowded else []

    async def _histograms(
        self, share: float, cuts: Mapping[str, Values]
    ) -> tuple[dict[str, Values], float]:
        """Over all edges, and the deviation of the noise on each count."""
        order, answers = await self._survey(
            share, of="numbers", columns=list(cuts), cuts=np.array(list(cuts.values()))
        )
        counts = added_up(list(answers.values())).counts.reshape(len(cuts), -1)
        return dict(zip(cuts, counts, strict=True)), order.deviation * len(answers) ** 0.5

    def _declared(self, name: str) -> DeclaredColumn:
        """What the settings say of a column, which may be nothing."""
        declared = self._settings.columns
        return declared.get(Names(declared).find(name) or "") or DeclaredColumn()

    async def survey(self, schema: Schema, needs_inputs: bool, needs_scales: bool) -> None:
        """Makes whichever surveys this table still needs."""
        await self.count_patients()
        if schema.classes:
            await self.count_classes(schema.target, schema.classes)
        if not needs_inputs:
            return
        await self.find_categories([c.name for c in schema.columns if c.kind == "category"])
        numbers = [c.name for c in schema.columns if c.kind != "category" and needs_scales]
        outcome = [schema.target] if schema.form.task == "regression" else []
        are_bytes = schema.form.is_bytes and not outcome
        await self.find_scales([*numbers, *outcome], are_bytes)

    def class_counts(self, classes: Sequence[str], edge: str | None = None) -> list[int]:
        """An edge's patients in each class, or all edges'. None is given as under 1."""
        by_edge, counts = self.findings.classes or {}, Counter[str]()
        for own in by_edge.values() if edge is None else [by_edge.get(edge, {})]:
            key_of = meanings([*classes, *own])
            for name in classes:
                counts[name] += round(sum(n for c, n in own.items() if key_of[c] == key_of[name]))
        return [max(1, counts[name]) for name in classes]

    def summary(self, schema: Schema) -> TableSummary:
        """What was found, in the form from which an encoding is made.

        Every column of a series gets its flag for a missing reading, as none may say if it has any.
        """

        def of(column: Column) -> ColumnSummary:
            if column.kind == "category":
                spelling = schema.synonyms.get(column.name, {})
                names = (folded(spelling.get(n, n)) for n in self.categories_of(column.name))
                return ColumnSummary(categories=dict.fromkeys(names, COMMON))
            scale = self.findings.scales.get(column.name)
            mean, deviation = (scale.mean, scale.deviation) if scale else (0.0, 1.0)
            return ColumnSummary(count=1, mean=mean, squares=deviation**2)

        return TableSummary(
            columns={column.name: of(column) for column in schema.columns},
            target=of(Column(name=schema.target, kind="number")),
            incomplete=[column.name for column in schema.columns if schema.form.windows],
        )

    def categories_of(self, column: str) -> list[str]:
        """Those that are declared, or else those that any edge named, as they were spelled."""
        by_edge = (self.findings.categories or {}).values()
        found = {name for own in by_edge for name in own.get(column, {})}
        return self._declared(column).categories or sorted(found)

    def notes(self, schema: Schema, fate: str = "may be of no use") -> list[str]:
        """On the columns that the noise hid. `fate` is that of one whose scale is not known."""
        unnamed = [
            column.name
            for column in schema.columns
            if column.kind == "category"
            and self.findings.categories is not None
            and not self.categories_of(column.name)
        ]
        unscaled = [name for name, scale in self.findings.scales.items() if scale is None]
        remedies = (
            (unnamed, "No category could be named, so these columns are not used", '["a", "b"]'),
            (
                unscaled,
                f"No scale could be found, so these columns {fate}",
                "{range = [0, 100]}",
            ),
        )
        return [
            f"{what}: {', '.join(names):.300}. Too few {self._settings.privacy_unit}s stand out of "
            "the noise. Declaring them costs no privacy, as with --set "
            f"'columns.{names[0]}={form}'."
            for names, what, form in remedies
            if names
        ]
