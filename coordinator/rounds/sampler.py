"""Deciding which edges train in a round: by the seed, or by the strategy's own `select`."""

from collections.abc import Iterable, Mapping
from functools import partial

from fedrig.coordinator.results.totals import Totals
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.errors import BadInput
from fedrig.protocols.events.node import PluginEvent
from fedrig.protocols.events.run import NodeReported
from fedrig.protocols.events.stream import Detail
from fedrig.protocols.messages.control import RoundReport
from fedrig.protocols.rng import keeping_global_generators, keyed, seed_global_generators
from fedrig.protocols.topologies.names import in_order, with_role
from fedrig.protocols.topologies.sampling import EdgeReport, Selection, sample_edges, sample_size
from fedrig.protocols.wire.certificates import COORDINATOR


class Sampler:
    """Chooses each round's edges. What they last reported is in the totals, and so is resumed.

    Attributes:
        chosen: Those of the latest round, in node order.
        planned: How many updates that round should have. Lost edges do not lower it, unless the
            strategy chooses.
        is_paid: False if no privacy is left for it. That happens when a run is resumed whose last
            rounds were paid for and then lost. Nobody trains, and the run ends with what it has.
    """

    def __init__(self, handshake: Handshake, totals: Totals) -> None:
        self._handshake, self._plan, self._totals = handshake, handshake.plan, totals
        self._rows = {edge: handshake.setups[edge].rows for edge in self._plan.edges}
        self.chosen: list[str] = []
        self.is_paid = True
        self.planned = sample_size(self._plan.settings.fraction, len(self._plan.edges))

    def choose(self, round: int, present: list[str]) -> None:
        """Sets `chosen`, from among the edges that are present."""
        settings, total = self._plan.settings, self._handshake.linker.edges_with_rows
        if budget := self._handshake.budget:
            self.is_paid = not budget.is_spent()
            self.chosen, self.planned = budget.sample(round, present) if self.is_paid else ([], 0)
            return
        if not self._plan.select or not present:
            self.chosen = sample_edges(settings, round, present, total)
            return

        def log(event: str, details: dict[str, Detail]) -> None:
            logged = PluginEvent(name=event, details=details)
            self._handshake.emit(NodeReported(COORDINATOR, round, logged))

        random = partial(keyed, settings.seed, node=COORDINATOR, round=round)
        selection = Selection(
            settings=settings,
            round=round,
            edges=list(present),
            count=min(len(present), sample_size(settings.fraction, total)),
            rows=dict(self._rows),
            reports=dict(self._totals.edge_reports),
            random=random,
            log=log,
        )
        with keeping_global_generators():  # they are the user's own, in a notebook
            seed_global_generators(random("global generators"))
            found = self._plan.select(selection)
            is_several = isinstance(found, Iterable) and not isinstance(found, str)
            names = set(map(str, found if is_several else [found]))
        if not names or not names.issubset(present):
            what = f'"{min(names.difference(present)):.60}"' if names else "no edge"
            raise BadInput(
                f"In round {round}, the strategy's select chose {what}. Return one or more of the "
                "names in selection.edges."
            )
        self.chosen, self.planned = in_order(names), len(names)

    def remember(self, reports: Mapping[str, RoundReport]) -> None:
        """Keeps what the edges that trained have said, if the strategy will ask."""
        for edge in with_role("edge", reports) if self._plan.select else ():
            if (report := reports[edge]).trainings:
                said = EdgeReport(report.round, report.train_loss, report.reported)
                self._totals.edge_reports[edge] = said
