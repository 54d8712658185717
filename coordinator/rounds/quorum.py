"""Whether enough edges took part in a round for it to count, and if not, who was missing."""

from collections import defaultdict
from collections.abc import Mapping
from math import ceil

from fedrig.coordinator.membership.states import STRAGGLING, Membership
from fedrig.coordinator.plan import Plan
from fedrig.errors import RunFailed
from fedrig.protocols.events.node import MessageDiscarded
from fedrig.protocols.messages.control import RoundReport
from fedrig.protocols.topologies.names import CLOUD, in_order
from fedrig.protocols.topologies.sampling import sample_size


def check_quorum(
    plan: Plan, membership: Membership, in_round: int, reports: Mapping[str, RoundReport]
) -> set[str]:
    """The edges whose training is in the round's model. Raises `RunFailed` if they are too few."""
    settings = plan.settings
    participants = _heard(reports)
    if plan.topology.holder == "cloud":
        if CLOUD in membership.lost:
            raise RunFailed(f"The cloud was lost in round {in_round}: {membership.lost[CLOUD]}.")
        if CLOUD in reports and (own := reports[CLOUD].participants) is not None:
            participants = set(own)  # whatever a fog may have made, the cloud's model is the result
    needed = ceil(round(settings.quorum * sample_size(settings.fraction, len(plan.edges)), 9))
    if len(participants) < needed:
        raise RunFailed(
            f"Round {in_round} had {len(participants)} of the {needed} updates that it needs. "
            + _absences(plan, membership, reports)
        )
    return participants


def _heard(reports: Mapping[str, RoundReport]) -> set[str]:
    return {edge for report in reports.values() for edge in report.participants or ()}


def _absences(plan: Plan, membership: Membership, reports: Mapping[str, RoundReport]) -> str:
    """The sentence that names the missing nodes, grouped by cause."""
    causes = dict(membership.lost)
    missed = [name for report in reports.values() for name in report.missed]
    for name in membership.having(STRAGGLING) + missed:
        causes.setdefault(name, "missed the deadline; raise --deadline")
    for event in (event for report in reports.values() for event in report.events):
        if isinstance(event, MessageDiscarded):
            remedy = "; lower --learning-rate" if event.defect == "not finite" else ""
            causes.setdefault(event.sender, f"weights {event.reason}{remedy}")
    if not causes and plan.settings.fraction == 1:
        causes = dict.fromkeys(set(plan.edges) - _heard(reports), "nothing came from it")
    by_cause = defaultdict(list)
    for name in in_order(causes):
        by_cause[causes[name]].append(name)
    listed = "; ".join(f"{', '.join(names)} ({cause})" for cause, names in by_cause.items())
    return f"Missing: {listed}." if listed else "The topology must aggregate in every round."
