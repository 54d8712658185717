"""Summing a run up as a `RunResult`, from what its coordinator has gathered."""

import hashlib
import platform
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fedrig.coordinator.analysis.metrics import Evaluation
from fedrig.coordinator.analysis.personalisation import personalisation
from fedrig.coordinator.analysis.scoring import Clustering, counted, scored, verdict
from fedrig.coordinator.privacy.outcome import privacy_result
from fedrig.coordinator.results.recorder import Recorder
from fedrig.coordinator.results.result import (
    CountedMetrics,
    DataCounts,
    EdgeResult,
    HeadlineDetails,
    Metrics,
    ModelFacts,
    PartResult,
    RunResult,
    Seconds,
    Status,
    Traffic,
    headline_for,
)
from fedrig.coordinator.results.spending import energy_of, hosts_of, staleness_of, uncounted_seconds
from fedrig.coordinator.rounds.evaluation import Evaluator
from fedrig.coordinator.rounds.loop import RoundLoop
from fedrig.coordinator.rounds.predictions import Predictions
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.datasets.series.alarms import AlarmSummary, alarms
from fedrig.datasets.split import rows_sha256
from fedrig.protocols.config.schema import FEW_EDGES
from fedrig.protocols.emulation.links import any_shaped
from fedrig.protocols.emulation.readings import Reading, total
from fedrig.protocols.messages.control import Evaluated
from fedrig.protocols.messages.evaluation import ScoreCounts, Tally
from fedrig.protocols.privacy.noise import has_secret_noise
from fedrig.protocols.tasks.registry import task_of
from fedrig.protocols.topologies.names import CLOUD, in_order, role_of
from fedrig.protocols.version import VERSION


@dataclass(frozen=True)
class Ending:
    """How a run ended, and what only its launcher knows."""

    status: Status
    error: str | None = None
    total_seconds: float | None = None
    startup_seconds: float | None = None
    resumed: bool = False
    resume_options: list[str] | None = field(default_factory=list)  # see `RunResult`


def summarise_run(
    handshake: Handshake, loop: RoundLoop | None, recorder: Recorder, ending: Ending
) -> RunResult:
    """The result of a run that has ended. `loop` is None if it never reached round 1."""
    plan, totals, folder = handshake.plan, recorder.totals, recorder.folder
    settings, compiled = plan.settings, list(handshake.compiled.values())
    weights = loop.weights if loop and ending.status == "finished" else None
    hosts = hosts_of(handshake, totals)
    reasons = list(totals.not_reproducible)
    if handshake.budget and has_secret_noise(handshake.budget.settings):
        reasons.append("its noise is secret")
    if settings.selection == "fastest" and not settings.is_clock_modelled:
        reasons.append("edges were selected by their measured times")
    if settings.threads > 1:
        reasons.append("nodes used several threads")
    if len({host.cpu for host in hosts}) > 1 or len({str(each.libraries) for each in compiled}) > 1:
        reasons.append(
            "the hosts differ in CPU or libraries, so it repeats only with the same placement"
        )
    scores = _Scores(handshake, loop.evaluator.by_edge if loop else {})
    overall = loop.evaluator.overall if loop else None
    test = overall.metrics() if overall else Metrics()
    details = _details(handshake, loop.evaluator if loop else None)
    details.lowest_loss = totals.lowest_test_loss
    at_cloud = total(totals.readings[CLOUD]) if CLOUD in totals.readings else Reading()
    libraries = compiled[0].libraries if compiled else {}
    whole, by_edge = scores.of(plan.edges), scores.by_edge()
    metric = headline_for(plan.table.schema.form.task, details.has_rare_class)
    from_edges = total(
        *(table for name, table in totals.readings.items() if role_of(name) == "edge")
    )
    return RunResult(
        format=RunResult.FORMAT,
        status=ending.status,
        rounds=totals.rounds,
        weights_sha256=None if weights is None else hashlib.sha256(weights.data).hexdigest(),
        inputs_sha256=folder.identity.sha256 if folder.identity else None,
        reproducible=not reasons,
        not_reproducible_because=reasons,
        data=DataCounts(**plan.table.counts()),
        data_name=plan.table.name,
        data_sha256=plan.table.sha256,
        simulated_data=plan.table.simulated,
        target=plan.table.schema.target,
        form=plan.table.schema.form,
        alarms=_alarms(handshake, loop.evaluator.predictions if loop else None),
        test=test,
        test_details=details,
        validation=totals.validation,
        best_round=totals.best_round if weights is not None else None,
        personalised=whole.personalised,
        personalisation=personalisation(whole, by_edge.values(), metric),
        sites=scores.by_site(loop.evaluator.predictions if loop else None),
        column_groups=scores.by_column_group(),
        edges=by_edge,
        spread=totals.spread,
        seconds=Seconds(
            total=ending.total_seconds,
            startup=ending.startup_seconds,
            round_median=loop.round_median if loop else None,
            modelled=totals.modelled_seconds,
            uncounted=uncounted_seconds(plan, totals),
            clock="modelled" if settings.is_clock_modelled else "measured",
        ),
        nodes_outnumber_cores=any(len(host.nodes) > host.cores for host in hosts),
        links="emulated" if any_shaped(settings.links) else "unshaped",
        bytes=Traffic(
            total=int(total(*totals.readings.values()).bytes_sent),
            cloud=at_cloud.bytes_both_ways,
            from_edges=int(from_edges.bytes_sent),
        ),
        energy=energy_of(plan, totals),
        augmentation=totals.augmentation,
        network=handshake.linker.all_links,
        elections=totals.elections,
        papers={
            name: paper.summary(settings, totals, totals.paper_sums.get(name, ()))
            for name, paper in plan.papers.items()
        },
        model=ModelFacts(
            weights=compiled[0].weights if compiled else None,
            compiled=all(each.compiled is not False for each in compiled),
        ),
        lost=handshake.nodes.membership.losses(),
        empty_places={
            edge: len(plan.rows[edge]["train"])
            for edge in in_order(handshake.nodes.membership.never_taken())
        },
        updates=totals.updates,
        staleness=staleness_of(totals.staleness),
        privacy=privacy_result(handshake.budget, plan),
        secure_aggregation=settings.secure_aggregation,
        notes=plan.notes,
        versions={"fedrig": VERSION, "python": platform.python_version(), **libraries},
        hosts=hosts,
        error=ending.error,
        resume_options=ending.resume_options,
        folder=str(folder.path),
        resumed=ending.resumed,
    )


class _Scores:
    """The edges' last scores, merged over any part of the federation.

    Where an edge has no personalised model the global one stands in, so both are of the same rows.
    """

    def __init__(self, handshake: Handshake, evaluated: Mapping[str, Evaluated]) -> None:
        self._plan, self._setups, self._evaluated = handshake.plan, handshake.setups, evaluated
        self._handshake = handshake

    def _merged(
        self, counts: Iterable[Tally | None], with_matrix: bool = True
    ) -> CountedMetrics | None:
        parts = list(filter(None, counts))  # with none, there may be no encoding either
        merged = scored(parts, self._handshake.encoding) if parts else None
        return counted(merged, with_matrix) if merged else None

    def _train_rows(self, edge: str) -> int:
        """Of rows that the coordinator dealt, it knows the number even under privacy."""
        if edge in self._handshake.nodes.membership.never_taken():
            return 0
        if dealt := len(self._plan.rows[edge].get("train", ())):
            return dealt
        is_known = edge in self._setups and self._plan.settings.privacy_unit != "edge"
        return self._setups[edge].rows if is_known else 0

    def _class_shares(self, edge: str) -> list[float]:
        """From the counts that the edge sent, which under patient-level privacy are noisy. Under
        edge-level privacy there are only those of all edges together.

        A site sends a small count as 0. Its shares are then rounded, so that the count cannot be
        had by taking the others from its number of rows.
        """
        counts = np.array(self._setups[edge].classes if edge in self._setups else [])
        if not counts.any() or self._plan.settings.privacy_unit == "edge":
            return []
        digits = 4 if self._plan.split or counts.all() else 2
        return list((counts / counts.sum()).round(digits).tolist())

    def of(self, edges: Sequence[str], with_matrix: bool = True) -> PartResult:
        answers = [self._evaluated[edge] for edge in edges if edge in self._evaluated]
        return PartResult(
            train_rows=sum(map(self._train_rows, edges)),
            global_model=self._merged((answer.shared for answer in answers), with_matrix),
            personalised=self._merged(
                (each.personal or each.shared for each in answers), with_matrix
            )
            if any(answer.personal for answer in answers)
            else None,
        )

    def by_site(self, predictions: Predictions | None) -> dict[str, PartResult]:
        edges_at = defaultdict(list)
        for edge, site in self._plan.sites.items():
            edges_at[site].append(edge)
        with_matrix = self._plan.settings.saves_edge_models or len(edges_at) <= FEW_EDGES
        parts = {site: self.of(edges, with_matrix) for site, edges in edges_at.items()}
        table = self._plan.table
        if not parts or not table.sites or len(table.training_sites()) == len(table.sites.names):
            return parts
        # The edges also score the rows of sites that have none, so their counts are of no one site.
        parts = {
            name: PartResult(train_rows=part.train_rows, global_model=None, personalised=None)
            for name, part in parts.items()
        }
        codes = table.sites.codes[predictions.rows] if predictions else np.zeros(0, np.int32)
        for code in np.unique(codes).tolist() if predictions else ():
            assert predictions
            truth = table.rows.truth(predictions.rows[codes == code])
            task = task_of(self._handshake.encoding)
            scores = self._merged(
                [task.tally(predictions.outputs[codes == code], truth)], with_matrix
            )
            known = parts.get(name := table.sites.names[code])
            parts[name] = PartResult(
                train_rows=known.train_rows if known else 0, global_model=scores, personalised=None
            )
        return parts

    def by_column_group(self) -> dict[str, PartResult]:
        plan = self._plan
        return {
            name: self.of([edge for edge in plan.edges if plan.column_group_of[edge] == number])
            for number, name in enumerate(plan.table.schema.column_groups)
        }

    def by_edge(self) -> dict[str, EdgeResult]:
        plan, hellos = self._plan, self._handshake.nodes.hellos
        return {
            edge: EdgeResult(
                **vars(self.of([edge], plan.settings.saves_edge_models)),
                site=plan.sites.get(edge),
                label=hellos[edge].label if edge in hellos else "",
                column_group=plan.column_group_of[edge],
                class_shares=self._class_shares(edge),
            )
            for edge in plan.edges
        }


def _details(handshake: Handshake, evaluator: Evaluator | None) -> HeadlineDetails:
    plan, overall = handshake.plan, evaluator.overall if evaluator else None
    classes = plan.table.schema.classes
    details = HeadlineDetails(
        model="personalised" if plan.topology.is_local else "global",
        rows=0,
        positive_class=classes[1] if len(classes) == 2 else None,
        confusion=None,
        intervals=None,
        rows_sha256=rows_sha256(plan.table, plan.split.test) if plan.split else None,
    )
    if not evaluator or not evaluator.by_edge:
        return details
    details.planned_rows = evaluator.planned_rows
    details.unscored_edges = [edge for edge in plan.edges if edge not in evaluator.by_edge]
    if not overall:
        return details
    details.rows, details.personalised_rows = overall.rows, evaluator.personalised_rows
    clustering = evaluator.clustering
    details.independent_units = clustering.units if clustering else None
    if not clustering and not plan.table.groups and plan.table.together is None:
        clustering = Clustering(overall.rows)  # the run ended before its last round
    if isinstance(overall, Evaluation):
        _add_details_of_classes(details, handshake, evaluator, overall)
    found = verdict(
        overall, clustering, details.constant_by_edge if plan.topology.is_local else None
    )
    details.intervals = found.intervals if clustering else None
    details.constant, details.to_beat = found.constant, found.to_beat
    details.beats_constant = found.beats_constant
    details.compares_across_edges = plan.split is not None
    return details


def _add_details_of_classes(
    details: HeadlineDetails, handshake: Handshake, evaluator: Evaluator, overall: Evaluation
) -> None:
    encoding = handshake.encoding
    details.confusion = overall.confusion.astype(int).tolist()
    for name, curve in overall.drawn_curves().items():
        setattr(details, name, curve)
    for counts in map(evaluator.judged, evaluator.by_edge.values()):
        if isinstance(counts, ScoreCounts) and counts.withheld is not None:
            details.withheld_counts += len(counts.withheld)
    details.has_rare_class = handshake.plan.has_rare_class
    details.class_weights = (
        dict(zip(encoding.classes, encoding.class_weights, strict=False)) or None
    )
    details.threshold = encoding.threshold
    details.constant_by_edge = _constant_by_edge(handshake, evaluator.by_edge)


def _alarms(handshake: Handshake, predictions: Predictions | None) -> AlarmSummary | None:
    timeline, windows = handshake.plan.table.timeline, handshake.plan.table.schema.form.windows
    if not (predictions and timeline and windows and windows.horizon):
        return None
    is_raised = handshake.encoding.decide(predictions.outputs) > 0
    return alarms(timeline.take(predictions.rows), is_raised, windows)[1]


def _constant_by_edge(handshake: Handshake, evaluated: Mapping[str, Evaluated]) -> Metrics | None:
    """The scores of giving all of an edge's rows the classes' shares in its training rows.

    Where edges have unlike classes, that alone scores well, and a personalised model must beat it.
    """
    classes, answers = len(handshake.encoding.classes), []
    for edge, answer in evaluated.items():
        trained_on = np.array(handshake.setups[edge].classes, np.float32)
        if isinstance(counts := answer.shared or answer.personal, ScoreCounts):
            if not trained_on.any():
                return None
            labels = counts.labels(classes)
            shares = np.tile(trained_on / trained_on.sum(), (len(labels), 1))
            answers.append(ScoreCounts.of(shares, labels, handshake.encoding.decide(shares)))
    merged = Evaluation.merged(answers, classes)
    return merged.metrics() if merged else None
