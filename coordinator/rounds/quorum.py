"""Whether enough edges took part in a round for it to count, and if not, who was missing."""

from collections import defaultdict
from collections.abc import Mapping
from math import ceil

from fedrig.coordinator.membership.states import STRAGGLING, Membership
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.report.format import listing
from fedrig.errors import RunFailed
from fedrig.protocols.events.node import MessageDiscarded
from fedrig.protocols.messages.control import RoundReport
from fedrig.protocols.topologies.names import CLOUD, in_order, with_role

# A lost fog costs its edges one round, and a fog that is cut off is dropped after two.
MOST_SHORT_ROUNDS = 3
type Reports = Mapping[str, RoundReport]


class Quorum:
    """Checks each round's participants against the setting `quorum`.

    The quorum is of edges. Where enough of them were ready, and a fog or one of its links kept
    their updates out, the run goes on. They are in the next round, under another fog if need be.

    Attributes:
        short_rounds: How many rounds in a row have now fallen short in that way.
    """

    def __init__(self, plan: Plan, membership: Membership, has_trained: bool) -> None:
        self._plan, self._members, self._has_trained = plan, membership, has_trained
        self.short_rounds = 0

    def check(self, in_round: int, reports: Reports, overdue: Reports, planned: int) -> set[str]:
        """The edges whose training is in the round's model. Raises `RunFailed` if too few.

        `overdue` are the reports of the stragglers on the modelled clock.
        """
        plan, lost = self._plan, self._members.lost
        needed = ceil(round(plan.settings.quorum * planned, 9))
        participants = _counted_anywhere(reports)
        if plan.topology.holder == "cloud":
            if CLOUD in lost:
                raise RunFailed(f"The cloud was lost in round {in_round}: {lost[CLOUD]}.")
            if CLOUD in reports and (own := reports[CLOUD].participants) is not None:
                participants = set(own)  # whatever a fog made, the cloud's model is the result
        self._has_trained |= bool(participants)
        self.short_rounds = self.short_rounds + 1 if len(participants) < needed else 0
        if not self.short_rounds:
            return participants
        causes, edges = self._causes({**reports, **overdue}), set(plan.edges) - self._members.vacant
        if (
            plan.topology.fog
            and len(edges) - len(with_role("edge", causes)) >= needed
            and self.short_rounds <= MOST_SHORT_ROUNDS
            and (self._has_trained or in_round < plan.settings.rounds)
        ):
            return participants
        known = set(causes.values())
        if planned == len(edges) and _LATE not in map(causes.get, with_role("fog", causes)):
            causes = dict.fromkeys(edges - participants, "nothing came from it") | causes
        error = RunFailed(
            f"Round {in_round} had {len(participants)} of the {needed} updates that it "
            "needs. " + _sentence(causes)
        )
        error.would_recur = known == {_DIVERGED}
        if _LATE in known:
            error.resume_options = (
                "--deadline",
                f"{min(1e6, max(60, 10 * plan.settings.deadline)):.0f}",
            )
        raise error

    def _causes(self, reports: Reports) -> dict[str, str]:
        """Why each node is known to have been missing."""
        causes = self._members.losses()
        missed = [n for each in reports.values() for n in each.missed + each.overdue if n != CLOUD]
        # A node that gave up on the cloud's message was late too, if only by its link.
        missed += [name for name, report in reports.items() if CLOUD in report.overdue]
        for name in self._members.having(STRAGGLING) + missed:
            causes.setdefault(name, _LATE)
        for event in (event for report in reports.values() for event in report.events):
            if isinstance(event, MessageDiscarded):
                cause = _DIVERGED if event.defect == "not finite" else f"weights {event.reason}"
                causes.setdefault(event.sender.partition("+")[0], cause)
        return causes


_LATE = "missed the deadline; raise --deadline"
_DIVERGED = "weights not finite; start a new run with a lower --learning-rate"


def _counted_anywhere(reports: Reports) -> set[str]:
    return {edge for report in reports.values() for edge in report.participants or ()}


def _sentence(causes: Mapping[str, str]) -> str:
    by_cause = defaultdict(list)
    for name in in_order(causes):
        by_cause[causes[name]].append(name)
    listed = "; ".join(f"{listing(names, 12)} ({cause})" for cause, names in by_cause.items())
    return f"Missing: {listed}." if listed else "The topology must aggregate in every round."
