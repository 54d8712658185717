"""Starting a new run, and resuming one whose inputs are still those that it began with."""

import json
import shlex
from collections.abc import Mapping
from contextlib import closing
from math import inf
from pathlib import Path
from typing import Any

from fedrig.coordinator.plan import Plan
from fedrig.coordinator.results.folder import RunFolder, check_unused
from fedrig.coordinator.results.identity import RunIdentity
from fedrig.coordinator.results.result import RESULT_FILE
from fedrig.coordinator.rounds.checkpoint import CHECKPOINT_FILE, Checkpoint
from fedrig.errors import BadInput
from fedrig.launch.cluster.cluster import Cluster
from fedrig.launch.cluster.placement import Placement
from fedrig.launch.joining.lobby import with_capacity
from fedrig.launch.run import inheriting, loading, planning
from fedrig.launch.run.executor import Resumption, RunExecutor, announce
from fedrig.launch.run.stored import Run
from fedrig.launch.tables.dataframes import data_as_file
from fedrig.launch.terminal.output import shown_path
from fedrig.launch.terminal.progress import ProgressBar
from fedrig.launch.watch.audience import Audience
from fedrig.protocols.config.files import flattened
from fedrig.protocols.config.schema import Experiment, Fault
from fedrig.protocols.events.run import RunStopped
from fedrig.protocols.version import build

BY_ANOTHER_VERSION = "it was begun by another version of fedrig"
# What a run may be resumed with anew. The table itself must stay the same, wherever it lies.
_MAY_BE_EDITED = ("deadline", "quorum", "data")
MAY_CHANGE = (*_MAY_BE_EDITED, "rounds")


def start_run(
    file: Path | None,
    overrides: Mapping[str, Any],
    out: Path | None,
    placement: Placement,
    progress: bool,
    began: float,
    audience: Audience,
) -> Run:
    """Runs the experiment in a file, with the overrides on top. Their `data` may be a DataFrame."""
    with data_as_file(overrides) as given:
        loaded = placement.with_clock(inheriting.load(file, given))
        if out:
            check_unused(out)
        if placement.has_lobby:
            settings, plan = with_capacity(loaded, placement), None
        else:
            settings, plan = planning.plan_if_known(loaded, placement.wait)
        with _progress_bar(settings, plan, progress) as bar, Cluster(placement) as cluster:
            folder = RunFolder.create(out, settings, plan.table.sha256 if plan else None)
            RunExecutor(settings, plan, folder, bar, began, audience=audience).run(cluster)
    return Run(folder.path)


def resume_run(
    path: Path,
    changes: Mapping[str, Any],
    placement: Placement,
    progress: bool,
    began: float,
    audience: Audience,
) -> Run:
    """Finishes the run in a folder, unless it is finished. `changes` are of `MAY_CHANGE`."""
    run = Run(path)
    if run.is_site_folder:
        raise BadInput(
            f"{path} is one site's folder of a finished run. There is nothing to resume."
        )
    if fixed := [key for key in changes if key not in MAY_CHANGE]:
        raise BadInput(
            f"A run cannot be resumed with another {fixed[0]}, only with another deadline, quorum, "
            "data path or number of rounds."
        )
    if _is_done(run, changes):
        return run
    with closing(RunFolder(run.folder)) as folder:
        checkpoint = Checkpoint.read(run.folder)
        identity = (checkpoint and checkpoint.identity) or RunIdentity.in_folder(run.folder)
        stored = loading.load(run.folder / "experiment.toml", changes)
        if checkpoint and stored.rounds <= (done := checkpoint.totals.rounds):
            raise BadInput(
                f"This run has done {done:,} rounds. --rounds is the total, so give more."
            )
        if identity:
            if "rounds" not in changes:  # an earlier `resume --rounds` may have changed them
                identity.settings["rounds"] = run.settings.rounds
            _check_unchanged(identity, stored, run.folder, changes)
        source = checkpoint or identity
        resumption = Resumption(checkpoint, source.data_sha256 if source else None)
        faults = _faults_left(run, stored, checkpoint.totals.rounds if checkpoint else 0)
        by_hand = (stored.edges or 0) if placement.has_lobby else placement.wait
        settings, plan = planning.plan_if_known(
            stored.model_copy(update={"faults": faults}), by_hand
        )
        if plan:
            resumption.check_table(plan)
        if plan and not resumption.data_sha256 and "data" in changes:
            raise BadInput(
                "This run has no checkpoint to check the table against. Start a new one."
            )
        if checkpoint and (not identity or identity.fedrig != build()):
            checkpoint.totals.mark_irreproducible(BY_ANOTHER_VERSION)
        with _progress_bar(settings, plan, progress) as bar, Cluster(placement) as cluster:
            folder.cut_back(checkpoint.file_bytes if checkpoint else {})
            record = folder.record_inputs if changes else folder.record_identity
            record(stored, plan.table.sha256 if plan else resumption.data_sha256)
            RunExecutor(settings, plan, folder, bar, began, resumption, audience=audience).run(
                cluster
            )
    return Run(run.folder)


def _is_done(run: Run, changes: Mapping[str, Any]) -> bool:
    """Whether the run has finished, and no more rounds are wanted. Raises if they cannot be had."""
    if not (run.folder / RESULT_FILE).exists() or run.typed_result.status != "finished":
        return False
    result, settings = run.typed_result, run.settings
    stopped_early = result.rounds - (result.best_round or result.rounds) >= (
        settings.early_stop or inf
    )
    is_spent = result.privacy is not None and result.privacy.is_spent
    if "rounds" not in changes:
        return stopped_early or is_spent or result.rounds >= settings.rounds
    if loading.changed(settings, {"rounds": changes["rounds"]}).rounds == result.rounds:
        return True
    if is_spent:
        raise BadInput(
            f"This run cannot go on, since another round would spend more than its ε of "
            f"{settings.epsilon:g}. Start a new one with more --rounds, whose noise is planned for "
            "them."
        )
    if not (run.folder / CHECKPOINT_FILE).exists():
        why = "it stopped early" if stopped_early else "it has no checkpoint of its last round"
        raise BadInput(f"This run cannot go on, since {why}. Start a new one.")
    return False


def _faults_left(run: Run, settings: Experiment, rounds_done: int) -> list[Fault]:
    """The staged faults of a resumed run: all, but for those of a round that ended it before.

    One that lasts for good, and struck before the checkpoint, strikes again at once.
    """
    events = run.events if (run.folder / "events.jsonl").exists() else []
    fatal = {event["round"] for event in events if event["event"] == RunStopped.logged_as}
    if (run.folder / RESULT_FILE).exists() and run.typed_result.status == "failed":
        fatal.add(run.typed_result.rounds + 1)  # the first release logged no such event
    left = []
    for fault in (fault for fault in settings.faults if fault.round not in fatal):
        if fault.do == "cut" and fault.seconds is None and fault.round < max(fatal, default=0):
            continue  # it can take a few rounds to end a run
        if fault.round > rounds_done:
            left.append(fault)
        elif fault.seconds is None and fault.do != "slow":
            left.append(fault.model_copy(update={"round": rounds_done + 1, "phase": "start"}))
    return left


def _check_unchanged(
    identity: RunIdentity, stored: Experiment, folder: Path, changes: Mapping[str, Any]
) -> None:
    """Raises `BadInput` if the folder's experiment file, or a file that it names, was edited."""
    original = loading.load(None, loading.anchored(identity.settings, folder))
    was, now = (flattened(RunIdentity.of(each, None).settings) for each in (original, stored))
    if changed := [
        key
        for key in was | now
        if was.get(key) != now.get(key) and key not in (*_MAY_BE_EDITED, *changes)
    ]:
        file = folder / "experiment.toml"
        edits = "; ".join(
            f"{key} was {_shown(was.get(key))} and is {_shown(now.get(key))}" for key in changed[:5]
        )
        raise BadInput(
            f"{file} has been edited since the run began: {edits}. Undo that to resume, or "
            f"start a new run with: fedrig run {shlex.quote(shown_path(file))}"
        )
    identity.check_files(stored, stored.files)


def _shown(value: object) -> str:
    return "unset" if value is None else f"{json.dumps(value):.80}"


def _progress_bar(settings: Experiment, plan: Plan | None, shown: bool) -> ProgressBar:
    bar = ProgressBar(settings.rounds, shown)
    if plan:
        announce(plan, bar)
    return bar
