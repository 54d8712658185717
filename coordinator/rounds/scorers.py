"""Having a model scored on the coordinator's own test or validation rows, by a few of the edges.

To send the model to every edge, just to score a few rows on each, would cost more than the round
itself. Rows that were dealt from the coordinator's table are no secret from any node. So a few
*scorers*, at most one for each core and process, each keep a stretch of all edges' rows and score
it in one go. If a scorer is lost or busy, the stretches are given out anew, so the figures are
always of all rows.

The stretches are made of whole pieces, whose size follows from the number of rows alone. Each row
therefore has the same place in the same compiled call however many scorers there are, and its
output does not depend on where the nodes run.
"""

from collections import Counter
from functools import cached_property
from itertools import pairwise
from math import ceil

import numpy as np

from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.coordinator.plan import Plan
from fedrig.datasets.tabular.table import Rows
from fedrig.protocols.arrays import FloatRows, Floats, piece_for
from fedrig.protocols.messages import control

PIECES = 32  # about so many, to share out evenly
ROWS_WORTH_A_SCORER = 256


class Scorers:
    """Gets a model's outputs on all edges' rows of one use, such as "test".

    Attributes:
        places: Where each edge's rows are among all, which are in node order.
    """

    def __init__(self, plan: Plan, nodes: NodeConnections, use: str, width: int) -> None:
        self._plan, self._nodes, self._use, self._width = plan, nodes, use, width
        edges = [edge for edge in plan.edges if len(plan.rows[edge].get(use, ()))]
        ends = np.cumsum([0, *(len(plan.rows[edge][use]) for edge in edges)]).tolist()
        self.places = {edge: slice(*pair) for edge, pair in zip(edges, pairwise(ends), strict=True)}
        self._rows: int = ends[-1]
        self._piece = piece_for(self._rows // PIECES)
        self._kept: dict[str, tuple[control.Hello, range]] = {}  # a returning node has a new Hello

    @cached_property
    def truth(self) -> Rows:
        """What is to be predicted for each row."""
        rows = [self._plan.rows[edge][self._use] for edge in self.places]
        return self._plan.table.rows.truth(np.concatenate(rows))

    async def outputs(self, weights: Floats) -> FloatRows | None:
        """For every row. None if there is none, or no edge is left to ask."""
        pieces = ceil(self._rows / self._piece)
        while scorers := self._chosen()[: min(pieces, ceil(self._rows / ROWS_WORTH_A_SCORER))]:
            cuts = [self._piece * (pieces * at // len(scorers)) for at in range(len(scorers))]
            stretches = [range(*pair) for pair in pairwise([*cuts, self._rows])]
            orders = {
                name: self._order(name, stretch, weights)
                for name, stretch in zip(scorers, stretches, strict=True)
            }
            if found := await self._ask(orders, list(map(len, stretches))):
                return np.concatenate(found)
        return None

    async def outputs_for(self, edge: str, weights: Floats) -> FloatRows | None:
        """For the rows of one edge that cannot score them itself."""
        rows = control.RawRows(**vars(self._plan.rows_for(edge, self._use)))
        count = len(rows.labels)
        order = control.ScoreRows(weights=weights, key="", rows=rows, piece=piece_for(count))
        while scorers := self._chosen():
            if found := await self._ask({scorers[0]: order}, [count]):
                return found[0]
        return None

    def _chosen(self) -> list[str]:
        """Edges that were started by hand are on other people's machines, so they are spared."""
        hellos, members = self._nodes.hellos, self._nodes.membership
        idle = members.idle_edges()
        ours = [edge for edge in idle if edge not in members.by_hand] if members.by_hand else idle
        chosen, busy = [], Counter[str]()
        for name in self._nodes.one_of_each_process(ours or idle):
            host = hellos[name].host
            if busy[host] < hellos[name].cores:
                busy[host] += self._plan.settings.threads
                chosen.append(name)
        return chosen

    def _order(self, name: str, stretch: range, weights: Floats) -> control.ScoreRows:
        hello, rows = self._nodes.hellos[name], None
        if (
            name not in self._kept
            or self._kept[name][0] is not hello
            or self._kept[name][1] != stretch
        ):
            parts = [
                self._plan.rows_for(
                    edge,
                    self._use,
                    slice(max(0, stretch.start - at.start), stretch.stop - at.start),
                )
                for edge, at in self.places.items()
                if at.start < stretch.stop and stretch.start < at.stop
            ]
            rows = control.RawRows(**vars(Rows.joined(parts)))
            self._kept[name] = hello, stretch
        return control.ScoreRows(weights=weights, key=self._use, rows=rows, piece=self._piece)

    async def _ask(self, orders: dict[str, control.ScoreRows], rows: list[int]) -> list[FloatRows]:
        """Every scorer's outputs, or none if one of them was lost over it."""
        answers = await self._nodes.ask_each(orders, control.RowsScored)
        for name, count in zip(orders, rows, strict=True):
            if name in answers and answers[name].outputs.shape != (count, self._width):
                del answers[name]
                self._nodes.drop(name, "its scores are malformed")
        return [answers[name].outputs for name in orders] if len(answers) == len(orders) else []
