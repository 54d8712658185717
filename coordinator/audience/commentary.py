"""Telling the live page, and the people at the edges, how a run stands between two rounds."""

import asyncio
from collections.abc import Collection

from fedrig.coordinator.analysis.scoring import scored
from fedrig.coordinator.membership.states import STRAGGLING
from fedrig.coordinator.report.format import data_name
from fedrig.coordinator.results.recorder import RoundRow
from fedrig.coordinator.results.totals import Totals
from fedrig.coordinator.rounds.evaluation import Evaluator
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.protocols.emulation.readings import total
from fedrig.protocols.events.live import (
    DataDescribed,
    EdgeData,
    EdgesChosen,
    EdgesScored,
    LinksChanged,
)
from fedrig.protocols.messages.control import Standings
from fedrig.protocols.topologies.names import as_mask, with_role

FEWEST_TO_POOL = 3  # of two sites, each could work out the other's score from the overall one
MOST_LINKS = 20_000  # that a page can draw
# Each edge's own score is worked out for the page alone, so it may take only this share of a run's
# time. Until it has been timed, it is taken to cost this much for each edge.
SCORING_SHARE, SCORING_SECONDS = 0.02, 2e-4


class Commentary:
    """Called by the round loop, while the run's clocks and meters are stopped."""

    def __init__(self, handshake: Handshake, evaluator: Evaluator, totals: Totals) -> None:
        self._handshake, self._evaluator, self._totals = handshake, evaluator, totals
        self._plan, self._members, self._emit = (
            handshake.plan,
            handshake.nodes.membership,
            handshake.emit,
        )
        self._metric = self._plan.headline_metric
        self._has_secret_sample = self._plan.settings.privacy_unit == "edge"
        self._now = asyncio.get_running_loop().time
        self._scoring_due = self._now() + len(self._plan.edges) * SCORING_SECONDS / SCORING_SHARE
        self._roster_shown: int | None = None

    def round_starts(self, chosen: Collection[str], busy: Collection[str]) -> None:
        """`chosen` are to train, and `busy` are stragglers on the modelled clock."""
        members = self._members
        if self._roster_shown is None:
            self._describe_data()
        if self._roster_shown != members.roster_number:
            self._roster_shown = members.roster_number
            pairs = self._handshake.linker.pairs()
            self._emit(LinksChanged(pairs=pairs if len(pairs) <= MOST_LINKS else None))
        if not self._has_secret_sample:
            behind = as_mask(members.names, [*busy, *members.having(STRAGGLING)])
            self._emit(EdgesChosen(training=as_mask(members.names, chosen), behind=behind))

    def round_scored(self, row: RoundRow, is_last: bool) -> None:
        """After the last round, each edge's score is in the run's result."""
        if not is_last and self._now() >= self._scoring_due:
            self._score_edges()
        members = self._members
        # Hospitals that bring their own tables are not told one another's figures. A class is.
        if members.by_hand and (self._plan.split or members.has_lobby):
            self._send_standings(row, is_last)

    def _describe_data(self) -> None:
        plan, setups, table = self._plan, self._handshake.setups, self._plan.table
        edges = {
            edge: EdgeData(
                site=plan.sites.get(edge),
                rows=setups[edge].rows,
                test_rows=setups[edge].test_rows,
                classes=setups[edge].classes,
            )
            for edge in plan.edges
        }
        self._emit(
            DataDescribed(
                names=plan.names,
                edges=edges,
                data_name=data_name(table.name, table.simulated),
                noun=table.schema.form.noun,
                classes=list(table.schema.classes),
                metric=self._metric,
                has_noisy_counts=self._handshake.budget is not None,
            )
        )

    def _score_edges(self) -> None:
        began, evaluator, scores = self._now(), self._evaluator, {}
        for edge, answer in evaluator.by_edge.items():
            found = scored([evaluator.judged(answer)], self._handshake.encoding)
            if found and (score := getattr(found.metrics(), self._metric)) is not None:
                scores[edge] = round(score, 4)
        constant = evaluator.overall.constant() if evaluator.overall else None
        of_constant = constant.model_dump(exclude_none=True) if constant else {}
        self._emit(EdgesScored(scores=scores, constant=of_constant))
        self._scoring_due = began + (self._now() - began) / SCORING_SHARE

    def _send_standings(self, row: RoundRow, is_last: bool) -> None:
        members, setups, readings = self._members, self._handshake.setups, self._totals.readings
        sent = {edge: int(total(readings[edge]).bytes_sent) for edge in with_role("edge", readings)}
        present = with_role("edge", members.alive())
        is_pooled = bool(self._plan.split) or len(present) >= FEWEST_TO_POOL
        standings = Standings(
            round=row.round,
            is_last=is_last,
            metric=self._metric,
            score=getattr(row, self._metric) if is_pooled else None,
            updates=None if self._has_secret_sample else row.participants,
            rows=None if self._handshake.budget else sum(setups[edge].rows for edge in present),
            own_bytes=0,
            bytes=None if self._has_secret_sample else sum(sent.values()),
        )
        for edge in members.by_hand & set(present):
            own = standings.model_copy(update={"own_bytes": sent.get(edge, 0)})
            self._handshake.nodes.send([edge], own)
