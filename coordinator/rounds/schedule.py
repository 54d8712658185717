"""The run's timeline on the modelled clock: when a round ends, and which nodes it goes without.

With that clock every node really finishes its program in the round in which it was started. One
that a peer did not wait for, and whose own clock has run past the round's end, is a straggler all
the same. Its results are left out and its costs are charged. An edge then sits rounds out until the
run's clock has caught up with its own, as a real straggler does under the wall clock. A fog is
needed in every round, so it plays on, and starts each so much later as it is behind.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedrig.coordinator.plan import Plan
from fedrig.coordinator.results.totals import Totals
from fedrig.protocols.arrays import Doubles
from fedrig.protocols.emulation.devices import availability_of
from fedrig.protocols.messages.control import RoundReport
from fedrig.protocols.messages.masking import FEWEST_IN_A_SUM
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.base import Link
from fedrig.protocols.topologies.names import CLOUD, in_order, role_of, with_role

_ROUNDING = 1e-9  # seconds


@dataclass(frozen=True)
class EndedRound:
    """A round's reports, by whether they were in time on the modelled clock.

    Attributes:
        idle: The seconds that each edge which sat it out spent waiting, with its work done.
    """

    in_time: dict[str, RoundReport]
    overdue: dict[str, RoundReport]
    idle: dict[str, float]


class Schedule:
    """Keeps the timeline in the run's totals, so that it is resumed with them."""

    def __init__(self, plan: Plan, totals: Totals, links: Iterable[Link]) -> None:
        self._plan, self._totals = plan, totals
        self._aggregator_of = dict(links) if plan.settings.secure_aggregation else {}

    @property
    def busy(self) -> set[str]:
        """The edges that are still at an earlier round's work, or whose update is outstanding."""
        return {*with_role("edge", self._totals.busy_until), *self._totals.pending}

    def behind(self, playing: Collection[str]) -> dict[str, float]:
        """How many seconds late each of these nodes starts the next round, if it does."""
        totals = self._totals
        return {n: until - totals.elapsed for n, until in totals.busy_until.items() if n in playing}

    def unavailable(self, round: int, idle: Sequence[str]) -> set[str]:
        """Those of the idle edges and the stragglers that chance keeps out of a round.

        It leaves as many idle ones as a round needs at the least: one, or more for a robust rule,
        and under each aggregator enough for a masked sum.
        """
        plan, settings = self._plan, self._plan.settings
        if not settings.availability or plan.topology.trainer != "edge":
            return set()
        draws = keyed(settings.seed, "available", round=round).random(len(plan.edges))
        by_edge = dict(zip(plan.edges, (draws / self._chances).tolist(), strict=True))
        fewest = FEWEST_IN_A_SUM if settings.secure_aggregation else plan.fewest_updates
        groups = defaultdict(list)
        for edge in sorted(idle, key=by_edge.__getitem__):
            groups[self._aggregator_of.get(edge)].append(edge)
        spare = [edge for each in groups.values() for edge in each[fewest:]]
        return {e for e in (*spare, *self.busy.difference(self._totals.pending)) if by_edge[e] >= 1}

    @cached_property
    def _chances(self) -> Doubles:
        return np.array([availability_of(self._plan.settings, edge) for edge in self._plan.edges])

    def end_round(self, reports: Mapping[str, RoundReport], unawaited: set[str]) -> EndedRound:
        """Moves the timeline on. `unawaited` played only so that a staged fault could strike."""
        totals, holder = self._totals, self._plan.topology.holder
        overdue = unawaited.union(*(report.overdue for report in reports.values())) - {CLOUD}
        # If all who hold a model gave up on one another, the round ends with the first of them.
        first_model = min((r.clock for n, r in reports.items() if role_of(n) == holder), default=0)
        seconds = max([first_model, *(r.clock for n, r in reports.items() if n not in overdue)])
        late = {name: report for name, report in reports.items() if report.clock > seconds}
        began, totals.elapsed = totals.elapsed, totals.elapsed + seconds
        # With the measured clock, an edge whose update is outstanding has its own meter running.
        away = self.busy.difference(reports) if self._plan.settings.is_clock_modelled else ()
        idle = {e: totals.elapsed - totals.busy_until.get(e, began) for e in in_order(away)}
        until = totals.busy_until | {name: began + report.clock for name, report in late.items()}
        totals.busy_until = {n: t for n, t in until.items() if t > totals.elapsed + _ROUNDING}
        totals.pending = [edge for report in reports.values() for edge in report.pending]
        in_time = {name: report for name, report in reports.items() if name not in late}
        return EndedRound(in_time, late, {e: s for e, s in idle.items() if s > _ROUNDING})
