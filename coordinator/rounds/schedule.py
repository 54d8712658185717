"""The run's timeline on the modelled clock: when a round ends, and which nodes it goes without.

With that clock every node really finishes its program in the round in which it was started. One
that a peer did not wait for, and whose own clock has run past the round's end, is a straggler all
the same. Its results are left out, its costs are charged, and it sits rounds out until the run's
clock has caught up with its own. That is how a real straggler fares under the wall clock.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from fedrig.coordinator.plan import Plan
from fedrig.coordinator.results.totals import Totals
from fedrig.protocols.arrays import Doubles
from fedrig.protocols.emulation.devices import availability_of
from fedrig.protocols.messages.control import RoundReport
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.names import CLOUD, role_of

_ROUNDING = 1e-9  # seconds
type Reports = dict[str, RoundReport]


class Schedule:
    """Keeps the timeline in the run's totals, so that it is resumed with them."""

    def __init__(self, plan: Plan, totals: Totals) -> None:
        self._plan, self._totals = plan, totals

    @property
    def busy(self) -> set[str]:
        """The nodes that are still at an earlier round's work, or whose update is outstanding."""
        return {*self._totals.busy_until, *self._totals.pending}

    def unavailable(self, round: int, idle: Sequence[str]) -> set[str]:
        """Those of the idle edges that chance keeps out of a round. It leaves at least one."""
        settings, edges = self._plan.settings, self._plan.edges
        if not settings.availability or not idle:
            return set()
        draws = keyed(settings.seed, "available", round=round).random(len(edges)) / self._chances
        by_edge = dict(zip(edges, draws.tolist(), strict=True))
        return {edge for edge in idle if by_edge[edge] >= 1} - {min(idle, key=by_edge.__getitem__)}

    @cached_property
    def _chances(self) -> Doubles:
        return np.array([availability_of(self._plan.settings, edge) for edge in self._plan.edges])

    def end_round(self, reports: Mapping[str, RoundReport]) -> tuple[Reports, Reports]:
        """Moves the timeline on. Returns the reports that were in time, and the stragglers'."""
        totals, holder = self._totals, self._plan.topology.holder
        overdue = {name for report in reports.values() for name in report.overdue} - {CLOUD}
        # If all who hold a model gave up on one another, the round ends with the first of them.
        first_model = min((r.clock for n, r in reports.items() if role_of(n) == holder), default=0)
        seconds = max([first_model, *(r.clock for n, r in reports.items() if n not in overdue)])
        late = {name: report for name, report in reports.items() if report.clock > seconds}
        busy_until = totals.busy_until | {n: totals.elapsed + r.clock for n, r in late.items()}
        totals.elapsed += seconds
        totals.busy_until = {n: t for n, t in busy_until.items() if t > totals.elapsed + _ROUNDING}
        totals.pending = [edge for report in reports.values() for edge in report.pending]
        return {name: report for name, report in reports.items() if name not in late}, late
