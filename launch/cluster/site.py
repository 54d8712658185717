"""What the owner of a node gets from a run: its own results, and a folder that it can use."""

from contextlib import closing
from pathlib import Path

import pandas as pd

from fedrig.coordinator.analysis.intervals import intervals_for
from fedrig.coordinator.analysis.metrics import Evaluation
from fedrig.coordinator.results.files import write_whole
from fedrig.coordinator.results.folder import RunFolder
from fedrig.coordinator.results.result import Metrics
from fedrig.coordinator.results.site import SITE_FILE, SiteResult, SiteScores
from fedrig.launch.inference.predict import write_labelled
from fedrig.protocols.arrays import FloatRows
from fedrig.protocols.config.schema import OWN_DATA
from fedrig.protocols.config.section import file_keys
from fedrig.protocols.events.owner import NodePrepared, OwnRowsScored
from fedrig.protocols.events.stream import Event
from fedrig.protocols.messages.evaluation import ScoreCounts, unit_moments


class SiteRecorder:
    """An event sink for one run of a node that was started by hand."""

    def __init__(self, data_name: str) -> None:
        self._data_name = data_name
        self._node: NodePrepared | None = None
        self._final: OwnRowsScored | None = None
        self._rounds: dict[int, Metrics] = {}

    def __call__(self, event: Event) -> None:
        if isinstance(event, NodePrepared):
            self._node = event
        elif isinstance(event, OwnRowsScored):
            if event.probabilities and event.round not in self._rounds:  # else an earlier model
                judged = next(iter(event.probabilities.values()))
                self._rounds[event.round] = self._evaluation(judged).metrics()
            if event.final_weights:
                self._final = event

    def _evaluation(self, probabilities: FloatRows) -> Evaluation:
        node = self._node
        assert node
        counts = ScoreCounts.of(
            probabilities, node.test_labels, node.encoding.decide(probabilities)
        )
        merged = Evaluation.merged([counts], len(node.encoding.classes))
        assert merged
        return merged

    def how_to_come_back(self) -> str:
        """A sentence for a node that had a place in a run that did not finish, or else nothing."""
        return f" If it is resumed, join with --name {self._node.name}." if self._node else ""

    def result(self) -> SiteResult | None:
        """None unless the node saw the run to its end."""
        if not (node := self._node) or not self._final:
            return None
        models, constant, beats_constant = {}, None, None
        for name, probabilities in self._final.probabilities.items():
            found, said = self._evaluation(probabilities), node.encoding.decide(probabilities)
            moments = None
            if node.test_units is not None:
                moments = unit_moments(
                    node.test_units, node.test_labels, said, len(found.confusion)
                )
            intervals = intervals_for(found.confusion, moments)
            models[name] = SiteScores(
                test=found.counted_metrics(), intervals=intervals, roc=found.roc()
            )
            if name == "global":
                constant, ours = found.constant(), models[name].test.balanced_accuracy
                if (needed := found.to_beat(constant, intervals)) and ours is not None:
                    beats_constant = ours > needed
        return SiteResult(
            format=SiteResult.FORMAT,
            name=node.name,
            data_name=self._data_name,
            classes=node.encoding.classes,
            train_rows=node.train_rows,
            models=models,
            constant=constant,
            beats_constant=beats_constant,
            rounds=self._rounds,
        )

    def save(self, result: SiteResult, out: Path) -> None:
        """Writes the models, with all that `predict`, `serve` and `report` need."""
        from fedrig.node.engine.export import export

        node, final = self._node, self._final
        assert node and final
        # The table and any graph file that the settings name are on the coordinator's machine.
        known = type(node.settings)
        elsewhere = {key: known.model_fields[key].default for key in file_keys(known)}
        settings = node.settings.model_copy(update=elsewhere | {"data": OWN_DATA})
        with closing(RunFolder.create(out, settings, None)) as folder:
            write_whole(folder.path / "encoding.json", node.encoding.as_json())
            export(node.settings, node.encoding, folder.path, final.final_weights)
            result.write(folder.path / SITE_FILE)
            if node.test_row_numbers is not None and "global" in final.probabilities:
                rows = pd.DataFrame({"row": node.test_row_numbers, "edge": node.name})
                path = folder.path / "predictions.csv"
                write_labelled(
                    rows, node.test_labels, final.probabilities["global"], node.encoding, path
                )
