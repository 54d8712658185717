"""Putting test and validation rows through a model on a node, between rounds."""

from collections.abc import Mapping

from fedrig.datasets.tabular.encoding import Encoder
from fedrig.datasets.tabular.table import Rows
from fedrig.node.engine.examples import examples_of
from fedrig.node.learning.personal import PersonalModel
from fedrig.node.learning.programs import Programs
from fedrig.protocols.arrays import FloatRows, Floats, piece_for
from fedrig.protocols.messages.control import Evaluate, RowsScored, ScoreRows, Validate
from fedrig.protocols.messages.training import Examples


class EdgeScoring:
    """Carries out the coordinator's orders to score. `examples` are the node's, by use."""

    def __init__(
        self,
        programs: Programs,
        encoder: Encoder,
        examples: Mapping[str, Examples],
        personal: PersonalModel,
    ) -> None:
        self._programs, self._encoder, self._examples = programs, encoder, examples
        self._personal, self._to_score = personal, dict[str, Examples]()
        test = examples.get("test")
        self.predictor = None if test is None else programs.predictor(piece_for(len(test.labels)))

    def evaluate(self, order: Evaluate) -> dict[str, FloatRows]:
        """The test rows' outputs by the "global" and, if asked, the "personalised" model."""
        test, found = self._examples["test"], {}
        if order.weights is not None:
            found["global"] = self._outputs(order.weights, test)
        if order.personal and self._personal.weights is not None:
            found["personalised"] = self._outputs(self._personal.weights, test)
        elif order.personal and self._personal.outputs is not None:
            found["personalised"] = self._personal.outputs
        return found if len(test.labels) else {}

    def score_and_forget(self) -> None:
        """Swaps the personalised model for its outputs on the test rows."""
        if (weights := self._personal.weights) is not None and weights is not self._personal.kept:
            self._personal.forget(self._outputs(weights, self._examples["test"]))

    def validate(self, order: Validate) -> FloatRows | None:
        """The validation rows' outputs, by the given model or else by this edge's own."""
        weights = self._personal.weights if order.weights is None else order.weights
        return None if weights is None else self._outputs(weights, self._examples["validation"])

    def score_rows(self, order: ScoreRows) -> RowsScored:
        """The outputs for the coordinator's rows, which come with the order or came before."""
        if order.rows:
            self._to_score[order.key] = examples_of(self._encoder, Rows(**vars(order.rows)))
        predictor = self._programs.predictor(order.piece)
        self._programs.settle()
        return RowsScored(outputs=predictor.outputs(order.weights, self._to_score[order.key]))

    def _outputs(self, weights: Floats, examples: Examples) -> FloatRows:
        assert self.predictor
        return self.predictor.outputs(weights, examples)
