"""`fedrig node`: an edge that its owner starts, and that joins a run with a code."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from fedrig.coordinator.results.folder import check_unused
from fedrig.datasets.reading.options import SERIES_KEYS
from fedrig.errors import BadInput, RunFailed
from fedrig.launch.cluster.placement import port_range
from fedrig.launch.cluster.site import SiteRecorder
from fedrig.launch.run import loading, planning
from fedrig.launch.terminal.progress import show_to_owner
from fedrig.launch.terminal.summary import show_site_summary
from fedrig.node.engine.tf_setup import import_tensorflow
from fedrig.node.runtime.context import NodeOptions
from fedrig.protocols.aio import precise_loop
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.events.owner import ModelsSaved, RunEnded
from fedrig.protocols.events.stream import EventStream
from fedrig.protocols.privacy.settings import PrivacySettings
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import JoinCode

STAYING_SECONDS = 12 * 3600.0  # that a node waits for the coordinator's next run


def node_options(
    overrides: Mapping[str, Any],
    table: str | None,
    bind: str,
    address: str,
    ports: str | None,
) -> NodeOptions:
    """Checks what the owner gave, so that they hear of a mistake before the node joins."""
    settings = loading.load(None, overrides, {"data": table} if table else {})
    if table:
        # The coordinator may yet give the window, without which a series is checked as a table.
        plain = {} if settings.window else Experiment().model_dump(include=set(SERIES_KEYS))
        planning.table_for(settings.model_copy(update=plain), least_classes=0)
    try:
        allowed_ports = port_range(ports) if ports else (0, 0)
    except ValueError as error:
        raise BadInput(f"{error}.") from None
    return NodeOptions(
        code=plugins.own_code(settings),
        bind=bind,
        advertise=address,
        ports=allowed_ports,
        demands=PrivacySettings(**settings.model_dump(include=set(PrivacySettings.model_fields))),
        data=settings.model_dump(include=planning.TABLE_KEYS, exclude_unset=True)
        if table
        else None,
    )


def join_runs(
    coordinator: str,
    read_code: Callable[[], str],
    name: str,
    options: NodeOptions,
    out: Path | None,
    stay: bool,
    retry_seconds: float,
) -> None:
    """Takes part in one run, or with `stay` in one after another."""
    if out:
        check_unused(out)
    address, code = Address.read(coordinator), JoinCode.read(read_code())
    import_tensorflow()

    from fedrig.node.runtime.main import run_node

    loop = precise_loop()
    for number in count(1):
        recorder = SiteRecorder(
            Path(options.data["data"]).name if options.data else "The coordinator's rows"
        )
        options = replace(options, emit=EventStream(recorder, show_to_owner))
        stop = loop.run_until_complete(run_node(address, code, name, options, True, retry_seconds))
        if stop.refusal:
            raise BadInput(f"The coordinator turned this node away: {stop.refusal}.")
        if result := recorder.result():
            if out:
                recorder.save(result, folder := out / f"run-{number}" if stay else out)
                options.emit(ModelsSaved(folder))
            show_site_summary(result)
        options.emit(RunEnded(stop.finished))
        if not (stay and stop.next_code):
            if not stop.finished:
                raise RunFailed(f"Ask its coordinator why.{recorder.how_to_come_back()}")
            return
        code, retry_seconds = JoinCode.read(stop.next_code), STAYING_SECONDS
