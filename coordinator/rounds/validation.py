"""Scoring each round's model on the validation rows, and stopping when it no longer gets better."""

from fedrig.coordinator.analysis.scoring import scored
from fedrig.coordinator.results.result import Metrics
from fedrig.coordinator.results.totals import Totals
from fedrig.coordinator.rounds.evaluation import Evaluator
from fedrig.coordinator.rounds.scorers import Scorers
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.errors import BadInput
from fedrig.protocols.arrays import Floats
from fedrig.protocols.messages import control
from fedrig.protocols.messages.evaluation import Tally


class Validator:
    """Keeps `Totals.validation` and `Totals.best_round`. No test row has a say in either.

    Attributes:
        best_weights: With `early_stop`, the model whose validation loss is the lowest so far.
    """

    def __init__(
        self, handshake: Handshake, evaluator: Evaluator, totals: Totals, best: Floats | None
    ) -> None:
        self._plan, self._nodes, self._evaluator = handshake.plan, handshake.nodes, evaluator
        self._totals, self._encoding = totals, handshake.encoding
        self._edges = [e for e in self._plan.edges if handshake.setups[e].validation_rows]
        self._scorers = Scorers(self._plan, self._nodes, "validation", evaluator.task.width)
        self._as_edges_may_see, self.best_weights = handshake.as_edges_may_see, best

    async def validate(self, weights: Floats, round: int) -> Metrics | None:
        """This round's scores. None if there are no validation rows."""
        totals, patience = self._totals, self._plan.settings.early_stop
        merged = scored(await self._counts(weights), self._encoding)
        if merged is None:
            if patience and round <= self._plan.settings.evaluate_every:
                raise BadInput(
                    "There are too few validation rows to stop early by. Raise --validation."
                )
            return None
        scores, before = merged.metrics(), totals.validation.loss if totals.validation else None
        if not patience:
            totals.validation = scores
        elif before is None or (scores.loss or 0.0) < before:
            totals.validation, totals.best_round, self.best_weights = scores, round, weights
        return scores

    def should_stop(self, round: int) -> bool:
        """Whether `early_stop` rounds have passed since the best one."""
        patience, best = self._plan.settings.early_stop, self._totals.best_round
        return bool(patience and best and round - best >= patience)

    async def _counts(self, weights: Floats) -> list[Tally]:
        """As with test rows, the coordinator's are scored by a few edges, and all are counted."""
        task, is_local = self._evaluator.task, self._plan.topology.is_local
        if not self._edges:
            return []
        if self._plan.split and not is_local:
            outputs = await self._scorers.outputs(weights)
            return [] if outputs is None else [task.tally(outputs, self._scorers.truth)]
        idle = set(self._nodes.membership.idle_edges())
        order = control.Validate(weights=None if is_local else self._as_edges_may_see(weights))
        asked, found = [edge for edge in self._edges if edge in idle], {}
        for edge, answer in (await self._nodes.ask(asked, order, control.Validated)).items():
            usable = answer.counts and task.usable(answer.counts)
            if answer.counts and not usable:
                self._nodes.drop(edge, "its scores are malformed")
            else:
                found[edge] = usable
        if self._plan.split:
            stood_in = await self._evaluator.stand_in(self._scorers, found)
            found |= {edge: each.personal for edge, each in stood_in.items()}
        return [counts for edge in self._edges if (counts := found.get(edge))]
