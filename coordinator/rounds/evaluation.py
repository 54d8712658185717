"""After each round: finding the global model, and having the edges evaluate it on their test rows.

Test rows stay on their edges. The coordinator carries the weights to them, and merges the counts
that come back. None of this is on the experiment's clocks or meters.
"""

from collections.abc import Mapping

import numpy as np

from fedrig.coordinator.analysis.metrics import Evaluation
from fedrig.coordinator.membership.states import ACTIVE
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.errors import RunFailed
from fedrig.protocols.arrays import Floats, weighted_sum
from fedrig.protocols.messages import control
from fedrig.protocols.topologies.names import with_role
from fedrig.protocols.topologies.sampling import aggregation_shares


class Evaluator:
    """Evaluates the run's models, and keeps the latest scores.

    Attributes:
        by_edge: Each edge's last answer, which after the last round has its personalised weights.
        overall: The headline scores, merged over those edges.
    """

    def __init__(self, handshake: Handshake) -> None:
        self._plan, self._nodes, self._setups = handshake.plan, handshake.nodes, handshake.setups
        self._classes = len(handshake.encoding.classes)
        self.model_size = next(iter(handshake.compiled.values())).weights
        self.by_edge: dict[str, control.Evaluated] = {}
        self.overall: Evaluation | None = None

    def global_model(
        self, in_round: int, reports: Mapping[str, control.RoundReport]
    ) -> tuple[Floats, float | None]:
        """The mean of the holders' models, and if there are several, their RMS distance from it."""
        held = {}
        for name in with_role(self._plan.topology.holder, reports):
            if (weights := reports[name].weights) is not None and self._keep_if_sound(
                name, weights
            ):
                held[name] = weights
        if not held:
            raise RunFailed(f"No node held a model after round {in_round}.")
        if len(held) == 1:
            return next(iter(held.values())), None
        shares = aggregation_shares(
            self._plan.settings, {name: self._setups[name].rows for name in held}
        )
        mean = weighted_sum(list(held.values()), list(shares.values()), np.float64)
        squares = [shares[name] * np.square(weights - mean).sum() for name, weights in held.items()]
        return mean, float(np.sqrt(sum(squares)))

    async def evaluate(self, weights: Floats, final: bool) -> None:
        """Has every idle edge score the model. After the last round, its personalised one too."""
        nodes, is_local = self._nodes, self._plan.topology.is_local
        edges, lost = with_role("edge", nodes.membership.having(ACTIVE)), nodes.membership.lost
        order = control.Evaluate(
            weights=None if is_local and not final else weights,
            personal=final or is_local,
            final=final,
        )
        answers = await nodes.ask(edges, order, control.Evaluated)
        for name, answer in answers.items():
            if not all(
                counts.fits(self._classes) for counts in (answer.shared, answer.personal) if counts
            ):
                nodes.drop(name, "its scores are malformed")
            if answer.personal_weights is not None:
                self._keep_if_sound(name, answer.personal_weights)
        self.by_edge = {name: answer for name, answer in answers.items() if name not in lost}
        if final and len(self.by_edge) < self._plan.settings.quorum * len(edges):
            gone = "; ".join(f"{edge} ({lost[edge]})" for edge in edges if edge in lost)
            raise RunFailed(f"Too few edges are left to score the final model. Missing: {gone}.")
        judged = [
            (each.personal or each.shared) if is_local else each.shared
            for each in self.by_edge.values()
        ]
        self.overall = Evaluation.merged(judged, self._classes)

    def _keep_if_sound(self, name: str, weights: Floats) -> bool:
        """Drops a node whose weights are no model. Says whether the node is still in the run."""
        if len(weights) != self.model_size or not np.isfinite(weights).all():
            self._nodes.drop(name, "it reported weights that are misshapen or not finite")
        return name not in self._nodes.membership.lost
