"""The coordinator's part in the edges' personalised models: having them made, and forgotten."""

from collections.abc import Iterable, Mapping
from itertools import batched

import numpy as np

from fedrig.coordinator.setup.handshake import Handshake
from fedrig.protocols.arrays import Floats, weighted_sum
from fedrig.protocols.events.run import NodeReported
from fedrig.protocols.messages import control
from fedrig.protocols.messages.control import RoundReport
from fedrig.protocols.topologies.names import with_role
from fedrig.protocols.topologies.sampling import aggregation_shares, may_sit_out

PERSONAL_BYTES = 128 * 1024**2  # up to here, keeping them costs less than scoring them each time
_BYTES_IN_TRANSIT = 512 * 1024**2  # of final models, since thousands of edges may share a machine


class PersonalModels:
    """Gives the orders that concern the models which the edges keep for themselves."""

    def __init__(self, handshake: Handshake) -> None:
        self._handshake, self._plan, self._nodes = handshake, handshake.plan, handshake.nodes
        plan, self._is_local = self._plan, handshake.is_local_weight
        self._model_bytes = 4 * len(self._is_local)
        self._mean_local: Floats | None = None
        self._only_scores_matter = not (plan.settings.saves_edge_models or plan.topology.is_local)
        self._are_large = self._model_bytes * len(plan.edges) > PERSONAL_BYTES

    def with_local_layers(self, weights: Floats, reports: Mapping[str, RoundReport]) -> Floats:
        """The global model, with the mean of the local layers of the edges that just trained.

        That mean has no part in any round. Without it there would be no whole model to score, to
        stop early by, or to give to an edge that took no part.
        """
        if not self._plan.has_local_layers:
            return weights
        found, size = {}, self._is_local.sum()
        for edge in with_role("edge", reports):
            if (local := reports[edge].local_weights) is None:
                continue
            if len(local) == size and np.isfinite(local).all():
                found[edge] = local
            else:
                self._nodes.drop(edge, "it reported weights that are misshapen or not finite")
        if found:
            rows = {edge: self._handshake.setups[edge].rows for edge in found}
            shares = aggregation_shares(self._plan.settings, rows).values()
            self._mean_local = weighted_sum(list(found.values()), list(shares), np.float64)
        if self._mean_local is not None:
            weights = weights.copy()
            weights[self._is_local] = self._mean_local
        return weights

    async def release(self, reports: Mapping[str, RoundReport]) -> None:
        """If the models are large together, and only their scores are wanted, has those that were
        just trained scored and forgotten."""
        if self._are_large and self._only_scores_matter and not self._plan.personalises:
            await self._forget([e for e in with_role("edge", reports) if reports[e].trainings])

    async def make(self, round: int, final: Floats, is_latest: bool) -> dict[str, RoundReport]:
        """Has every edge add its local layers to the final model, and fine-tune it.

        An edge of a mesh starts from its own final model, unless an earlier round's was better.
        Returns what fine-tuning cost.
        """
        plan, members, reports = self._plan, self._nodes.membership, dict[str, RoundReport]()
        if not plan.personalises:
            return {}
        have_their_own = plan.topology.holder == "edge" and is_latest
        weights = None if have_their_own else self._handshake.as_edges_may_see(final)
        at_once = max(1, _BYTES_IN_TRANSIT // self._model_bytes)
        for edges in batched(members.idle_edges(), at_once, strict=False):
            budget = self._handshake.budget
            paid = budget.pay_for_finetuning(round, edges) if budget else set(edges)
            orders = {
                edge: control.Personalise(round=round, weights=weights, is_paid=edge in paid)
                for edge in edges
            }
            answers = await self._nodes.ask_each(orders, control.Personalised)
            reports |= {edge: each.report for edge, each in answers.items() if each.report}
            if self._are_large and self._only_scores_matter:
                await self._forget(edges)
        for edge, report in list(reports.items()):
            if not report.has_sound_meters:
                self._nodes.drop(edge, "its meter readings are malformed")
                del reports[edge]
            for event in report.events:
                self._handshake.emit(NodeReported(edge, round, event))
        return reports

    async def prepare_for_more_rounds(self) -> bool:
        """Whether the last checkpoint needs the result of each edge's last training.

        It does if some edges might not train again. Their scores are then enough, unless the
        models themselves are to be saved.
        """
        plan = self._plan
        if not may_sit_out(plan.settings, plan.topology, plan.select):
            return False
        if self._only_scores_matter and not plan.personalises:
            await self._forget(self._nodes.membership.idle_edges())
        return True

    async def _forget(self, edges: Iterable[str]) -> None:
        members = self._nodes.membership
        asked = [edge for edge in edges if edge not in members.lost and edge not in members.by_hand]
        await self._nodes.ask(asked, control.ScoreAndForget(), control.Forgotten)
