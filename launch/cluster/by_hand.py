"""`fedrig node`: an edge that its owner starts, and that joins a run with a code."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from fedrig.coordinator.results.folder import check_unused
from fedrig.errors import BadInput, RunFailed
from fedrig.launch.cluster.placement import port_range
from fedrig.launch.run import loading, planning
from fedrig.launch.terminal.progress import show_to_owner
from fedrig.node.engine.tf_setup import import_tensorflow
from fedrig.node.runtime.context import NodeOptions
from fedrig.protocols.aio import precise_loop
from fedrig.protocols.config import plugins
from fedrig.protocols.events.owner import RunEnded
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import JoinCode

STAYING_SECONDS = 12 * 3600.0  # that a node waits for the coordinator's next run


def node_options(
    overrides: Mapping[str, Any],
    table: str | None,
    bind: str,
    address: str,
    ports: str | None,
    out: str | None,
) -> NodeOptions:
    """Checks what the owner gave, so that they hear of a mistake before the node joins."""
    settings = loading.load(None, overrides, {"data": table} if table else {})
    if table:
        planning.table_for(settings, least_classes=0)
    if out:
        check_unused(Path(out))
    try:
        allowed_ports = port_range(ports) if ports else (0, 0)
    except ValueError as error:
        raise BadInput(f"{error}.") from None
    return NodeOptions(
        code=plugins.own_code(settings),
        bind=bind,
        advertise=address,
        ports=allowed_ports,
        data=settings.model_dump(include=planning.TABLE_KEYS, exclude_unset=True)
        if table
        else None,
        out=Path(out) if out else None,
        emit=show_to_owner,
    )


def join_runs(
    coordinator: str,
    read_code: Callable[[], str],
    name: str,
    options: NodeOptions,
    stay: bool,
    retry_seconds: float,
) -> None:
    """Takes part in one run, or with `stay` in one after another."""
    address, code = Address.read(coordinator), JoinCode.read(read_code())
    import_tensorflow()

    from fedrig.node.runtime.main import run_node

    loop, out = precise_loop(), options.out
    for number in count(1):
        if out and stay:
            options = replace(options, out=out / f"run-{number}")
        stop = loop.run_until_complete(run_node(address, code, name, options, True, retry_seconds))
        if stop.refusal:
            raise BadInput(f"The coordinator turned this node away: {stop.refusal}.")
        options.emit(RunEnded(stop.finished))
        if not (stay and stop.next_code):
            if not stop.finished:
                raise RunFailed("Ask its coordinator why.")
            return
        code, retry_seconds = JoinCode.read(stop.next_code), STAYING_SECONDS
