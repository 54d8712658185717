"""After a round: finding the global model, and having it evaluated on the test rows.

Edges with their own tables are sent the weights, and the counts that come back are merged. Rows
that were dealt from the coordinator's table are scored by a few edges for all: see `scorers.py`.
A personalised model is scored by its own edge. None of this is on the run's clocks or meters.
"""

from collections.abc import Container, Mapping
from functools import cached_property

import numpy as np

from fedrig.coordinator.analysis.scoring import Clustering, Scored, scored
from fedrig.coordinator.rounds.predictions import Predictions, are_its_own
from fedrig.coordinator.rounds.scorers import Scorers
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.errors import RunFailed
from fedrig.protocols.arrays import FloatRows, Floats, weighted_sum
from fedrig.protocols.messages import control
from fedrig.protocols.messages.evaluation import Tally
from fedrig.protocols.tasks.registry import task_of
from fedrig.protocols.topologies.names import in_order, with_role
from fedrig.protocols.topologies.sampling import aggregation_shares


class Evaluator:
    """Evaluates the run's models, and keeps the latest scores.

    Attributes:
        overall: The headline scores.

    After the last round, also:
        predictions: Those for each test row, unless the edges have their own tables.
        clustering: What the intervals need, as far as it is known.
        personalised_rows: How many test rows a personalised model was scored on.
    """

    def __init__(self, handshake: Handshake) -> None:
        self._plan, self._nodes, self._setups = handshake.plan, handshake.nodes, handshake.setups
        self._encoding, self.task = handshake.encoding, task_of(handshake.encoding)
        self._as_edges_may_see = handshake.as_edges_may_see
        # Where each edge is judged by a model of its own: the one that it was last judged by.
        self._last_judged: dict[str, Floats] = {}
        # Where holders may be unavailable: each one's latest model, even if that came too late.
        self._last_held: dict[str, Floats] = {}
        self.predictions: Predictions | None = None
        self.clustering: Clustering | None = None
        self.personalised_rows: int | None = None
        self.model_size = next(iter(handshake.compiled.values())).weights
        self._answers: dict[str, control.Evaluated] = {}
        self._scorers = Scorers(self._plan, self._nodes, "test", self.task.width)
        self._outputs: FloatRows | None = None  # the global model's, for all dealt test rows
        self.overall: Scored | None = None

    def remember_models(self, held: Mapping[str, Floats | None]) -> None:
        """Keeps these nodes' latest models, if they may be away when the mean is next taken."""
        holder = self._plan.topology.holder
        for name in with_role(holder, held) if self._plan.settings.availability else ():
            if (weights := held[name]) is not None and self._keep_if_sound(name, weights):
                self._last_held[name] = weights

    def global_model(
        self, in_round: int, reports: Mapping[str, control.RoundReport], away: Container[str]
    ) -> tuple[Floats, float | None]:
        """The mean of the holders' models, and if there are several, their RMS distance from it.

        One that was only `away` for this round counts with the model that it last held.
        """
        held = {name: weights for name, weights in self._last_held.items() if name in away}
        for name in with_role(self._plan.topology.holder, reports):
            if (weights := reports[name].weights) is not None and self._keep_if_sound(
                name, weights
            ):
                held[name] = weights
        if not held:
            raise RunFailed(f"No node held a model after round {in_round}.")
        held = {name: held[name] for name in in_order(held)}
        if self._plan.topology.is_local:
            self._last_judged |= held
        if len(held) == 1:
            return next(iter(held.values())), None
        shares = aggregation_shares(
            self._plan.settings, {name: self._setups[name].rows for name in held}
        )
        mean = weighted_sum(list(held.values()), list(shares.values()), np.float64)
        squares = [
            shares[name] * np.square(weights - mean, dtype=float).sum()
            for name, weights in held.items()
        ]
        return mean, float(np.sqrt(sum(squares)))

    @cached_property
    def planned_rows(self) -> int:
        """How many test rows all edges have, as far as they have said."""
        return sum(self._setups[edge].test_rows for edge in self._plan.edges)

    async def evaluate(self, round: int, weights: Floats, final: bool) -> None:
        """Has the model scored on all test rows, and at the end the personalised ones too."""
        plan, is_local = self._plan, self._plan.topology.is_local
        order = control.Evaluate(
            round=round,
            weights=None if is_local and not final else self._as_edges_may_see(weights),
            personal=final or is_local,
            final=final,
            with_weights=final and plan.settings.saves_edge_models,
        )
        answers = await self._ask_edges(order)
        if plan.split and is_local:
            answers |= await self.stand_in(self._scorers, answers)
        if plan.split:
            self._outputs = None if order.weights is None else await self._scorers.outputs(weights)
        self._answers = answers
        vars(self).pop("by_edge", None)
        if final:
            self._add_final_details()
        if self._outputs is None or is_local:
            self.overall = scored(map(self.judged, self.by_edge.values()), self._encoding)
        else:
            self.overall = scored(
                [self.task.tally(self._outputs, self._scorers.truth)], self._encoding
            )

    async def _ask_edges(self, order: control.Evaluate) -> dict[str, control.Evaluated]:
        """Only edges that were started by hand get the global model. They may have their own rows,
        and if not, their owners are still shown the scores."""
        nodes, members = self._nodes, self._nodes.membership
        if not order.personal and not members.by_hand:
            return {}
        without = order.model_copy(update={"weights": None})
        orders = {
            edge: order if edge in members.by_hand else without
            for edge in members.idle_edges()
            if order.personal or edge in members.by_hand
        }
        answers = await nodes.ask_each(orders, control.Evaluated)
        for name, answer in answers.items():
            if not self._is_well_formed(name, answer):
                nodes.drop(name, "its scores are malformed")
            if answer.personal_weights is not None:
                self._keep_if_sound(name, answer.personal_weights)
        return {n: self._estimated(each) for n, each in answers.items() if n not in members.lost}

    @cached_property
    def by_edge(self) -> dict[str, control.Evaluated]:
        """Each edge's latest scores. With thousands, they are too slow to find in every round."""
        answers, found = self._answers, {}
        for edge in self._plan.edges:
            if self._outputs is not None:
                shared = self._counts(edge, self._outputs[self._scorers.places.get(edge, slice(0))])
                answer = answers.get(edge) or control.Evaluated(shared=None, personal=None)
                found[edge] = answer.model_copy(update={"shared": shared})
            elif edge in answers:
                found[edge] = answers[edge]
        return found

    def judged(self, answer: control.Evaluated) -> Tally | None:
        """An edge's scores of the model that the run is judged by."""
        return (answer.personal or answer.shared) if self._plan.topology.is_local else answer.shared

    def _estimated(self, answer: control.Evaluated) -> control.Evaluated:
        if self._plan.split:
            return answer
        both = {"shared": answer.shared, "personal": answer.personal}
        return answer.model_copy(
            update={key: counts and self.task.usable(counts) for key, counts in both.items()}
        )

    def _is_well_formed(self, edge: str, answer: control.Evaluated) -> bool:
        shape = self._setups[edge].test_rows, self.task.width
        return all(
            self.task.usable(each) for each in (answer.shared, answer.personal) if each
        ) and (answer.personal_rows is None or answer.personal_rows.shape == shape)

    async def stand_in(
        self, scorers: Scorers, answered: Container[str]
    ) -> dict[str, control.Evaluated]:
        """Where each edge is judged by its own model: what those that are absent would have said.

        Without them the figures would be of other rows than in the rounds before.
        """
        answers = {}
        for edge, place in scorers.places.items():
            if edge in answered or edge not in self._last_judged:
                continue
            if (found := await scorers.outputs_for(edge, self._last_judged[edge])) is not None:
                truth = scorers.truth.truth(np.arange(place.start, place.stop))
                answers[edge] = control.Evaluated(
                    shared=None, personal=self.task.tally(found, truth), personal_rows=found
                )
        return answers

    def _counts(self, edge: str, found: FloatRows) -> Tally | None:
        """Of outputs for an edge's test rows."""
        truth = self._plan.table.rows.truth(self._plan.rows[edge]["test"])
        return self.task.tally(found, truth) if len(truth) else None

    def _clustering_of_own_tables(self, rows: Mapping[str, int]) -> Clustering | None:
        answers = {edge: self.by_edge[edge] for edge in rows}
        units = sum(answer.units for answer in answers.values())
        if self._encoding.classes:
            effects = sum(n * max(1, answers[edge].design_effect) for edge, n in rows.items())
            return Clustering(units, None, effects / max(1, sum(rows.values())))
        nobody = self._plan.table.rows
        shape = self.task.moments(np.zeros((0, 1), np.float32), nobody, np.zeros(0, np.intp)).shape
        sent = [answer.moments for answer in answers.values()]
        if sent and all(m is not None and m.shape == shape and np.isfinite(m).all() for m in sent):
            return Clustering(units, np.sum(np.array(sent), axis=0))
        return Clustering(units)

    def _add_final_details(self) -> None:
        plan = self._plan
        if self._outputs is None and (plan.split or not self.by_edge):
            lost = self._nodes.membership.lost
            gone = "; ".join(f"{edge} ({lost.get(edge, 'still busy')})" for edge in plan.edges[:10])
            raise RunFailed(f"No edge is left to score the final model. Missing: {gone}.")
        if self._outputs is None or not plan.split:
            rows = {
                edge: own_rows.rows
                for edge, answer in self.by_edge.items()
                if (own_rows := scored([answer.shared], self._encoding))
            }
            self.personalised_rows = sum(n for e, n in rows.items() if self.by_edge[e].personal)
            self.clustering = self._clustering_of_own_tables(rows)
            return
        judged, self.personalised_rows = {}, 0
        for edge, place in self._scorers.places.items():
            answer, personal = self.by_edge[edge], None
            mixed = shared = self._outputs[place]
            if answer.personal_rows is not None and (own := are_its_own(plan, edge)).any():
                mixed = np.where(own[:, None], answer.personal_rows, shared)
                personal = self._counts(edge, mixed)
                self.personalised_rows += int(own.sum())
            self.by_edge[edge] = answer.model_copy(update={"personal": personal})
            judged[edge] = mixed if plan.topology.is_local else shared
        self.predictions = found = Predictions.of(plan, judged)
        truth, units = plan.table.rows.truth(found.rows), plan.split.units[found.rows]
        moments = self.task.moments(found.outputs, truth, units)
        self.clustering = Clustering(int(moments[-1, -1]), moments)

    def _keep_if_sound(self, name: str, weights: Floats) -> bool:
        """Drops a node whose weights are no model. Says whether the node is still in the run."""
        if len(weights) != self.model_size or not np.isfinite(weights).all():
            self._nodes.drop(name, "it reported weights that are misshapen or not finite")
        return name not in self._nodes.membership.lost
