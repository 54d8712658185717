"""What the owner of a node gets from a run: its own results, and a folder that it can use."""

from contextlib import closing
from pathlib import Path

import numpy as np

from fedrig.coordinator.analysis.metrics import Evaluation
from fedrig.coordinator.analysis.scoring import Clustering, Scored, counted, scored, verdict
from fedrig.coordinator.results.files import write_whole
from fedrig.coordinator.results.folder import RunFolder
from fedrig.coordinator.results.result import Metrics
from fedrig.coordinator.results.site import SITE_FILE, SiteResult, SiteScores
from fedrig.datasets.series.alarms import alarms
from fedrig.launch.inference.answers import write_test_files
from fedrig.protocols.arrays import FloatRows
from fedrig.protocols.config.schema import OWN_DATA
from fedrig.protocols.config.section import file_keys
from fedrig.protocols.events.owner import NodePrepared, OwnRowsScored
from fedrig.protocols.events.stream import Event
from fedrig.protocols.tasks.registry import task_of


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
            if event.outputs and event.round not in self._rounds:  # else an earlier model
                self._rounds[event.round] = self._scored(
                    next(iter(event.outputs.values()))
                ).metrics()
            if event.final_weights:
                self._final = event

    def _scored(self, outputs: FloatRows) -> Scored:
        node = self._node
        assert node
        found = scored([task_of(node.encoding).tally(outputs, node.test)], node.encoding)
        assert found
        return found

    @property
    def has_taken_part(self) -> bool:
        """Whether the node got as far as building the model."""
        return self._node is not None

    def scores_after(self, round: int) -> Metrics | None:
        """On this node's test rows. None if it has none, or was not there."""
        return self._rounds.get(round)

    def how_to_come_back(self) -> str:
        """A sentence for a node that had a place in a run that did not finish, or else nothing."""
        return f" If it is resumed, join with --name {self._node.name}." if self._node else ""

    def result(self) -> SiteResult | None:
        """None unless the node saw the run to its end."""
        if not (node := self._node) or not self._final:
            return None
        models, of_global, warnings = {}, None, None
        encoding, own = node.encoding, node.own
        units = own.test_units if own else np.arange(len(node.test.labels))
        for name, outputs in self._final.outputs.items():
            found, moments = (
                self._scored(outputs),
                task_of(encoding).moments(outputs, node.test, units),
            )
            judged = verdict(found, Clustering(int(moments[-1, -1]), moments))
            curves = found.drawn_curves() if isinstance(found, Evaluation) else {}
            models[name] = SiteScores(test=counted(found), intervals=judged.intervals, **curves)
            if name == "global":
                of_global, windows = judged, encoding.form.windows
                if own and windows and windows.horizon:
                    warnings = alarms(own.test_timeline, encoding.decide(outputs) > 0, windows)[1]
        return SiteResult(
            format=SiteResult.FORMAT,
            name=node.name,
            data_name=self._data_name,
            classes=node.encoding.classes,
            train_rows=node.train_rows,
            models=models,
            constant=of_global.constant if of_global else None,
            beats_constant=of_global.beats_constant if of_global else None,
            target=encoding.target,
            form=encoding.form,
            alarms=warnings,
            rounds=self._rounds,
            epsilon=self._final.epsilon,
            delta=None if self._final.epsilon is None else node.settings.delta,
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
            if node.own and (outputs := final.outputs.get("global")) is not None:
                about = {"row": None, "edge": node.name} | node.own.test_about
                write_test_files(
                    folder.path, node.encoding, about, node.test, outputs, node.own.test_timeline
                )
