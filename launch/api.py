"""The functions that `import fedrig` offers. The commands call them too.

Each first starts the fork server, if it will need one, and only then imports its implementation.
TensorFlow's import, which takes seconds, then runs in that process beside pandas' in this one.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedrig.errors import BadInput
from fedrig.launch.forkserver.client import local_forkserver

if TYPE_CHECKING:
    import pandas as pd

    from fedrig.datasets.tabular.describe import TableDescription
    from fedrig.launch.audit.verdict import AuditResult
    from fedrig.launch.calibration.profiles import CalibratedDevice
    from fedrig.launch.run.stored import Run
    from fedrig.launch.study.stored import Study
    from fedrig.launch.watch.client import LivePage

StrPath = str | PathLike[str]
Variants = Mapping[str, Mapping[str, Any]]


def run(
    experiment: StrPath | None = None,
    *,
    out: StrPath | None = None,
    hosts: StrPath | None = None,
    slurm: bool | str = False,
    listen: str | None = None,
    wait: int | None = None,
    lobby: bool = False,
    spare: int | None = None,
    processes: int | None = None,
    watch: bool | str | LivePage = False,
    pace: float = 0.0,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Runs one experiment, and returns its folder.

    `settings` are the keys of an experiment file, and override those in `experiment`. `data` may be
    a DataFrame. `slurm` is True, or further arguments for Slurm. `processes` is how many the edges
    of each host share. `lobby` and `spare` are for a class. `watch` serves the live page during the
    run, at a HOST:PORT if it is one, and `pace` is the least seconds a round. Raises `BadInput`
    before any node starts where it can, and `RunFailed` if the run cannot finish.

    Example:
        run = fedrig.run(topology="mesh", edges=8, links={"edge_edge": {"delay_ms": 20}})
        print(run.result["test"]["accuracy"])
    """
    began = time.monotonic()
    local_forkserver()
    from fedrig.launch.cluster.placement import Placement
    from fedrig.launch.run.start import start_run
    from fedrig.launch.watch.audience import audience_for

    placement = Placement.chosen(hosts, slurm, listen, wait, processes, lobby, spare)
    with audience_for(watch, pace) as audience:
        return start_run(
            _path(experiment), settings, _path(out), placement, progress, began, audience
        )


def resume(
    run: Run | StrPath,
    *,
    hosts: StrPath | None = None,
    slurm: bool | str = False,
    listen: str | None = None,
    wait: int | None = None,
    lobby: bool = False,
    spare: int | None = None,
    processes: int | None = None,
    watch: bool | str | LivePage = False,
    pace: float = 0.0,
    progress: bool = True,
    **changes: Any,
) -> Run:
    """Finishes a run from its last checkpoint, with the same weights as an unbroken run.

    It need not go on where it ran before. `changes` may give a new `deadline` or `quorum`, the
    path that `data` has now, or a new total of `rounds`. Without that, a run that has finished is
    returned as it is. Raises `BadInput` if the run's other settings, its code or its table
    have changed since it began.
    """
    began = time.monotonic()
    local_forkserver()
    from fedrig.launch.cluster.placement import Placement
    from fedrig.launch.run.start import resume_run
    from fedrig.launch.watch.audience import audience_for

    placement = Placement.chosen(hosts, slurm, listen, wait, processes, lobby, spare)
    with audience_for(watch, pace) as audience:
        return resume_run(_folder(run), changes, placement, progress, began, audience)


def watch(run: Run | StrPath, listen: str | None = None) -> LivePage:
    """Serves the live page of a run that is going on, or replays one that has ended.

    It returns at once. The page is up until it is closed, or this program ends. `listen` is a
    HOST:PORT; without it, only this machine can see the page.

    Example:
        with fedrig.watch("my-run") as page:
            input(f"Open {page.url}, and press Enter when you have seen enough.")
    """
    from fedrig.launch.run.stored import Run
    from fedrig.launch.watch.client import LivePage

    found = Run(_folder(run))
    if found.is_site_folder:
        raise BadInput(f"{run} is one site's folder, which has no live page. Use `fedrig report`.")
    page = LivePage(listen)
    page.follow(found.folder)
    return page


def compare(
    experiment: StrPath | None = None,
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    variants: Variants | None = None,
    tune: Mapping[str, Iterable[Any]] | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    metric: str | None = None,
    target_accuracy: float | None = None,
    all_pairs: bool = False,
    out: StrPath | None = None,
    hosts: StrPath | None = None,
    slurm: bool | str = False,
    processes: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> Study:
    """Runs every combination of `vary`, or the named `variants`, over seeds or folds.

    With `tune`, each variant tries every combination of those values, and validation rows choose.
    Each variant is tested against the first, or against every other with `all_pairs`. Runs that an
    earlier call finished are not repeated. A run that fails is recorded in `cells`, and the others
    go on. `metric` is what the variants are ranked by, and what `target_accuracy` is of.

    Example:
        fedrig.compare(variants={"star": {}, "ring": {"topology": "mesh", "graph": "ring"}})
    """
    local_forkserver()
    from fedrig.launch.cluster.placement import Placement
    from fedrig.launch.study.design import StudyDesign
    from fedrig.launch.study.runner import run_study

    design = StudyDesign(vary, variants, seeds, folds, target_accuracy, all_pairs, tune, metric)
    return run_study(
        _path(experiment),
        settings,
        design,
        _path(out),
        Placement.chosen(hosts, slurm, processes=processes),
        progress,
    )


def latency(
    run: Run | StrPath,
    *,
    patients: int | None = None,
    edges: int = 1,
    fogs: int = 1,
    rate: float | None = None,
    period: float | None = None,
    within: float = 100,
    above: Run | StrPath | None = None,
    confidence: float | None = None,
    clients: int | None = None,
    requests: int | None = None,
    queue: int = 1024,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    hosts: StrPath | None = None,
    slurm: bool | str = False,
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Measures response time by each route, writes the figures into the run's folder, returns them.

    So many `patients` (or `clients`) send to so many `edges`, under so many `fogs`. Together they
    send `rate` requests a second at random, by default 200, or else each sends one every `period`
    seconds. `within` is the limit for an answer, in milliseconds. On the tiered route, an edge
    whose `confidence` is too low passes a request on to the model of the run `above`.

    `sweep` gives lists for any of "patients", "model", "rate" and "wan", in one-way milliseconds.
    `settings` may change the `links`, `devices`, `seed`, and the `data` that the rows come from.

    Example:
        fedrig.latency(run, patients=200, edges=10, fogs=2, period=2.5)["winners"]
    """
    local_forkserver()
    from fedrig.launch.cluster.placement import Placement
    from fedrig.launch.inference.deployment import Deployment
    from fedrig.launch.inference.latency import measure_latency

    deployment = Deployment.of(
        {"patients": patients, "clients": clients, "edges": edges, "fogs": fogs}
        | {"rate": rate, "period": period, "requests": requests, "queue": queue}
        | {"within": within, "above": above and str(_folder(above)), "confidence": confidence}
    )
    return measure_latency(
        _folder(run), deployment, sweep or {}, settings, Placement.chosen(hosts, slurm), progress
    ).plain()


def calibrate(
    *,
    hosts: StrPath | None = None,
    out: StrPath | None = None,
    like: str = "raspberry-pi-4",
    idle_watts: float | None = None,
    busy_watts: float | None = None,
    progress: bool = True,
) -> list[CalibratedDevice]:
    """Times this machine, or each one of a hosts file, and writes its device profile.

    `out` is the file, or with `hosts` the files' folder. Watts that are not given come from the
    CPU's counters if it has any, and otherwise from the built-in device that it is `like`.

    Example:
        fedrig.run(devices=fedrig.calibrate(hosts="hosts.toml")[0]["file"])
    """
    local_forkserver()
    from fedrig.launch.calibration.profiles import calibrate_devices
    from fedrig.launch.cluster.placement import Placement

    given = {"idle_watts": idle_watts, "busy_watts": busy_watts}
    watts = {key: value for key, value in given.items() if value is not None}
    return calibrate_devices(Placement.chosen(hosts), _path(out), like, watts, progress)


def predict(
    run: Run | StrPath, table: object, *, edge: str | None = None, **reading: Any
) -> pd.DataFrame:
    """The predicted label, and each class's probability, for every row of a file or DataFrame.

    `edge` names an edge or a site whose personalised model is to answer. The table is read as the
    run's was. `reading` may hold `sheet`, `encoding`, `header`, `decimal`, `dates`, `rename`,
    `labels`, `factors` and `accept`, and a `threshold` or `class_weights` in place of the run's.
    Columns are matched by name, and others are ignored. Values far outside those that the model
    saw give the warning `UnusualValues`.

    Example:
        patients["risk"] = fedrig.predict(run, patients)["probability_1"]
    """
    local_forkserver()
    from fedrig.launch.inference.predict import predict_table

    return predict_table(_folder(run), table, edge, reading)


def data(table: object, **settings: Any) -> TableDescription:
    """How a built-in name, a file or a DataFrame is read: its rows, columns, classes and notes.

    Example:
        fedrig.data("patients.xlsx", target="outcome")["notes"]
    """
    from fedrig.datasets.tabular.describe import describe
    from fedrig.launch.tables.reading import read_given

    return describe(read_given(table, settings)[2])


def synth(
    table: object,
    rows: int | None = None,
    *,
    classes: Mapping[Any, int] | None = None,
    balance: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Rows made by a GAN, in the table's columns. `attrs` holds how close they are to the real.

    Classes come in the table's own shares, or equally with `balance`, or exactly as in `classes`.
    Identifiers are numbered afresh, and rules that hold in every real row hold in the made ones.
    With `epsilon` they have differential privacy instead, and `attrs` says nothing of the real
    rows.

    Example:
        fedrig.synth("heart", classes={0: 500, 1: 500}, seed=1)
    """
    local_forkserver()
    from fedrig.launch.tables.synthesis import synthesise_table

    return synthesise_table(table, rows, classes, balance, settings)


def audit(
    subject: object,
    *,
    members: object = None,
    others: object = None,
    edge: str | None = None,
    **settings: Any,
) -> AuditResult:
    """Attacks a finished run's model, or a table of synthetic rows, to tell who was trained on.

    `members` are rows that were, and `others` rows of the same kind that were not. For a run they
    default to its own training and test rows. `edge` names a personalised model.

    Example:
        fedrig.audit(fedrig.run(epochs=100, hidden=256))["auc"]
    """
    folder = getattr(subject, "folder", subject)
    is_run = isinstance(folder, str | PathLike) and Path(folder).is_dir()
    if (members is None) != (others is None) or (members is None and not is_run):
        raise BadInput(
            "Give a run's folder. Or give a run or synthetic rows, with --members, the rows that "
            "were learnt from, and --others, rows like them that were not."
        )
    if not is_run:
        from fedrig.launch.audit.of_rows import audit_rows

        return audit_rows(subject, members, others, settings)
    local_forkserver()
    from fedrig.launch.audit.of_model import audit_model
    from fedrig.launch.run.stored import Run

    return audit_model(Run(str(folder)), edge, members, others, settings)


def report(
    *runs: Run | Study | StrPath,
    out: StrPath | None = None,
    figures: StrPath | None = None,
    metric: str | None = None,
) -> Path:
    """One HTML page for runs or studies, by default `report.html` in the first one's folder.

    `figures` names a new folder that gets every chart as SVG and PDF. `metric`, such as "auc",
    is the score that is drawn, ranked by and aimed at.
    """
    from fedrig.launch.reports import write_report

    return write_report([_folder(each) for each in runs], _path(out), _path(figures), metric)


def _path(given: StrPath | None) -> Path | None:
    return Path(given) if given else None


def _folder(given: Run | Study | StrPath) -> Path:
    return Path(given) if isinstance(given, str | PathLike) else given.folder
