"""Deciding which edges train in a round: by the seed, by `selection`, or by the strategy."""

from collections.abc import Iterable, Mapping
from functools import partial

from fedrig.coordinator.results.totals import Totals
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.errors import BadInput
from fedrig.protocols.emulation.readings import MODELLED, WAITING
from fedrig.protocols.events.node import PluginEvent
from fedrig.protocols.events.run import NodeReported
from fedrig.protocols.events.stream import Detail
from fedrig.protocols.messages.control import RoundReport
from fedrig.protocols.rng import keeping_global_generators, keyed, seed_global_generators
from fedrig.protocols.topologies.names import in_order, with_role
from fedrig.protocols.topologies.sampling import (
    EdgeReport,
    Selection,
    Selector,
    sample_edges,
    sample_size,
)
from fedrig.protocols.wire.certificates import COORDINATOR


class Sampler:
    """Chooses each round's edges. What they last reported is in the totals, and so is resumed.

    Attributes:
        chosen: Those of the latest round, in node order.
        planned: How many updates that round should have. Lost and busy edges do not lower it,
            unless the strategy chooses.
        sat_out: How many of those cannot come, as stragglers on the modelled clock are still busy.
        expected: How many can. The quorum is a share of that.
        share_awaited: Of those that are chosen. It is under 1 if a surplus is sampled.
        is_paid: False if no privacy is left for it. That happens when a run is resumed whose last
            rounds were paid for and then lost. Nobody trains, and the run ends with what it has.
    """

    def __init__(self, handshake: Handshake, totals: Totals) -> None:
        self._handshake, self._plan, self._totals = handshake, handshake.plan, totals
        self._rows = {edge: handshake.setups[edge].rows for edge in self._plan.edges}
        self.chosen: list[str] = []
        self.is_paid = True
        self.planned = self.expected = self.sat_out = 0
        self.share_awaited = 1.0

    def choose(self, round: int, present: list[str], busy: int, unavailable: int) -> None:
        """Sets `chosen`, from among the edges that are present. So many others are away."""
        settings, total = self._plan.settings, self._handshake.linker.edges_with_rows
        vacant = len(self._handshake.nodes.membership.vacant)
        edges, total = len(self._plan.edges) - vacant, total - vacant
        size = sample_size(settings.fraction, edges)
        free = max(0, sample_size(settings.fraction, total) - len(self._totals.pending))
        if budget := self._handshake.budget:
            self.is_paid = not budget.is_spent()
            self.chosen, size = budget.sample(round, present) if self.is_paid else ([], 0)
        elif self._plan.select and present and free:
            self.chosen = self._selected(self._plan.select, round, present, free)
            size = len(self.chosen) + len(self._totals.pending)
        else:
            surplus = settings.surplus if settings.selection == "surplus" else 0
            self.chosen = sample_edges(
                settings, round, present, sample_size(1 + surplus, free) if free else 0
            )
            self.share_awaited = min(1.0, size / max(1, len(self.chosen)))
        if buffer := self._plan.topology.buffer:
            size, busy = min(size, buffer(settings)), max(0, busy - len(self._totals.pending))
        self.expected = min(size, edges - unavailable - busy)
        self.sat_out = min(size, edges - unavailable) - self.expected
        self.planned = size if buffer else self.expected + self.sat_out

    def _selected(self, select: Selector, round: int, present: list[str], count: int) -> list[str]:
        settings = self._plan.settings

        def log(event: str, details: dict[str, Detail]) -> None:
            logged = PluginEvent(name=event, details=details)
            self._handshake.emit(NodeReported(COORDINATOR, round, logged))

        random = partial(keyed, settings.seed, node=COORDINATOR, round=round)
        selection = Selection(
            settings=settings,
            round=round,
            edges=list(present),
            count=min(len(present), count),
            rows=dict(self._rows),
            reports=dict(self._totals.edge_reports),
            random=random,
            log=log,
        )
        with keeping_global_generators():  # they are the user's own, in a notebook
            seed_global_generators(random("global generators"))
            found = select(selection)
            is_several = isinstance(found, Iterable) and not isinstance(found, str)
            names = set(map(str, found if is_several else [found]))
        if not names or not names.issubset(present):
            what = f'"{min(names.difference(present)):.60}"' if names else "no edge"
            raise BadInput(
                f"In round {round}, the strategy's select chose {what}. Return one or more of the "
                "names in selection.edges."
            )
        return in_order(names)

    def remember(self, reports: Mapping[str, RoundReport]) -> None:
        """Keeps what the edges that trained have said, if the selection will ask."""
        for edge in with_role("edge", reports) if self._plan.select else ():
            if (report := reports[edge]).trainings:
                seconds = report.clock - float(report.meters[WAITING, MODELLED])
                said = EdgeReport(report.round, report.train_loss, report.reported, seconds)
                self._totals.edge_reports[edge] = said
